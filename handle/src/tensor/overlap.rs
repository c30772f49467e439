//! Whether two tensors share a byte, for bindings, which have no borrow checker to lean on.
//!
//! Comparing extents would refuse two channel slices of one buffer, which interleave but never meet. So this looks for
//! indices at which the addresses agree: a sum of strides, each taken a bounded number of times, that makes up a distance.

use super::RawTensor;
use crate::Device;

/// The search gives up after this many steps. Slices of one array take a few for each dimension.
const MOST_STEPS: usize = 10_000;

/// A stride in bytes, and how often it may be taken.
type Term = (isize, isize);

impl RawTensor {
    /// False only if no byte belongs to both.
    #[doc(hidden)]
    pub fn may_overlap(&self, other: &Self) -> bool {
        let bounds = |tensor: &Self| {
            let (address, extent) = (tensor.memory.address().addr(), tensor.spec.extent_in_bytes());
            (address.wrapping_add_signed(extent.start), address.wrapping_add_signed(extent.end))
        };
        let ((low, high), (other_low, other_high)) = (bounds(self), bounds(other));
        // Where buffers have no address, each counts from 0.
        let buffer = |tensor: &Self| tensor.memory.buffer.map(|buffer| buffer.addr());
        let in_one_space = self.spec.device() == other.spec.device()
            && (!matches!(self.spec.device(), Device::Wgpu(_)) || buffer(self) == buffer(other));
        if !in_one_space
            || self.spec.is_empty()
            || other.spec.is_empty()
            || high <= other_low
            || other_high <= low
        {
            return false;
        }
        // Up from the lowest byte of one, and down from the highest of the other.
        let mut terms: Vec<Term> = Vec::new();
        for spec in [&self.spec, &other.spec] {
            let size = spec.dtype().size_in_bytes() as isize;
            let dims =
                spec.strides().iter().zip(spec.shape()).filter(|&(&stride, &len)| stride != 0 && len > 1);
            terms.extend(
                dims.map(|(stride, &len)| (stride.abs() * size, len as isize - 1)).chain([(1, size - 1)]),
            );
        }
        terms.sort_unstable_by(|a, b| b.cmp(a));
        terms.dedup_by(|next, kept| {
            kept.1 += if next.0 == kept.0 { next.1 } else { 0 };
            next.0 == kept.0
        });
        may_make_up(&terms, (other_high - 1 - low) as isize, &mut { MOST_STEPS })
    }
}

fn may_make_up(terms: &[Term], distance: isize, steps: &mut usize) -> bool {
    let Some((&(stride, most), rest)) = terms.split_first() else { return distance == 0 };
    let reach: isize = rest.iter().map(|(stride, most)| stride * most).sum();
    let least = ((distance - reach).max(0) + stride - 1) / stride;
    (least..=most.min(distance / stride)).any(|times| {
        *steps = steps.saturating_sub(1);
        *steps == 0 || may_make_up(rest, distance - times * stride, steps)
    })
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use crate::{DType, Layout, Memory, RawTensor, TensorSpec};

    #[test]
    fn small_tensors_overlap_exactly_when_they_share_a_byte() {
        let mut rng = fastrand::Rng::with_seed(2);
        let mut draw = || {
            let (shape, strides): (Vec<_>, Vec<_>) =
                (0..rng.usize(0..4)).map(|_| (rng.usize(0..5), rng.isize(-6..20))).unzip();
            let (dtype, address) =
                (rng.choice([DType::U8, DType::F16, DType::F32]).unwrap(), rng.isize(1000..1060));
            let (layout, size) = (Layout::new(&shape, &strides).unwrap(), dtype.size_in_bytes() as isize);
            let bytes: HashSet<_> = layout
                .offsets()
                .flat_map(|at| (0..size).map(move |byte| address + at * size + byte))
                .collect();
            (
                RawTensor::new(
                    Memory::at(std::ptr::null_mut()).offset(address),
                    TensorSpec::new(dtype, layout),
                ),
                bytes,
            )
        };
        for _ in 0..20_000 {
            let ((a, a_bytes), (b, b_bytes)) = (draw(), draw());
            assert_eq!(a.may_overlap(&b), !a_bytes.is_disjoint(&b_bytes), "{a:?} {b:?}");
        }
    }
}
