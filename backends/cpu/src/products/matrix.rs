//! A tensor seen as matrices whose rows and columns are each counted by several digits, some of which lead into padding.

use std::ops::{Add, Range};

use polyop_handle::TensorSpec;
use polyop_ops::products::{Digit, Product, Role};

use super::rectangle::Rectangle;
use crate::span::{Span, SpanMut};

/// An offset, and a position along each of the three dimensions that may be padded. Or the difference of two such.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Place {
    pub offset: isize,
    pub position: [isize; 3],
}

impl Add for Place {
    type Output = Self;

    #[inline(always)]
    fn add(self, Self { offset, position: [z, y, x] }: Self) -> Self {
        let [depth, height, width] = self.position;
        Self { offset: self.offset.wrapping_add(offset), position: [depth + z, height + y, width + x] }
    }
}

impl Place {
    #[inline(always)]
    pub(super) fn times(self, count: usize) -> Self {
        let ([z, y, x], count) = (self.position, count as isize);
        Self { offset: self.offset.wrapping_mul(count), position: [z * count, y * count, x * count] }
    }

    fn shares_an_axis(self, other: Self) -> bool {
        (0..3).any(|axis| self.position[axis] != 0 && other.position[axis] != 0)
    }

    /// Which of the `len` places from this one on, `step` apart, are not padding.
    #[inline(always)]
    pub(super) fn inside(self, step: Self, len: usize, bounds: [usize; 3]) -> Range<usize> {
        let (mut start, mut end) = (0, len);
        for (axis, bound) in bounds.into_iter().enumerate() {
            let (first, step) = (self.position[axis], step.position[axis]);
            let steps_to = |limit: isize| match step {
                _ if first >= limit => 0,
                0 => len,
                1 => (limit - first) as usize,
                _ => ((limit - first) as usize).div_ceil(step as usize),
            };
            if first < 0 || first + (len as isize - 1) * step >= bound as isize {
                (start, end) = (start.max(steps_to(0)), end.min(steps_to(bound as isize)));
            }
        }
        start.min(end)..end
    }
}

/// `size` places that lie `step` apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Counter {
    pub size: usize,
    pub step: Place,
}

/// Where each row or column starts. The first counter is the fastest, and there is at least one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Index(Vec<Counter>);

impl Index {
    /// Merges the counters that go on where the one before ends.
    pub(super) fn new(counters: impl IntoIterator<Item = Counter>) -> Self {
        let mut merged: Vec<Counter> = Vec::new();
        for counter in counters.into_iter().filter(|counter| counter.size != 1) {
            match merged.last_mut() {
                Some(last) if last.step.times(last.size) == counter.step => last.size *= counter.size,
                _ => merged.push(counter),
            }
        }
        if merged.is_empty() {
            merged.push(Counter { size: 1, step: Place::default() });
        }
        Self(merged)
    }

    #[inline(always)]
    pub(super) fn fastest(&self) -> Counter {
        self.0[0]
    }

    /// Whether one counter is all there is.
    pub(super) fn is_straight(&self) -> bool {
        self.0.len() == 1
    }

    pub(super) fn is_contiguous(&self) -> bool {
        self.is_straight() && self.fastest().step.offset == 1
    }

    /// Whether any counter but the `skipped` fastest moves along an axis.
    pub(super) fn moves_along(&self, axis: usize, skipped: usize) -> bool {
        self.0.iter().skip(skipped).any(|counter| counter.step.position[axis] != 0)
    }

    /// Whether no counter steps backwards.
    pub(super) fn ascends(&self) -> bool {
        self.0.iter().all(|counter| counter.step.offset >= 0)
    }

    /// Whether the elements of `range` are neighbours.
    pub(super) fn is_run(&self, range: &Range<usize>) -> bool {
        range.len() == 1 || self.fastest().step.offset == 1 && self.run_at(range.start).1 >= range.len()
    }

