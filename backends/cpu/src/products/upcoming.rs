//! The cache lines that a task will soon gather or write. Its kernel asks for them one by one as it computes, or memory and
//! arithmetic would take turns at standing idle.

use super::matrix::Part;
use crate::{
    machine,
    span::{Span, SpanMut, prefetch},
};

/// The most lines: half of a small second-level cache.
pub(crate) const LINES: usize = 4096;

/// A shorter run is not worth noting.
const LEAST_BYTES: usize = 96;

pub(crate) struct Upcoming<'a> {
    addresses: SpanMut<'a, usize>,
    count: usize,
}

impl<'a> Upcoming<'a> {
    pub(crate) fn new(addresses: SpanMut<'a, usize>) -> Self {
        // There is always one to ask for.
        addresses.set(0, addresses.pointer(0, 0).addr());
        Self { addresses, count: 1 }
    }

    /// False if all of `tensor` may stay in the core's own cache.
    pub(crate) fn is_for<T: Copy>(tensor: Span<'_, T>) -> bool {
        tensor.len() * size_of::<T>() > machine::private_cache() / 2
    }

    /// Notes `bytes` bytes from an address on.
    #[inline(always)]
    pub(crate) fn note_run(&mut self, first: usize, bytes: usize) {
        let lines = (first % 64 + bytes).div_ceil(64).min(self.addresses.len() - self.count);
        let places = self.addresses.slice(self.count, lines);
        (0..lines).for_each(|line| places.set(line, first.wrapping_add(64 * line)));
        self.count += lines;
    }

    /// Notes the lines of a part of `tensor`.
    #[inline(never)]
    pub(super) fn note<T: Copy>(&mut self, tensor: Span<'_, T>, part: Part<'_>) {
        let (size, part) =
            (size_of::<T>() as isize, if part.lies_in_columns() { part.transposed() } else { part });
        let ([down, along], base) =
            ([part.rows.0, part.columns.0].map(|index| index.fastest()), tensor.pointer(0, 0).addr());
        let (stride, apart) = (along.step.offset * size, down.step.offset.wrapping_mul(size));
        let is_long =
            (1..=64).contains(&stride) && along.size.min(part.sizes()[1]) * stride as usize >= LEAST_BYTES;
        if !is_long || !Self::is_for(tensor) {
            return;
        }
        for (row, rows) in part.rows.0.runs(part.rows.1.clone()) {
            for (run, len) in part.columns.0.runs(part.columns.1.clone()) {
                let (first, bytes) = (
                    base.wrapping_add_signed((part.start + row + run).offset.wrapping_mul(size)),
                    len as isize * stride,
                );
                // Rows that touch or overlap are one run.
                let (rows, bytes) = if (0..=bytes).contains(&apart) {
                    (1, bytes + (rows as isize - 1) * apart)
                } else {
                    (rows, bytes)
                };
                for first in (0..rows).map(|row| first.wrapping_add_signed(apart.wrapping_mul(row as isize)))
                {
                    self.note_run(first, bytes as usize);
                }
            }
        }
    }

    /// Spreads them over about `steps` steps, with at most one for each.
    pub(crate) fn over(&self, steps: usize) -> Fetcher<'a> {
        let rate = (((self.count - 1) << FRACTION) / steps.max(1)).min(1 << FRACTION);
        Fetcher { addresses: *self.addresses.slice(0, self.count), at: 0, rate }
    }
}

/// The bits of a position in the list that lie below the point.
const FRACTION: u32 = 16;

#[derive(Clone, Copy)]
pub(crate) struct Fetcher<'a> {
    addresses: Span<'a, usize>,
    at: usize,
    rate: usize,
}

impl Fetcher<'_> {
    #[inline(always)]
    pub(crate) fn is_idle(&self) -> bool {
        self.rate == 0
    }

    #[inline(always)]
    pub(crate) fn step(&mut self) {
        self.at += self.rate;
        let index = (self.at >> FRACTION).min(self.addresses.len() - 1);
        // SAFETY: the list is never empty.
        prefetch(std::ptr::without_provenance::<u8>(unsafe {
            self.addresses.pointer(0, 0).add(index).read()
        }));
    }
}
