//! The box of the left tensor that a tile reads, copied once with its padding.
//!
//! Kernels find an element there by two tables, one for its row and one for its term. So overlapping windows are not copied
//! for each tap, and nothing is transposed.

use std::ops::Range;

use polyop_handle::Element;
use polyop_ops::products::{Digit, Product, Role};

use super::{
    block::Block,
    cut::Cut,
    matrix::{Counter, Index, Place, RECTANGLE, moving},
    rectangle::Rectangle,
    upcoming::Upcoming,
};
use crate::{
    simd::{MAX_LANES, Vector},
    span::{Span, SpanMut},
};

/// Four digits of the rows, four of the terms, and the lanes.
const MOST_DIMS: usize = 9;

/// The cycles that a patch costs, however small.
const OVERHEAD: f64 = 600.0;

/// One dimension of the box.
#[derive(Clone, Debug)]
struct Dim {
    /// For the rows and for the terms: the digit that moves along it, and by how many elements.
    moves: [Option<(usize, usize)>; 2],
    /// The distance between its elements in the tensor, and in the patch.
    source: isize,
    stride: usize,
    /// The elements that are not padding.
    inside: Range<usize>,
}

/// A dimension of the box of one tile.
#[derive(Clone, Default)]
struct Side {
    size: usize,
    source: isize,
    stride: usize,
    inside: Range<usize>,
}

/// Rows and terms.
pub(super) type Reach = [Range<usize>; 2];

#[derive(Clone, Debug)]
pub(super) struct Patch {
    /// The sizes of the digits of the rows and of the terms.
    digits: [Vec<usize>; 2],
    /// The innermost first.
    dims: Vec<Dim>,
    /// Inside those, the distance between lanes in the tensor, and how many there is room for. Without lanes, that is 1.
    lanes: (isize, usize),
    /// Where each row and each term would be in a patch of the whole tensor.
    indices: [Index; 2],
    pub len: usize,
    /// The most rows, and the blocks of terms that have a patch each. Without those, one serves all terms.
    pub rows: usize,
    pub blocks: Option<Cut>,
    /// Of all the copying for one group and one tile's columns.
    pub cycles: f64,
}

fn dims(product: &Product, digits: [&[Digit]; 2]) -> Vec<Dim> {
    let mut dims = Vec::new();
    for (side, digits) in digits.iter().enumerate() {
        for (at, digit) in digits.iter().enumerate().filter(|(_, digit)| digit.steps == [0; 3]) {
            let moves = [0, 1].map(|own| (own == side).then_some((at, 1)));
            dims.push(Dim { moves, source: digit.strides[Role::Left], stride: 0, inside: 0..digit.size });
        }
    }
    for (axis, bound) in product.bounds.iter().enumerate() {
        let steps = digits.map(|digits| {
            digits.iter().map(|digit| digit.steps[axis] as usize).enumerate().find(|(_, step)| *step > 0)
        });
        // What no window meets is left out, where that is every so many elements.
        let [mut common, mut rest] = steps.map(|step| step.map_or(0, |(_, step)| step));
        while rest > 0 {
            (common, rest) = (rest, common % rest);
        }
        let unit = common.max(1);
        let first_from = |position: isize| ((position - bound.origin).max(0) as usize).div_ceil(unit);
        if common > 0 || product.is_padded(axis) {
            dims.push(Dim {
                moves: steps.map(|step| step.map(|(at, step)| (at, step / unit))),
                source: bound.stride.wrapping_mul(common as isize),
                stride: 0,
                inside: first_from(0)..first_from(bound.size as isize),
            });
        }
    }
    dims.sort_by_key(|dim| dim.source.unsigned_abs().wrapping_sub(1));
    dims
}