    /// Fills the start of `table` with `base` plus the offset of each value of `range`.
    pub(super) fn tabulate<'a>(
        &self,
        range: Range<usize>,
        base: isize,
        table: SpanMut<'a, usize>,
    ) -> Span<'a, usize> {
        let (table, Counter { size, step }) = (table.slice(0, range.len()), self.fastest());
        let (mut digits, mut rest, mut done) = ([0; 4], range.start, 0);
        for (digit, counter) in digits.iter_mut().zip(&self.0) {
            (*digit, rest) = (rest % counter.size, rest / counter.size);
        }
        let mut offset = base.wrapping_add(self.place(range.start).offset);
        while done < table.len() {
            let run = table.slice(done, (size - digits[0]).min(table.len() - done));
            for at in 0..run.len() {
                run.set(at, offset as usize);
                offset = offset.wrapping_add(step.offset);
            }
            done += run.len();
            // Carries outwards.
            digits[0] = size;
            for (at, pair) in self.0.windows(2).enumerate() {
                if digits[at] < pair[0].size {
                    break;
                }
                let back = pair[0].step.offset.wrapping_mul(pair[0].size as isize);
                offset = offset.wrapping_sub(back).wrapping_add(pair[1].step.offset);
                (digits[at], digits[at + 1]) = (0, digits[at + 1] + 1);
            }
        }
        *table
    }

    /// Whether every value is the same place.
    pub(super) fn is_still(&self) -> bool {
        self.is_straight() && self.fastest().step == Place::default()
    }

    /// The place of value `at`, and how many follow it in a straight run, itself included.
    #[inline(always)]
    fn run_at(&self, at: usize) -> (Place, usize) {
        let Counter { size, step } = self.fastest();
        let (mut rest, digit) = if at < size { (0, at) } else { (at / size, at % size) };
        let mut place = step.times(digit);
        for &Counter { size, step } in &self.0[1..] {
            let digit;
            (rest, digit) = if rest < size { (0, rest) } else { (rest / size, rest % size) };
            place = place + step.times(digit);
        }
        (place, size - digit)
    }

    #[inline]
    pub(super) fn place(&self, at: usize) -> Place {
        self.run_at(at).0
    }

    /// The first place and the length of each straight run.
    #[inline(always)]
    pub(super) fn runs(&self, range: Range<usize>) -> Runs<'_> {
        Runs { index: self, range }
    }

    /// Each place, and its number within `range`.
    #[inline(always)]
    pub(super) fn places(&self, range: Range<usize>) -> Places<'_> {
        Places { runs: self.runs(range), step: self.fastest().step, run: Default::default(), count: 0 }
    }

    /// About the cycles that it takes to move an element, going this way.
    pub(super) fn cost(&self) -> f64 {
        let Counter { size, step } = self.fastest();
        moving(step.offset) + 12.0 / size.max(1) as f64
    }
}

/// About the cycles that it takes to move an element of a long run with this stride.
pub(super) fn moving(stride: isize) -> f64 {
    match stride {
        1 => 0.2,
        2 => 0.4,
        -15..=15 => 1.2,
        _ => 3.0,
    }
}

// These are types of their own because the standard adaptors are not always inlined into kernels.
pub(super) struct Runs<'a> {
    index: &'a Index,
    range: Range<usize>,
}

impl Iterator for Runs<'_> {
    type Item = (Place, usize);

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        if self.range.is_empty() {
            return None;
        }
        let (place, len) = self.index.run_at(self.range.start);
        let len = len.min(self.range.len());
        self.range.start += len;
        Some((place, len))
    }
}

pub(super) struct Places<'a> {
    runs: Runs<'a>,
    step: Place,
    run: (Place, usize),
    count: usize,
}

impl Iterator for Places<'_> {
    type Item = (usize, Place);

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        self.run =
            if self.run.1 > 1 { (self.run.0 + self.step, self.run.1 - 1) } else { self.runs.next()? };
        self.count += 1;
        Some((self.count - 1, self.run.0))
    }
}

