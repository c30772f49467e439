//! Shares a job's results out among the threads, by tiles.

use std::ops::Range;

use polyop_handle::Element;

use super::{
    Call, TASK_CYCLES,
    block::{Block, accumulate, even_size, piece, pitch, room},
    dots::STREAMS,
    finish::{Tile, finishing_room},
    gather::spare_room,
    job::{Job, Method, TILES},
    microkernel::{ROWS, width},
    packing::Packing,
    upcoming,
};
use crate::{
    activation::copy_out,
    scratch::Scratch,
    simd::{MAX_LANES, Store, Vector, WAYS},
    span::{Shared, Span, SpanMut},
};

/// A thread's memory for one tile.
#[derive(Clone, Copy)]
pub(super) struct Buffers<'a, S> {
    pub sums: Block<'a, S>,
    pub left: SpanMut<'a, S>,
    pub right: SpanMut<'a, S>,
    pub spare: SpanMut<'a, S>,
    /// For [`upcoming`], and for the rows of the right matrix.
    pub addresses: SpanMut<'a, usize>,
    pub offsets: SpanMut<'a, usize>,
}

/// A tile, and the part of its terms that one task sums.
pub(super) struct Share {
    pub tile: Tile,
    pub terms: Range<usize>,
}

type Work<'a, S> = dyn Fn(&Share, Option<&Share>, Buffers<'_, S>) + Sync + 'a;

/// The lanes for the sums of a tile.
pub(super) fn sums_room(rows: usize, columns: usize) -> usize {
    room(rows, columns) + WAYS * MAX_LANES
}

impl Job {
    /// The rows and columns of a tile. They don't change the bits of a result, so they can suit the number of threads.
    fn tile(&self, width: usize, threads: usize) -> [usize; 2] {
        let (most, units) = match &self.method {
            Method::Blocks => (TILES[usize::from(self.packing == Packing::None)], [ROWS, width]),
            Method::Dots => ([8, 256], [8, STREAMS]),
            Method::Lanes(_) => ([(8192 / self.columns.min(256)).min(256), 256], [4, 2 * MAX_LANES]),
            Method::Bands(bands) => {
                (self.band_tile(), [ROWS, if bands.width < self.columns { bands.width } else { width }])
            }
        };
        let sizes = [self.rows, self.columns];
        let mut counts = [0, 1].map(|side| sizes[side].div_ceil(most[side]));
        let tile = |counts: [usize; 2]| {
            [0, 1].map(|side| even_size(sizes[side], sizes[side].div_ceil(counts[side]), units[side]))
        };
        loop {
            let [rows, columns] = tile(counts);
            let tiles =
                self.groups * self.parts() * self.rows.div_ceil(rows) * self.columns.div_ceil(columns);
            let is_enough = threads == 1
                || tiles >= 8 * threads
                || (tiles >= 2 * threads || self.rows <= 3) && tiles.is_multiple_of(threads);
            // Each more tile across gathers the rows again, and each more tile down reads the columns again.
            let side = usize::from(rows <= units[0] || columns > units[1] && columns >= 2 * rows);
            if is_enough
                || self.cycles < 2.0 * TASK_CYCLES * tiles as f64
                || [rows, columns][side] <= units[side]
            {
                return [rows.min(self.rows), columns.min(self.columns)];
            }
            counts[side] += counts[side].div_ceil(8);
        }
    }

