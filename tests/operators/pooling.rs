//! Inputs of the kinds that have broken other libraries' pooling.

use polyop::{Config, Device, ErrorKind, Handle, Result, Threads, registry};
use polyop_conformance::Tensors;

use crate::{assert_close, conforms, everywhere, noise, refusal, results};

const LAYOUTS: [&str; 2] = ["", ":channels_last"];

#[test]
fn ceil_mode_adds_no_window_that_starts_outside_the_input() {
    for tensors in results("max_pool2d self=f32:1x6x7 kernel_size=1 stride=2 ceil_mode=true", |_, i| i as f64)
    {
        assert_eq!(tensors.get("out").unwrap(), [0, 2, 4, 6, 14, 16, 18, 20, 28, 30, 32, 34].map(f64::from));
    }
}

#[test]
fn the_overhang_of_ceil_mode_is_not_counted_as_padding() {
    for tensors in
        results("avg_pool2d self=f32:1x4x4 kernel_size=1,2 stride=2 padding=0,1 ceil_mode=true", |_, i| {
            i as f64
        })
    {
        assert_eq!(tensors.get("out").unwrap(), [0.0, 1.5, 1.5, 4.0, 9.5, 5.5]);
    }
    for tensors in
        results("avg_pool1d self=f32:1x4 kernel_size=3 stride=2 padding=1 ceil_mode=true", |_, _| 6.0)
    {
        assert_eq!(tensors.get("out").unwrap(), [4.0, 6.0, 3.0]);
    }
}

#[test]
fn padding_never_wins_a_maximum() {
    for input in ["f32:1x3x5x20", "f32:1x20x5x5:channels_last", "i8:1x3x5x20"] {
        for tensors in
            results(&format!("max_pool2d self={input} kernel_size=3 stride=2 padding=1"), |_, _| -7.0)
        {
            assert!(tensors.get("out").unwrap().iter().all(|&value| value == -7.0));
        }
    }
}

#[test]
fn a_window_of_minus_infinity_has_an_index_inside_it() {
    for layout in LAYOUTS {
        let windows = format!("input=f32:1x2x3x3{layout} algorithm=max kernel=2 strides=2 padding_begin=1");
        let value = |name: &str, _| if name == "input" { f64::NEG_INFINITY } else { 1.0 };
        for tensors in results(&format!("pooling_with_indices {windows}"), value) {
            assert_eq!(tensors.get("indices").unwrap()[..4], [0.0, 1.0, 3.0, 4.0]);
        }
        for tensors in results(&format!("pooling_backward grad_output=f32:1x2x2x2{layout} {windows}"), value)
        {
            assert_eq!(tensors.get("grad_input").unwrap()[..9], [1, 1, 0, 1, 1, 0, 0, 0, 0].map(f64::from));
        }
    }
}

#[test]
fn nan_wins_every_window_position() {
    for (channels, layout, dtype) in
        [(1, "", "f32"), (3, LAYOUTS[1], "f16"), (40, LAYOUTS[1], "f32"), (40, LAYOUTS[1], "bf16")]
    {
        for (side, stride) in [(2, 2), (3, 1), (3, 2), (3, 3), (9, 9)] {
            let width = side + 4 * stride;
            for place in (0..side * side).map(|tap| tap / side * width + tap % side) {
                let windows = format!(
                    "input={dtype}:1x{channels}x{side}x{width}{layout} algorithm=max kernel={side} strides={stride}"
                );
                let value = |_: &str, i| if i % (side * width) == place { f64::NAN } else { noise(i) };
                for tensors in results(&format!("pooling {windows}"), value) {
                    assert!(
                        tensors.get("out").unwrap().iter().step_by(5).all(|value| value.is_nan()),
                        "{windows}"
                    );
                }
                for tensors in results(&format!("pooling_with_indices {windows}"), value) {
                    assert!(
                        tensors.get("indices").unwrap().iter().step_by(5).all(|&index| index == place as f64)
                    );
                }
            }
        }
    }
}

#[test]
fn the_index_is_that_of_the_first_maximum_or_the_last_nan() {
    let values = [1.0, 5.0, 5.0, 0.0, f64::NAN, 9.0, f64::NAN, 9.0];
    for tensors in
        results("pooling_with_indices input=f32:1x1x8 algorithm=max kernel=4 strides=4", |_, i| values[i])
    {
        assert_eq!(tensors.get("indices").unwrap(), [1.0, 6.0]);
    }
}

#[test]
fn integer_averages_are_exact_and_round_half_to_even() {
    let values = [0.0, 1.0, 1.0, 2.0, -1.0, -2.0, -2.0, -3.0, 127.0, 127.0];
    for dtype in ["i8", "i32"] {
        let line = format!("pooling input={dtype}:1x1x10 algorithm=avg_include_padding kernel=2 strides=2");
        results(&line, |_, i| values[i])
            .for_each(|it| assert_eq!(it.get("out").unwrap(), [0.0, 2.0, -2.0, -2.0, 127.0]));
    }
    for (input, value) in [("i32:1x1x5x5", f64::from(i32::MAX)), ("u8:1x1x3000x3000", 255.0)] {
        let line = format!("adaptive_avg_pool2d self={input} output_size=1");
        results(&line, |_, _| value).for_each(|tensors| assert_eq!(tensors.get("out").unwrap(), [value]));
    }
}

