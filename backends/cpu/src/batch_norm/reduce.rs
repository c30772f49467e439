//! The first pass: two sums for each channel of a tile, of values measured from a center near the channel's mean.
//!
//! Lanes add up a bounded number of terms before they are emptied into f64, so the length of a channel costs no
//! accuracy.

use polyop_handle::Element;

use super::plan::{MAX_COLUMNS, Plan, Tile, Walk, expand};
use crate::{
    simd::{At, Lane, MAX_LANES, Vector},
    span::{Span, SpanMut},
};

/// The most elements of a plane that are summed in lanes.
const PLANE_BLOCK: usize = 4096;

/// The most runs that are summed in lanes.
const RUN_BLOCK: usize = 256;

/// Rows that are read side by side: few enough for the prefetcher and for the ways of the first-level cache.
const STREAMS: usize = 4;

/// Joined rows are at least this long, so that a column's sum is stored well before it is needed again.
const RUN_COLUMNS: usize = 64;

/// With `d = x − center`: `Σd` and `Σd²`, or if there is a `dy`, `Σdy` and `Σdy·d`.
#[derive(Clone, Copy)]
pub(super) struct Terms<'a, T, const WITH_DY: bool> {
    pub x: Span<'a, T>,
    pub dy: Span<'a, T>,
}

