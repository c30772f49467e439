//! The macrokernel: multiplies an MC × KC block of A by a KC × NC block of B.
//!
//! ```text
//! for each panel of NR columns of B            (BLIS's jr loop)
//!     for each strip of MR rows of A           (ir; the panel stays in the L1 or L2)
//!         microkernel
//! ```
//!
//! There are no masked edge kernels. Rows are shared evenly among the strips, and there is a microkernel for every height and for
//! every number of vectors. All bounds are checked here, once, so that the microkernel can use raw pointers.

use std::cell::Cell;

use super::{
    microkernel::{
        Cursor, K_UNROLL, MR, has_microkernel, microkernel, nr, nr_vectors, panel_prefetches,
        prefetches_per_iteration,
    },
    packing::PanelsB,
    prefetch::PrefetchList,
    store::{Beta, TileStore, max_offset},
};
use crate::{
    caches::LINE_BYTES,
    matrix::{MatrixMut, MatrixRef, Shape},
    simd::Vector,
    span::Span,
};

/// A block of A whose element `(m, k)` is `data[row_offsets[m] + k_offsets[k]]`. Two short tables thus describe an im2col matrix.
#[derive(Clone, Copy)]
pub(crate) struct IndirectA<'a, S> {
    pub data: Span<'a, S>,
    pub row_offsets: Span<'a, usize>,
    pub k_offsets: Span<'a, usize>,
}

