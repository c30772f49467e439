//! Weights in block formats or in 16 bits, and the 8-bit integer operators.

use polyop::{Device, ErrorKind, Handle, QuantFormat, extend::Choice, registry};
use polyop_conformance::{Case, Tensors};

use crate::{conform, conforms, everywhere, refusal, results};

fn on_the_cpu(line: &str) {
    conform(everywhere(line).into_iter().filter(|it| it.0.device() == Device::Cpu), 1);
}

/// The argument of a weight with `rows` rows of `k` values.
fn weight(format: QuantFormat, rows: &str, k: usize) -> String {
    format!(
        "format={} weight=u8:{rows}x{}",
        format.name(),
        k / format.block_len() * format.block_size_in_bytes()
    )
}

#[test]
fn every_format_is_within_1_percent_of_the_results_norm_for_one_token_and_for_a_prompt() {
    for (&format, rows) in QuantFormat::ALL.iter().flat_map(|format| [(format, 1), (format, 13)]) {
        let line = format!("quantized_linear input=f32:{rows}x768 {}:constant", weight(format, "150", 768));
        for (problem, config) in everywhere(&line) {
            let mut tensors = Case::new(&problem, 1).unwrap().tame().tensors(registry()).unwrap();
            let wanted = tensors.after_reference(registry()).unwrap().get("out").unwrap();
            tensors.call(registry(), &Handle::new(), &config).unwrap();
            let error: f64 =
                tensors.get("out").unwrap().iter().zip(&wanted).map(|(a, b)| (a - b).powi(2)).sum();
            let norm: f64 = wanted.iter().map(|it| it * it).sum();
            assert!(norm > 0.0 && (error / norm).sqrt() < 0.01, "{problem}: {}", (error / norm).sqrt());
        }
    }
}

#[test]
fn products_of_several_tiles_and_blocks_of_k_match_the_reference() {
    on_the_cpu(&format!(
        "quantized_linear input=f32:270x544 {} bias=f32:70",
        weight(QuantFormat::Q5_0, "70", 544)
    ));
    on_the_cpu(&format!(
        "grouped_linear input=f32:40x768 experts=i64:40x2 {}:constant",
        weight(QuantFormat::Q6_K, "3x300", 768)
    ));
    on_the_cpu("linear input=f32:30x900 weight=bf16:300x900 bias=f32:300");
    on_the_cpu("gemm a=f32:30x900 b=f16:900x300:constant");
    on_the_cpu("linear input=f16:30x900 weight=f16:300x900:constant");
}

const NUMBERS: &str = "input_scale=f32:1 input_zero_point=u8:1 weight_scale=f32:1 weight_zero_point=i8:1 out_scale=f32:1 out_zero_point=u8:1";

#[test]
fn the_usual_8_bit_layers_match_the_reference() {
    for (weight, geometry) in [
        ("40x1x3x3", "groups=40 padding_begin=1 padding_end=1"),
        ("40x1x3x3", "groups=40 padding_begin=1 strides=2"),
        ("40x1x5x5", "groups=40 padding_begin=2 padding_end=2"),
        ("70x40x1x1", "strides=2"),
        ("70x40x3x3", "padding_begin=1 padding_end=1"),
    ] {
        let line = format!(
            "qlinear_conv input=u8:2x40x19x21:channels_last weight=i8:{weight}:constant {geometry} {NUMBERS}"
        );
        conform(everywhere(&line).into_iter().filter(|it| it.0.device() == Device::Cpu), 4);
    }
    conforms(&format!("qlinear_conv input=u8:1x600x2 weight=i8:3x600x2 {NUMBERS}"), 2);
}

#[test]
fn the_largest_8_bit_products_do_not_saturate() {
    let numbers = NUMBERS.replace("input", "a").replace("weight", "b");
    for (b, wanted) in [(127.0, 128.0 + 127.0), (-128.0, 0.0), (64.0, 128.0 + 64.0)] {
        let value = move |name: &str, _| match name {
            "a" => 255.0,
            "b" => b,
            "out_scale" => 255.0 * 512.0,
            "out_zero_point" => 128.0,
            _ => f64::from(name.ends_with("scale")),
        };
        for tensors in results(&format!("qlinear_matmul a=u8:7x512 b=i8:512x20 {numbers}"), value) {
            assert_eq!(tensors.get("out").unwrap(), [wanted; 140]);
        }
    }
}

#[test]
fn a_weight_that_does_not_fit_its_format_or_its_input_is_refused_by_name() {
    for (line, complaint) in [
        (
            "quantized_linear input=f32:32 weight=u8:4x19 format=q4_0",
            "weight has rows of 19 bytes, which are no whole number of q4_0's blocks",
        ),
        (
            "quantized_linear input=f32:32 weight=u8:4x144 format=q4_k",
            "input has a K of 32, but a row of 144 bytes of q4_k holds 256",
        ),
        ("quantized_linear input=f32:32 weight=u8:4x18 format=q3_k", "q3_k"),
        ("quantized_linear input=f32:32 weight=i8:4x18 format=q4_0", "weight is i8, but must be u8"),
        (
            "quantized_linear input=f64:32 weight=u8:4x18 format=q4_0",
            "input is f64, but must be f32, f16 or bf16",
        ),
        ("dequantize weight=u8:4x18 format=q4_0 dtype=i8", "dtype is i8, but must be a float"),
        ("grouped_linear input=f32:5x8 weight=f32:2x4x8 experts=i64:4x2", "must have a row for each token"),
        ("linear input=f16:2x8 weight=f32:4x8", "weight is f32, but must be f16"),
        ("mm self=f32:2x8 mat2=f16:8x4", "mat2 is f16, but must be f32"),
        (
            "quantize_linear input=f32:2x8 scale=f32:2 zero_point=u8:1",
            "scale has shape [2], but must be one number or 8",
        ),
    ] {
        assert!(refusal(line).contains(complaint), "{}", refusal(line));
    }
}

#[test]
fn an_expert_or_a_row_out_of_range_is_an_error_on_the_cpu_and_zeros_on_a_gpu() {
    let lines = [
        "grouped_linear input=f32:1x32 weight=u8:2x3x34 experts=i64:1",
        "quantized_embedding weight=u8:2x34 indices=i64:1",
    ];
    for (problem, config) in lines.into_iter().flat_map(|line| everywhere(&format!("{line} format=q8_0"))) {
        for index in [-1.0, 2.0, 2_f64.powi(32)] {
            let value = |name: &str| if ["experts", "indices"].contains(&name) { index } else { 33.0 };
            let mut tensors = Tensors::new(&problem, |name, spec| Ok(vec![value(name); spec.len()])).unwrap();
            let result = tensors.call(registry(), &Handle::new(), &config);
            match problem.device() {
                Device::Cpu => assert_eq!(result.unwrap_err().kind(), ErrorKind::IndexOutOfRange),
                _ => assert!(result.is_ok() && tensors.get("out").unwrap().iter().all(|&it| it == 0.0)),
            }
        }
    }
}
