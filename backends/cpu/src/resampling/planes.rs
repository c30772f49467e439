//! Resamples the height and the width of many planes, whose rows are taken as one long matrix.
//!
//! ```text
//! in parallel, for each band of output rows × tile of columns
//!     if rows are only copied: resample each row's source horizontally into the output
//!     if the height shrinks:   resample vertically into scratch memory, and then horizontally into the output
//!     otherwise:               resample the band's source rows horizontally into scratch memory, and then vertically
//! ```
//!
//! Every step is a weighted sum of contiguous runs. Vertically they are rows, and in NHWC horizontally they are pixels. In NCHW
//! the band is transposed, so that its columns become such runs; only padding and the doubling of each element do without that.

use std::ops::Range;

use polyop_handle::{Result, Stream};

use super::table::{Table, Tap};
use crate::{
    blocking::{balanced_size, nth_block},
    caches::LINE_BYTES,
    matrix::{MatrixMut, MatrixRef, Shape, transpose},
    scratch::Scratch,
    simd::{Arithmetic, At, Lane, Store, UNROLL, Unrolled, Vector, cast, fence, math::splat, store_unrolled},
    span::{SharedMut, Span, SpanMut},
    threads::Team,
};

/// The rows that are resampled horizontally together: one unrolled group of AVX2's vectors.
const BAND: usize = 32;

/// The most elements in a row of a tile, on the side where it has more. Transposed tiles are narrower, to stay in L1.
const TILE_ELEMENTS: usize = 2048;
const TRANSPOSED_TILE_ELEMENTS: usize = 128;

/// The elements that are worth a task.
const TASK_ELEMENTS: usize = 16 << 10;

pub(super) struct Planes<'a> {
    pub planes: usize,
    pub vertical: Table<'a>,
    pub horizontal: Table<'a>,
    /// The elements of a pixel.
    pub channels: usize,
    /// Whether most columns are copies of neighbouring ones.
    pub is_shift: bool,
    /// Whether the width is upsampled by writing each element twice.
    pub doubles: bool,
}

/// The columns of a tile, and the range of their sources.
struct Columns {
    results: Range<usize>,
    sources: Range<usize>,
    /// The [longest copy](Table::longest_copy) of the whole width.
    copied: (Range<usize>, usize),
}

/// The rows that a step writes: the output's, or those in scratch memory.
#[derive(Clone, Copy)]
struct Destination<'a, S> {
    rows: MatrixMut<'a, S>,
    store: Store,
}

