//! Matrix products and convolutions: hard inputs, refusals, constants, and when Winograd is chosen.

use polyop::{
    Call, Config, DType, Device, ErrorKind, Result, Tensor,
    ops::{Conv, Linear},
    registry,
};

use crate::{assert_refused, conform, conforms, everywhere, noise, results};

#[test]
fn a_k_of_0_leaves_the_addend() {
    for (line, wanted) in [
        ("addmm self=f32:5 mat1=f32:3x0 mat2=f32:0x5 beta=3 alpha=inf", 6.0),
        ("conv input=f32:2x0x5x5 weight=f32:4x0x3x3 bias=f32:4", 2.0),
        ("mm self=f16:200x0 mat2=f16:0x70", 0.0),
    ] {
        for tensors in results(line, |_, _| 2.0) {
            let out = tensors.get("out").unwrap();
            assert!(!out.is_empty() && out.iter().all(|&out| out == wanted), "{}", tensors.problem());
        }
    }
}

#[test]
fn an_empty_batch_has_gradients_of_0() {
    for tensors in
        results("conv_backward grad_output=f32:0x4x3x3 input=f32:0x2x5x5 weight=f32:4x2x3x3", |_, _| 1.0)
    {
        assert_eq!(
            (tensors.get("grad_weight").unwrap(), tensors.get("grad_bias").unwrap()),
            (vec![0.0; 72], vec![0.0; 4])
        );
    }
}

#[test]
fn what_is_weighted_by_0_may_be_nan() {
    for (scalar, poisoned, wanted) in [("beta", "c", 40.0), ("alpha", "a", 1.0)] {
        let line = format!("gemm a=f32:30x40 b=f32:40x50 c=f32:30x50 {scalar}=0");
        for tensors in results(&line, |name, _| if name == poisoned { f64::NAN } else { 1.0 }) {
            assert_eq!(tensors.get("out").unwrap(), [wanted; 1500]);
        }
    }
}

#[test]
fn sixteen_bit_floats_are_summed_in_f32() {
    for (dtype, rows) in [("f16", 1), ("f16", 40), ("bf16", 1), ("bf16", 40)] {
        for tensors in results(&format!("mm self={dtype}:{rows}x4096 mat2={dtype}:4096x32"), |_, _| 1.0) {
            assert_eq!(tensors.get("out").unwrap(), vec![4096.0; rows * 32]);
        }
    }
}

#[test]
fn more_tiny_matrices_than_a_grid_has_rows_need_no_workspace() {
    conforms("bmm self=f32:70000x3x3 mat2=f32:70000x3x3", 1);
    for (problem, config) in everywhere("bmm self=f32:1000000x3x3 mat2=f32:1000000x3x3") {
        assert_eq!(registry().make(&problem, &config).unwrap().workspace_size_in_bytes(), 0);
    }
}

#[test]
fn a_k_beyond_a_software_drivers_loop_limit_is_split() {
    conforms("matmul self=f32:300001 other=f32:300001", 1);
    conforms("gemm a=f32:13x20000 b=f32:20000x30:constant c=f32:30 activation=relu", 1);
    conforms(
        "conv_backward grad_output=f32:2x9x70x70:channels_last input=f32:2x9x72x72:channels_last weight=f32:9x1x3x3 groups=9",
        1,
    );
}

#[test]
fn layers_of_several_tiles_match_the_reference_on_the_cpu() {
    for line in [
        "linear input=f32:400x300 weight=f32:150x300 bias=f32:150",
        "linear input=bf16:9x1101 weight=bf16:700x1101:constant",
        "linear input=f16:3x5000 weight=f16:601x5000",
        "conv input=f32:1x19x9x201:channels_last weight=f32:270x19x3x3:constant bias=f32:270 padding_begin=1 activation=gelu",
        "conv input=f32:2x3x99x301 weight=f32:6x1x5x5 strides=1,2 padding_end=3 groups=3",
        "conv input=f32:2x300x20x21:channels_last weight=f32:300x1x9x9 padding_begin=4 groups=300",
        "deconv input=f32:2x40x9x31 weight=f32:40x24x6x6 bias=f32:24 strides=2 padding_begin=1",
        "deconv input=f32:2x5x9x31 weight=f32:5x21x1x1 bias=f32:21 strides=2 activation=gelu",
        "deconv input=bf16:2x5x9x9:channels_last weight=bf16:5x530x1x2 bias=bf16:530 strides=3",
    ] {
        conform(everywhere(line).into_iter().filter(|it| it.0.device() == Device::Cpu), 1);
    }
}