impl<T: Element, const WITH_DY: bool> Terms<'_, T, WITH_DY> {
    #[inline(always)]
    fn slice(self, at: usize, len: usize) -> Self {
        Self { x: self.x.slice(at, len), dy: if WITH_DY { self.dy.slice(at, len) } else { self.dy } }
    }

    /// The factors whose first and whose product are summed.
    #[inline(always)]
    fn factors<V: Vector>(self, at: At, center: V) -> [V; 2] {
        let d = V::load(self.x, at) - center;
        [if WITH_DY { V::load(self.dy, at) } else { d }, d]
    }

    /// Sets `sums[0][c]` and `sums[1][c]` for each channel `c` of the tile, counted from its first.
    #[inline(always)]
    pub(super) fn reduce<V: Vector>(
        self,
        plan: &Plan,
        tile: &Tile,
        centers: &[V::Scalar],
        sums: [&mut [f64]; 2],
    ) {
        match plan.walk {
            Walk::Planes => self.planes::<V>(plan, tile, centers, sums),
            Walk::Columns => self.columns::<V>(plan, tile, centers, sums),
        }
    }

    #[inline(always)]
    fn planes<V: Vector>(self, plan: &Plan, tile: &Tile, centers: &[V::Scalar], sums: [&mut [f64]; 2]) {
        let blocks = tile.inner.len().div_ceil(PLANE_BLOCK);
        let rows_at_once = (PLANE_BLOCK / tile.inner.len()).clamp(1, 2 * STREAMS);
        let block_len = (tile.inner.len() / blocks / MAX_LANES) * MAX_LANES;
        for first_row in tile.rows.clone().step_by(rows_at_once) {
            for (c, &center) in centers.iter().enumerate() {
                for block in 0..blocks {
                    let start = tile.inner.start + block * block_len;
                    let len = if block + 1 == blocks { tile.inner.end - start } else { block_len };
                    let mut lanes = [[V::zero(); 2]; 4];
                    for row in first_row..tile.rows.end.min(first_row + rows_at_once) {
                        let plane = self.slice(plan.offset(row, tile.channels.start + c, start), len);
                        plane.add_plane(V::splat(center), &mut lanes);
                    }
                    for k in 0..2 {
                        sums[k][c] +=
                            ((lanes[0][k] + lanes[1][k]) + (lanes[2][k] + lanes[3][k])).sum().to_f64();
                    }
                }
            }
        }
    }

    /// Adds all of `self`, which is at least a vector long.
    #[inline(always)]
    fn add_plane<V: Vector>(self, center: V, lanes: &mut [[V; 2]; 4]) {
        let (len, mut index) = (self.x.len(), 0);
        while index + 4 * V::LANES <= len {
            let four = self.slice(index, 4 * V::LANES);
            for (n, lanes) in lanes.iter_mut().enumerate() {
                add(lanes, four.factors((n * V::LANES).into(), center));
            }
            index += 4 * V::LANES;
        }
        for lanes in &mut lanes[..3] {
            if index + V::LANES <= len {
                add(lanes, self.factors(index.into(), center));
                index += V::LANES;
            }
        }
        if index < len {
            // The last vector, without the lanes that were counted already.
            let ([a, d], counted) = (self.factors((len - V::LANES).into(), center), index + V::LANES - len);
            add(&mut lanes[3], [V::zero().first_or(counted, a), V::zero().first_or(counted, d)]);
        }
    }

    #[inline(always)]
    fn columns<V: Vector>(self, plan: &Plan, tile: &Tile, centers: &[V::Scalar], sums: [&mut [f64]; 2]) {
        let runs = plan.runs(tile, RUN_COLUMNS);
        let [mut center, mut first, mut second] = [[V::Scalar::of(0); MAX_COLUMNS]; 3];
        expand(centers, plan.inner, &mut center[..runs.len]);
        for block in (0..runs.total()).step_by(RUN_BLOCK) {
            let (mut run, end) = (block, runs.total().min(block + RUN_BLOCK));
            let columns = [SpanMut::new(&mut first), SpanMut::new(&mut second)];
            while run + STREAMS <= end.min(runs.count) {
                self.add_runs::<V, STREAMS>(runs.get(run), runs.stride, Span::new(&center), columns);
                run += STREAMS;
            }
            for run in run..end {
                self.add_runs::<V, 1>(runs.get(run), runs.stride, Span::new(&center), columns);
            }
            for (k, columns) in [&mut first, &mut second].into_iter().enumerate() {
                for row in columns[..runs.len].chunks_mut(centers.len() * plan.inner) {
                    drain(row, plan.inner, sums[k]);
                }
            }
        }
    }

    /// Adds `N` runs to the sums of their columns.
    #[inline(always)]
    fn add_runs<V: Vector, const N: usize>(
        self,
        (first, len): (usize, usize),
        stride: usize,
        centers: Span<'_, V::Scalar>,
        columns: [SpanMut<'_, V::Scalar>; 2],
    ) {
        let mut runs = [self; N];
        for (n, run) in runs.iter_mut().enumerate() {
            *run = self.slice(first + n * stride, len);
        }
        let whole = len / V::LANES * V::LANES;
        for index in (0..whole).step_by(V::LANES) {
            let (center, mut lanes) =
                (V::load(centers, index), [V::load(*columns[0], index), V::load(*columns[1], index)]);
            for run in runs {
                add(&mut lanes, run.factors(index.into(), center));
            }
            lanes[0].store(columns[0], index);
            lanes[1].store(columns[1], index);
        }
        if whole < len {
            // Lanes beyond the run read zeros, and a center of zero keeps them so.
            let at = At::until(whole, len);
            let (center, mut lanes) =
                (V::load(centers, at), [V::load(*columns[0], whole), V::load(*columns[1], whole)]);
            for run in runs {
                add(&mut lanes, run.factors(at, center));
            }
            lanes[0].store(columns[0], whole);
            lanes[1].store(columns[1], whole);
        }
    }
}

#[inline(always)]
fn add<V: Vector>(sums: &mut [V; 2], [a, d]: [V; 2]) {
    *sums = [sums[0] + a, a.mul_add(d, sums[1])];
}

/// Moves a row of column sums into the sums of their channels.
#[inline(always)]
fn drain<A: Lane>(row: &mut [A], inner: usize, sums: &mut [f64]) {
    match inner {
        1 => sums.iter_mut().zip(&*row).for_each(|(sum, column)| *sum += column.to_f64()),
        _ => {
            for (sum, plane) in sums.iter_mut().zip(row.chunks(inner)) {
                *sum += plane.iter().map(|column| column.to_f64()).sum::<f64>();
            }
        }
    }
    row.fill(A::of(0));
}
