//! Batch normalization, forward and backward: sums by channel, a little arithmetic in f64, and an affine pass.
//!
//! Both passes run over one group of channels before the next, so the second finds its input in the cache.

mod apply;
mod backward;
mod forward;
mod passes;
mod plan;
mod reduce;

pub(crate) use plan::Plan;
use polyop_handle::{DType, Element, Result, View};
use polyop_ops::Operand;

use crate::{simd::cast, span::SpanMut};

/// Kernels take per-channel tensors contiguous, and in the dtype of their lanes.
fn require_per_channel<'a>(dtype: DType, tensors: impl IntoIterator<Item = &'a mut Operand>) {
    tensors.into_iter().for_each(|tensor| tensor.require(dtype.accumulator(), tensor.to_contiguous()));
}

fn slice<'a, A: Element>(tensor: &'a Option<View<'_>>) -> Result<Option<&'a [A]>> {
    tensor.as_ref().map(View::as_slice).transpose()
}

/// Sets `values` to a per-channel tensor's elements from `first` on, or else to `absent`.
#[inline(always)]
fn widen<A: Element>(values: &mut [f64], tensor: Option<&[A]>, first: usize, absent: f64) {
    match tensor {
        Some(tensor) => {
            values.iter_mut().zip(&tensor[first..]).for_each(|(value, element)| *value = element.to_f64())
        }
        None => values.fill(absent),
    }
}

/// Stores `values` in `tensor`, if there is one.
#[inline(always)]
fn round<A: Element>(values: &[impl Element], tensor: Option<SpanMut<'_, A>>) {
    if let Some(tensor) = tensor.map(|tensor| tensor.slice(0, values.len())) {
        values.iter().enumerate().for_each(|(c, &value)| tensor.set(c, cast(value)));
    }
}