#[test]
fn every_path_of_winograds_convolution_matches_the_reference() {
    let padded = "padding_begin=1 padding_end=1";
    for line in [
        // Rows of several strips, with the fused store and without it.
        format!("conv input=f32:1x21x6x150:channels_last weight=f32:20x21x3x3 residual=f32:1x20x6x150:channels_last activation=clip:0:6 {padded}"),
        format!("conv input=f16:1x5x6x150 weight=f16:70x5x3x3 activation=sigmoid {padded}"),
        // So many weights for so few tiles that the tasks transform them.
        format!("conv input=f32:1x250x5x5:channels_last weight=f32:270x250x3x3 {padded}"),
        // The weight's gradient in both layouts, with groups, and with split-K.
        format!("conv_backward grad_output=f32:2x70x9x10:channels_last input=f32:2x32x9x10:channels_last weight=f32:70x32x3x3 grad_weight=f32:70x32x3x3:channels_last {padded}"),
        "conv_backward grad_output=f32:3x10x30x35:channels_last input=f32:3x38x32x37:channels_last weight=f32:10x19x3x3 groups=2".into(),
        "deconv_backward grad_output=f64:2x7x13x14:channels_last input=f64:2x9x11x12:channels_last weight=f64:9x7x3x3".into(),
    ] {
        let on_cpu = everywhere(&line).into_iter().filter(|it| it.0.device() == Device::Cpu);
        conform(on_cpu.map(|(problem, config)| (problem, config.with_implementation(1))), 1);
    }
}

#[test]
fn a_weight_that_is_changed_in_place_is_packed_again() -> Result<()> {
    let (x, mut weight) =
        (Tensor::from_vec(vec![1_f32; 400 * 32], &[400, 32])?, Tensor::zeros(DType::F32, &[32, 32])?);
    for value in [1_f32, 2.0] {
        weight.as_mut_slice()?.fill(value);
        assert_eq!(Linear::run(Linear::args(&x, &weight))?.out.to_vec::<f32>()?, [32.0 * value; 400 * 32]);
    }
    Ok(())
}

#[test]
fn each_view_of_a_constant_has_a_packed_form_of_its_own() -> Result<()> {
    let random = |shape: &[usize]| {
        Tensor::from_vec((0..shape.iter().product()).map(|at| noise(at) as f32).collect(), shape)
    };
    let (x, plain, constant) =
        (random(&[400, 32])?, random(&[2, 32, 32])?, random(&[2, 32, 32])?.into_constant());
    for (index, order) in [(0, [0, 1]), (1, [0, 1]), (1, [1, 0]), (0, [0, 1])] {
        let [plain, constant] = [plain.view(), constant.view()]
            .map(|all| all.select(0, index).and_then(|it| it.permute(&order)).unwrap());
        let (for_any, for_constant) =
            (Linear::make(Linear::args(&x, &plain))?, Linear::make(Linear::args(&x, &constant))?);
        assert!(for_any.workspace_size_in_bytes() > 0 && for_constant.workspace_size_in_bytes() == 0);
        let wanted = for_any.run(Linear::args(&x, &plain))?.out.to_vec::<f32>()?;
        for instance in [&for_any, &for_constant] {
            assert_eq!(instance.run(Linear::args(&x, &constant))?.out.to_vec::<f32>()?, wanted);
        }
        assert!(for_constant.run(Linear::args(&x, &plain)).unwrap_err().to_string().contains(":constant"));
    }
    Ok(())
}

