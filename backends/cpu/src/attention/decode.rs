//! Attention for a few queries, as when a model generates: flash-decoding (Dao et al., 2023), which splits the keys among tasks.
//!
//! Memory is the limit, so the queries of all heads that share a KV head read its keys and values together, in four streams.
//!
//! ```text
//! in parallel, for each KV head × up to 8 of its queries × split of the keys
//!     for each block of up to 512 keys: scores by the GEMV kernel, online softmax, results += weights·values
//!     leave a partial for each query: its unnormalized results, its maximum and its sum
//! in parallel, for each query: merge its partials
//! ```

use std::ops::Range;

use polyop_handle::Element;
use polyop_ops::attention::AttentionShape;

use super::{
    call::{AttentionCall, MAX_DECODED_QUERIES, QueryHead, TASK_FMAS, masked, softmax_shift},
    kv_rows::KvRows,
};
use crate::{
    blocking::{blocks_of, nth_block},
    gemm::{GEMV_PREFETCH_BYTES, GEMV_STREAMS, add_dot_products_inline},
    matrix::{MatrixMut, Shape, padded_pitch},
    scratch::Scratch,
    simd::{
        Lane, Store, Vector, for_each_vector,
        math::{exp_of_negative, splat},
    },
    span::{SharedMut, Span, SpanMut},
    threads::PLANNED_THREADS,
};

/// The most queries of a task, over all the heads of a group.
const TASK_ROWS: usize = 8;

const KEY_BLOCK: usize = 512;

/// The fewest keys of a split.
const MIN_SPLIT: usize = 512;

/// How many parts the keys are split into, or `None` if there are too many queries for this kernel.
pub(super) fn key_splits(shape: &AttentionShape) -> Option<usize> {
    let tasks = shape.batch * shape.kv_heads * (shape.group * shape.queries).div_ceil(TASK_ROWS);
    (shape.queries <= MAX_DECODED_QUERIES)
        .then(|| PLANNED_THREADS.div_ceil(tasks).min(shape.keys / MIN_SPLIT).max(1))
}

/// The elements of a partial: the results, the maximum and the sum.
pub(super) fn partial_len(shape: &AttentionShape) -> usize {
    shape.value_features + 2
}

/// What a row of the result is computed from.
enum Source {
    /// A query of a head, which is counted within its sequence.
    Query(QueryHead, usize),
    /// A packed token of a sequence with so many that the tiled kernel takes it.
    Tiled,
    /// A packed token that belongs to no sequence.
    Padding,
}

/// Rows are counted through the dimensions of the result.
fn locate<T: Element, S: Lane>(call: &AttentionCall<'_, T, S>, row: usize) -> Source {
    let shape = call.shape;
    let (head, query) = (row / shape.queries, row % shape.queries);
    let (kv_head, member) = (head / shape.group, head % shape.group);
    let outer = kv_head / shape.kv_heads;
    let Some(sequence) = call.pages.map_or(Some(outer), |pages| pages.sequence_of(outer)) else {
        return Source::Padding;
    };
    let head = QueryHead { sequence, kv_head: kv_head % shape.kv_heads, member };
    match call.packed_tokens(sequence) {
        Some(tokens) if tokens.len() > MAX_DECODED_QUERIES => Source::Tiled,
        tokens => Source::Query(head, tokens.map_or(query, |tokens| outer - tokens.start)),
    }
}

