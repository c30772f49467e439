//! Instance, group, layer and RMS normalization on hard inputs, and what they refuse.

use crate::{assert_close, assert_refused, conforms, noise, results};

/// Each kind, and how many neighbouring elements of a contiguous 2×4×32×32 tensor share their statistics.
const KINDS: [(&str, usize); 3] =
    [("instance", 1024), ("group num_groups=2", 2048), ("layer normalization_axis=1", 4096)];

fn mean_and_variance(values: &[f64]) -> (f64, f64) {
    let mean = values.iter().sum::<f64>() / values.len() as f64;
    (mean, values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / values.len() as f64)
}

/// Checks the results on a 2×4×32×32 input, for each kind in both layouts.
fn for_each_kind(
    dtype: &str,
    value: impl Fn(usize) -> f64,
    check: impl Fn(&polyop_conformance::Tensors, usize),
) {
    for ((kind, count), layout) in KINDS.into_iter().flat_map(|kind| [(kind, ""), (kind, ":channels_last")]) {
        let line = format!(
            "normalization input={dtype}:2x4x32x32{layout} kind={kind} mean={} variance={0}",
            match count {
                1024 => "f32:2x4",
                2048 => "f32:2x2",
                _ => "f32:2",
            }
        );
        results(&line, |_, index| value(index)).for_each(|tensors| check(&tensors, count));
    }
}

#[test]
fn a_mean_that_dwarfs_the_spread_costs_no_accuracy() {
    for first in [1000.0, -50_000.0] {
        let value = |index| if index == 0 { first } else { 1000.0 + 0.1 * noise(index) };
        for_each_kind("f32", value, |tensors, count| {
            let (means, variances): (Vec<_>, Vec<_>) =
                tensors.get("input").unwrap().chunks(count).map(mean_and_variance).unzip();
            assert_close(&tensors.get("mean").unwrap(), &means, 1e-5);
            assert_close(&tensors.get("variance").unwrap(), &variances, 1e-5);
            tensors
                .get("out")
                .unwrap()
                .chunks(count)
                .for_each(|out| assert_close(&[mean_and_variance(out).1], &[1.0], 0.01));
        });
    }
}

#[test]
fn constant_values_give_zeros() {
    for_each_kind(
        "f32",
        |_| 3e9,
        |tensors, _| assert!(tensors.get("out").unwrap().iter().all(|&out| out == 0.0)),
    );
}

#[test]
fn squares_that_overflow_the_dtype_give_a_variance_of_1() {
    for (dtype, mean, spread) in [("f16", 300.0, 5.0), ("f32", 0.0, 1e25), ("f32", 1e36, 1e35)] {
        let value = |index| mean + spread * noise(index);
        for_each_kind(dtype, value, |tensors, count| {
            tensors
                .get("out")
                .unwrap()
                .chunks(count)
                .for_each(|out| assert_close(&[mean_and_variance(out).1], &[1.0], 0.01));
        });
        for tensors in
            results(&format!("rms_norm input={dtype}:2x500 normalized_shape=500"), |_, index| value(index))
        {
            assert_close(&[tensors.get("out").unwrap().iter().map(|out| out * out).sum()], &[1000.0], 0.01);
        }
    }
}

#[test]
fn equal_values_with_an_epsilon_of_0_give_what_pytorch_gives() {
    for (kind, is_nan) in
        [("batch", false), ("instance", false), ("group", true), ("layer", true), ("rms", true)]
    {
        for tensors in results(&format!("normalization input=f32:2x3x4 kind={kind} epsilon=0"), |_, _| 0.0) {
            assert!(
                tensors.get("out").unwrap().iter().all(|out| if is_nan { out.is_nan() } else { *out == 0.0 }),
                "{}",
                tensors.problem()
            );
        }
    }
}

#[test]
fn long_rows_and_many_rows_cost_no_accuracy() {
    conforms("normalization input=f32:1x600001 kind=layer gamma=f32:600001", 1);
    conforms("normalization input=f32:1x4x400x400:channels_last kind=group num_groups=2", 1);
    conforms(
        "normalization_backward grad_output=f32:30000x4 input=f32:30000x4 kind=layer gamma=f32:4 mean=f32:30000 variance=f32:30000",
        1,
    );
}

