//! Inputs of the kinds that have broken other libraries' batch normalization.

use polyop::{Handle, registry};
use polyop_conformance::Tensors;

use crate::{assert_close, conforms, everywhere, noise, refusal, results};

const TRAINING: &str = "training=true momentum=0.1 eps=1e-5";
const LAYOUTS: [&str; 2] = ["", ":channels_last"];

fn train<F: Fn(usize) -> f64>(input: &str, value: F) -> impl Iterator<Item = Tensors> + use<F> {
    results(&format!("native_batch_norm input={input} {TRAINING}"), move |_, index| value(index))
}

/// The mean and the standard deviation of each channel of the tensor `name`.
fn statistics(tensors: &Tensors, name: &str) -> (Vec<f64>, Vec<f64>) {
    let values = tensors.get(name).unwrap();
    let spec = tensors.problem().argument(name).unwrap().operands()[0];
    let channels = spec.shape()[1];
    let inner = spec.shape()[2..].iter().product();
    let of_channel = |channel| {
        let own = || values.chunks(inner).skip(channel).step_by(channels).flatten();
        let count = (values.len() / channels) as f64;
        let mean = own().sum::<f64>() / count;
        (mean, (own().map(|value| (value - mean).powi(2)).sum::<f64>() / count).sqrt())
    };
    (0..channels).map(of_channel).unzip()
}

#[track_caller]
fn assert_statistics_are_right(tensors: &Tensors) {
    let (mean, spread) = statistics(tensors, "input");
    let invstd: Vec<_> = spread.iter().map(|spread| (spread * spread + 1e-5).sqrt().recip()).collect();
    assert_close(&tensors.get("save_mean").unwrap(), &mean, 1e-6);
    assert_close(&tensors.get("save_invstd").unwrap(), &invstd, 2e-6);
}

#[test]
fn a_mean_that_dwarfs_the_spread_costs_no_accuracy() {
    for tensors in LAYOUTS.iter().flat_map(|layout| {
        train(&format!("f32:4x3x32x32{layout}"), |i| 1000.0 + 0.1 * noise(i)).collect::<Vec<_>>()
    }) {
        assert_close(&statistics(&tensors, "out").1, &[1.0; 3], 0.01);
        assert_statistics_are_right(&tensors);
    }
}

#[test]
fn an_outlier_costs_no_accuracy_wherever_it_is() {
    for layout in LAYOUTS {
        // Every position of a small channel is tried, so the outlier hits each sample that a kernel estimates the mean from.
        for (shape, places) in [("4x3x32x32", 0..1), ("1x2x20x20", 0..400)] {
            for far in places {
                let value = |i| if i == far { -50_000.0 } else { 1000.0 + 0.1 * noise(i) };
                train(&format!("f32:{shape}{layout}"), value)
                    .for_each(|tensors| assert_statistics_are_right(&tensors));
            }
        }
    }
}

#[test]
fn constant_channels_give_zeros() {
    for layout in LAYOUTS {
        for tensors in train(&format!("f32:5x3x31x33{layout}"), |_| 3e9) {
            assert!(tensors.get("out").unwrap().iter().all(|&value| value == 0.0));
        }
    }
}

#[test]
fn values_whose_squares_overflow_are_normalized() {
    for layout in LAYOUTS {
        for tensors in train(&format!("f32:4x3x9x9{layout}"), |i| 1e25 * (1.0 + noise(i))) {
            assert_close(&statistics(&tensors, "out").1, &[1.0; 3], 1e-5);
        }
    }
}

#[test]
fn f16_values_near_300_are_normalized() {
    for tensors in train("f16:8x3x32x32", |i| 300.0 + noise(i)) {
        assert_close(&statistics(&tensors, "out").1, &[1.0; 3], 1e-3);
    }
}

#[test]
fn a_partial_block_of_channels_has_the_right_statistics() {
    train("f32:1x65x100x100:channels_last", |i| (1 + i / 10_000) as f64 + noise(i))
        .for_each(|it| assert_statistics_are_right(&it));
}

#[test]
#[ignore = "takes long; `cargo xtask test --all` runs it"]
fn ten_million_values_a_channel_cost_no_accuracy() {
    for input in ["f32:10x2x1000x1000:channels_last", "f32:1x1x30000000"] {
        train(input, |i| 5.0 + noise(i)).for_each(|tensors| assert_statistics_are_right(&tensors));
    }
}

#[test]
fn the_running_variance_of_zeros_decays_by_the_momentum() {
    for (problem, config) in everywhere(&format!(
        "native_batch_norm input=f32:2x3x4 running_mean=f32:3 running_var=f32:3 {TRAINING}"
    )) {
        let mut tensors =
            Tensors::new(&problem, |name, spec| Ok(vec![f64::from(name == "running_var"); spec.len()]))
                .unwrap();
        (0..100).for_each(|_| tensors.call(registry(), &Handle::new(), &config).unwrap());
        assert_close(&tensors.get("running_var").unwrap(), &[0.9_f64.powi(100); 3], 1e-5);
    }
}