impl Patch {
    /// The cheapest for tiles of `most` rows and blocks of `most` terms that takes at most `room` lanes, if there is one.
    pub(super) fn new(
        product: &Product,
        digits: [&[Digit]; 2],
        lanes: (isize, usize),
        most: [usize; 2],
        room: usize,
    ) -> Option<Self> {
        let sizes = digits.map(|digits| Vec::from_iter(digits.iter().map(|digit| digit.size)));
        let indices = [(); 2].map(|()| Index::new([]));
        let dims = dims(product, digits);
        let mut it = Self { digits: sizes, dims, lanes, indices, len: 0, rows: 0, blocks: None, cycles: 0.0 };
        let cuts = |side: usize| {
            let halved = (0..).map(move |halvings| most[side] >> halvings).take_while(|&most| most >= 6);
            halved.map(|most| Cut::bricks(&it.digits[side], most)).collect::<Vec<_>>()
        };
        let ([down, along], depth, mut best) = ([cuts(0), cuts(1)], Digit::count(digits[1]), None);
        for rows in down {
            for blocks in [None].into_iter().chain(along.iter().copied().map(Some)) {
                let reach = [0..rows.size, 0..blocks.map_or(depth, |blocks| blocks.size)];
                let (len, each) = it.lay_out(&reach);
                let cycles = each * rows.count() as f64 * blocks.map_or(1, Cut::count) as f64;
                if len <= room && best.as_ref().is_none_or(|&(least, _, _)| cycles < least) {
                    best = Some((cycles, reach, blocks));
                }
            }
        }
        let (cycles, reach, blocks) = best?;
        let len = it.lay_out(&reach).0 + MAX_LANES;
        let indices = [0, 1].map(|side| {
            Index::new(it.digits[side].iter().enumerate().map(|(at, &size)| {
                let along =
                    |dim: &Dim| dim.moves[side].filter(|it| it.0 == at).map(|(_, by)| by * dim.stride);
                let offset = it.dims.iter().find_map(along).expect("every digit has a dimension") as isize;
                Counter { size, step: Place { offset, ..Place::default() } }
            }))
        });
        Some(Self { indices, len, rows: reach[0].len(), blocks, cycles, ..it })
    }

    /// Sets the strides for a box of this reach. Gives its lanes, and the cycles of copying it.
    fn lay_out(&mut self, reach: &Reach) -> (usize, f64) {
        let (values, mut len) = (self.values(reach), self.lanes.1);
        for dim in &mut self.dims {
            // Or the rows of a strip would meet in a few cache sets.
            dim.stride = if len.is_multiple_of(256) { len.saturating_add(MAX_LANES) } else { len };
            len = dim.stride.saturating_mul(dim.range(&values).len());
        }
        let (sides, count, _) = self.sides(reach, self.lanes.1);
        let [elements, lines, rectangles] =
            [0, 1, 2].map(|inner| sides[inner..count].iter().map(|side| side.size as f64).product::<f64>());
        (len, elements * moving(sides[0].source) + 6.0 * lines + RECTANGLE * rectangles + OVERHEAD)
    }

    /// The rows in pieces of at most `most` that fit a patch.
    pub(super) fn cut_rows(&self, most: usize) -> Cut {
        Cut::bricks(&self.digits[0], most.min(self.rows))
    }

    /// The least and the greatest value of each digit.
    fn values(&self, reach: &Reach) -> [[[usize; 2]; 4]; 2] {
        [0, 1].map(|side| {
            let (mut values, mut ends) = ([[0; 2]; 4], [reach[side].start, reach[side].end - 1]);
            for (values, &size) in values.iter_mut().zip(&self.digits[side]) {
                let outer = ends.map(|end| end / size);
                *values = if outer[0] == outer[1] { ends.map(|end| end % size) } else { [0, size - 1] };
                ends = outer;
            }
            values
        })
    }

