//! Activations, arithmetic, softmax, LRN and rearrangements on hard inputs, and what they refuse.

use polyop::Activation;

use crate::{assert_close, assert_refused, conforms, noise, results};

/// The results of `activation` at `inputs`, and its derivatives there, everywhere.
fn assert_activates<const N: usize>(activation: &str, inputs: [f64; N], values: [f64; N], slopes: [f64; N]) {
    let value = |name: &str, index: usize| if name == "input" { inputs[index] } else { 1.0 };
    let arguments = format!("input=f32:{N} activation={activation}");
    results(&format!("eltwise {arguments}"), value)
        .for_each(|it| assert_close(&it.get("out").unwrap(), &values, 1e-6));
    for tensors in results(&format!("eltwise_backward grad_output=f32:{N} {arguments}"), value) {
        let found = tensors.get("grad_input").unwrap();
        assert!(
            found.iter().zip(slopes).all(|(found, wanted)| (found - wanted).abs() < 1e-6),
            "{activation}: {found:?}"
        );
    }
}

#[test]
fn activations_level_off_without_overflow() {
    assert_activates("tanh", [-1000.0, -50.0, 50.0, 1000.0], [-1.0, -1.0, 1.0, 1.0], [0.0; 4]);
    assert_activates("gelu_tanh", [-14.0, 21.0], [0.0, 21.0], [0.0, 1.0]);
    for activation in ["gelu", "gelu_tanh", "silu", "mish", "softplus", "hard_swish"] {
        assert_activates(
            activation,
            [-1e30, -1000.0, 1000.0, 1e30],
            [0.0, 0.0, 1000.0, 1e30],
            [0.0, 0.0, 1.0, 1.0],
        );
    }
}

#[test]
fn derivatives_at_the_kinks_are_pytorchs() {
    assert_activates("relu", [0.0], [0.0], [0.0]);
    assert_activates("leaky_relu:0.25", [0.0], [0.0], [0.25]);
    assert_activates("clip:1:6", [1.0, 6.0], [1.0, 6.0], [0.0, 0.0]);
    assert_activates("elu:2", [0.0], [0.0], [2.0]);
    assert_activates("abs", [0.0], [0.0], [0.0]);
    assert_activates("hard_sigmoid", [-3.0, 3.0], [0.0, 1.0], [0.0, 0.0]);
    assert_activates("hard_swish", [-3.0, 3.0], [0.0, 3.0], [0.0, 1.0]);
}

#[test]
fn an_activation_reads_back_as_it_is_written() {
    for text in
        ["relu", "relu:2", "clip:0:6", "leaky_relu:0.01", "elu:1:2:0.5", "softplus:2", "clip:-inf:1e-7"]
    {
        assert_eq!(text.parse::<Activation>().unwrap().to_string(), text);
    }
    assert_eq!("softplus:1:20".parse::<Activation>().unwrap(), Activation::softplus());
}

/// Lines of 3,000, along the last axis and along the first.
const SOFTMAXES: [(&str, usize); 2] = [("input=f32:1x3000", 1), ("input=f32:3000x2 axis=0", 2)];

#[test]
fn a_softmax_with_no_answer_is_nan_throughout() {
    for ((arguments, lines), log) in SOFTMAXES.into_iter().flat_map(|it| [(it, false), (it, true)]) {
        for [odd, rest] in [[f64::NEG_INFINITY; 2], [f64::INFINITY, 0.0], [f64::NAN, 0.0]] {
            for tensors in results(&format!("softmax {arguments} log={log}"), |_, index| {
                if index / lines == 1234 { odd } else { rest }
            }) {
                assert!(
                    tensors.get("out").unwrap().iter().all(|out| out.is_nan()),
                    "{odd} in {}",
                    tensors.problem()
                );
            }
        }
    }
}

#[test]
fn masked_values_get_zeros_however_low_the_others_are() {
    for ((arguments, lines), (masked, level)) in
        SOFTMAXES.into_iter().flat_map(|it| [(it, (100, 0.0)), (it, (2900, -1e6))])
    {
        let value =
            |_: &str, index| if index / lines < masked { f64::NEG_INFINITY } else { level + noise(index) };
        for out in results(&format!("softmax {arguments}"), value).map(|tensors| tensors.get("out").unwrap())
        {
            assert!(out[..masked * lines].iter().all(|&out| out == 0.0));
            assert_close(&[out.iter().sum()], &[lines as f64], 1e-5);
        }
    }
}

#[test]
fn long_lines_cost_a_softmax_no_accuracy() {
    conforms("softmax input=f32:1x500003", 1);
    conforms("softmax input=f32:100000x3 axis=0", 1);
}

#[test]
fn a_negative_base_has_its_whole_powers() {
    for tensors in results("lrn input=f32:1x1x1 size=1 alpha=1 beta=3 k=-6", |_, _| 2.0) {
        assert_close(&tensors.get("out").unwrap(), &[-0.25], 1e-6);
    }
}

#[test]
fn a_huge_base_does_not_overflow_on_the_way_to_its_power() {
    for tensors in results("lrn input=f32:1x1x1 size=1 alpha=1", |_, _| 1e16) {
        assert_close(&tensors.get("out").unwrap(), &[1e-8], 1e-5);
    }
}

#[test]
fn a_nan_bound_gives_nan() {
    results("hardtanh self=f32:9 min_val=NaN", |_, _| 0.5)
        .for_each(|it| assert!(it.get("out").unwrap().iter().all(|out| out.is_nan())));
}

#[test]
fn a_shuffle_of_the_highest_rank_takes_few_steps() {
    conforms("shuffle input=f32:1x1x1x1x1x1x1x100000 axis=7 groups=50000", 1);
    conforms("shuffle input=f32:0x1x1x1x1x1x1x4000000000 axis=7 groups=2000000000", 1);
}

#[test]
fn bad_arguments_are_named() {
    for (line, complaint) in [
        ("eltwise input=f32:4 activation=rellu", "activation is `rellu`"),
        ("eltwise input=f32:4 activation=clip:0", "clip takes 2 numbers"),
        ("relu self=i32:4", "is i32"),
        ("binary a=f32:2x3 b=f32:2 algorithm=add", "b has shape [2], which does not broadcast with [2, 3]"),
        ("add self=f32:2 other=f16:2", "other is f16"),
        ("mul self=f32:3:in_place other=f32:2x3", "[2, 3]"),
        ("softmax input=f32:2x3 axis=2", "axis is 2"),
        ("_softmax self=f32:2x3 dim=-3 half_to_float=false", "dim is -3"),
        ("lrn input=f32:1x3x4 size=0", "size is 0"),
        ("lrn input=f32:1x3 size=3 within_channel=true", "input has shape [1, 3]"),
        ("shuffle input=f32:2x6 axis=1 groups=4", "groups is 4"),
        ("cat tensors=f32:0+f16:2x3", "is f16"),
        ("cat tensors=f32:2x3+f32:2x4", "tensors has the shapes [2, 3] and [2, 4]"),
    ] {
        assert_refused(line, complaint);
    }
}
