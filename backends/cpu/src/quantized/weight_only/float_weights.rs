//! A tile's product with a weight of floats. The weight is never packed as a whole, so it takes no more memory than it came in.
//!
//! ```text
//! for a few rows: dot products with 4 streams of the weight's rows, by the GEMV kernel
//! otherwise, for each KC block of K
//!     copy that block of the input
//!     for each NR columns: widen and transpose their weights into a panel, and run the macrokernel, which prefetches the next
//! ```

use polyop_handle::{Element, View};

use super::tiles::{Tile, Tiles};
use crate::{
    blocking::{balanced_size, blocks_of},
    gemm::{
        Beta, GEMV_STREAMS, PREFETCH_CAPACITY, PanelsB, PrefetchList, add_dot_products, gemm, nr,
        strided_offsets,
    },
    matrix::{MatrixMut, Shape, TensorRows, padded_pitch, transpose},
    scratch::Scratch,
    simd::{MAX_LANES, SimdKernel, Vector},
    span::{Extent, start_of},
};

/// With more rows than this, transposing the weight pays.
const MAX_GEMV_ROWS: usize = 8;

/// The weights of a language model come from memory, and not from a cache. On Zen 5, this distance gains a tenth over 512 bytes.
const PREFETCH_BYTES: usize = 2048;

const KC: usize = 384;

pub(super) struct Multiply<'a> {
    pub tiles: &'a Tiles<'a>,
    pub weight: View<'a>,
}

impl SimdKernel for Multiply<'_> {
    type Output = ();

    fn run<V: Vector, T: Element>(self) {
        let (Self { tiles, weight }, extent) = (&self, Extent::<T>::of(Some(&self.weight)));
        tiles.for_each::<V>(&|tile| {
            let first = start_of(weight, &[tile.expert, tile.columns.start]);
            let rows =
                TensorRows { tensor: extent.span(), first, stride: weight.strides()[1], len: tiles.shape.k };
            if tile.rows() <= MAX_GEMV_ROWS {
                by_gemv::<V, T>(tiles, tile, rows)
            } else {
                by_gemm::<V, T>(tiles, tile, rows)
            }
        });
    }
}

/// `weights` has a row for each column of the tile.
fn by_gemv<V: Vector, T: Element>(tiles: &Tiles<'_>, tile: &Tile<'_, V::Scalar>, weights: TensorRows<'_, T>) {
    let (shape, k, mut scratch) = (Shape::new(tile.rows(), tile.columns.len()), weights.len, Scratch::take());
    let [a] = scratch.spans([shape.rows * padded_pitch(k)]).map(|data| MatrixMut::new(data, k));
    (0..shape.rows).for_each(|row| tiles.load_input::<V>(tile.input_row(row), 0, a.row(row).slice(0, k)));
    let per_stream = shape.columns.div_ceil(GEMV_STREAMS);
    for first in 0..per_stream {
        let columns: [usize; GEMV_STREAMS] = std::array::from_fn(|stream| first + stream * per_stream);
        let b = columns.map(|column| weights.row(column.min(shape.columns - 1)));
        add_dot_products::<V, T>(a, (b, PREFETCH_BYTES), columns, tile.sums, shape);
    }
}

fn by_gemm<V: Vector, T: Element>(tiles: &Tiles<'_>, tile: &Tile<'_, V::Scalar>, weights: TensorRows<'_, T>) {
    let (rows, columns, nr) = (tile.rows(), tile.columns.len(), nr::<V>());
    let kc = balanced_size(weights.len, KC, MAX_LANES);
    let (mut scratch, mut tables) = (Scratch::take(), Scratch::take());
    let [a, widened, panel] = scratch.spans([rows * padded_pitch(kc), nr * padded_pitch(kc), kc * nr]);
    let [k_offsets, prefetched] = tables.spans([kc, PREFETCH_CAPACITY]);
    let (a, k_offsets) = (MatrixMut::new(a, kc), strided_offsets(k_offsets, nr));
    let from_k = |first: usize| TensorRows {
        first: weights.first + first,
        len: kc.min(weights.len - first),
        ..weights
    };

    for k in blocks_of(0..weights.len, kc) {
        (0..rows).for_each(|row| {
            tiles.load_input::<V>(tile.input_row(row), k.start, a.row(row).slice(0, k.len()))
        });
        for own in blocks_of(0..columns, nr) {
            let block = from_k(k.start).load::<V>(own.clone(), 1.0, widened);
            transpose::<V>(block, Shape::new(own.len(), k.len()), MatrixMut { data: panel, pitch: nr });
            let mut prefetch = PrefetchList::new(prefetched);
            let (next_k, next_column) = if own.end < columns { (k.start, own.end) } else { (k.end, 0) };
            prefetch.add_rows(from_k(next_k), next_column..columns.min(next_column + nr));
            let b = PanelsB::packed::<V>(*panel, 0, 0, k_offsets.slice(0, k.len()));
            gemm::<V>(
                a.as_ref(),
                b,
                Beta::One,
                tile.sums.at(0, own.start),
                Shape::new(rows, own.len()),
                &prefetch,
            );
        }
    }
}