    /// The box, as at least two dimensions of which the first is a line; how many there are; and where it starts in the tensor.
    fn sides(&self, reach: &Reach, lanes: usize) -> ([Side; MOST_DIMS], usize, isize) {
        let (values, mut sides, mut count, mut first) =
            (self.values(reach), <[Side; MOST_DIMS]>::default(), 1, 0);
        sides[0] = Side { size: lanes, source: self.lanes.0, stride: 1, inside: 0..lanes };
        for dim in &self.dims {
            let range = dim.range(&values);
            let within = |at: usize| at.clamp(range.start, range.end) - range.start;
            let (size, inside) = (range.len(), within(dim.inside.start)..within(dim.inside.end));
            first = dim.source.wrapping_mul(range.start as isize).wrapping_add(first);
            let line = &mut sides[0];
            let goes_on = line.size == 1 || line.source.wrapping_mul(line.size as isize) == dim.source;
            if count == 1 && goes_on && line.inside.len() == line.size && dim.stride == line.size {
                line.source = if line.size == 1 { dim.source } else { line.source };
                (line.size, line.inside) =
                    (line.size * size, line.size * inside.start..line.size * inside.end);
            } else if size > 1 || inside.is_empty() {
                sides[count] = Side { size, source: dim.source, stride: dim.stride, inside };
                count += 1;
            }
        }
        if count == 1 {
            sides[1] = Side { size: 1, source: 0, stride: 0, inside: 0..1 };
        }
        (sides, count.max(2), first)
    }

    /// Calls `visit` with each rectangle, its place in the patch and its pitch there. `start` is the group's and the first lane's.
    fn for_each_rectangle(&self, start: isize, reach: &Reach, lanes: usize, visit: &mut Visit<'_>) {
        fn walk(sides: &[Side], first: isize, place: usize, is_inside: bool, visit: &mut Visit<'_>) {
            match sides {
                [line, lines] => {
                    let inside = [if is_inside { lines.inside.clone() } else { 0..0 }, line.inside.clone()];
                    let (strides, sizes) = ([lines.source, line.source], [lines.size, line.size]);
                    visit(&Rectangle { first, strides, sizes, inside }, place, lines.stride);
                }
                [inner @ .., side] => (0..side.size).for_each(|at| {
                    let first = first.wrapping_add(side.source.wrapping_mul(at as isize));
                    walk(
                        inner,
                        first,
                        place + at * side.stride,
                        is_inside && side.inside.contains(&at),
                        visit,
                    );
                }),
                [] => {}
            }
        }
        let (sides, count, first) = self.sides(reach, lanes);
        walk(&sides[..count], start.wrapping_add(first), 0, true, visit);
    }

    pub(super) fn copy<V: Vector, T: Element>(
        &self,
        (x, is_dense, start): (Span<'_, T>, bool, isize),
        reach: &Reach,
        lanes: usize,
        to: SpanMut<'_, V::Scalar>,
    ) {
        self.for_each_rectangle(start, reach, lanes, &mut |rectangle, place, pitch| {
            rectangle.copy::<V, T>(x, is_dense, Block { lanes: to, pitch }.beyond(0, place))
        });
    }

    /// Notes what [`Self::copy`] will read.
    pub(super) fn note<T: Copy>(
        &self,
        (x, start): (Span<'_, T>, isize),
        reach: &Reach,
        lanes: usize,
        upcoming: &mut Upcoming<'_>,
    ) {
        if Upcoming::is_for(x) {
            self.for_each_rectangle(start, reach, lanes, &mut |rectangle, _, _| {
                upcoming.note_rectangle(x, rectangle)
            });
        }
    }

    /// Where some of the rows (`side` 0) or of the terms are in the patch of `reach`.
    pub(super) fn tabulate<'a>(
        &self,
        side: usize,
        reach: &Reach,
        some: Range<usize>,
        table: SpanMut<'a, usize>,
    ) -> Span<'a, usize> {
        let values = self.values(reach)[side];
        let corner =
            |dim: &Dim| dim.moves[side].map_or(0, |(at, by)| values[at][0].wrapping_mul(by * dim.stride));
        let corner = self.dims.iter().map(corner).fold(0, usize::wrapping_add);
        self.indices[side].tabulate(some, corner.wrapping_neg() as isize, table)
    }
}

type Visit<'a> = dyn FnMut(&Rectangle, usize, usize) + 'a;

impl Dim {
    /// The elements that digits with these least and greatest values reach.
    fn range(&self, values: &[[[usize; 2]; 4]; 2]) -> Range<usize> {
        let of = |side: usize, end: usize| self.moves[side].map_or(0, |(at, by)| values[side][at][end] * by);
        of(0, 0) + of(1, 0)..of(0, 1) + of(1, 1) + 1
    }
}
