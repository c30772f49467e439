//! Copies a part of a tensor into a block, with its elements widened and its padding as zeros.

use polyop_handle::Element;
use polyop_ops::products::INPUTS;

use super::{
    block::{Block, pieces, pitch, transpose},
    matrix::Part,
};
use crate::{
    simd::{Lane, Vector},
    span::{Extent, Span, SpanMut},
};

/// The tensors that a call reads.
pub(super) type Inputs<'a, T> = [Extent<'a, T>; INPUTS];

/// How many columns are gathered before they are transposed.
const COLUMNS: usize = 32;

/// The spare lanes that gathering `rows` rows needs.
pub(super) fn spare_room(rows: usize) -> usize {
    COLUMNS * pitch(rows)
}

/// Each row becomes a line. What follows a line, and up to three more lines, may be overwritten.
pub(super) fn gather<V: Vector, T: Element>(
    inputs: &Inputs<'_, T>,
    part: Part<'_>,
    to: Block<'_, V::Scalar>,
    spare: SpanMut<'_, V::Scalar>,
) {
    let [rows, columns] = part.sizes();
    let Some(tensor) = part.of.tensor else {
        return (0..rows).for_each(|row| to.line(row).slice(0, columns).fill(Lane::of(1)));
    };
    if !part.lies_in_columns() {
        return gather_rows::<V, T>(inputs[tensor].span(), &part, to);
    }
    let (mut part, spare) = (part.transposed(), Block::new(spare, rows));
    let all = part.rows.1.clone();
    for some in pieces(all.clone(), COLUMNS) {
        part.rows.1 = some.clone();
        gather_rows::<V, T>(inputs[tensor].span(), &part, spare);
        transpose::<V>(spare, [some.len(), rows], to.beyond(0, some.start - all.start));
    }
}

/// As [`gather`], always along the rows. If those are one run each, lines may follow each other without a gap.
pub(super) fn gather_rows<V: Vector, T: Element>(x: Span<'_, T>, part: &Part<'_>, to: Block<'_, V::Scalar>) {
    part.for_each_rectangle(&mut |[line, column], rectangle| {
        rectangle.copy::<V, T>(x, part.of.is_dense, to.beyond(line, column))
    });
}