/// An MC × KC block of A.
#[derive(Clone, Copy)]
pub(crate) enum MatrixA<'a, S> {
    RowMajor(MatrixRef<'a, S>),
    Indirect(IndirectA<'a, S>),
}

/// The `k_offsets` of a row-major A, for when B needs its table and the microkernel therefore looks up both.
static CONSECUTIVE: [usize; 512] = {
    let (mut table, mut k) = ([0; _], 0);
    while k < table.len() {
        table[k] = k;
        k += 1;
    }
    table
};

/// `c = a·b + beta·c`, where `c` has `shape`, for any K.
pub(crate) fn gemm<V: Vector>(
    mut a: MatrixRef<'_, V::Scalar>,
    mut b: PanelsB<'_, V::Scalar>,
    mut beta: Beta,
    c: MatrixMut<'_, V::Scalar>,
    shape: Shape,
    prefetch: &PrefetchList<'_>,
) {
    let max_kc = if b.is_packed::<V>() { usize::MAX } else { CONSECUTIVE.len() };
    loop {
        let kc = max_kc.min(b.k_offsets.len());
        let store = TileStore::new::<V>(shape, c, beta, None);
        let block = PanelsB { k_offsets: b.k_offsets.slice(0, kc), ..b };
        macrokernel::<V, false>(MatrixA::RowMajor(a), block, &store, prefetch);
        if kc == b.k_offsets.len() {
            return;
        }
        a.data = a.data.slice(kc, a.data.len() - kc);
        b.k_offsets = b.k_offsets.slice(kc, b.k_offsets.len() - kc);
        beta = Beta::One;
    }
}

/// Writes `a·b` to `store`. A row-major A may have a KC of at most 512, unless B is packed. With `VNNI`, each element of both
/// holds two bf16 values of K.
#[inline(never)]
pub(crate) fn macrokernel<V: Vector, const VNNI: bool>(
    a: MatrixA<'_, V::Scalar>,
    b: PanelsB<'_, V::Scalar>,
    store: &TileStore<'_, V::Scalar>,
    prefetch: &PrefetchList<'_>,
) {
    let Shape { rows, columns } = store.shape();
    let kc = b.k_offsets.len();
    let (vectors, strips) = (columns.div_ceil(V::LANES), rows.div_ceil(MR));
    let needs_no_tables = b.is_packed::<V>() && matches!(a, MatrixA::RowMajor(_));
    let (a, last_row_of_b) = V::vectorize(
        #[inline(always)]
        || {
            let last_row =
                if needs_no_tables { kc.saturating_sub(1) * nr::<V>() } else { max_offset(b.k_offsets) };
            (checked_a(a, rows, kc, needs_no_tables), last_row)
        },
    );
    let widest =
        [8, 4].into_iter().find(|&vectors| has_microkernel::<V>(rows, vectors)).unwrap_or(nr_vectors::<V>());

    // The next packed panel is prefetched at an even pace over all the strips of this one.
    let panel_bytes_per_iteration = K_UNROLL * nr::<V>() * size_of::<V::Scalar>();
    let next_panel_step = b
        .next_block
        .map_or(0, |_| panel_bytes_per_iteration.div_ceil(strips * panel_prefetches::<V>()).min(LINE_BYTES));
    let iterations = vectors.div_ceil(widest) * strips * (kc / K_UNROLL);
    let mut prefetcher = prefetch.spread_over(iterations * prefetches_per_iteration(widest));

    // A few rows read each weight once. If the call before read the same weights, as an RNN's does, the ones that it read last are
    // still cached. So such calls go through the panels forwards and backwards in turn.
    thread_local!(static GOES_BACKWARDS: Cell<bool> = const { Cell::new(false) });
    let alternates = b.next_block.is_some() && widest > nr_vectors::<V>() && vectors.is_multiple_of(widest);
    let goes_backwards = alternates && GOES_BACKWARDS.replace(!GOES_BACKWARDS.get());

    let mut vectors_done = 0;
    while vectors_done < vectors {
        let first_vector = if goes_backwards { vectors - widest - vectors_done } else { vectors_done };
        let remaining = vectors - first_vector;
        // A row-major B can be cut anywhere, so its panels get nearly equal widths and the last is not a narrow one.
        let is_balanced = b.next_block.is_none() && widest == nr_vectors::<V>();
        let max_width =
            if is_balanced { remaining.div_ceil(remaining.div_ceil(widest)) } else { widest.min(remaining) };
        let width = (1..=max_width).rfind(|&width| has_microkernel::<V>(rows, width)).unwrap_or(1);
        let panel = match b.next_block {
            Some(_) => first_vector / nr_vectors::<V>() * b.panel_stride,
            None => first_vector * V::LANES,
        };
        let is_last = first_vector + width == vectors;
        let next_panel =
            b.next_block.map_or(0, |next_block| if is_last { next_block } else { panel + b.panel_stride });
        let row_len = (width - 1) / nr_vectors::<V>() * b.panel_stride
            + ((width - 1) % nr_vectors::<V>() + 1) * V::LANES;
        let mut cursor = Cursor {
            a: a.data,
            a_row_offsets: a.row_offsets,
            a_pitch: a.pitch,
            a_k_offsets: a.k_offsets,
            b: b.data.pointer(panel, last_row_of_b + row_len),
            b_k_offsets: b.k_offsets.pointer(0, kc),
            b_panel_stride: b.panel_stride,
            kc,
            store,
            row: 0,
            column: first_vector * V::LANES,
            next_panel: b.data.as_ptr().wrapping_add(next_panel).cast(),
            next_panel_step,
            prefetcher,
        };
        // Strips of nearly one height keep more accumulators in flight than a short last strip would.
        let (height, taller) = (rows / strips, rows % strips);
        for (height, count) in [(height + 1, taller), (height, strips - taller)] {
            macro_rules! dispatch {
                (widths: [$($width:literal),*], heights: $heights:tt) => {
                    match width { $($width => dispatch!($width, $heights),)* _ => unreachable!() }
                };
                ($width:literal, [$($height:literal),*]) => {
                    // SAFETY: the strips add up to `rows`, and all three matrices were checked to have them and these vectors.
                    unsafe {
                        match (height, needs_no_tables) {
                            _ if count == 0 => {}
                            $(($height, true) => microkernel::<V, $height, $width, VNNI, true>(&mut cursor, count),)*
                            $(($height, false) => microkernel::<V, $height, $width, VNNI, false>(&mut cursor, count),)*
                            _ => unreachable!(),
                        }
                    }
                };
            }
            dispatch!(widths: [1, 2, 3, 4, 8], heights: [1, 2, 3, 4, 5, 6]);
        }
        prefetcher = cursor.prefetcher;
        vectors_done += width;
    }
}

/// The fields of a [`Cursor`] that describe A.
struct RawA<S> {
    data: *const S,
    row_offsets: *const usize,
    pitch: usize,
    k_offsets: *const usize,
}

/// Checks that `a` has `rows` × `kc` elements.
#[inline(always)]
fn checked_a<S: Copy>(a: MatrixA<'_, S>, rows: usize, kc: usize, needs_no_tables: bool) -> RawA<S> {
    match a {
        MatrixA::RowMajor(MatrixRef { data, pitch }) => RawA {
            data: data.pointer(0, (rows - 1) * pitch + kc),
            row_offsets: std::ptr::null(),
            pitch,
            k_offsets: Span::new(&CONSECUTIVE).pointer(0, if needs_no_tables { 0 } else { kc }),
        },
        MatrixA::Indirect(IndirectA { data, row_offsets, k_offsets }) => {
            let last =
                max_offset(row_offsets.slice(0, rows)).saturating_add(max_offset(k_offsets.slice(0, kc)));
            data.pointer(last, 1);
            RawA {
                data: data.as_ptr(),
                row_offsets: row_offsets.as_ptr(),
                pitch: 0,
                k_offsets: k_offsets.as_ptr(),
            }
        }
    }
}