/// The cycles that transposing adds for each element.
pub(super) const TRANSPOSING: f64 = 0.35;

/// The cycles of finding and starting a [`Rectangle`].
pub(super) const RECTANGLE: f64 = 80.0;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Matrices {
    /// The number of the tensor. Without one, every element is 1.
    pub tensor: Option<usize>,
    /// Offsets count from the tensor's lowest element.
    pub start: Place,
    /// If there is any padding, the first position beyond the elements in each dimension.
    pub bounds: Option<[usize; 3]>,
    /// Whether what lies between two elements may be read.
    pub is_dense: bool,
    /// Whether the elements need no widening.
    pub has_lanes: bool,
    pub groups: Index,
    pub rows: Index,
    pub columns: Index,
}

impl Matrices {
    /// The tensor in `role`, by digits with the fastest first. Only the dimensions that are `padded` are kept track of.
    pub(super) fn new(
        product: &Product,
        specs: &[Option<TensorSpec>],
        role: Role,
        digits: [&[Digit]; 3],
        padded: [bool; 3],
    ) -> Self {
        let padded = padded.map(|padded| padded && role == Role::Left);
        let place = |offset, position: [isize; 3]| Place {
            offset,
            position: std::array::from_fn(|axis| if padded[axis] { position[axis] } else { 0 }),
        };
        let counter =
            |digit: &Digit| Counter { size: digit.size, step: place(digit.strides[role], digit.steps) };
        let mut counters = digits.map(|digits| Vec::from_iter(digits.iter().map(counter)));

        let spec = product.tensors[role].and_then(|tensor| specs[tensor]);
        let lowest = spec.map_or(0, |spec| spec.extent().start);
        let mut start =
            place(product.starts[role].wrapping_sub(lowest), product.bounds.map(|bound| bound.origin));
        let mut bounds = std::array::from_fn(|axis| if padded[axis] { product.bounds[axis].size } else { 1 });
        // The channels of neighbouring pixels are one run, if the width is counted in elements.
        if let [channels, pixels, ..] = counters[2][..]
            && (channels.step.position, pixels.step.position) == ([0; 3], [0, 0, 1])
            && channels.step.times(channels.size).offset == pixels.step.offset
            && (1..64).contains(&channels.size)
        {
            let steps = counters.iter_mut().flatten().map(|counter| &mut counter.step);
            steps.chain([&mut start]).for_each(|place| place.position[2] *= channels.size as isize);
            (counters[2][0].step.position[2], bounds[2]) = (1, bounds[2] * channels.size);
        }
        let [groups, rows, columns] = counters.map(Index::new);
        let (bounds, is_dense) =
            (padded.contains(&true).then_some(bounds), spec.is_some_and(|spec| spec.is_dense()));
        let has_lanes = spec.is_some_and(|spec| spec.dtype() == spec.dtype().accumulator());
        Self { tensor: product.tensors[role], start, bounds, is_dense, has_lanes, groups, rows, columns }
    }

    pub(super) fn transposed(self) -> Self {
        Self { rows: self.columns, columns: self.rows, ..self }
    }

    /// Whether each element has the offset that it has in `other`.
    pub(super) fn lies_like(&self, other: &Self) -> bool {
        (self.start, &self.groups, &self.rows, &self.columns)
            == (other.start, &other.groups, &other.rows, &other.columns)
    }

    /// Whether a kernel can read its elements where they lie.
    pub(super) fn is_plain(&self) -> bool {
        self.has_lanes && self.bounds.is_none()
    }

    /// The cycles for each element of moving a block to or from lines that are its rows.
    pub(super) fn cost(&self) -> f64 {
        Self::cost_of(&self.rows, &self.columns)
    }

    /// The same, if the lines are its columns.
    pub(super) fn transposed_cost(&self) -> f64 {
        Self::cost_of(&self.columns, &self.rows)
    }