#[test]
fn one_value_a_channel_gives_what_pytorch_gives() {
    let line =
        format!("native_batch_norm input=f32:1x2 bias=f32:2 running_mean=f32:2 running_var=f32:2 {TRAINING}");
    for tensors in results(&line, |name, i| if name == "input" { 10.0 } else { i as f64 }) {
        assert_eq!(tensors.get("out").unwrap(), [0.0, 1.0]);
        assert_close(&tensors.get("save_invstd").unwrap(), &[1e5_f64.sqrt(); 2], 1e-6);
        assert_close(&tensors.get("running_mean").unwrap(), &[1.0, 1.9], 1e-6);
        assert!(tensors.get("running_var").unwrap().iter().all(|variance| variance.is_nan()));
    }
}

#[test]
fn inference_saves_the_running_statistics_and_leaves_them_alone() {
    let line = "native_batch_norm input=f32:1x2 running_mean=f32:2 running_var=f32:2 training=false momentum=0.1 eps=1";
    for tensors in results(line, |name, _| if name == "input" { 7.0 } else { 3.0 }) {
        let found = ["out", "save_mean", "save_invstd", "running_mean", "running_var"]
            .map(|name| tensors.get(name).unwrap()[1]);
        assert_eq!(found, [2.0, 3.0, 0.5, 3.0, 3.0]);
    }
}

#[test]
fn each_operand_may_have_a_layout_of_its_own() {
    let (first, last) = ("f32:3x9x5x7", "f32:3x9x5x7:channels_last");
    for (grad_out, input) in [(first, last), (last, first), ("f32:3x9x5x7:0,0,0,0", first)] {
        let rest = "weight=f32:9:2 save_mean=f32:9 save_invstd=f32:9:-1 train=true eps=1e-5 output_mask=true,true,true";
        conforms(&format!("native_batch_norm_backward grad_out={grad_out} input={input} {rest}"), 3);
    }
    conforms(
        &format!(
            "native_batch_norm input={first} weight=f32:9:2 bias=f32:9:2 running_mean=f32:9:3 running_var=f32:9:-2 {TRAINING}"
        ),
        3,
    );
}

#[test]
fn strides_of_size_1_dimensions_stay_on_the_fast_path() {
    let odd = format!("native_batch_norm input=f32:2048x384x1x1:384,1,77,-5 {TRAINING}");
    conforms(&odd, 1);
    for (problem, config) in everywhere(&odd) {
        assert!(registry().make(&problem, &config).unwrap().workspace_size_in_bytes() < 2048 * 384 / 10);
    }
}

#[test]
fn a_5d_channels_last_input_gets_a_channels_last_gradient() {
    let input = "input=f32:2x3x4x4x4:channels_last";
    let lines = [
        format!(
            "native_batch_norm_backward grad_out=f32:2x3x4x4x4 {input} save_mean=f32:3 save_invstd=f32:3 train=true eps=0 output_mask=true,false,false"
        ),
        format!("pooling_backward grad_output=f32:2x3x2x2x2 {input} algorithm=max kernel=2 strides=2"),
    ];
    for (problem, _) in lines.iter().flat_map(|line| everywhere(line)) {
        assert!(problem.to_string().ends_with("grad_input=f32:2x3x4x4x4:channels_last"), "{problem}");
    }
}

#[test]
fn refusals_name_the_argument() {
    for (arguments, message) in [
        ("input=f32:2x64x3 weight=f32:32", "weight has shape [32], but input has 64 channels"),
        ("input=f32:8", "input has shape [8], but needs a batch and a channel dimension"),
        ("input=i32:2x3", "input is i32, but must be f32 or f16 or bf16 or f64"),
        ("input=f16:2x3 bias=bf16:3", "bias is bf16, but must be f32 or f16"),
        ("input=f32:0x3", "input has shape [0, 3], but training needs at least one value"),
        ("input=f32:2x3 running_mean=f32:3", "running_var is missing, but running_mean is given"),
        (
            "input=f32:2x3 running_mean=f32:3:read_only running_var=f32:3",
            "running_mean is read-only, but training updates it",
        ),
        ("input=f32:2x3 out=f32:3x2", "out has shape [3, 2], but must have [2, 3]"),
        ("input=f32:2x3:in_place out=f32:2x3", "out is given, but input is in place"),
    ] {
        assert_eq!(
            refusal(&format!("native_batch_norm {arguments} {TRAINING}")),
            format!("native_batch_norm: {message}")
        );
    }
    assert!(
        refusal("native_batch_norm input=f32:2x3 training=false momentum=0 eps=0")
            .ends_with("running_mean is missing, but inference needs it")
    );
    let masked = "grad_out=f32:2x3 input=f32:2x3 save_mean=f32:3 save_invstd=f32:3 train=true eps=0 output_mask=true,false,true grad_weight=f32:3";
    assert!(
        refusal(&format!("native_batch_norm_backward {masked}"))
            .ends_with("grad_weight is given, but output_mask leaves out that gradient")
    );
}