impl Planes<'_> {
    fn transposes(&self) -> bool {
        self.channels == 1 && !self.is_shift && !self.doubles
    }

    /// The parts of a range of rows that lie in one plane, each with that plane.
    fn by_plane(&self, rows: Range<usize>) -> impl Iterator<Item = (usize, Range<usize>)> {
        let height = self.vertical.results();
        (rows.start / height..rows.end.div_ceil(height)).map(move |plane| {
            (plane, rows.start.saturating_sub(plane * height)..height.min(rows.end - plane * height))
        })
    }

    pub(super) fn run<V: Vector>(
        &self,
        input: &[V::Scalar],
        out: &mut [V::Scalar],
        stream: Option<&dyn Stream>,
    ) -> Result<()> {
        let Self { vertical, horizontal, channels, .. } = *self;
        let (rows, width) = (self.planes * vertical.results(), horizontal.results());
        let widest = if self.transposes() { TRANSPOSED_TILE_ELEMENTS } else { TILE_ELEMENTS } / channels;
        let tile = balanced_size(
            width,
            (widest * width / width.max(horizontal.sources)).max(1),
            1 + usize::from(self.doubles),
        );
        // Where the height grows, a band's source rows are what is resampled horizontally. Cubic taps add three to them.
        let shrinks = vertical.results() < vertical.sources;
        let band = if shrinks || vertical.is_identity() {
            BAND
        } else {
            (BAND - 3) * vertical.results() / vertical.sources
        }
        .min(8 * BAND);
        let (tiles, copied) = (width.div_ceil(tile), horizontal.longest_copy());
        let (blocks, elements) = (rows.div_ceil(band) * tiles, input.len().max(out.len()));
        let task_blocks = (blocks * TASK_ELEMENTS).div_ceil(elements);
        let (tasks, out) = (blocks.div_ceil(task_blocks), SharedMut::new(out));
        // Transposing costs too much to do it again for each copy of a row.
        let copies_rows = vertical.is_identity() || !self.transposes() && vertical.only_copies();
        let store = Store::for_traffic(size_of_val(input) + rows * width * channels * size_of::<V::Scalar>());
        Team::of(stream, tasks)?.for_each(tasks, &|task| {
            let mut scratch = Scratch::take();
            for block in nth_block(blocks, task_blocks, task) {
                let (rows, results) =
                    (nth_block(rows, band, block / tiles), nth_block(width, tile, block % tiles));
                let columns = Columns {
                    sources: horizontal.sources_of(results.clone()),
                    results,
                    copied: copied.clone(),
                };
                let from = MatrixRef {
                    data: Span::new(&input[columns.sources.start * channels..]),
                    pitch: horizontal.sources * channels,
                };
                // SAFETY: each task has tiles of its own.
                let to = MatrixMut { data: unsafe { out.claim() }, pitch: width * channels }
                    .at(rows.start, columns.results.start * channels);
                let to = Destination { rows: to, store };
                if copies_rows {
                    let (height, first) = (vertical.results(), rows.start);
                    let source_of = |row| {
                        (first + row) / height * vertical.sources + vertical.source_of((first + row) % height)
                    };
                    self.horizontally::<V>((from, &source_of), to, rows.len(), &columns);
                } else if shrinks {
                    let len = columns.sources.len() * channels;
                    let between = in_scratch(&mut scratch, rows.len(), len);
                    self.vertically::<V>(from, 0, between, rows.clone(), len);
                    self.horizontally::<V>((between.rows.as_ref(), &|row| row), to, rows.len(), &columns);
                } else {
                    let ranges = self
                        .by_plane(rows.clone())
                        .map(|(plane, rows)| (plane * vertical.sources, vertical.sources_of(rows)));
                    let ranges = ranges
                        .filter(|(_, range)| !range.is_empty())
                        .map(|(first, range)| first + range.start..first + range.end);
                    let sources = ranges.reduce(|first, last| first.start..last.end).unwrap_or_default();
                    let len = columns.results.len() * channels;
                    let between = in_scratch(&mut scratch, sources.len(), len);
                    self.horizontally::<V>(
                        (from, &|row| sources.start + row),
                        between,
                        sources.len(),
                        &columns,
                    );
                    self.vertically::<V>(between.rows.as_ref(), sources.start, to, rows, len);
                }
            }
            fence(store);
        });
        Ok(())
    }

    /// Writes `len` elements of these result `rows`. The first row of `from` is the source row `first_source`.
    fn vertically<V: Vector>(
        &self,
        from: MatrixRef<'_, V::Scalar>,
        first_source: usize,
        to: Destination<'_, V::Scalar>,
        rows: Range<usize>,
        len: usize,
    ) {
        let mut done = 0;
        for (plane, rows) in self.by_plane(rows) {
            let shift = (plane * self.vertical.sources).wrapping_sub(first_source);
            sum_runs::<V>(
                &self.vertical,
                rows.clone(),
                (from, shift),
                Destination { rows: to.rows.at(done, 0), ..to },
                len,
            );
            done += rows.len();
        }
    }

    /// Resamples `rows` rows of a tile. `source_of` gives the row of `from` for each of them.
    fn horizontally<V: Vector>(
        &self,
        (from, source_of): (MatrixRef<'_, V::Scalar>, &dyn Fn(usize) -> usize),
        to: Destination<'_, V::Scalar>,
        rows: usize,
        columns: &Columns,
    ) {
        let (Columns { results, sources, copied }, channels, store) = (columns, self.channels, to.store);
        let shift = sources.start.wrapping_neg();
        let source_row = |row: usize| from.data.slice(source_of(row) * from.pitch, sources.len() * channels);
        let result_row = |row: usize| to.rows.data.slice(row * to.rows.pitch, results.len() * channels);
        if self.transposes() {
            let (wide, mut scratch) = (sources.len().max(results.len()), Scratch::take());
            let [by_rows, before, after] = scratch.spans([Shape::new(rows, wide).capacity(); 3]);
            let (by_rows, before, after) =
                (MatrixMut::new(by_rows, wide), MatrixMut::new(before, rows), MatrixMut::new(after, rows));
            (0..rows).for_each(|row| by_rows.row(row).slice(0, sources.len()).copy_from(source_row(row)));
            transpose::<V>(by_rows, Shape::new(rows, sources.len()), before);
            sum_runs::<V>(
                &self.horizontal,
                results.clone(),
                (before.as_ref(), shift),
                Destination { rows: after, store: Store::Cached },
                rows.next_multiple_of(V::LANES),
            );
            transpose::<V>(after, Shape::new(results.len(), rows), by_rows);
            return (0..rows).for_each(|row| result_row(row).copy_from(*by_rows.row(row)));
        }
        if self.doubles {
            return (0..rows).for_each(|row| double::<V>(source_row(row), result_row(row)));
        }
        let (run, first_source) = copied;
        let start = run.start.clamp(results.start, results.end);
        let copy = if self.is_shift { start..run.end.clamp(start, results.end) } else { start..start };
        for row in 0..rows {
            let (from, to) = (source_row(row), result_row(row));
            if !copy.is_empty() {
                let first = (first_source + copy.start - run.start - sources.start) * channels;
                to.slice((copy.start - results.start) * channels, copy.len() * channels)
                    .copy_from(from.slice(first, copy.len() * channels));
            }
            for rest in
                [results.start..copy.start, copy.end..results.end].into_iter().filter(|rest| !rest.is_empty())
            {
                let to = MatrixMut { data: to, pitch: channels }.at(rest.start - results.start, 0);
                match channels {
                    1 => sum_elements(&self.horizontal, rest, (from, shift), to.data),
                    _ => sum_runs::<V>(
                        &self.horizontal,
                        rest,
                        (MatrixRef { data: from, pitch: channels }, shift),
                        Destination { rows: to, store },
                        channels,
                    ),
                }
            }
        }
    }
}