pub(super) fn run<V: Vector, T: Element>(
    call: &AttentionCall<'_, T, V::Scalar>,
    splits: usize,
    partials: &mut [V::Scalar],
) {
    let (shape, len) = (call.shape, partial_len(call.shape));
    let rows_per_head = shape.group * shape.queries;
    let row_blocks = rows_per_head.div_ceil(TASK_ROWS);
    let shared = SharedMut::new(&mut *partials);
    call.team.for_each(shape.batch * shape.kv_heads * row_blocks * splits, &|task| {
        let (head, split) = (task / splits / row_blocks, task % splits);
        let within_head = nth_block(rows_per_head, TASK_ROWS, task / splits % row_blocks);
        let rows = head * rows_per_head + within_head.start..head * rows_per_head + within_head.end;
        let Source::Query(QueryHead { sequence, .. }, _) = locate(call, rows.start) else { return };
        let unpaged = 0..if call.is_causal { shape.keys.min(shape.queries) } else { shape.keys };
        let keys = call.pages.map_or(unpaged, |pages| pages.keys(sequence, head / shape.kv_heads));
        let own = nth_block(keys.len(), keys.len().div_ceil(splits), split);
        let mut scratch = Scratch::take();
        let [results] = scratch.spans([TASK_ROWS * padded_pitch(len)]);
        let results = MatrixMut::new(results, len);
        attend_split::<V, T>(call, rows.clone(), keys.start + own.start..keys.start + own.end, results);
        for (index, row) in rows.enumerate() {
            // SAFETY: each split of each row has a partial of its own.
            unsafe { shared.claim() }.slice((row * splits + split) * len, len).copy_from(*results.row(index));
        }
    });

    let partials = &*partials;
    let rows_per_task = (TASK_FMAS / 4 / (splits * len)).max(1);
    call.team.for_each(shape.rows().div_ceil(rows_per_task), &|task| {
        let mut scratch = Scratch::take();
        let [merged] = scratch.spans([padded_pitch(shape.value_features)]);
        for row in nth_block(shape.rows(), rows_per_task, task) {
            let merged = merged.slice(0, shape.value_features);
            match locate(call, row) {
                Source::Query(head, query) => {
                    merge::<V>(&partials[row * splits * len..][..splits * len], merged);
                    // SAFETY: each task has queries of its own.
                    unsafe { call.store_result::<V>(head, query, *merged) };
                }
                Source::Tiled => {}
                Source::Padding => {
                    merged.fill_zeros();
                    let heads = shape.kv_heads * shape.group;
                    let at = [row / heads, row % heads / shape.group, row % shape.group];
                    let offset = at
                        .iter()
                        .zip(shape.out.strides())
                        .map(|(&index, stride)| index as isize * stride)
                        .sum();
                    // SAFETY: likewise.
                    unsafe { call.out.claim() }.store::<V>(offset, 1, *merged, Store::Cached);
                }
            }
        }
    });
}

/// The state of one query's online softmax.
#[derive(Clone, Copy)]
struct RunningSoftmax {
    max: f64,
    sum: f64,
}

/// Writes the partial of each of `rows`, which share a KV head, over `split` to a row of `partials`.
fn attend_split<V: Vector, T: Element>(
    call: &AttentionCall<'_, T, V::Scalar>,
    rows: Range<usize>,
    split: Range<usize>,
    partials: MatrixMut<'_, V::Scalar>,
) {
    let (shape, features) = (call.shape, call.shape.value_features);
    let (mut scratch, mut copies) = (Scratch::take(), Scratch::take());
    let [queries, scores, mask] = scratch.spans([
        TASK_ROWS * padded_pitch(shape.key_features),
        TASK_ROWS * padded_pitch(KEY_BLOCK),
        padded_pitch(KEY_BLOCK),
    ]);
    let (queries, scores) = (MatrixMut::new(queries, shape.key_features), MatrixMut::new(scores, KEY_BLOCK));
    let copies = copies.spans::<T, GEMV_STREAMS>([shape.key_features.max(features); GEMV_STREAMS]);
    let query_of = |row: usize| match locate(call, row) {
        Source::Query(head, query) => (head, query),
        _ => unreachable!("the rows of a task have one token"),
    };
    for (index, (head, query)) in rows.clone().map(query_of).enumerate() {
        call.scaled_queries::<V>(head, query..query + 1, queries.at(index, 0).data);
    }
    partials.clear(rows.len());
    let [keys, values] = KvRows::of(call, query_of(rows.start).0);

    let mut softmaxes = [RunningSoftmax { max: f64::NEG_INFINITY, sum: 0.0 }; TASK_ROWS];
    for block in blocks_of(split, KEY_BLOCK) {
        scores.clear(rows.len());
        let block_shape = Shape::new(rows.len(), block.len());
        V::vectorize(
            #[inline(always)]
            || {
                keys.for_each_in_streams(
                    &block,
                    copies,
                    #[inline(always)]
                    |columns, keys| {
                        add_dot_products_inline::<V, T>(
                            queries,
                            (keys, GEMV_PREFETCH_BYTES),
                            columns,
                            scores,
                            block_shape,
                        )
                    },
                )
            },
        );
        for (index, (head, query)) in rows.clone().map(query_of).enumerate() {
            call.read_mask(head, query, block.start, mask.slice(0, block.len()));
            let visible = if call.is_causal {
                (query + 1).saturating_sub(block.start).min(block.len())
            } else {
                block.len()
            };
            let results = partials.row(index).slice(0, features);
            softmaxes[index].add::<V>(
                scores.row(index),
                visible,
                shape.mask.map(|_| *mask),
                call.mask_is_boolean,
                results,
            );
            scores
                .row(index)
                .slice(visible, block.len().next_multiple_of(GEMV_STREAMS) - visible)
                .fill_zeros();
        }
        V::vectorize(
            #[inline(always)]
            || {
                values.for_each_in_streams(
                    &block,
                    copies,
                    #[inline(always)]
                    |columns, values| {
                        add_weighted_values::<V, T>(scores, columns, values, partials, rows.len())
                    },
                )
            },
        );
    }
    for (index, softmax) in softmaxes[..rows.len()].iter().enumerate() {
        partials.row(index).set(features, Element::from_f64(softmax.max));
        partials.row(index).set(features + 1, Element::from_f64(softmax.sum));
    }
}