#[test]
fn winograd_is_chosen_where_it_wins_unless_it_is_forbidden() -> Result<()> {
    let index = |config: Config, channels: usize, stride: usize| {
        let x = Tensor::zeros(DType::F32, &[2, channels, 32, 32])?;
        let weight = Tensor::zeros(DType::F32, &[128, channels, 3, 3])?.into_constant();
        Conv::make_with(&config, Conv::args(&x, &weight).strides(stride)).map(|it| it.implementation_index())
    };
    let (any, demanded) = (Config::new(), Config::new().with_implementation(1));
    assert_eq!([index(any, 128, 1)?, index(any, 1, 1)?, index(any, 128, 2)?], [1, 0, 0]);
    assert_eq!([index(any.with_winograd(false), 128, 1)?, index(demanded, 1, 1)?], [0, 1]);
    assert_eq!(index(demanded, 128, 2).unwrap_err().kind(), ErrorKind::Unsupported);
    Ok(())
}

#[test]
fn bad_geometry_is_refused_with_its_numbers() {
    for (line, complaint) in [
        (
            "conv input=f32:1x6x8 weight=f32:4x2x3 groups=4",
            "groups is 4, but must be a positive divisor of the 6 channels",
        ),
        ("conv input=f32:1x6x8 weight=f32:4x2x3", "6 channels in 1 groups need 6"),
        (
            "conv input=f32:1x2x4 weight=f32:4x2x3 dilation=3 padding_end=2",
            "spans 7 in spatial dimension 0, but the padded input has only 6",
        ),
        ("conv input=f32:1x2x8 weight=f32:4x2x3 strides=0", "strides is [0]"),
        ("conv input=f32:1x2x8 weight=f32:4x2x3 bias=f32:3", "bias has shape [3], but must have [4]"),
        ("conv input=f32:1x2x8 weight=f32:4x2x3 residual=f32:1x4x8", "residual has shape [1, 4, 8]"),
        ("conv input=f32:1x2x8 weight=f16:4x2x3", "weight is f16"),
        (
            "deconv input=f32:1x2x8 weight=f32:2x2x3 strides=2 output_padding=2",
            "output_padding is 2, but must be less than the stride, 2",
        ),
        ("deconv input=f32:1x2x2 weight=f32:2x2x3 padding_begin=5", "leaves an output of size -1"),
        (
            "deconv input=f32:1x1x9x9x9 weight=f32:1x1x1x1x1 strides=2000000000",
            "out would have the shape [1, 1, 16000000001,",
        ),
        (
            "conv_backward grad_output=f32:1x4x5 input=f32:1x2x8 weight=f32:4x2x3",
            "grad_output has shape [1, 4, 5], but must have [1, 4, 6]",
        ),
        (
            "inner_product input=f32:2x3x4 weight=f32:5x12",
            "weight has shape [5, 12], but must be OC × [3, 4]",
        ),
        ("mm self=f32:2x3 mat2=f32:4x5", "mat2 has an inner size of 4, but self has one of 3"),
        ("matmul self=f32:2x1x1 other=f32:3x1x1", "other has the batch [3]"),
        ("gemm a=f32:2x3 b=f32:3x5 c=f32:2", "c has shape [2], which does not broadcast to [2, 5]"),
    ] {
        assert_refused(line, complaint);
    }
}

#[test]
fn autotuning_chooses_among_the_implementations_that_accept_on_every_device() {
    let line = "conv input=f32:1x16x12x12 weight=f32:16x16x3x3:constant";
    let all = everywhere(line);
    for runs in all.chunk_by(|a, b| a.0.device() == b.0.device()) {
        let plan = registry().make(&runs[0].0, &Config::new().with_autotuning(true)).unwrap();
        assert!(runs.iter().any(|run| run.1.implementation() == Some(plan.implementation().index())));
    }
}

