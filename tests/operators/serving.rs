//! Attention over a prompt from a paged cache, and sampling.

use polyop::{Config, Device, ErrorKind, Handle, registry};
use polyop_conformance::Tensors;

use crate::{assert_close, conform, everywhere, refusal, results};

#[test]
fn long_prompts_with_a_sliding_window_match_the_reference() {
    let tensors = "query=f32:330x2x8 key_cache=f16:9x16x1x8 value_cache=f16:9x16x1x8 block_tables=i32:2x45 lengths=i32:2";
    for window in [0, 1, 40, 300] {
        let runs =
            everywhere(&format!("paged_attention_prefill {tensors} query_starts=i32:3 window={window}"));
        conform(runs.into_iter().filter(|it| it.0.device() == Device::Cpu), 3);
    }
}

const PACKED: &str = "paged_attention_prefill query=f32:4x1x1 key_cache=f32:4x2x1x1 value_cache=f32:4x2x1x1 \
    block_tables=i64:2x3 lengths=i64:2 query_starts=i64:3 window=2";

/// The value of slot `s` is `s`, and all scores are equal.
fn packed(starts: [f64; 3], lengths: [f64; 2]) -> impl Fn(&str, usize) -> f64 {
    move |name, index| match name {
        "value_cache" => index as f64,
        // The first block of the first sequence has left the window, and has been given back.
        "block_tables" => [-1.0, 3.0, 0.0, 1.0, 9.0, 9.0][index],
        "lengths" => lengths[index],
        "query_starts" => starts[index],
        _ => 0.0,
    }
}

#[test]
fn a_token_sees_only_its_window_of_its_own_sequence_and_padding_gives_zeros() {
    for tensors in results(PACKED, packed([0.0, 2.0, 3.0], [6.0, 1.0])) {
        assert_close(&tensors.get("out").unwrap(), &[3.5, 0.5, 2.0, 0.0], 1e-6);
    }
}

#[test]
fn packed_tokens_that_do_not_fit_their_sequences_are_an_error_on_the_cpu() {
    let problem = registry().parse(PACKED, Device::Cpu).unwrap().completed().unwrap();
    for (starts, lengths, name) in [
        ([1.0, 2.0, 3.0], [6.0, 1.0], "query_starts"),
        ([0.0, 3.0, 2.0], [6.0, 1.0], "query_starts"),
        ([0.0, 2.0, 5.0], [6.0, 1.0], "query_starts"),
        ([0.0, 2.0, 4.0], [6.0, 1.0], "lengths"),
        ([0.0, 2.0, 3.0], [4.0, 1.0], "block_tables"),
    ] {
        let value = packed(starts, lengths);
        let mut tensors =
            Tensors::new(&problem, |name, spec| Ok((0..spec.len()).map(|at| value(name, at)).collect()))
                .unwrap();
        let error = tensors.call(registry(), &Handle::new(), &Config::new()).unwrap_err();
        assert_eq!((error.kind(), error.argument()), (ErrorKind::IndexOutOfRange, name));
    }
}

#[test]
fn evenly_spread_random_numbers_give_each_kept_token_its_share() {
    let value = |name: &str, index: usize| match name {
        "logits" => [0.1_f64, 0.4, 0.0, 0.2, 0.3][index % 5].ln(),
        _ => (index as f64 + 0.5) / 630.0,
    };
    for (options, wanted) in [
        ("", [63, 252, 0, 126, 189]),
        ("top_k=3", [0, 280, 0, 140, 210]),
        ("top_p=0.5", [0, 360, 0, 0, 270]),
        ("top_k=3 top_p=0.75", [0, 360, 0, 0, 270]),
        ("temperature=0.5", [21, 336, 0, 84, 189]),
        ("temperature=0", [0, 630, 0, 0, 0]),
    ] {
        for tensors in results(&format!("sample logits=f32:630x5 random=f32:630 {options}"), value) {
            let tokens = tensors.get("out").unwrap();
            let counts =
                [0.0, 1.0, 2.0, 3.0, 4.0].map(|token| tokens.iter().filter(|&&it| it == token).count());
            assert_eq!(counts, wanted, "{}", tensors.problem());
        }
    }
}

#[test]
fn no_random_number_draws_a_token_that_is_ruled_out() {
    let value = |name: &str, index: usize| match name {
        "logits" => [f64::NEG_INFINITY, 1.0, 2.0][index % 3],
        _ => [1.0, 7.0, -1.0][index],
    };
    for tensors in results("sample logits=f32:3x3 random=f32:3", value) {
        assert_eq!(tensors.get("out").unwrap(), [1.0, 1.0, 2.0]);
    }
}

#[test]
fn settings_out_of_range_are_refused() {
    for setting in ["temperature=-1", "temperature=NaN", "top_k=-1", "top_p=1.5"] {
        let message = refusal(&format!("sample logits=f32:2x5 random=f32:2 {setting}"));
        assert!(message.contains(&setting.replace('=', " is ")), "{message}");
    }
    assert!(refusal("topk_softmax logits=f32:2x5 k=6 renormalize=true").contains("k is 6"));
}
