//! NCHW pooling with small windows, in vectors along the width, as [`RowWindow`] describes.

use polyop_handle::{Result, TensorSpec};
use polyop_ops::pooling::{Axis, Geometry};

use super::{gather::common_divisor, kernels::Reduction};
use crate::{
    Gpu, Kernel, Launch, Machine, Variant, kernel,
    kernel::{Divisor, THREADS},
    parameters,
    patterns::row_windows::RowWindow,
};

/// The most rows of a window.
const MAX_ROWS: usize = 7;

parameters! {
    /// A thread has one of the output's `vectors`.
    struct PoolRowsParams {
        window: RowWindow,
        vectors: usize,
        vectors_per_row: Divisor,
        output_height: Divisor,
        input_height: usize,
        /// The windows along the height: their rows, the distance between them, and the padding above the first.
        rows: usize,
        stride: usize,
        padding: usize,
        /// One over an average's divisor.
        scale: f64,
    }
}

kernel! {
    /// `reduction` is the maximum or the average.
    mod pool_rows in pooling {
        params: PoolRowsParams,
        options { reduction: Reduction, has_stride_2: bool, }
        tensors { input: In<Vectors>, out: Out<Vectors>, }
    }
}

pub(super) fn variants(machine: &Machine) -> Vec<Variant> {
    let all = |vectorization| {
        [(Reduction::Max, false), (Reduction::Max, true), (Reduction::Mean, false), (Reduction::Mean, true)]
            .map(|(reduction, has_stride_2)| {
                pool_rows::Kernel { vectorization, reduction, has_stride_2 }.variant()
            })
    };
    machine.float_vectors().flat_map(all).collect()
}

/// The launch for the dense `input`, if the kernel takes it. All windows of an average must have the same divisor.
pub(super) fn plan<G: Gpu>(
    machine: &Machine,
    reduction: Reduction,
    geometry: &Geometry,
    input: &TensorSpec,
) -> Option<Result<Launch<G, pool_rows::Kernel>>> {
    let [depth, height, width] = geometry.axes;
    let scale = match reduction {
        Reduction::Max => 1.0,
        Reduction::Mean => common_divisor(geometry, &geometry.axes)?.recip(),
        _ => return None,
    };
    let is_plain = |axis: &Axis| !axis.adaptive && axis.dilation == 1 && axis.kernel <= MAX_ROWS;
    let is_planar = (depth.input, depth.output) == (1, 1)
        && is_plain(&height)
        && is_plain(&width)
        && input.is_contiguous();
    let window = RowWindow { first: -(width.begin as isize), taps: width.kernel, width: width.input };
    let results = geometry.batch * geometry.channels * geometry.output_plane();
    let mut vectors = machine.vectors(input.dtype(), input.len().max(results));
    let vectorization = vectors.find(|it| is_planar && window.fits(width.stride, width.output, it.lanes))?;
    let params = PoolRowsParams {
        window,
        vectors: results / vectorization.lanes,
        vectors_per_row: Divisor(width.output / vectorization.lanes),
        output_height: Divisor(height.output),
        input_height: height.input,
        rows: height.kernel,
        stride: height.stride,
        padding: height.begin,
        scale,
    };
    let kernel = pool_rows::Kernel { vectorization, reduction, has_stride_2: width.stride == 2 };
    Some(Launch::new(input.device(), kernel, params.vectors.div_ceil(THREADS), &params))
}
