//! `pipelined_gemm` with each tile and each orientation of its factors.

use polyop::{Config, Handle, TensorSpec, registry};
use polyop_conformance::Tensors;
use polyop_emulator::Model;

use crate::{assert_launched, in_each, support, verify_emulated, verify_everywhere, verify_on_devices};

/// Each orientation of A and B. No size is a whole number of tiles, and K goes through every stage of the pipeline more than once.
const MATRICES: [&str; 4] = [
    "gemm a=DTYPE:248x360 b=DTYPE:235x360 c=DTYPE:235 trans_b=true alpha=0.5 activation=gelu",
    "gemm a=DTYPE:241x360 b=DTYPE:360x232 c=DTYPE:241x232 beta=-2",
    "gemm a=DTYPE:360x248 b=DTYPE:360x232 trans_a=true out=DTYPE:248x232:1,248",
    "gemm a=DTYPE:360x248 b=DTYPE:232x360 trans_a=true trans_b=true activation=relu",
];

/// A convolution and its gradients, with padding, a stride and a residual. `WIDTH` is the number of channels.
const CONVOLUTIONS: [&str; 3] = [
    "conv input=DTYPE:2x24x11x12:channels_last weight=DTYPE:WIDTHx24x3x3:channels_last bias=DTYPE:WIDTH \
     residual=DTYPE:2xWIDTHx10x12:channels_last padding_begin=1 padding_end=0,1 activation=relu",
    "conv_backward grad_output=DTYPE:2x24x11x11:channels_last input=DTYPE:2xWIDTHx21x21:channels_last \
     weight=DTYPE:24xWIDTHx3x3:channels_last strides=2 padding_begin=1 padding_end=1 output_mask=true,false,false",
    "conv_backward grad_output=DTYPE:3xWIDTHx7x9:channels_last input=DTYPE:3x40x7x9:channels_last \
     weight=DTYPE:WIDTHx40x3x3:channels_last padding_begin=2 padding_end=2 dilation=2 output_mask=false,true,true",
];

fn convolutions(dtypes: &[&str], width: &str) -> Vec<String> {
    in_each(dtypes, &CONVOLUTIONS).into_iter().map(|line| line.replace("WIDTH", width)).collect()
}

#[test]
#[ignore = "takes long; `cargo xtask test --all` runs it"]
fn the_large_tile_is_right_in_every_orientation() {
    verify_emulated(1, &["pipelined_gemm", "128X128"], &in_each(&["bf16", "f16"], &MATRICES));
    verify_emulated(1, &["pipelined_gemm", "128X64"], &in_each(&["f32"], &MATRICES));
    // An adapter takes its larger tile only for this many.
    let many = MATRICES.map(|line| {
        line.replace("248", "1016").replace("241", "1001").replace("232", "504").replace("235", "503")
    });
    verify_on_devices(&in_each(
        &["f32"],
        &many.map(|line| line.replace("360", "24")).each_ref().map(String::as_str),
    ));
}

#[test]
#[ignore = "takes long; `cargo xtask test --all` runs it"]
fn the_small_tile_is_right_in_every_orientation() {
    let lines = in_each(&["bf16", "f16", "f32"], &MATRICES);
    verify_emulated(132, &["pipelined_gemm", "64X64"], &lines);
    verify_on_devices(&lines);
}

#[test]
#[ignore = "takes long; `cargo xtask test --all` runs it"]
fn convolutions_and_their_gradients_are_right_with_each_tile() {
    verify_emulated(1, &["pipelined_gemm", "128X128"], &convolutions(&["bf16", "f16"], "120"));
    verify_everywhere(&["pipelined_gemm", "128X64"], &convolutions(&["f32", "bf16"], "56"));
}

#[test]
#[ignore = "takes long; `cargo xtask test --all` runs it"]
fn split_k_batches_groups_and_bands_of_tiles_are_right() {
    let split =
        in_each(&["bf16", "f32"], &["gemm a=DTYPE:2x70x1096 b=DTYPE:2x1096x72 c=DTYPE:70x1 activation=tanh"]);
    verify_emulated(132, &["merge_split_k"], &split);
    verify_on_devices(&split);
    let others = [
        "mm self=DTYPE:1300x16 mat2=DTYPE:16x136",
        "conv input=DTYPE:1x32x4x5x6:channels_last weight=DTYPE:48x16x3x3x3:channels_last padding_begin=1 padding_end=2 groups=2",
        "deconv input=DTYPE:2x16x6x7:channels_last weight=DTYPE:16x24x4x4:channels_last bias=DTYPE:24 strides=2 padding_begin=1",
        "conv input=DTYPE:2x40x8x9 weight=DTYPE:48x40x1x1 bias=DTYPE:48",
    ];
    verify_everywhere(&["pipelined_gemm"], &in_each(&["bf16", "f32"], &others));
}

#[test]
#[ignore = "takes long; `cargo xtask test --all` runs it"]
fn a_convolution_in_nchw_is_staged_for_the_pipelined_kernel() {
    let lines = [
        "conv input=DTYPE:2x16x9x10 weight=DTYPE:40x16x3x3 padding_begin=1 padding_end=1",
        "conv_backward grad_output=DTYPE:2x40x9x10 input=DTYPE:2x32x9x10 weight=DTYPE:40x32x3x3 padding_begin=1 padding_end=1",
    ];
    verify_everywhere(&["pipelined_gemm"], &in_each(&["f32", "bf16"], &lines));
}

#[test]
#[ignore = "takes long; `cargo xtask test --all` runs it"]
fn tf32_drops_the_low_bits_of_the_factors_but_only_where_it_is_allowed() {
    /// TF32 keeps the whole number and loses the fraction.
    fn value(index: usize) -> (f64, f64) {
        let whole = [1.0, 2.0, -3.0, 1.0, -1.0, 3.0, -2.0][(index + index / 11) % 7];
        (whole, whole * (1.0 + 0.5_f64.powi(12)))
    }
    let exact = |line: &String| line.replace("activation=gelu", "");
    let lines = [in_each(&["f32"], &MATRICES), convolutions(&["f32"], "120")].concat();
    for (multiprocessors, line) in
        [1, 132].into_iter().flat_map(|count| lines.iter().map(move |line| (count, exact(line))))
    {
        let Some((emulator, device)) = support::emulator(Model::new(multiprocessors)) else { return };
        let problem = registry().parse(&line, device).unwrap().completed().unwrap();
        let result = ["out", "grad_input", "grad_weight"]
            .into_iter()
            .find(|name| problem.argument(name).is_ok_and(|it| !it.is_none()))
            .unwrap();
        let run = |config: Config, has_fractions: bool| {
            let values = |name: &str, spec: &TensorSpec| {
                let is_factor = has_fractions && !matches!(name, "c" | "bias" | "residual");
                Ok((0..spec.len())
                    .map(value)
                    .map(|(whole, more)| if is_factor { more } else { whole })
                    .collect())
            };
            let mut tensors = Tensors::new(&problem, values).unwrap();
            tensors.call(registry(), &Handle::new(), &config).unwrap();
            tensors.get(result).unwrap()
        };
        let of_whole_numbers = run(Config::new(), false);
        emulator.take_launched();
        assert!(run(Config::new().with_tf32(true), true) == of_whole_numbers, "{line}");
        assert_launched(&emulator, &["pipelined_gemm", "true>>"], &line);
        assert!(run(Config::new(), true) != of_whole_numbers, "{line}");
    }
}
