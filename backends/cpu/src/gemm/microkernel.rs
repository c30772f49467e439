//! The GEMM microkernel: a tile of up to MR × NR results stays in registers for a whole block of K.
//!
//! ```text
//! for each tile down a column of tiles
//!     c = 0
//!     for k in 0..KC, unrolled by 4, with prefetches of the next panel of B and from the prefetch list
//!         c[m][n] += broadcast(a[m][k]) · b[k][n]        for m in 0..MR and each vector n of NR
//!     store c
//! ```
//!
//! MR × NR is 6 × 16 in f32 with AVX2 and NEON, and 6 × 64 with AVX-512. That takes 12 of 16 registers, or 24 of 32.

use std::sync::atomic::{Ordering, compiler_fence};

use super::{prefetch::Prefetcher, store::TileStore};
use crate::{
    caches::LINE_BYTES,
    simd::Vector,
    span::{opaque, prefetch},
};

/// The rows of a full register tile.
pub(crate) const MR: usize = 6;

/// The vectors across a full register tile.
pub(super) const fn nr_vectors<V: Vector>() -> usize {
    match (V::NATIVE, V::LANES) {
        (false, 16) => 1,
        (false, _) | (true, 8) => 2,
        // WebAssembly may run on x86-64, where its engine has only 16 registers.
        _ if cfg!(target_arch = "wasm32") => 2,
        _ => 4,
    }
}

/// The columns of a full register tile, and so of a panel of B.
pub(crate) const fn nr<V: Vector>() -> usize {
    nr_vectors::<V>() * V::LANES
}

/// Whether there is a microkernel for a tile of this shape. Tiles of few rows may span several panels, so that they too have enough
/// independent accumulators to hide the latency of an FMA.
pub(super) const fn has_microkernel<V: Vector>(rows: usize, vectors: usize) -> bool {
    vectors <= nr_vectors::<V>() || V::NATIVE && (vectors == 4 && rows <= 3 || vectors == 8 && rows == 1)
}

/// How often the loop over K is unrolled.
pub(super) const K_UNROLL: usize = 4;

/// The prefetches of the next panel in each unrolled iteration: one for each cache line of a panel's row. From 4 strips on, that is
/// enough for the whole panel.
pub(super) const fn panel_prefetches<V: Vector>() -> usize {
    (nr::<V>() * size_of::<V::Scalar>()).div_ceil(LINE_BYTES)
}

/// The lines of the prefetch list that are requested in each unrolled iteration. The widest tile is a GEMV, which does little
/// arithmetic for each byte and so needs more.
pub(super) const fn prefetches_per_iteration(vectors: usize) -> usize {
    if vectors == 8 { 4 } else { 1 }
}

/// The operands of the next tile, which [`microkernel`] moves down the rows.
pub(super) struct Cursor<'a, S> {
    /// Element `(m, k)` of A is at `a + a_row_offsets[m] + a_k_offsets[k]`. If the first table is null, rows are `a_pitch` apart.
    pub a: *const S,
    pub a_row_offsets: *const usize,
    pub a_pitch: usize,
    pub a_k_offsets: *const usize,
    /// Row `k` of the tile's first panel of B is at `b + b_k_offsets[k]`, and further panels are `b_panel_stride` apart.
    pub b: *const S,
    pub b_k_offsets: *const usize,
    pub b_panel_stride: usize,
    pub kc: usize,
    pub store: &'a TileStore<'a, S>,
    /// The tile's first row and column in the store.
    pub row: usize,
    pub column: usize,
    /// The next address to prefetch in the panel that follows, and the bytes by which it advances after each prefetch.
    pub next_panel: *const u8,
    pub next_panel_step: usize,
    pub prefetcher: Prefetcher<'a>,
}

/// Computes `count` tiles of `M` rows and `N` vectors, one below the other, and leaves `cursor` at the next.
///
/// With `VNNI`, each lane of A and B holds two bf16 values of K. With `PACKED`, the rows of A are contiguous and B is in dense
/// panels, so no offset is looked up; that is worth some percent where two threads share a core.
///
/// # Safety
/// The operands must be valid for that many rows and vectors, and for `kc`.
#[inline(always)]
pub(super) unsafe fn microkernel<
    V: Vector,
    const M: usize,
    const N: usize,
    const VNNI: bool,
    const PACKED: bool,