#[test]
fn a_gradient_takes_any_mix_of_layouts() {
    for (dy, x) in [(":channels_last", ""), ("", ":channels_last"), (":0,0,0,0", ":channels_last")] {
        let tensors = format!(
            "grad_output=f32:2x6x5x7{dy} input=f32:2x6x5x7{x} gamma=f32:6:2 mean=f32:2x3 variance=f32:2x3"
        );
        conforms(&format!("normalization_backward {tensors} kind=group num_groups=3"), 1);
    }
}

#[test]
fn bad_arguments_are_named() {
    let moving = "moving_mean=f32:6 moving_variance=f32:6";
    for (arguments, complaint) in [
        ("kind=group num_groups=4", "num_groups is 4, but must be a positive divisor of the 6 channels"),
        ("kind=group num_groups=0", "num_groups is 0"),
        ("kind=layer normalization_axis=3", "normalization_axis is 3"),
        ("kind=rms normalization_axis=-4", "normalization_axis is -4"),
        ("kind=layer gamma=f32:6", "gamma has shape [6]"),
        ("kind=instance beta=f32:2x6", "beta has shape [2, 6]"),
        (
            &format!("kind=group {moving}"),
            "moving_mean is given, but group normalization has no moving statistics",
        ),
        (&format!("kind=layer {moving}"), "moving_mean is given, but layer"),
        ("kind=batch moving_variance=f32:6", "moving_variance is given without"),
        ("kind=batch epsilon=-1", "epsilon is -1"),
        ("kind=batch epsilon=NaN", "epsilon is NaN"),
        (&format!("kind=instance {moving} momentum=1.5"), "momentum is 1.5"),
        (&format!("kind=batch {moving} momentum=-0.1"), "momentum is -0.1"),
    ] {
        assert_refused(&format!("normalization input=f32:2x6x5 {arguments}"), complaint);
    }
    assert_refused("native_layer_norm input=f32:2x6 normalized_shape=5 eps=0", "normalized_shape is [5]");
    assert_refused("native_group_norm input=f32:2x6x5 N=2 C=6 HxW=4 group=3 eps=0", "HxW is 4");
}

#[test]
fn many_tiny_planes_and_short_rows_match_the_reference() {
    for layout in ["", ":channels_last"] {
        for [images, channels, side, groups] in
            [[300, 6, 1, 2], [70, 40, 2, 1], [3, 400, 3, 100], [1500, 3, 2, 3]]
        {
            let input = format!("f32:{images}x{channels}x{side}x{side}{layout}");
            let common = format!("input={input} gamma=f32:{channels} beta=f32:{channels}");
            let groups = format!(
                "kind=group num_groups={groups} mean=f32:{images}x{groups} variance=f32:{images}x{groups}"
            );
            conforms(&format!("normalization {common} {groups}"), 1);
            conforms(
                &format!("normalization_backward grad_output={input} {common} {groups} activation=silu"),
                1,
            );
        }
    }
    conforms("normalization input=f16:700x5x2x2 kind=instance moving_mean=f32:5 moving_variance=f32:5", 2);
    conforms("normalization input=f32:9000x3 kind=rms gamma=f32:3", 2);
}

/// The sum is rounded to its dtype before it is normalized, even by a kernel that gets it as f32.
#[test]
fn the_fused_addition_is_right_in_every_dtype_and_in_place() {
    for (dtype, rows, len) in [("f32", 3, 37), ("f16", 130, 64), ("bf16", 2, 4100)] {
        for place in ["", ":in_place"] {
            let tensor = format!("{dtype}:{rows}x{len}{place}");
            conforms(
                &format!("add_rms_norm input={tensor} residual={tensor} weight={dtype}:{len} eps=1e-5"),
                1,
            );
        }
    }
}

#[test]
fn a_scalar_that_a_later_step_refuses_is_named_as_it_was_passed() {
    let line = "add_rms_norm input=f32:2x4 residual=f32:2x4 weight=f32:4 eps=-1";
    assert_refused(line, "add_rms_norm: eps is -1, but must not be negative");
}
