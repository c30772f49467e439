//! The GEMV kernel: dot products of a few rows of A with columns of B that are contiguous along K, as in `linear` with a batch of 1.
//!
//! Vectors lie along K. A register tile is 2 rows of A × 4 columns of B, and each of its accumulators is summed across its lanes at
//! the end. B is read once, in its own dtype and where it lies, so the kernel runs at the speed of memory.

use polyop_handle::Element;

use crate::{
    matrix::{MatrixMut, Shape},
    simd::{Lane, Vector, for_each_vector},
    span::Span,
};

/// How many columns of B are read side by side. Several sequential streams draw more bandwidth from memory than one does.
pub(crate) const GEMV_STREAMS: usize = 4;

/// The prefetch distance in each stream.
pub(crate) const GEMV_PREFETCH_BYTES: usize = 512;

/// For each stream `s` and each row `m`, adds `a[m]·b[s]` to `c[m][columns[s]]`. A column beyond the `shape` of `c` is skipped.
/// Each stream prefetches so many bytes `ahead` of itself.
#[inline(never)]
pub(crate) fn add_dot_products<V: Vector, T: Element>(
    a: MatrixMut<'_, V::Scalar>,
    (b, ahead): ([Span<'_, T>; GEMV_STREAMS], usize),
    columns: [usize; GEMV_STREAMS],
    c: MatrixMut<'_, V::Scalar>,
    shape: Shape,
) {
    V::vectorize(
        #[inline(always)]
        move || add_dot_products_inline::<V, T>(a, (b, ahead), columns, c, shape),
    );
}

/// [`add_dot_products`] for a K so short that the call would take much of the time. The caller must be vectorized.
#[inline(always)]
pub(crate) fn add_dot_products_inline<V: Vector, T: Element>(
    a: MatrixMut<'_, V::Scalar>,
    (b, ahead): ([Span<'_, T>; GEMV_STREAMS], usize),
    columns: [usize; GEMV_STREAMS],
    c: MatrixMut<'_, V::Scalar>,
    shape: Shape,
) {
    let add_to_row = {
        #[inline(always)]
        |row: usize, sums: [V; GEMV_STREAMS]| {
            for (column, sum) in columns.into_iter().zip(sums) {
                if column < shape.columns {
                    c.row(row).set(column, Lane::add(c.row(row).get(column), sum.sum()));
                }
            }
        }
    };
    for row in (0..shape.rows / 2).map(|pair| 2 * pair) {
        let [upper, lower] = register_tile::<V, T, 2>(a.at(row, 0), b, ahead);
        add_to_row(row, upper);
        add_to_row(row + 1, lower);
    }
    if shape.rows % 2 == 1 {
        let [last] = register_tile::<V, T, 1>(a.at(shape.rows - 1, 0), b, ahead);
        add_to_row(shape.rows - 1, last);
    }
}

/// The dot products of the first `M` rows of `a` with each of `b`, not yet summed across their lanes.
#[inline(always)]
fn register_tile<V: Vector, T: Element, const M: usize>(
    a: MatrixMut<'_, V::Scalar>,
    b: [Span<'_, T>; GEMV_STREAMS],
    ahead: usize,
) -> [[V; GEMV_STREAMS]; M] {
    // With one length for all spans, the loop has a single bounds check.
    let k = b[0].len();
    let a: [_; M] = std::array::from_fn(|row| a.row(row).slice(0, k));
    let b = b.map(|column| column.slice(0, k));
    let mut c = [[V::zero(); GEMV_STREAMS]; M];
    for_each_vector::<V>(
        k,
        #[inline(always)]
        |at| {
            for (stream, column) in b.into_iter().enumerate() {
                column.prefetch(at.index + ahead / size_of::<T>());
                let weights = V::load(column, at);
                for (sums, row) in c.iter_mut().zip(a) {
                    sums[stream] = V::load(*row, at).mul_add(weights, sums[stream]);
                }
            }
        },
    );
    c
}