#[test]
fn a_global_average_of_a_large_plane_is_accurate() {
    for input in ["f32:1x2x1000x1000", "f32:1x2x1000x1000:channels_last", "f32:1x20x300x300:channels_last"] {
        for tensors in results(&format!("adaptive_avg_pool2d self={input} output_size=1"), |_, _| 0.1) {
            let out = tensors.get("out").unwrap();
            assert_close(&out, &vec![0.1; out.len()], 1e-5);
        }
    }
}

#[test]
fn indices_are_exact_in_a_window_longer_than_f32_counts() {
    let last = (1 << 24) + 1;
    for tensors in results(&format!("adaptive_max_pool1d self=f32:1x{} output_size=1", last + 1), |_, i| {
        f64::from(i == last)
    }) {
        assert_eq!(tensors.get("indices").unwrap(), [last as f64]);
    }
}

#[test]
fn windows_and_rows_larger_than_the_scratch_memory_work() {
    for windows in [
        "input=f32:1x2x20000 kernel=9000 strides=3000",
        "input=f32:1x2x20000 kernel=3 strides=1 dilation=9000",
        "input=f64:1x2x5003 kernel=5000 strides=1 padding_begin=2500",
        "input=f32:1x9000x2x40:channels_last kernel=2,30 strides=1,5",
        "input=f32:1x3x4x9000:channels_last kernel=3 strides=2 padding_end=1",
    ] {
        for algorithm in ["max", "avg_exclude_padding"] {
            let forward = format!("pooling {windows} algorithm={algorithm}");
            conforms(&forward, 1);
            let out = *everywhere(&forward)[0].0.argument("out").unwrap().operands()[0].spec();
            conforms(&format!("pooling_backward grad_output={out} {windows} algorithm={algorithm}"), 1);
        }
    }
}

#[test]
fn windows_that_are_nearly_all_padding_are_right_and_quick() {
    conforms(
        "pooling_with_indices input=f32:1x1x8 algorithm=max kernel=2 strides=1 dilation=20000000 padding_begin=20000000",
        3,
    );
    let line =
        "max_pool2d_with_indices self=f32:1x1x8 kernel_size=1,2000000000 stride=1 padding=0,1000000000";
    results(line, |_, i| i as f64).for_each(|tensors| assert_eq!(tensors.get("indices").unwrap(), [7.0; 9]));
}

#[test]
fn a_broadcast_gradient_gives_what_a_dense_one_gives() {
    for algorithm in ["max", "avg_include_padding"] {
        conforms(
            &format!(
                "pooling_backward grad_output=f32:2x5x4x4:0,0,0,0 input=f32:2x5x9x9:channels_last algorithm={algorithm} kernel=3 strides=2"
            ),
            3,
        );
    }
}

#[test]
fn an_index_may_point_anywhere_in_its_plane_but_not_outside() {
    for layout in LAYOUTS {
        let line = format!(
            "pooling_backward grad_output=f32:1x2x2500{layout} input=f32:1x2x5000{layout} algorithm=max kernel=2 strides=2 indices=i64:1x2x2500"
        );
        for tensors in results(&line, |name, i| if name == "indices" { [4999.0, 0.0][i % 2] } else { 1.0 }) {
            let gradient = tensors.get("grad_input").unwrap();
            // A GPU gathers, so it skips an index outside its own window, as all of these are.
            let wanted =
                if tensors.problem().device() == Device::Cpu { [1250.0, 1250.0, 5000.0] } else { [0.0; 3] };
            assert_eq!([gradient[0], gradient[4999], gradient.iter().sum()], wanted);
        }
        for (index, (problem, config)) in [-1.0, 5000.0, 4e18, 2_f64.powi(32)]
            .into_iter()
            .flat_map(|index| everywhere(&line).into_iter().map(move |it| (index, it)))
        {
            let mut tensors = Tensors::new(&problem, |_, spec| Ok(vec![index; spec.len()])).unwrap();
            let called = tensors.call(registry(), &Handle::new(), &config);
            if problem.device() == Device::Cpu {
                let error = called.unwrap_err();
                assert_eq!((error.kind(), error.argument()), (ErrorKind::IndexOutOfRange, "indices"));
            } else {
                assert!(called.is_ok() && tensors.get("grad_input").unwrap().iter().all(|&it| it == 0.0));
            }
        }
    }
}