impl RunningSoftmax {
    /// Replaces the first `visible` scores by their exponentials, and rescales `results` and the sum to the new maximum.
    #[inline(never)]
    fn add<V: Vector>(
        &mut self,
        scores: SpanMut<'_, V::Scalar>,
        visible: usize,
        mask: Option<Span<'_, V::Scalar>>,
        is_boolean: bool,
        results: SpanMut<'_, V::Scalar>,
    ) {
        V::vectorize(
            #[inline(always)]
            move || {
                let old_max = splat::<V>(self.max);
                let mut max = old_max;
                for at in (0..visible.div_ceil(V::LANES)).map(|vector| vector * V::LANES) {
                    let mut score = V::load(*scores, at);
                    if let Some(mask) = mask {
                        score = masked(score, V::load(mask, at), is_boolean);
                    }
                    score = score.mask_tail(visible - at, splat(f64::NEG_INFINITY));
                    score.store(scores, at);
                    max = score.clamp_min(max);
                }
                self.max = max.max_lane().to_f64();
                let shift = softmax_shift(splat::<V>(self.max));
                let mut sum = V::zero();
                for at in (0..visible.div_ceil(V::LANES)).map(|vector| vector * V::LANES) {
                    let weight = exp_of_negative(V::load(*scores, at) - shift);
                    weight.store(scores, at);
                    sum = sum + weight;
                }
                let rescale = exp_of_negative(old_max - shift);
                self.sum = self.sum * rescale.max_lane().to_f64() + sum.sum().to_f64();
                for_each_vector::<V>(
                    results.len(),
                    #[inline(always)]
                    |at| (V::load(*results, at) * rescale).store(results, at),
                );
            },
        );
    }
}

/// For each of `rows` queries, adds `values[s]·weights[query][columns[s]]` of every stream `s` to its results.
#[inline(always)]
fn add_weighted_values<V: Vector, T: Element>(
    weights: MatrixMut<'_, V::Scalar>,
    columns: [usize; GEMV_STREAMS],
    values: [Span<'_, T>; GEMV_STREAMS],
    results: MatrixMut<'_, V::Scalar>,
    rows: usize,
) {
    let features = values[0].len();
    for row in 0..rows {
        // The results go in whole vectors, since a load has to wait long for a masked store.
        let results = results.row(row).slice(0, features.next_multiple_of(V::LANES));
        let mut factors = [V::zero(); GEMV_STREAMS];
        for (factor, column) in factors.iter_mut().zip(columns) {
            *factor = V::splat(weights.row(row).get(column));
        }
        for_each_vector::<V>(
            features,
            #[inline(always)]
            |at| {
                let mut sum = V::load(*results, at.index);
                for stream in 0..GEMV_STREAMS {
                    values[stream].prefetch(at.index + GEMV_PREFETCH_BYTES / size_of::<T>());
                    sum = V::load(values[stream].slice(0, features), at).mul_add(factors[stream], sum);
                }
                sum.store(results, at.index);
            },
        );
    }
}

/// The normalized results of a query, from the partials of its splits. They are zeros if all its keys are masked.
#[inline(never)]
fn merge<V: Vector>(partials: &[V::Scalar], out: SpanMut<'_, V::Scalar>) {
    let features = out.len();
    let partials = partials.chunks(features + 2);
    let max_of = |partial: &[V::Scalar]| partial[features].to_f64();
    let max = partials.clone().map(max_of).fold(f64::MIN, f64::max);
    let rescale = |partial: &[V::Scalar]| (max_of(partial) - max).exp();
    let sum: f64 = partials.clone().map(|partial| rescale(partial) * partial[features + 1].to_f64()).sum();
    out.fill_zeros();
    for partial in partials.filter(|_| sum != 0.0) {
        let factor = rescale(partial) / sum;
        V::vectorize(
            #[inline(always)]
            move || {
                for_each_vector::<V>(
                    features,
                    #[inline(always)]
                    |at| {
                        V::load(Span::new(partial), at)
                            .mul_add(splat(factor), V::load(*out, at))
                            .store(out, at)
                    },
                );
            },
        );
    }
}