#[test]
fn data_and_a_filter_without_negative_values_give_no_negative_result() {
    let problems = [
        ("conv input=f32:1x24x24x24 weight=f32:24x24x3x3 padding_begin=1 padding_end=1", "out"),
        ("conv input=f32:1x24x24x24:channels_last weight=f32:24x24x3x3:constant", "out"),
        ("deconv input=f32:1x24x24x24 weight=f32:24x24x3x3:constant", "out"),
        (
            "conv_backward grad_output=f32:1x24x22x22 input=f32:1x24x24x24 weight=f32:24x24x3x3 output_mask=true,false,false",
            "grad_input",
        ),
    ];
    let impulse = |index: usize| f64::from(index == 25);
    for (line, result) in problems {
        for tensors in results(line, |name, index| if name == "weight" { 1.0 } else { impulse(index) }) {
            let values = tensors.get(result).unwrap();
            assert!(values.iter().all(|value| [0.0, 1.0].contains(value)) && values.contains(&1.0), "{line}");
        }
    }
    // A blur among ordinary filters.
    let weight = |index: usize| if index < 24 * 9 { 1.0 } else { noise(index) };
    for tensors in
        results(problems[0].0, |name, index| if name == "weight" { weight(index) } else { impulse(index) })
    {
        assert!(tensors.get("out").unwrap()[..24 * 24].iter().all(|value| [0.0, 1.0].contains(value)));
    }
}

#[test]
fn convolutions_whose_taps_mostly_meet_padding_match_the_reference() {
    for line in [
        "conv_backward grad_output=f32:2x20x18x1 input=f32:2x1x20x70 weight=f32:20x1x3x70",
        "conv_backward grad_output=f32:3x8x7:channels_last input=f32:3x5x200:channels_last weight=f32:8x5x194:constant",
        "conv_backward grad_output=f32:2x24x16x16 input=f32:2x24x16x16 weight=f32:24x24x3x3 padding_begin=12 padding_end=12 dilation=12",
        "conv input=f32:2x40x17x9:channels_last weight=f32:40x40x3x3:constant bias=f32:40 residual=f32:2x40x17x9 padding_begin=14 padding_end=14 dilation=14 activation=relu",
        "conv input=bf16:4x6x5 weight=bf16:3x6x300 bias=bf16:3 strides=2 padding_begin=400 padding_end=400",
        "deconv input=f32:30x9x1x1 weight=f32:9x20x8x8 bias=f32:20",
        "deconv input=f32:2x4x2x2x3 weight=f32:4x2x12x12x40 bias=f32:4 strides=2 groups=2",
    ] {
        conforms(line, 1);
    }
}

#[test]
fn padding_is_not_multiplied_where_it_would_be_most_of_the_work() {
    // Zero times infinity would show as NaN.
    let line = "conv input=f32:2x32x8x8 weight=f32:32x32x3x3 padding_begin=8 padding_end=8 dilation=8";
    let value =
        |name: &str, index: usize| if name == "weight" && index % 9 != 4 { f64::INFINITY } else { 1.0 };
    for tensors in results(line, value) {
        assert_eq!(tensors.get("out").unwrap(), [32.0; 2 * 32 * 64]);
    }
}

#[test]
fn deconvolutions_with_long_strides_and_few_filters_match_the_reference() {
    for line in [
        "deconv input=f32:1x16x30 weight=f32:16x1x64 bias=f32:1 strides=32",
        "deconv input=f32:2x8x9 weight=f32:8x1x50:constant bias=f32:8 strides=20 padding_begin=7 output_padding=3 groups=8",
        "deconv input=f16:1x12x5x6:channels_last weight=f16:12x3x8x8 bias=f16:3 strides=8 activation=tanh",
        "conv_backward grad_output=f32:2x10x4x4 input=f32:2x3x33x35 weight=f32:10x3x8x8 strides=8",
    ] {
        conforms(line, 1);
    }
}
