//! For many small products, such as a channels-last depthwise convolution: each lane has a product of its own.
//!
//! The job's columns are those products. The left matrix is read where it lies, and terms in its padding are left out.

use polyop_handle::Element;

use super::{
    Call,
    block::{Block, pieces},
    gather::gather,
    job::Job,
    tiles::{Buffers, Share},
    upcoming::{Fetcher, Upcoming},
};
use crate::{
    simd::{At, Lane, Vector},
    span::Span,
};

/// The most terms of a block.
pub(super) const TERMS: usize = 64;

/// Rows in a straight run, with the same terms inside the padding.
struct Stretch<'a, T, S> {
    x: Span<'a, T>,
    /// For each term, where it is in `x` for the first row and lane, and where its weights are.
    terms: &'a [[usize; 2]],
    /// The distance between rows, and between lanes.
    strides: [isize; 2],
    weights: Span<'a, S>,
    sums: Block<'a, S>,
    adds: bool,
}

impl Job {
    /// Whether the right matrix is read where it lies too.
    pub(super) fn lanes_in_place(&self) -> bool {
        self.right.has_lanes && self.right.rows.is_contiguous()
    }

    /// `stride` is the distance between lanes of the left matrix.
    pub(super) fn sum_lanes<V: Vector, T: Element>(
        &self,
        (call, stride, packed): (&Call<'_, T>, isize, Option<&[V::Scalar]>),
        Share { tile, terms: depth }: &Share,
        next: Option<&Share>,
        Buffers { sums, right, spare, addresses, offsets, .. }: Buffers<'_, V::Scalar>,
    ) {
        let (a, b, mut upcoming) = (&self.left, &self.right, Upcoming::new(addresses));
        let [x, w] = [a, b].map(|matrices| call.inputs[matrices.tensor.expect("ones have no groups")].span());
        let (start, step) = (a.start + a.groups.place(tile.group), a.rows.fastest().step);
        // What the next share reads beyond this one.
        let end = |group: usize, rows: usize, terms: usize| {
            (a.start + a.groups.place(group) + a.rows.place(rows - 1) + a.columns.place(terms - 1)).offset
        };
        if let Some(next) = next.filter(|_| Upcoming::is_for(x)) {
            let [ours, theirs] = [
                end(tile.group, tile.rows.end, depth.end),
                end(next.tile.group, next.tile.rows.end, next.terms.end),
            ];
            let ahead = theirs.saturating_sub(ours).clamp(0, x.len() as isize) as usize;
            upcoming.note_run(x.pointer(0, 0).wrapping_offset(ours).addr(), ahead * size_of::<T>());
        }
        call.note_results(&mut upcoming, &self.results, tile);
        let mut fetcher =
            upcoming.over(tile.rows.len() * depth.len() * tile.columns.len().div_ceil(V::LANES) / 8);

        for terms in pieces(depth.clone(), TERMS) {
            let part = b.part(tile.group, tile.columns.clone(), terms.clone());
            let (weights, first, pitch) = match (packed, w.as_type().filter(|_| self.lanes_in_place())) {
                (Some(packed), _) => (
                    Span::new(packed),
                    (tile.group * self.depth + terms.start) * self.columns + tile.columns.start,
                    Some(self.columns),
                ),
                (_, Some(w)) => (w, (part.start.offset as usize).wrapping_add(tile.columns.start), None),
                _ => {
                    let block = Block::new(right, tile.columns.len());
                    gather::<V, T>(&call.inputs, part.transposed(), block, spare);
                    (*right, 0, Some(block.pitch))
                }
            };
            for (term, place) in b.columns.places(terms.clone()) {
                offsets
                    .set(term, first.wrapping_add(pitch.map_or(place.offset as usize, |pitch| term * pitch)));
            }
            let (mut row, mut all, mut used) = (0, [(0, 0, 0); TERMS], [[0; 2]; TERMS]);
            for (first, len) in a.rows.runs(tile.rows.clone()) {
                for (term, place) in a.columns.places(terms.clone()) {
                    let place = start + first + place;
                    let inside = a.bounds.map_or(0..len, |bounds| place.inside(step, len, bounds));
                    all[term] = (
                        place.offset.wrapping_add(stride * tile.columns.start as isize),
                        inside.start,
                        inside.end,
                    );
                }
                let mut at = 0;
                while at < len {
                    let (mut count, mut end) = (0, len);
                    for (term, &(offset, from, to)) in
                        all[..terms.len()].iter().enumerate().filter(|(_, it)| at.max(it.1) < it.2)
                    {
                        end = end.min(if at < from { from } else { to });
                        used[count] = [
                            offset.wrapping_add(step.offset.wrapping_mul(at as isize)) as usize,
                            offsets.get(term),
                        ];
                        count += usize::from(from <= at);
                    }
                    let stretch = Stretch {
                        x,
                        terms: &used[..count],
                        strides: [step.offset, stride],
                        weights,
                        sums: sums.beyond(row + at, 0),
                        adds: terms.start > depth.start,
                    };
                    stretch.sum::<V>([end - at, tile.columns.len()], &mut fetcher);
                    at = end;
                }
                row += len;
            }
        }
    }
}

impl<T: Element, S: Lane> Stretch<'_, T, S> {
    #[inline(never)]
    fn sum<V: Vector<Scalar = S>>(&self, [rows, lanes]: [usize; 2], fetcher: &mut Fetcher<'_>) {
        let whole = if self.strides[1] == 1 { lanes / V::LANES } else { 0 };
        self.sums.pointer([rows, whole * V::LANES]);
        for &[first, weights] in self.terms {
            self.weights.pointer(weights, whole * V::LANES);
            self.x.pointer(first, whole * V::LANES);
            self.x
                .pointer(first.wrapping_add_signed(self.strides[0] * (rows as isize - 1)), whole * V::LANES);
        }
        V::vectorize(
            #[inline(always)]
            move || {
                let (mut own, fours, pairs) = (*fetcher, rows / 4 * 4, whole / 2 * 2);
                // SAFETY: the first and the last row of every term were checked for `whole` vectors, and so were the others.
                unsafe {
                    // Rows share their terms, so a few lanes go down all of them before the next do.
                    for lane in (0..pairs / 2).map(|pair| 2 * pair * V::LANES) {
                        for row in (0..fours / 4).map(|four| 4 * four) {
                            self.tile::<V, 4, 2>(row, lane, &mut own);
                        }
                    }
                    for row in fours..rows {
                        for lane in (0..whole / 4).map(|four| 4 * four * V::LANES) {
                            self.tile::<V, 1, 4>(row, lane, &mut own);
                        }
                        if whole % 4 >= 2 {
                            self.tile::<V, 1, 2>(row, (pairs - 2) * V::LANES, &mut own);
                        }
                    }
                    for row in 0..if pairs < whole { rows } else { 0 } {
                        self.tile::<V, 1, 1>(row, pairs * V::LANES, &mut own);
                    }
                }
                for lane in (whole..lanes.div_ceil(V::LANES)).map(|vector| vector * V::LANES) {
                    for row in 0..rows {
                        self.one_vector::<V>(row, At::until(lane, lanes));
                    }
                }
                *fetcher = own;
            },
        );
    }

