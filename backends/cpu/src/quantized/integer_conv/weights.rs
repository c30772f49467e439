//! The weight as the kernels read it: signed, in panels of one vector of filters.
//!
//! A panel starts with a vector of each filter's sum. Then come vectors whose lanes each hold 4, 2 or 1 neighbouring values along K, in as
//! many bits as that leaves them. K runs over the taps and, fastest, the channels. Whatever lies beyond K is 0.

use polyop_handle::{DType, View};
use polyop_ops::quantized::IntegerConvShape;

use crate::{
    any_tensor::AnyTensor,
    simd::{IntVector, MAX_LANES},
    span::SpanMut,
    threads::Team,
};

/// The words that are worth a task.
const TASK_WORDS: usize = 4096;

/// How a weight is packed. A constant knows its packed form by this.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Packing {
    /// A depthwise weight is one matrix, whose columns are the groups. Any other has a matrix for each group.
    pub matrices: usize,
    pub columns: usize,
    pub k: usize,
    pub lanes: usize,
    /// It is 1 only for a depthwise weight.
    pub k_per_lane: usize,
}

impl Packing {
    pub(super) fn new(shape: &IntegerConvShape, lanes: usize, k_per_lane: usize) -> Self {
        let (matrices, columns) =
            if k_per_lane == 1 { (1, shape.groups) } else { (shape.groups, shape.filters) };
        Self { matrices, columns, k: shape.taps().saturating_mul(shape.channels), lanes, k_per_lane }
    }

    /// The vectors of a panel after its sums.
    pub(super) fn steps(&self) -> usize {
        self.k.div_ceil(self.k_per_lane)
    }

    /// The words of a panel.
    pub(super) fn panel_len(&self) -> usize {
        self.steps().saturating_add(1).saturating_mul(self.lanes)
    }

    /// The panels of a matrix.
    pub(super) fn panels(&self) -> usize {
        self.columns.div_ceil(self.lanes)
    }

    /// The words of all matrices.
    pub(super) fn len(&self) -> usize {
        (self.matrices * self.panels()).saturating_mul(self.panel_len())
    }

    pub(super) fn pack<I: IntVector>(&self, team: &Team, weight: View<'_>, packed: &mut [i32]) {
        let per_task = TASK_WORDS.div_ceil(self.panel_len());
        team.for_each_chunk(packed, per_task * self.panel_len(), &|task, panels| {
            for (index, panel) in (task * per_task..).zip(panels.chunks_mut(self.panel_len())) {
                I::vectorize(
                    #[inline(always)]
                    || {
                        self.pack_panel::<I>(
                            weight,
                            index / self.panels(),
                            index % self.panels() * I::LANES,
                            panel,
                        )
                    },
                );
            }
        });
    }

    #[inline(always)]
    fn pack_panel<I: IntVector>(
        &self,
        weight: View<'_>,
        matrix: usize,
        first_column: usize,
        panel: &mut [i32],
    ) {
        let (tensor, shape, strides) = (AnyTensor::of(weight), weight.shape(), weight.strides());
        let (bytes, count) = (tensor.span::<u8>(), I::LANES.min(self.columns - first_column));
        let column_stride = strides[usize::from(self.k_per_lane != 1)];
        let origin = matrix as isize * strides[0] + first_column as isize * column_stride;
        // As an unsigned byte, each weight is 128 more than the signed one that is wanted.
        let flip = I::splat(if weight.dtype() == DType::I8 { 0x80 } else { 0 });
        let (bits, mut k) = (32 / self.k_per_lane, 0);
        let (mut sums, mut word, mask) = (I::splat(0), I::splat(0), I::splat(-1).shift_right(32 - bits));
        let panel = SpanMut::new(panel);
        for tap in 0..if self.k == 0 { 0 } else { self.k / shape[2] } {
            let at = [tap / shape[5] / shape[4], tap / shape[5] % shape[4], tap % shape[5]];
            let of_tap: isize =
                at.iter().zip(&strides[3..]).map(|(&index, stride)| index as isize * stride).sum();
            for channel in 0..shape[2] {
                let first = tensor.index(origin + of_tap + channel as isize * strides[2]);
                let mut gathered = [0; MAX_LANES];
                let from = if column_stride == 1 && count == I::LANES {
                    bytes.pointer(first, I::LANES)
                } else {
                    SpanMut::new(&mut gathered[..count]).gather_from(bytes, first, column_stride);
                    gathered.as_ptr()
                };
                // SAFETY: both have a byte for each lane.
                let values = unsafe { I::read_bytes(from) }.xor(flip).sub(I::splat(128));
                // `k_per_lane` is a power of two.
                let place = k & (self.k_per_lane - 1);
                (sums, word) = (sums.add(values), word.or(values.and(mask).shift_left(place * bits)));
                k += 1;
                if place + 1 == self.k_per_lane || k == self.k {
                    let step = (k - 1) >> self.k_per_lane.ilog2();
                    // SAFETY: the span has a vector there.
                    unsafe { word.write(panel.pointer_mut((1 + step) * I::LANES, I::LANES)) };
                    word = I::splat(0);
                }
            }
        }
        // SAFETY: likewise.
        unsafe { sums.write(panel.pointer_mut(0, I::LANES)) };
    }
}