>(
    cursor: &mut Cursor<'_, V::Scalar>,
    count: usize,
) {
    if const { !has_microkernel::<V>(M, N) || PACKED && !V::NATIVE } {
        unreachable!("no microkernel has this shape");
    }
    V::vectorize(
        #[inline(always)]
        move || {
            let Cursor { a, a_row_offsets, a_pitch, a_k_offsets, b, b_k_offsets, b_panel_stride, .. } =
                *cursor;
            let Cursor { kc, store, column, next_panel_step, .. } = *cursor;
            let Cursor { mut row, mut next_panel, mut prefetcher, .. } = *cursor;
            for _ in 0..count {
                let mut c = [[V::zero(); N]; M];
                let mut a_rows = [a; M];
                let mut k = 0;
                // SAFETY: the caller's promise covers the rows and their tables, and `k` stays below `kc`.
                unsafe {
                    // If the compiler saw how the row pointers are related, it would derive them again in every iteration.
                    if PACKED || a_row_offsets.is_null() {
                        (0..M).for_each(
                            #[inline(always)]
                            |m| a_rows[m] = opaque(a.add((row + m) * a_pitch)),
                        );
                    } else {
                        (0..M).for_each(
                            #[inline(always)]
                            |m| a_rows[m] = opaque(a.add(*a_row_offsets.add(row + m))),
                        );
                    }
                    if N > 1 {
                        store.prefetch::<M>(row, column, N * V::LANES);
                    }
                    let step = {
                        #[inline(always)]
                        |c: &mut [[V; N]; M], k: usize| {
                            let in_a = if PACKED { k } else { *a_k_offsets.add(k) };
                            let b_row = b.add(if PACKED { k * nr::<V>() } else { *b_k_offsets.add(k) });
                            rank_1_update::<V, M, N, VNNI>(c, a_rows, in_a, b_row, b_panel_stride);
                        }
                    };
                    while V::NATIVE && k + K_UNROLL <= kc {
                        for _ in 0..if prefetcher.is_idle() { 0 } else { prefetches_per_iteration(N) } {
                            prefetcher.step();
                        }
                        for ahead in 0..K_UNROLL {
                            if N <= nr_vectors::<V>() && (PACKED || N > 1) && ahead < panel_prefetches::<V>()
                            {
                                prefetch(next_panel);
                                next_panel = next_panel.wrapping_add(next_panel_step);
                            }
                            step(&mut c, k + ahead);
                        }
                        k += K_UNROLL;
                    }
                    while k < kc {
                        step(&mut c, k);
                        k += 1;
                    }
                    store.write::<V, M, N, VNNI>(c, row, column, M);
                }
                row += M;
            }
            (cursor.row, cursor.next_panel, cursor.prefetcher) = (row, next_panel, prefetcher);
        },
    );
}

/// Adds the outer product of a column of A and a row of B to `c`.
///
/// # Safety
/// Each row of A must have an element at `in_a`, and `b_row` must have `N` vectors, in panels that lie `panel_stride` apart.
#[inline(always)]
unsafe fn rank_1_update<V: Vector, const M: usize, const N: usize, const VNNI: bool>(
    c: &mut [[V; N]; M],
    a_rows: [*const V::Scalar; M],
    in_a: usize,
    b_row: *const V::Scalar,
    panel_stride: usize,
) {
    // Each value is loaded where it is first used. The inner loop runs over the smaller operand, so that only its values have to
    // stay in registers.
    let (mut a, mut b) = ([V::zero(); M], [V::zero(); N]);
    for outer in 0..if M < N { N } else { M } {
        for inner in 0..if M < N { M } else { N } {
            let (m, n) = if M < N { (inner, outer) } else { (outer, inner) };
            // SAFETY: the caller's promise.
            unsafe {
                if n == 0 {
                    a[m] = V::splat(a_rows[m].add(in_a).read());
                }
                if m == 0 {
                    let (panel, within) = (n / nr_vectors::<V>(), n % nr_vectors::<V>());
                    b[n] = V::read(b_row.add(panel * panel_stride + within * V::LANES), V::LANES);
                }
            }
            let sum = if VNNI { a[m].dot_bf16(b[n], c[m][n]) } else { a[m].mul_add(b[n], c[m][n]) };
            c[m][n] = sum.scheduling_barrier();
        }
    }
    // Without this, the compiler loads the operands of several `k` ahead and spills them.
    compiler_fence(Ordering::SeqCst);
}
