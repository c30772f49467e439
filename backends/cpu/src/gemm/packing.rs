//! B as the microkernel reads it: panels of NR columns.

use polyop_handle::Element;

use super::microkernel::{nr, nr_vectors};
use crate::{
    matrix::{MatrixMut, Shape},
    simd::{At, Lane, Vector},
    span::{Span, SpanMut},
};

/// A KC × NC block of B.
#[derive(Clone, Copy)]
pub(crate) struct PanelsB<'a, S> {
    pub(super) data: Span<'a, S>,
    /// The offset of each of the KC rows within a panel.
    pub(super) k_offsets: Span<'a, usize>,
    /// The distance between panels.
    pub(super) panel_stride: usize,
    /// For packed panels, which may come from beyond the L2: the offset of the block that will be read next.
    pub(super) next_block: Option<usize>,
}

impl<'a, S: Lane> PanelsB<'a, S> {
    /// A row-major matrix whose rows start at `k_offsets`. A panel is just NR of its columns.
    pub(crate) fn row_major<V: Vector>(data: Span<'a, S>, k_offsets: Span<'a, usize>) -> Self {
        Self { data, k_offsets, panel_stride: nr::<V>(), next_block: None }
    }

    /// The block at `offset` of what [`pack_b`] wrote. `k_offsets` must be [`strided_offsets`] of NR. The block at `next_offset` is
    /// prefetched during the last panel.
    pub(crate) fn packed<V: Vector>(
        packed: Span<'a, S>,
        offset: usize,
        next_offset: usize,
        k_offsets: Span<'a, usize>,
    ) -> Self {
        Self {
            data: packed.slice(offset, packed.len() - offset),
            k_offsets,
            panel_stride: k_offsets.len() * nr::<V>(),
            next_block: Some(next_offset.wrapping_sub(offset)),
        }
    }

    /// Whether the microkernel can do without `k_offsets`.
    pub(super) fn is_packed<V: Vector>(&self) -> bool {
        self.next_block.is_some() && V::NATIVE
    }
}

/// Fills `table` with the offsets of rows that lie `pitch` apart.
pub(crate) fn strided_offsets(table: SpanMut<'_, usize>, pitch: usize) -> Span<'_, usize> {
    (0..table.len()).for_each(|row| table.set(row, row * pitch));
    *table
}

/// Packs a row-major block of B into dense panels of KC × NR, one after the other. The last is filled up with zeros.
#[inline(never)]
pub(crate) fn pack_b<V: Vector, T: Element>(
    b: MatrixMut<'_, V::Scalar>,
    shape: Shape,
    panels: SpanMut<'_, T>,
) {
    let Shape { rows: kc, columns: nc } = shape;
    V::vectorize(
        #[inline(always)]
        move || {
            for panel_start in (0..nc).step_by(nr::<V>()) {
                for k in 0..kc {
                    for vector in 0..nr_vectors::<V>() {
                        let column = panel_start + vector * V::LANES;
                        let values =
                            if column < nc { V::load(*b.row(k), At::until(column, nc)) } else { V::zero() };
                        values.store(panels, panel_start * kc + k * nr::<V>() + vector * V::LANES);
                    }
                }
            }
        },
    );
}

/// Makes the VNNI layout from f32 values that are exact in bf16: each of `low` moves into the zero half of its partner in `high`.
///
/// A block's first half of K is paired with its second half. Any pairing gives the same sum, as long as A and B agree on it.
#[inline(always)]
pub(crate) fn interleave_bf16<S: Lane>(high: SpanMut<'_, S>, low: Span<'_, S>) {
    let (Some(high), Some(low)) = (high.as_type::<f32>(), low.as_type::<f32>()) else {
        unreachable!("bf16 is accumulated in f32")
    };
    for at in 0..low.len() {
        high.set(at, f32::from_bits(high.get(at).to_bits() | low.get(at).to_bits() >> 16));
    }
}