    fn cost_of(rows: &Index, columns: &Index) -> f64 {
        let [down, along] = [rows, columns].map(Index::fastest);
        // Where both lead into the same padding, the rows near it go one by one.
        let rectangles = if down.step.shares_an_axis(along.step) { 3.0 } else { 1.0 };
        let elements = (down.size.clamp(1, 64) * along.size.clamp(1, 256)) as f64;
        columns.cost().min(rows.cost() + TRANSPOSING) + rectangles * RECTANGLE / elements
    }

    #[inline]
    pub(super) fn part(&self, group: usize, rows: Range<usize>, columns: Range<usize>) -> Part<'_> {
        Part {
            of: self,
            start: self.start + self.groups.place(group),
            rows: (&self.rows, rows),
            columns: (&self.columns, columns),
        }
    }
}

/// Some rows and columns of one matrix.
#[derive(Clone)]
pub(super) struct Part<'a> {
    pub of: &'a Matrices,
    pub start: Place,
    pub rows: (&'a Index, Range<usize>),
    pub columns: (&'a Index, Range<usize>),
}

impl Part<'_> {
    #[inline(always)]
    pub(super) fn moved(self, by: Place) -> Self {
        Self { start: self.start + by, ..self }
    }

    pub(super) fn transposed(self) -> Self {
        Self { rows: self.columns, columns: self.rows, ..self }
    }

    pub(super) fn sizes(&self) -> [usize; 2] {
        [self.rows.1.len(), self.columns.1.len()]
    }

    /// Calls `visit` with rectangles that cover it, and the row and column of each. Those of one row come from left to right.
    pub(super) fn for_each_rectangle(&self, visit: &mut dyn FnMut([usize; 2], &Rectangle)) {
        let ([down, along], mut top) = ([self.rows.0, self.columns.0].map(|index| index.fastest().step), 0);
        let strides = [down.offset, along.offset];
        let share_an_axis = down.shares_an_axis(along);
        for (row, rows) in self.rows.0.runs(self.rows.1.clone()) {
            let mut left = 0;
            for (run, len) in self.columns.0.runs(self.columns.1.clone()) {
                let mut done = 0;
                while done < rows {
                    let (first, rest) = (self.start + row + run + down.times(done), rows - done);
                    let (count, inside) = match self.of.bounds {
                        None => (rest, [0..rest, 0..len]),
                        Some(bounds) if share_an_axis => match first.inside(along, len, bounds) {
                            inside if inside.len() < len => (1, [0..1, inside]),
                            all => {
                                let whole = (first + along.times(len - 1)).inside(down, rest, bounds).end;
                                (whole, [0..whole, all])
                            }
                        },
                        Some(bounds) => {
                            // Each side answers for the axes that the other does not move along.
                            let without = |step: Place| Place {
                                position: std::array::from_fn(|axis| {
                                    if step.position[axis] == 0 { first.position[axis] } else { 0 }
                                }),
                                ..first
                            };
                            (
                                rest,
                                [
                                    without(along).inside(down, rest, bounds),
                                    without(down).inside(along, len, bounds),
                                ],
                            )
                        }
                    };
                    visit(
                        [top + done, left],
                        &Rectangle { first: first.offset, strides, sizes: [count, len], inside },
                    );
                    done += count;
                }
                left += len;
            }
            top += rows;
        }
    }

    /// Whether it is quicker to go down its columns and transpose.
    pub(super) fn lies_in_columns(&self) -> bool {
        if self.columns.0.fastest().step.offset == 1
            && self.columns.0.fastest().size.min(self.columns.1.len()) >= 48
        {
            return false;
        }
        let cost = |(index, range): &(&Index, Range<usize>)| index.cost() + 20.0 / range.len() as f64;
        cost(&self.rows) + TRANSPOSING < cost(&self.columns)
    }
}
