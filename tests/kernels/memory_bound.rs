//! The memory-bound kernels that load vectors.

use crate::{in_each, verify_emulated, verify_everywhere};

#[test]
#[ignore = "takes long; `cargo xtask test --all` runs it"]
fn products_with_few_rows_or_columns_are_right_with_and_without_splits() {
    let lines = [
        "linear input=DTYPE:1x1048 weight=DTYPE:70x1048 bias=DTYPE:70",
        "addmm self=DTYPE:3x88 mat1=DTYPE:3x2200 mat2=DTYPE:2200x88 beta=2",
        "linear input=DTYPE:2x2x36 weight=DTYPE:130x36",
        "gemm a=DTYPE:2x77x264 b=DTYPE:2x1x264 c=DTYPE:77x1 trans_b=true activation=silu",
        "inner_product_backward grad_output=DTYPE:1x64 input=DTYPE:1x200 weight=DTYPE:64x200 output_mask=true,false,false",
        "inner_product_backward grad_output=DTYPE:600x40 input=DTYPE:600x3 weight=DTYPE:40x3 output_mask=false,false,true",
    ];
    let lines = in_each(&["bf16", "f32"], &lines);
    verify_emulated(132, &["gemv"], &lines);
    verify_everywhere(&["gemv"], &lines);
}

#[test]
#[ignore = "takes long; `cargo xtask test --all` runs it"]
fn depthwise_convolutions_are_right_in_both_layouts() {
    let nhwc = [
        "conv input=DTYPE:2x24x9x11:channels_last weight=DTYPE:24x1x3x3 bias=DTYPE:24 groups=24 padding_begin=1 padding_end=1 \
         activation=hard_swish",
        "conv input=DTYPE:1x16x40:channels_last weight=DTYPE:16x1x5 residual=DTYPE:1x16x19 groups=16 strides=2 dilation=2 padding_begin=5",
        "conv_backward grad_output=DTYPE:3x16x9x10:channels_last input=DTYPE:3x16x18x19:channels_last weight=DTYPE:16x1x3x3 groups=16 \
         strides=2 padding_begin=1 padding_end=1",
    ];
    verify_everywhere(&["depthwise<", "true"], &in_each(&["f32", "bf16"], &nhwc));
    let wide_rows = [
        "conv input=DTYPE:2x3x9x24 weight=DTYPE:3x1x3x3 bias=DTYPE:3 groups=3 padding_begin=1 padding_end=1 activation=relu",
        "conv input=DTYPE:1x3x9x32 weight=DTYPE:6x1x7x7 bias=DTYPE:6 residual=DTYPE:1x6x5x16 groups=3 strides=2 padding_begin=3 padding_end=3",
        "conv_backward grad_output=DTYPE:2x3x6x12 input=DTYPE:2x3x6x12 weight=DTYPE:3x1x5x5 groups=3 padding_begin=2 padding_end=2",
    ];
    verify_everywhere(&["depthwise_rows"], &in_each(&["f32", "bf16"], &wide_rows));
    let odd_rows = [
        "conv input=DTYPE:2x5x14x14 weight=DTYPE:5x1x3x3 bias=DTYPE:5 groups=5 padding_begin=1 padding_end=1",
    ];
    verify_everywhere(&["depthwise<", ", 1, false"], &in_each(&["f32"], &odd_rows));
}

#[test]
#[ignore = "takes long; `cargo xtask test --all` runs it"]
fn pooling_along_rows_is_right() {
    let lines = [
        "max_pool2d self=DTYPE:2x3x11x32 kernel_size=3 stride=2 padding=1",
        "max_pool2d self=DTYPE:1x2x6x16 kernel_size=5 stride=1 padding=2",
        "avg_pool2d self=DTYPE:2x3x8x24 kernel_size=2",
        "avg_pool1d self=DTYPE:2x3x40 kernel_size=3 stride=1 padding=1",
    ];
    verify_everywhere(&["pool_rows"], &in_each(&["f32", "f16"], &lines));
}

#[test]
#[ignore = "takes long; `cargo xtask test --all` runs it"]
fn reductions_and_gathers_of_vectors_are_right() {
    let reductions = [
        "sum self=DTYPE:3x5x2400 dim=0,2",
        "amax self=DTYPE:7x520 dim=1",
        "argmin self=DTYPE:7x520 dim=1",
        "var_mean self=DTYPE:9000",
    ];
    verify_everywhere(&["reduce_axes", "true"], &in_each(&["f32", "bf16"], &reductions));
    verify_everywhere(
        &["gather_along", "true"],
        &in_each(&["f32", "bf16"], &["index_select self=DTYPE:3x9x24 dim=1 index=i64:5"]),
    );
    verify_everywhere(
        &["embedding", "true"],
        &in_each(&["f32", "bf16"], &["embedding weight=DTYPE:9x24 indices=i64:2x5"]),
    );
}
