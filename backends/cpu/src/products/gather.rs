//! Copies a part of a tensor into a block, with its elements widened and its padding as zeros.

use polyop_handle::Element;
use polyop_ops::products::INPUTS;

use super::{
    block::{Block, pieces, pitch, transpose},
    matrix::{Index, Part, Place},
};
use crate::{
    simd::{At, Lane, MAX_LANES, Vector},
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

/// Straight runs of a row, which are the same in every row and so are worked out once.
pub(super) struct RowRuns {
    runs: [(Place, usize); 32],
    count: usize,
    /// The columns that they cover, from the part's first.
    pub columns: std::ops::Range<usize>,
}

impl RowRuns {
    #[inline(always)]
    pub(super) fn new() -> Self {
        Self { runs: [Default::default(); _], count: 0, columns: 0..0 }
    }

    /// Goes on to the next few, if there are any.
    #[inline(always)]
    pub(super) fn advance(&mut self, (index, all): &(&Index, std::ops::Range<usize>)) -> bool {
        (self.count, self.columns.start) = (0, self.columns.end);
        let mut runs = index.runs(all.start + self.columns.end..all.end);
        while self.count < self.runs.len()
            && let Some(run) = runs.next()
        {
            self.runs[self.count] = run;
            (self.count, self.columns.end) = (self.count + 1, self.columns.end + run.1);
        }
        self.count > 0
    }

    #[inline(always)]
    pub(super) fn all(&self) -> &[(Place, usize)] {
        &self.runs[..self.count]
    }
}

/// As [`gather`], always along the rows. If those are one run each, lines may follow each other without a gap.
#[inline(never)]
pub(super) fn gather_rows<V: Vector, T: Element>(x: Span<'_, T>, part: &Part<'_>, to: Block<'_, V::Scalar>) {
    let (step, bounds, is_dense) = (part.columns.0.fastest().step, part.of.bounds, part.of.is_dense);
    V::vectorize(
        #[inline(always)]
        move || {
            let mut runs = RowRuns::new();
            while runs.advance(&part.columns) {
                for (line, row) in part.rows.0.places(part.rows.1.clone()) {
                    let (row, mut column) = (part.start + row, line * to.pitch + runs.columns.start);
                    for &(run, len) in runs.all() {
                        let (first, to) = (row + run, to.lanes.slice(column, len + V::LANES));
                        let inside = match bounds {
                            Some(bounds) => first.inside(step, len, bounds),
                            None => 0..len,
                        };
                        clear::<V>(to, 0, inside.start);
                        if !inside.is_empty() {
                            let from =
                                first.offset.wrapping_add(step.offset.wrapping_mul(inside.start as isize))
                                    as usize;
                            copy::<V, T>(
                                x,
                                from,
                                step.offset,
                                is_dense,
                                to.slice(inside.start, inside.len() + V::LANES),
                            );
                        }
                        clear::<V>(to, inside.end, len);
                        column += len;
                    }
                }
            }
        },
    );
}

#[inline(always)]
fn clear<V: Vector>(to: SpanMut<'_, V::Scalar>, mut at: usize, end: usize) {
    while at < end {
        V::zero().in_order().store(to, at);
        at += V::LANES;
    }
}

/// Fills all but the last vector of `to`, which it may overwrite too.
#[inline(always)]
fn copy<V: Vector, T: Element>(
    x: Span<'_, T>,
    first: usize,
    stride: isize,
    is_dense: bool,
    to: SpanMut<'_, V::Scalar>,
) {
    let (len, mut at) = (to.len() - V::LANES, 0);
    if stride == 1 {
        let x = x.slice(first, len);
        if len < V::LANES {
            return V::load(x, At::until(0, len)).store(to, 0);
        }
        while at + 2 * V::LANES <= len {
            // SAFETY: both spans have `len` elements.
            unsafe {
                let (from, to) = (x.pointer(0, len).add(at), to.pointer_mut(0, len).add(at));
                let pair = [V::read(from, V::LANES), V::read(from.add(V::LANES), V::LANES)];
                pair[0].write(to, V::LANES);
                pair[1].write(to.add(V::LANES), V::LANES);
            }
            at += 2 * V::LANES;
        }
        if at + V::LANES < len {
            V::load(x, at).store(to, at);
        }
        if at < len {
            V::load(x, len - V::LANES).store(to, len - V::LANES);
        }
        return;
    }
    if stride == 2 && is_dense {
        let end = len.min(x.len().saturating_sub(first) / (2 * V::LANES) * V::LANES);
        let (from, to) =
            (x.pointer(first, 2 * end.next_multiple_of(V::LANES)), to.pointer_mut(0, len + V::LANES));
        while at < end {
            // SAFETY: both were checked for whole vectors up to `end`.
            unsafe {
                let [even, _] = V::read(from.add(2 * at), V::LANES)
                    .deinterleave(V::read(from.add(2 * at + V::LANES), V::LANES));
                even.write(to.add(at), V::LANES);
            }
            at += V::LANES;
        }
    }
    let element = |at: usize| x.get(first.wrapping_add_signed(stride * at as isize));
    if let Some(to) = to.as_type::<T>() {
        return (at..len).for_each(|at| to.set(at, element(at)));
    }
    while at < len {
        let mut elements = [T::zeroed(); MAX_LANES];
        (0..V::LANES.min(len - at)).for_each(|lane| elements[lane] = element(at + lane));
        V::load(Span::new(&elements), 0).store(to, at);
        at += V::LANES;
    }
}