    /// Calls `work` for every tile and each of `parts` parts, with the share that its thread will probably have next.
    fn for_each_tile<V: Vector, T: Element>(
        &self,
        call: &Call<'_, T>,
        [rows, columns]: [usize; 2],
        parts: usize,
        work: &Work<'_, V::Scalar>,
    ) {
        let ([left, lines], right) = match &self.method {
            Method::Blocks if self.packing != Packing::None => ([room(rows, self.block), rows], 0),
            Method::Blocks => ([room(rows, self.block), rows.max(self.block)], room(self.block, columns)),
            Method::Dots => ([8 * pitch(self.block), 8], 8 * pitch(self.block)),
            Method::Lanes(_) => ([0, self.block], room(self.block, columns)),
            Method::Bands(bands) => {
                let sources = self.block / bands.taps();
                ([bands.room(columns, sources).max(sums_room(rows, columns)), sources], 0)
            }
        };
        let left = if self.parts() > 1 { left.max(room(rows, columns)) } else { left };
        let sums = if let Method::Bands(bands) = &self.method { bands.band(columns).sums() } else { columns };
        let rooms =
            [sums_room(rows, sums), left, right, finishing_room(rows, columns).max(spare_room(lines))];
        let (down, across) = (self.rows.div_ceil(rows), self.columns.div_ceil(columns));
        let tiles = self.groups * parts * down * across;
        let together = ((TASK_CYCLES * tiles as f64 / self.cycles) as usize).clamp(1, tiles);
        let share = |index: usize| {
            // A thread's stretch of tiles covers a part of the larger matrix, and all of the smaller.
            let (rest, within) = (index / (down * across), index % (down * across));
            let (row, column) = if self.rows >= self.columns || matches!(self.method, Method::Lanes(_)) {
                (within / across, within % across)
            } else {
                (within % down, within / down)
            };
            let tile = Tile {
                group: rest / parts,
                rows: piece(self.rows, rows, row),
                columns: piece(self.columns, columns, column),
            };
            (index < tiles).then(|| Share { tile, terms: piece(self.depth, self.part, rest % parts) })
        };
        call.team.for_each(tiles.div_ceil(together), &|task| {
            let (mut scratch, mut list) = (Scratch::take(), Scratch::take());
            let ([sums, left, right, spare], [addresses, offsets]) =
                (scratch.cut(rooms), list.cut([upcoming::LINES, self.block]));
            let mut next = share(task * together);
            for index in piece(tiles, together, task) {
                let own = std::mem::replace(&mut next, share(index + 1)).expect("it is one of the tiles");
                let sums = Block::new(sums, own.tile.columns.len());
                work(&own, next.as_ref(), Buffers { sums, left, right, spare, addresses, offsets });
            }
        });
    }

    pub(super) fn run<V: Vector, T: Element>(
        &self,
        call: &Call<'_, T>,
        packed: Option<&[V::Scalar]>,
        partial: &mut [V::Scalar],
    ) {
        let ([rows, columns], parts) = (self.tile(width::<V>(), call.team.size()), self.parts());
        let place = |tile: &Tile, part: usize, row: usize| {
            ((tile.group * parts + part) * self.rows + row) * self.columns + tile.columns.start
        };
        let shared = Shared::new(&mut *partial);
        self.for_each_tile::<V, T>(call, [rows, columns], parts, &|share, next, mut buffers| {
            let (tile, depth, part) = (&share.tile, share.terms.clone(), share.terms.start / self.part);
            match &self.method {
                Method::Blocks => self.sum_blocks::<V, T>((call, packed), share, next, buffers),
                Method::Dots => self.sum_dots::<V, T>(call, tile, depth, buffers),
                Method::Lanes(stride) => {
                    self.sum_lanes::<V, T>((call, *stride, packed), share, next, buffers)
                }
                Method::Bands(bands) => {
                    let weights = packed.expect("its weights are always packed");
                    buffers.sums = self.sum_bands::<V, T>(
                        (call, bands, weights),
                        tile,
                        next.map(|next| &next.tile),
                        buffers,
                    );
                }
            }
            if parts == 1 {
                return call.finish::<V>(&self.results, tile, buffers.sums, buffers.spare);
            }
            for (line, row) in tile.rows.clone().enumerate() {
                // SAFETY: each part of each tile has places of its own.
                let own = unsafe { shared.claim() }.slice(place(tile, part, row), tile.columns.len());
                copy_out::<V, V::Scalar>(*buffers.sums.line(line), own, Store::Cached);
            }
        });
        if parts == 1 {
            return;
        }
        let partial = &*partial;
        self.for_each_tile::<V, T>(
            call,
            [rows.min(32), columns],
            1,
            &|Share { tile, .. }, _, Buffers { sums, left, spare, .. }| {
                for part in 0..parts {
                    let to = if part == 0 { sums } else { Block::new(left, tile.columns.len()) };
                    for (line, row) in tile.rows.clone().enumerate() {
                        let own = Span::new(&partial[place(tile, part, row)..]);
                        copy_out::<V, V::Scalar>(
                            own,
                            to.line(line).slice(0, tile.columns.len()),
                            Store::Cached,
                        );
                    }
                    if part > 0 {
                        accumulate::<V>(sums, tile.sizes(), [1.0; 2], to);
                    }
                }
                call.finish::<V>(&self.results, tile, sums, spare);
            },
        );
    }
}
