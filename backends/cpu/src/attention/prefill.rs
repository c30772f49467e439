//! Attention for many queries, as in FlashAttention-2 (Dao, 2023): tiles of queries, blocks of keys, and an online softmax.
//!
//! ```text
//! in parallel, for each head × tile of up to 128 queries
//!     for each block of up to 192 keys that a causal mask or a sliding window does not hide from all of them
//!         Sᵀ = K·Qᵀ                  by the GEMM microkernel
//!         Pᵀ = exp(Sᵀ − max), and rescale Oᵀ and the sums to the new maxima
//!         Oᵀ += Vᵀ·Pᵀ                by the GEMM microkernel
//!     out = O / sum
//! ```
//!
//! Scores and results are kept transposed, with a query in each lane, so the softmax needs no reduction across a vector.

use std::ops::Range;

use polyop_handle::Element;
use polyop_ops::attention::AttentionShape;

use super::{
    call::{AttentionCall, MAX_DECODED_QUERIES, QueryHead, softmax_shift},
    kv_rows::KvRows,
    masks::{Visibility, key_blocks},
};
use crate::{
    blocking::{balanced_size, nth_block},
    gemm::{Beta, PanelsB, PrefetchList, gemm, strided_offsets},
    matrix::{MatrixMut, Shape, padded_pitch, transpose},
    scratch::Scratch,
    simd::{
        Arithmetic, Lane, MAX_LANES, UNROLL, Unrolled, Vector, cast,
        math::{exp_of_negative, splat},
    },
    span::SpanMut,
};

/// FlashAttention's Br and Bc.
const QUERY_TILE: usize = 128;
const KEY_BLOCK: usize = 192;

const PREFETCH_LINES: usize = 1024;

/// The matrices that have a column for each query of a tile.
#[derive(Clone, Copy)]
struct PerQuery<'a, S> {
    queries: MatrixMut<'a, S>,
    scores: MatrixMut<'a, S>,
    results: MatrixMut<'a, S>,
    /// One row each: the largest score so far, and the sum of the exponentials.
    maxima: SpanMut<'a, S>,
    sums: SpanMut<'a, S>,
}

impl<S: Lane> PerQuery<'_, S> {
    fn skipping(self, queries: usize) -> Self {
        Self {
            queries: self.queries.at(0, queries),
            scores: self.scores.at(0, queries),
            results: self.results.at(0, queries),
            maxima: self.maxima.slice(queries, self.maxima.len() - queries),
            sums: self.sums.slice(queries, self.sums.len() - queries),
        }
    }
}

/// A task's memory.
#[derive(Clone, Copy)]
struct Buffers<'a, S> {
    per_query: PerQuery<'a, S>,
    /// For a block of some tensor as it lies, and for its transpose.
    loaded: SpanMut<'a, S>,
    transposed: SpanMut<'a, S>,
    row_offsets: SpanMut<'a, usize>,
    prefetch: SpanMut<'a, usize>,
}

pub(super) fn run<V: Vector, T: Element>(call: &AttentionCall<'_, T, V::Scalar>) {
    let AttentionShape { kv_heads, group, key_features, value_features, .. } = *call.shape;
    let sequences = call.pages.map_or(call.shape.batch, |pages| pages.lengths.len());
    // Packed sequences with few tokens are left to the kernel for decoding.
    let queries_of = |sequence| match call.packed_tokens(sequence) {
        Some(tokens) if tokens.len() <= MAX_DECODED_QUERIES => 0,
        tokens => tokens.map_or(call.shape.queries, |tokens| tokens.len()),
    };
    let most_queries = if call.pages.is_some() {
        (0..sequences).map(queries_of).max().unwrap_or(0)
    } else {
        call.shape.queries
    };
    let tile_size = balanced_size(most_queries, QUERY_TILE, UNROLL * V::LANES);
    let (tiles, columns) = (most_queries.div_ceil(tile_size), tile_size.next_multiple_of(UNROLL * MAX_LANES));
    let longest = key_features.max(value_features).max(KEY_BLOCK);
    // A transposition may write some rows more.
    let per_query = |rows: usize| (rows + 4) * padded_pitch(columns);
    let block = Shape::new(KEY_BLOCK, longest).capacity();
    call.team.for_each(sequences * kv_heads * group * tiles, &|task| {
        let head = task / tiles;
        let head = QueryHead {
            sequence: head / group / kv_heads,
            kv_head: head / group % kv_heads,
            member: head % group,
        };
        // Under a causal mask the last queries take longest, so they start first.
        let tile = nth_block(queries_of(head.sequence), tile_size, tiles - 1 - task % tiles);
        if tile.is_empty() {
            return;
        }
        let (mut scratch, mut tables) = (Scratch::take(), Scratch::take());
        let lens = [
            per_query(key_features),
            per_query(KEY_BLOCK),
            per_query(value_features),
            padded_pitch(columns),
            padded_pitch(columns),
            block,
            block,
        ];
        let [query_tile, scores, results, maxima, sums, loaded, transposed] = scratch.spans(lens);
        let [query_tile, scores, results] =
            [query_tile, scores, results].map(|data| MatrixMut::new(data, columns));
        let [row_offsets, prefetch] = tables.spans([longest, PREFETCH_LINES]);
        let per_query = PerQuery { queries: query_tile, scores, results, maxima, sums };
        attend::<V, T>(call, head, tile, Buffers { per_query, loaded, transposed, row_offsets, prefetch });
    });
}

