//! Tiled attention, its gradient, and attention for a few tokens.

use crate::{in_each, verify_emulated, verify_everywhere, verify_on_devices};

/// Several tiles of queries and of keys, neither of them whole. `HEAD` is the number of features.
const PROMPTS: [&str; 4] = [
    "scaled_dot_product_attention query=DTYPE:2x150xHEAD key=DTYPE:1x200xHEAD value=DTYPE:1x200xHEAD enable_gqa=true",
    "scaled_dot_product_attention query=DTYPE:270xHEAD key=DTYPE:270xHEAD value=DTYPE:270x24 is_causal=true",
    "scaled_dot_product_attention query=DTYPE:2x1x40xHEAD key=DTYPE:2x1x90xHEAD value=DTYPE:2x1x90xHEAD attn_mask=bool:2x1x40x90",
    "attention query=DTYPE:2x70x16 key=DTYPE:2x45x16 value=DTYPE:2x45xHEAD mask=f32:70x1 is_causal=true scale=-0.3",
];

const GRADIENTS: [&str; 3] = [
    "attention_backward grad_output=DTYPE:4x75xHEAD query=DTYPE:4x75xHEAD key=DTYPE:2x140xHEAD value=DTYPE:2x140xHEAD \
     output=DTYPE:4x75xHEAD logsumexp=f32:4x75 is_causal=true",
    "attention_backward grad_output=DTYPE:150x16 query=DTYPE:150xHEAD key=DTYPE:70xHEAD value=DTYPE:70x16 output=DTYPE:150x16 \
     logsumexp=f32:150",
    "attention_backward grad_output=DTYPE:2x1x40xHEAD query=DTYPE:2x1x40x8 key=DTYPE:2x1x50x8 value=DTYPE:2x1x50xHEAD \
     output=DTYPE:2x1x40xHEAD logsumexp=f32:2x1x40 mask=bool:2x1x40x50 scale=0.3",
];

fn with_heads(dtypes: &[&str], heads: &[&str], lines: &[&str]) -> Vec<String> {
    let lines = in_each(dtypes, lines);
    heads.iter().flat_map(|head| lines.iter().map(move |line| line.replace("HEAD", head))).collect()
}

#[test]
#[ignore = "takes long; `cargo xtask test --all` runs it"]
fn attention_on_tensor_cores_is_right_for_narrow_and_wide_heads() {
    verify_emulated(1, &["flash_attention<"], &with_heads(&["bf16", "f16"], &["64", "104"], &PROMPTS));
}

#[test]
#[ignore = "takes long; `cargo xtask test --all` runs it"]
fn the_gradient_on_tensor_cores_is_right_for_narrow_and_wide_heads() {
    verify_emulated(
        1,
        &["flash_attention_backward"],
        &with_heads(&["bf16", "f16"], &["56", "128"], &GRADIENTS),
    );
}

#[test]
#[ignore = "takes long; `cargo xtask test --all` runs it"]
fn attention_by_fmas_is_right_for_one_tile_of_features_and_several() {
    verify_everywhere(&["tiled_attention<"], &with_heads(&["f32", "bf16"], &["36", "140"], &PROMPTS));
}

#[test]
#[ignore = "takes long; `cargo xtask test --all` runs it"]
fn the_gradient_by_fmas_is_right_for_one_tile_of_features_and_several() {
    verify_everywhere(&["tiled_attention_backward"], &with_heads(&["f32", "f16"], &["36", "76"], &GRADIENTS));
}

#[test]
#[ignore = "takes long; `cargo xtask test --all` runs it"]
fn attention_for_a_few_tokens_is_right_with_and_without_splits() {
    let lines = [
        "scaled_dot_product_attention query=DTYPE:2x8x1x128 key=DTYPE:2x2x300x128 value=DTYPE:2x2x300x128 enable_gqa=true",
        "scaled_dot_product_attention query=DTYPE:7x1x72 key=DTYPE:1x700x72 value=DTYPE:1x700x40 attn_mask=bool:7x1x700",
        "scaled_dot_product_attention query=DTYPE:3x7x256 key=DTYPE:1x70x256 value=DTYPE:1x70x256 is_causal=true",
        "scaled_dot_product_attention query=DTYPE:2x5x8 key=DTYPE:2x130x8 value=DTYPE:2x130x8 attn_mask=f32:5x130",
        "paged_attention query=DTYPE:3x18x64 key_cache=DTYPE:9x16x2x64 value_cache=DTYPE:9x16x2x64 block_tables=i32:3x25 lengths=i64:3",
    ];
    let lines = in_each(&["bf16", "f32"], &lines);
    [1, 132]
        .into_iter()
        .for_each(|multiprocessors| verify_emulated(multiprocessors, &["decode_attention"], &lines));
    verify_on_devices(&lines);
}