    /// # Safety
    /// `M` rows from `row` on must have `N` vectors from `lane` on, in every term, in the weights and in the sums.
    #[inline(always)]
    unsafe fn tile<V: Vector<Scalar = S>, const M: usize, const N: usize>(
        &self,
        row: usize,
        lane: usize,
        fetcher: &mut Fetcher<'_>,
    ) {
        let x = self.x.pointer(0, 0).wrapping_offset(self.strides[0] * row as isize).wrapping_add(lane);
        let (weights, sums) = (self.weights.pointer(0, 0), self.sums.lanes.pointer_mut(0, 0));
        let mut tile = [[V::zero(); N]; M];
        // SAFETY: the caller's promise.
        unsafe {
            for &[first, weight] in self.terms {
                if M * N >= 4 {
                    fetcher.step();
                }
                for vector in 0..N {
                    let weight = V::read(weights.add(weight + lane + vector * V::LANES), V::LANES);
                    for (row, tile) in tile.iter_mut().enumerate() {
                        let value = x
                            .wrapping_add(first + vector * V::LANES)
                            .wrapping_offset(self.strides[0] * row as isize);
                        tile[vector] = V::read(value, V::LANES).mul_add(weight, tile[vector]);
                    }
                }
            }
            for (below, tile) in tile.iter().enumerate() {
                for (vector, &sum) in tile.iter().enumerate() {
                    let place = sums.add((row + below) * self.sums.pitch + lane + vector * V::LANES);
                    (if self.adds { sum + V::read(place, V::LANES) } else { sum }).write(place, V::LANES);
                }
            }
        }
    }

    #[inline(always)]
    fn one_vector<V: Vector<Scalar = S>>(&self, row: usize, at: At) {
        let ([down, across], line, mut sum) = (self.strides, self.sums.line(row), V::zero());
        for &[first, weights] in self.terms {
            let first = first.wrapping_add_signed(down * row as isize + across * at.index as isize);
            let value = match across {
                1 => V::load(self.x, At { index: first, ..at }),
                _ => V::gather(self.x, first, across as usize, at.available),
            };
            sum = value.mul_add(V::load(self.weights, at.plus(weights)), sum);
        }
        (if self.adds { sum + V::load(*line, at.index) } else { sum }).store(line, at.index);
    }
}
