//! Pooling. candle has it as methods of `Tensor`, which another crate can't replace, so here it is functions of the same names.

use candle_core::{Result, Tensor, ToUsize2};
use polyop::{
    PoolingAlgorithm,
    ops::{Pooling, PoolingBackward},
};

use crate::{
    autograd::{Backward, record},
    call,
    storage::lend,
};

fn pool(
    xs: &Tensor,
    algorithm: PoolingAlgorithm,
    kernel: (usize, usize),
    stride: (usize, usize),
) -> Result<Tensor> {
    xs.dims4()?;
    let (kernel, stride) = (<[usize; 2]>::from(kernel), <[usize; 2]>::from(stride));
    let output = lend([xs], [], |[input], []| {
        call::result(xs.device(), Pooling::args(&input, algorithm, kernel, stride))
    })?;
    record("pooling", output, [Some(xs)], move |pass: Backward<'_, 1>| {
        lend([pass.gradient, pass.input(0)], [], |[gradient, input], []| {
            call::gradients(
                pass.gradient.device(),
                PoolingBackward::args(&gradient, &input, algorithm, kernel, stride),
            )
        })
    })
}

/// As [`Tensor::max_pool2d`].
pub fn max_pool2d(xs: &Tensor, size: impl ToUsize2) -> Result<Tensor> {
    let size = size.to_usize2();
    max_pool2d_with_stride(xs, size, size)
}

/// As [`Tensor::max_pool2d_with_stride`]. It has a gradient for any stride, which goes to the first of a window's maxima.
pub fn max_pool2d_with_stride<T: ToUsize2>(xs: &Tensor, kernel_size: T, stride: T) -> Result<Tensor> {
    pool(xs, PoolingAlgorithm::Max, kernel_size.to_usize2(), stride.to_usize2())
}

/// As [`Tensor::avg_pool2d`].
pub fn avg_pool2d(xs: &Tensor, size: impl ToUsize2) -> Result<Tensor> {
    let size = size.to_usize2();
    avg_pool2d_with_stride(xs, size, size)
}

/// As [`Tensor::avg_pool2d_with_stride`]. It has a gradient for any stride.
pub fn avg_pool2d_with_stride<T: ToUsize2>(xs: &Tensor, kernel_size: T, stride: T) -> Result<Tensor> {
    pool(xs, PoolingAlgorithm::AvgIncludePadding, kernel_size.to_usize2(), stride.to_usize2())
}