/// Writes each element of `from` twice.
fn double<V: Vector>(from: Span<'_, V::Scalar>, to: SpanMut<'_, V::Scalar>) {
    V::vectorize(
        #[inline(always)]
        move || {
            for at in At::covering::<V>(from.len()) {
                let values = V::load(from, at);
                let ([low, high], first) = (values.interleave(values), 2 * at.index);
                low.store(to, At::until(first, to.len()));
                if first + V::LANES < to.len() {
                    high.store(to, At::until(first + V::LANES, to.len()));
                }
            }
        },
    );
}

fn in_scratch<S: Lane>(scratch: &mut Scratch, rows: usize, len: usize) -> Destination<'_, S> {
    let [data] = scratch.spans([rows * len]);
    Destination { rows: MatrixMut { data, pitch: len }, store: Store::Cached }
}

/// Each row of `to` becomes the weighted sum of rows of `from` that one of the `results` has, for `len` elements. Source `s` is the
/// row `s + shift`.
#[inline(never)]
fn sum_runs<V: Vector>(
    table: &Table<'_>,
    results: Range<usize>,
    (from, shift): (MatrixRef<'_, V::Scalar>, usize),
    Destination { rows: to, store }: Destination<'_, V::Scalar>,
    len: usize,
) {
    // Only whole cache lines get non-temporal stores.
    let [pitch_bytes, row_bytes] = [to.pitch, len].map(|elements| elements * size_of::<V::Scalar>());
    let has_whole_lines = (to.data.as_ptr().addr() | pitch_bytes | row_bytes).is_multiple_of(LINE_BYTES);
    let store = if has_whole_lines { store } else { Store::Cached };
    V::vectorize(
        #[inline(always)]
        move || {
            let term = {
                #[inline(always)]
                |tap: &Tap| {
                    (
                        from.data.slice((tap.source as usize).wrapping_add(shift) * from.pitch, len),
                        splat::<V>(tap.weight),
                    )
                }
            };
            for (row, result) in results.enumerate() {
                let (taps, to) = (table.taps(result..result + 1), to.data.slice(row * to.pitch, len));
                // One or two taps stay in registers for the whole run.
                match taps {
                    [] => to.fill_zeros(),
                    [only] if V::NATIVE => sum_terms([term(only)].into_iter(), to, store),
                    [first, second] if V::NATIVE => {
                        sum_terms([term(first), term(second)].into_iter(), to, store)
                    }
                    _ => sum_terms(taps.iter().map(term), to, store),
                }
            }
        },
    );
}

/// `to` becomes the sum of the runs, each times its weight.
#[inline(always)]
fn sum_terms<'a, V: Vector>(
    terms: impl Iterator<Item = (Span<'a, V::Scalar>, V)> + Clone,
    to: SpanMut<'_, V::Scalar>,
    store: Store,
) {
    let len = to.len();
    let unrolled = if V::NATIVE { len - len % Unrolled::<V>::LANES } else { 0 };
    // A sum that starts at −0 leaves the sign of a copied zero as it is.
    for at in (0..unrolled).step_by(UNROLL * V::LANES) {
        let mut sum = splat::<Unrolled<V>>(-0.0);
        for (run, weight) in terms.clone() {
            sum = Unrolled::load(run, at).mul_add(Unrolled([weight; UNROLL]), sum);
        }
        store_unrolled(sum, to, at, store);
    }
    for at in (unrolled..len).step_by(V::LANES).map(|at| At::until(at, len)) {
        let mut sum = splat::<V>(-0.0);
        for (run, weight) in terms.clone() {
            sum = V::load(run, at).mul_add(weight, sum);
        }
        if at.available >= V::LANES {
            store_unrolled(Unrolled([sum]), to, at.index, store)
        } else {
            sum.store(to, at)
        }
    }
}

/// [`sum_runs`] for rows of one element.
#[inline]
fn sum_elements<S: Lane>(
    table: &Table<'_>,
    results: Range<usize>,
    (from, shift): (Span<'_, S>, usize),
    to: SpanMut<'_, S>,
) {
    for (at, result) in results.enumerate() {
        let terms = table
            .taps(result..result + 1)
            .iter()
            .map(|tap| from.get((tap.source as usize).wrapping_add(shift)).mul(cast(tap.weight)));
        to.set(at, terms.reduce(Lane::add).unwrap_or(S::of(0)));
    }
}
