//! A small GGUF file, for the tests and as the fuzzer's seed.

use anyhow::Result;
use gguf_rs_lib::{
    builder::GGUFBuilder,
    format::{GGUFValueType, MetadataArray, MetadataValue},
    tensor::TensorType,
};
use polyop::f16;

const HIDDEN: u64 = 64;

fn array(kind: GGUFValueType, values: Vec<MetadataValue>) -> Result<MetadataValue> {
    Ok(MetadataValue::Array(Box::new(MetadataArray::new(kind, values)?)))
}

/// A Llama of one layer, with random weights in `q8_0` and a vocabulary of 64 tokens.
pub fn llama() -> Result<GGUFBuilder> {
    let (mut random, mut file) = (fastrand::Rng::with_seed(0), GGUFBuilder::new());
    for (name, value) in [("block_count", 1), ("embedding_length", HIDDEN), ("attention.head_count", 4)] {
        file = file.add_metadata(format!("llama.{name}"), MetadataValue::U64(value));
    }
    for name in ["output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"] {
        let ones = 1_f32.to_le_bytes().repeat(HIDDEN as usize);
        file = file.add_tensor(format!("{name}.weight"), vec![HIDDEN], TensorType::F32, ones)?;
    }
    let matrices = ["attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"]
        .map(|name| format!("blk.0.{name}"));
    for name in matrices.into_iter().chain(["token_embd".into()]) {
        let block =
            |_| f16::from_f32(0.002).to_le_bytes().into_iter().chain([(); 32].map(|()| random.u8(..)));
        let blocks = (0..HIDDEN * HIDDEN / 32).flat_map(block).collect();
        file = file.add_tensor(format!("{name}.weight"), vec![HIDDEN; 2], TensorType::Q8_0, blocks)?;
    }
    let tokens = ('A'..='}').map(String::from).chain(["Ġ", "ab", "Ġab"].map(String::from));
    let strings = |texts: Vec<String>| {
        array(GGUFValueType::String, texts.into_iter().map(MetadataValue::String).collect())
    };
    let file = file
        .add_metadata("general.architecture", MetadataValue::String("llama".into()))
        .add_metadata("tokenizer.ggml.model", MetadataValue::String("gpt2".into()))
        .add_metadata("tokenizer.ggml.tokens", strings(tokens.collect())?)
        .add_metadata("tokenizer.ggml.merges", strings(vec!["a b".into(), "Ġ ab".into()])?)
        .add_metadata(
            "tokenizer.ggml.token_type",
            array(GGUFValueType::I32, vec![MetadataValue::I32(1); HIDDEN as usize])?,
        );
    Ok(file.add_metadata("llama.attention.layer_norm_rms_epsilon", MetadataValue::F32(1e-5)))
}