#[test]
fn a_maximums_gradient_has_the_same_bits_when_threads_share_an_image() -> Result<()> {
    let (input, output) = ("2x24x90x70:channels_last", "2x24x45x35:channels_last");
    let line = format!(
        "pooling_backward grad_output=f32:{output} input=f32:{input} algorithm=max kernel=3 strides=2 padding_begin=1 padding_end=1"
    );
    // The row of the input that each index points to: in its window, or the same for all.
    for row_of in [None, Some((|row| 2 * row) as fn(usize) -> usize), Some(|_| 50)] {
        let line = if row_of.is_some() { format!("{line} indices=i64:{output}") } else { line.clone() };
        let problem = registry().parse(&line, Device::Cpu)?.completed()?;
        let gradient = |threads| {
            let value = |name: &str, at: usize| match row_of {
                Some(row_of) if name == "indices" => (row_of(at / 35 % 45) * 70 + at % 35) as f64,
                _ => noise(at),
            };
            let mut tensors =
                Tensors::new(&problem, |name, spec| Ok((0..spec.len()).map(|at| value(name, at)).collect()))?;
            let mut handle = Handle::new();
            handle.set_stream(Threads::imagined(threads, drop)?);
            tensors.call(registry(), &handle, &Config::new())?;
            tensors.get("grad_input")
        };
        assert_eq!(gradient(1)?, gradient(16)?);
    }
    Ok(())
}

#[test]
fn refusals_name_the_argument() {
    for (line, message) in [
        (
            "max_pool2d self=f32:1x1x9 kernel_size=3 padding=1 dilation=2",
            "kernel_size spans 5 in spatial dimension 0, but the padded input has 3",
        ),
        (
            "max_pool1d self=f32:1x1 kernel_size=4",
            "kernel_size spans 4 in spatial dimension 0, but the padded input has 1",
        ),
        (
            "max_pool1d self=f32:1x2 kernel_size=2 padding=1 dilation=3",
            "padding leaves window 0 of spatial dimension 0 wholly in the padding",
        ),
        (
            "pooling input=f32:1x1x1 algorithm=max kernel=2 strides=1 dilation=2 padding_begin=2 padding_end=2",
            "padding_end leaves window 1 of spatial dimension 0 wholly in the padding",
        ),
        (
            "max_pool2d self=f32:1x5x5 kernel_size=3 padding=2",
            "padding is [2], but must be at most half of kernel_size [3]",
        ),
        (
            "max_pool2d self=f32:1x5x5 kernel_size=3 stride=0",
            "stride is [0], but must be from 1 to 2147483647",
        ),
        (
            "max_pool2d self=f32:1x5x5 kernel_size=2,2,2",
            "kernel_size has 3 values, but there are 2 spatial dimensions",
        ),
        ("max_pool2d self=f32:5x5 kernel_size=2", "self has shape [5, 5], but must have 3 or 4 dimensions"),
        (
            "avg_pool2d self=f32:1x5x5 kernel_size=2 divisor_override=0",
            "divisor_override is 0, which nothing can be divided by",
        ),
        (
            "pooling_with_indices input=f32:1x1x4 algorithm=avg_include_padding kernel=2 strides=2",
            "algorithm is an average, but only max has indices",
        ),
        (
            "pooling input=f32:1x1x4 algorithm=mean kernel=2 strides=2",
            "algorithm is `mean`, but must be one of max, avg_include_padding, avg_exclude_padding",
        ),
        (
            "pooling_backward grad_output=f32:1x1x3 input=f32:1x1x4 algorithm=max kernel=2 strides=2",
            "grad_output has shape [1, 1, 3], but must have [1, 1, 2]",
        ),
    ] {
        assert_eq!(refusal(line), format!("{}: {message}", line.split(' ').next().unwrap()));
    }
}

#[test]
fn tiny_planes_and_windows_as_large_as_the_plane_match_the_reference() {
    for layout in ["", ":channels_last"] {
        for (input, output) in [
            ("7x9x1x1", "7x9x7x7"),
            ("40x3x2x2", "40x3x3x3"),
            ("5x8x7x7", "5x8x2x3"),
            ("1x3x70x300", "1x3x1x1"),
            ("2x20x40x9", "2x20x1x9"),
            ("1x2x33x90", "1x2x33x2"),
        ] {
            let size = output.splitn(3, 'x').last().unwrap().replace('x', ",");
            for algorithm in ["max", "avg_include_padding"] {
                let common = format!("input=f32:{input}{layout} algorithm={algorithm}");
                conforms(&format!("adaptive_pooling {common} output_size={size}"), 3);
                let indices =
                    if algorithm == "max" { format!("indices=i64:{output}{layout}") } else { String::new() };
                conforms(
                    &format!("adaptive_pooling_backward grad_output=f32:{output}{layout} {common} {indices}"),
                    1,
                );
            }
        }
    }
}

#[test]
fn a_global_maximum_of_a_million_pixels_is_not_staged() {
    for layout in ["", ":channels_last"] {
        let line = format!("adaptive_max_pool2d self=f32:1x3x1024x1024{layout} output_size=1");
        let plan = registry().make(&registry().parse(&line, Device::Cpu).unwrap(), &Config::new()).unwrap();
        assert_eq!(plan.workspace_size_in_bytes(), 0);
    }
}