fn attend<V: Vector, T: Element>(
    call: &AttentionCall<'_, T, V::Scalar>,
    head: QueryHead,
    tile: Range<usize>,
    buffers: Buffers<'_, V::Scalar>,
) {
    let AttentionShape { key_features, value_features, .. } = *call.shape;
    let Buffers { per_query: all, loaded, transposed, .. } = buffers;
    let mut copy = Scratch::take();
    let ([row_copy], [keys, values]) =
        (copy.spans([key_features.max(value_features)]), KvRows::of(call, head));
    let row_offsets = strided_offsets(buffers.row_offsets, all.scores.pitch);
    let scaled_queries = call.scaled_queries::<V>(head, tile.clone(), loaded);
    transpose::<V>(scaled_queries, Shape::new(tile.len(), key_features), all.queries);
    all.results.clear(value_features);
    all.maxima.fill(Lane::LOWEST);
    all.sums.fill_zeros();

    let visibility = Visibility::of(call, head.sequence);
    let visible_keys = visibility.end(&tile);
    for key_block in key_blocks::<V>(visibility, tile.clone(), KEY_BLOCK) {
        let (block, queries, scores_shape) =
            (key_block.keys.clone(), key_block.queries.clone(), key_block.shape());
        let active = all.skipping(queries.start - tile.start);

        let mut prefetch = PrefetchList::new(buffers.prefetch);
        values.prefetch(block.clone(), &mut prefetch);
        let a = keys.load::<V>(block.clone(), loaded, row_copy).as_ref();
        let b = PanelsB::row_major::<V>(*active.queries.data, row_offsets.slice(0, key_features));
        gemm::<V>(a, b, Beta::Zero, active.scores, scores_shape, &prefetch);

        key_block.mask::<V, T>(call, head, active.scores, [loaded, transposed]);
        match V::NATIVE {
            true => online_softmax::<V, UNROLL>(active, scores_shape, value_features),
            false => online_softmax::<V, 1>(active, scores_shape, value_features),
        }

        let mut prefetch = PrefetchList::new(buffers.prefetch);
        keys.prefetch(block.end..visible_keys.min(block.end + block.len()), &mut prefetch);
        let a = MatrixMut::new(transposed, block.len());
        transpose::<V>(
            values.load::<V>(block.clone(), loaded, row_copy),
            Shape::new(block.len(), value_features),
            a,
        );
        let b = PanelsB::row_major::<V>(*active.scores.data, row_offsets.slice(0, block.len()));
        gemm::<V>(
            a.as_ref(),
            b,
            Beta::One,
            active.results,
            Shape::new(value_features, queries.len()),
            &prefetch,
        );
    }

    if let Some(logsumexp) = &call.logsumexp {
        let AttentionShape { kv_heads, group, queries, .. } = *call.shape;
        let first = ((head.sequence * kv_heads + head.kv_head) * group + head.member) * queries + tile.start;
        // SAFETY: each task has queries of its own.
        let logsumexp = unsafe { logsumexp.claim() }.slice(first, tile.len());
        (0..tile.len()).for_each(|at| {
            logsumexp.set(at, cast(all.maxima.get(at).to_f64() + all.sums.get(at).to_f64().ln()))
        });
    }
    let (shape, rows) = (Shape::new(value_features, tile.len()), MatrixMut::new(loaded, value_features));
    normalize::<V>(all.results, shape, all.sums);
    transpose::<V>(all.results, shape, rows);
    for (row, query) in tile.enumerate() {
        // SAFETY: each task has queries of its own.
        unsafe { call.store_result::<V>(head, query, *rows.row(row)) };
    }
}

/// Replaces the scores, which have `shape`, by their exponentials, and rescales the results and sums so far to the new maxima. It
/// takes `N` vectors of queries at a time.
#[inline(never)]
fn online_softmax<V: Vector, const N: usize>(state: PerQuery<'_, V::Scalar>, shape: Shape, features: usize) {
    let PerQuery { scores, results, maxima, sums, .. } = state;
    V::vectorize(
        #[inline(always)]
        move || {
            for query in (0..shape.columns.div_ceil(N * V::LANES)).map(|group| group * N * V::LANES) {
                let old_max = Unrolled::<V, N>::load(*maxima, query);
                let mut max = old_max;
                for key in 0..shape.rows {
                    max = Unrolled::load(*scores.data, key * scores.pitch + query).clamp_min(max);
                }
                let shift = Unrolled::from_fn(
                    #[inline(always)]
                    |n| softmax_shift(max.0[n]),
                );
                let rescale = exp_of_negative(old_max - shift);
                let mut sum = Unrolled::<V, N>::zero();
                for at in (0..shape.rows).map(|key| key * scores.pitch + query) {
                    let weight = exp_of_negative(Unrolled::load(*scores.data, at) - shift);
                    weight.store(scores.data, at);
                    sum = sum + weight;
                }
                max.store(maxima, query);
                Unrolled::load(*sums, query).mul_add(rescale, sum).store(sums, query);
                for at in (0..features).map(|feature| feature * results.pitch + query) {
                    (Unrolled::load(*results.data, at) * rescale).store(results.data, at);
                }
            }
        },
    );
}

/// Divides each query's results by its sum. A query whose keys are all masked has a sum of 0, and gets zeros.
#[inline(never)]
fn normalize<V: Vector>(results: MatrixMut<'_, V::Scalar>, shape: Shape, sums: SpanMut<'_, V::Scalar>) {
    V::vectorize(
        #[inline(always)]
        move || {
            MatrixMut { data: sums, pitch: sums.len() }.update::<V>(
                Shape::new(1, shape.columns),
                #[inline(always)]
                |_, _, sum| sum.if_at_most(V::zero(), V::zero(), splat::<V>(1.0) / sum),
            );
            results.update::<V>(
                shape,
                #[inline(always)]
                |_, query, result| result * V::load(*sums, query),
            );
        },
    );
}
