//! Attention's gradient, as in FlashAttention-2 (Dao, 2023): the weights are recomputed from the log-sum-exp, block by block.
//!
//! ```text
//! in parallel, for each sequence × KV head
//!     for each head of its group × tile of up to 128 queries
//!         Δ = rowsum(dO ∘ O)
//!         for each block of up to 96 keys that a causal mask does not hide from all of them
//!             Pᵀ  = exp(K·(scale·Q)ᵀ + mask − logsumexp)
//!             dSᵀ = Pᵀ ∘ (V·dOᵀ − Δ)
//!             dV += Pᵀ·dO,  dK += dSᵀ·(scale·Q),  dQᵀ += Kᵀ·dSᵀ
//!         dQ = scale·dQ
//! ```
//!
//! All five products run on the GEMM microkernel. With a query in each lane, as in the forward kernel, none needs transposed scores.
//! One task has all of a KV head's gradients, so they add up in a fixed order.

use std::ops::Range;

use polyop_handle::{Config, Isa, Result, TensorSpec};
use polyop_ops::{
    Context, Operator,
    attention::{AttentionShape, FusedAttentionBackward, fused_attention_backward},
};

use super::{
    call::{AttentionCall, QueryHead, TASK_FMAS, matrix_at, softmax_shift},
    masks::{Visibility, key_blocks},
};
use crate::{
    any_tensor::AnyTensor,
    blocking::{balanced_size, blocks_of},
    gemm::{Beta, PanelsB, PrefetchList, gemm, strided_offsets},
    machine,
    matrix::{MatrixMut, Shape, padded_pitch, transpose},
    scratch::Scratch,
    simd::{
        self, Lane, LaneKernel, MAX_LANES, UNROLL, Unrolled, Vector, for_each_vector, kahan_sum_over,
        math::{exp_of_negative, splat},
    },
    span::{Extent, SharedMut, SpanMut, start_of},
    threads::Team,
};

/// FlashAttention's Br and Bc. A block has two matrices of scores, so Bc is half of the forward kernel's.
const QUERY_TILE: usize = 128;
const KEY_BLOCK: usize = 96;

const PREFETCH_LINES: usize = 1024;

pub(super) struct AttentionGradients {
    isa: Isa,
    /// Its `out` is the query's gradient.
    shape: AttentionShape,
}

impl Operator<FusedAttentionBackward> for AttentionGradients {
    fn make(problem: &mut fused_attention_backward::Problem, config: &Config) -> Result<Self> {
        let real = problem.query.dtype().accumulator();
        let fused_attention_backward::Problem {
            query,
            key,
            value,
            grad_query,
            grad_output,
            output,
            grad_key,
            grad_value,
            ..
        } = problem;
        let [query, key, value, out, ..] =
            [query, key, value, grad_query, grad_output, output, grad_key, grad_value]
                .map(|tensor| tensor.require_rows(real));
        let shape =
            AttentionShape::unpaged([query, key, value, out], problem.mask.map(|mask| mask.as_required()));
        Ok(Self { isa: machine::isa(config)?, shape })
    }

    fn call(&self, operands: fused_attention_backward::Operands<'_>, context: Context<'_>) -> Result<()> {
        simd::dispatch_lanes(
            self.isa,
            self.shape.query.dtype(),
            Run { shape: &self.shape, operands, context },
        )
    }
}

struct Run<'a, 'b, 'c> {
    shape: &'a AttentionShape,
    operands: fused_attention_backward::Operands<'b>,
    context: Context<'c>,
}

/// A tensor with its spec.
type Described<T> = (T, TensorSpec);

struct BackwardCall<'a, S> {
    forward: AttentionCall<'a, S, S>,
    grad_output: Described<Extent<'a, S>>,
    output: Described<Extent<'a, S>>,
    logsumexp: Described<Extent<'a, S>>,
    grad_key: Described<SharedMut<'a, S>>,
    grad_value: Described<SharedMut<'a, S>>,
}

impl LaneKernel for Run<'_, '_, '_> {
    type Output = Result<()>;

    fn run<V: Vector>(self) -> Result<()> {
        if const { !V::Scalar::IS_FLOAT } {
            unreachable!("attention is of floats");
        }
        let Self { shape, mut operands, context } = self;
        let (heads, fmas) = (
            shape.batch * shape.kv_heads,
            (3 * operands.query.len() + 2 * operands.output.len()).saturating_mul(shape.keys),
        );
        let (key_spec, value_spec) = (*operands.grad_key.spec(), *operands.grad_value.spec());
        let [grad_output, output, logsumexp] = [&operands.grad_output, &operands.output, &operands.logsumexp]
            .map(|tensor| (Extent::of(Some(tensor)), *tensor.spec()));
        let forward = AttentionCall::<V::Scalar, V::Scalar> {
            team: Team::of(context.stream, heads.min(fmas / TASK_FMAS))?,
            shape,
            query: AnyTensor::of(operands.query),
            key: Extent::of(Some(&operands.key)),
            value: Extent::of(Some(&operands.value)),
            mask: Extent::of(operands.mask.as_ref()),
            pages: None,
            out: AnyTensor::of_mut(operands.grad_query.view_mut()),
            logsumexp: None,
            scale: operands.scale,
            is_causal: operands.is_causal,
            mask_is_boolean: operands.mask_is_boolean,
        };
        let (grad_key, grad_value) = (
            (SharedMut::spanning(&mut operands.grad_key), key_spec),
            (SharedMut::spanning(&mut operands.grad_value), value_spec),
        );
        let call = BackwardCall { forward, grad_output, output, logsumexp, grad_key, grad_value };
        call.forward.team.for_each(heads, &|task| {
            let head =
                QueryHead { sequence: task / shape.kv_heads, kv_head: task % shape.kv_heads, member: 0 };
            for gradient in [&call.grad_key, &call.grad_value] {
                (0..shape.keys).for_each(|key| row_of(gradient, head, key).fill_zeros());
            }
            for member in 0..shape.group {
                let tiles =
                    blocks_of(0..shape.queries, balanced_size(shape.queries, QUERY_TILE, UNROLL * V::LANES));
                tiles.for_each(|tile| call.tile::<V>(QueryHead { member, ..head }, tile));
            }
        });
        Ok(())
    }
}

/// The gradient of one key or value of the task's KV head.
#[inline(always)]
fn row_of<'a, S: Lane>(
    (gradient, spec): &Described<SharedMut<'a, S>>,
    head: QueryHead,
    key: usize,
) -> SpanMut<'a, S> {
    // SAFETY: each task has a KV head of its own.
    unsafe { gradient.claim() }.slice(start_of(spec, &[head.sequence, head.kv_head, key]), spec.shape()[3])
}

impl<S: Lane> BackwardCall<'_, S> {
    fn tile<V: Vector<Scalar = S>>(&self, head: QueryHead, tile: Range<usize>) {
        let (call, indices) = (&self.forward, [head.sequence, head.kv_head, head.member]);
        let AttentionShape { key_features, value_features, keys: all_keys, .. } = *call.shape;
        let (columns, features) =
            (tile.len().next_multiple_of(UNROLL * MAX_LANES), key_features.max(value_features));
        let (mut scratch, mut tables) = (Scratch::take(), Scratch::take());
        let (of_tile, of_block) = (
            Shape::new(columns, features).capacity(),
            Shape::new(KEY_BLOCK, features.max(columns)).capacity(),
        );
        let [q, d_out, q_t, d_out_t, d_q_t, k, weights, d_scores, spare, other_spare, shifts, deltas] =
            scratch.spans([
                of_tile, of_tile, of_tile, of_tile, of_tile, of_block, of_block, of_block, of_block,
                of_block, columns, columns,
            ]);
        // These have a column for each query.
        let [q_t, d_out_t, d_q_t, weights, d_scores] =
            [q_t, d_out_t, d_q_t, weights, d_scores].map(|data| MatrixMut::new(data, columns));
        let [by_column, by_key_feature, by_value_feature, prefetched] =
            tables.spans([features.max(KEY_BLOCK), columns, columns, PREFETCH_LINES]);
        let by_column = strided_offsets(by_column, padded_pitch(columns));
        let by_key_feature = strided_offsets(by_key_feature, padded_pitch(key_features));
        let by_value_feature = strided_offsets(by_value_feature, padded_pitch(value_features));

        let q = call.scaled_queries::<V>(head, tile.clone(), q);
        let d_out =
            matrix_at(&self.grad_output.0, &self.grad_output.1, &indices).load::<V>(tile.clone(), 1.0, d_out);
        transpose::<V>(q, Shape::new(tile.len(), key_features), q_t);
        transpose::<V>(d_out, Shape::new(tile.len(), value_features), d_out_t);
        d_q_t.clear(key_features);
        let (logsumexp, spec) = &self.logsumexp;
        let first = start_of(spec, &[head.sequence, head.kv_head, head.member, tile.start]);
        shifts.slice(0, tile.len()).gather_from(logsumexp.span(), first, spec.strides()[3]);
        let out = matrix_at(&self.output.0, &self.output.1, &indices);
        V::vectorize(
            #[inline(always)]
            || {
                for (row, query) in tile.clone().enumerate() {
                    let (out, d_out) = (out.row(query), *d_out.row(row));
                    deltas.set(
                        row,
                        kahan_sum_over::<V>(
                            value_features,
                            #[inline(always)]
                            |at| V::load(out, at) * V::load(d_out, at),
                        )
                        .sum(),
                    );
                }
            },
        );

        let (keys, values) =
            (call.keys(head.sequence, head.kv_head), call.values(head.sequence, head.kv_head));
        for block in key_blocks::<V>(Visibility::of(call, head.sequence), tile.clone(), KEY_BLOCK) {
            let (skipped, shape) = (block.queries.start - tile.start, block.shape());
            let product = |a: MatrixMut<'_, S>,
                           b: MatrixMut<'_, S>,
                           b_rows,
                           beta,
                           c,
                           shape,
                           prefetch: &PrefetchList<'_>| {
                gemm::<V>(a.as_ref(), PanelsB::row_major::<V>(*b.data, b_rows), beta, c, shape, prefetch);
            };
            let mut prefetch = PrefetchList::new(prefetched);
            prefetch.add_rows(values, block.keys.clone());
            let k = keys.load::<V>(block.keys.clone(), 1.0, k);
            product(
                k,
                q_t.at(0, skipped),
                by_column.slice(0, key_features),
                Beta::Zero,
                weights,
                shape,
                &prefetch,
            );
            block.mask::<V, S>(call, head, weights, [spare, other_spare]);

            let mut prefetch = PrefetchList::new(prefetched);
            prefetch.add_rows(keys, block.keys.end..all_keys.min(block.keys.end + shape.rows));
            let v = values.load::<V>(block.keys.clone(), 1.0, spare);
            product(
                v,
                d_out_t.at(0, skipped),
                by_column.slice(0, value_features),
                Beta::Zero,
                d_scores,
                shape,
                &prefetch,
            );
            let per_query = [shifts, deltas].map(|row| row.slice(skipped, columns - skipped));
            match V::NATIVE {
                true => softmax_gradient::<V, UNROLL>(weights, d_scores, shape, per_query),
                false => softmax_gradient::<V, 1>(weights, d_scores, shape, per_query),
            }

            let nothing = PrefetchList::new(prefetched);
            for (a, b, b_rows, gradient) in [
                (weights, d_out, by_value_feature, &self.grad_value),
                (d_scores, q, by_key_feature, &self.grad_key),
            ] {
                let sums = MatrixMut::new(spare, gradient.1.shape()[3]);
                product(
                    a,
                    b.at(skipped, 0),
                    b_rows.slice(0, shape.columns),
                    Beta::Zero,
                    sums,
                    Shape::new(shape.rows, gradient.1.shape()[3]),
                    &nothing,
                );
                block
                    .keys
                    .clone()
                    .enumerate()
                    .for_each(|(row, key)| add_scaled::<V>(row_of(gradient, head, key), sums.row(row), 1.0));
            }
            let k_t = MatrixMut::new(spare, shape.rows);
            transpose::<V>(k, Shape::new(shape.rows, key_features), k_t);
            product(
                k_t,
                d_scores,
                by_column.slice(0, shape.rows),
                Beta::One,
                d_q_t.at(0, skipped),
                Shape::new(key_features, shape.columns),
                &nothing,
            );
        }

        transpose::<V>(d_q_t, Shape::new(key_features, tile.len()), q);
        for (row, query) in tile.enumerate() {
            // SAFETY: the task has all queries of its KV head.
            let gradient = unsafe { call.result(head, query) };
            gradient.fill_zeros();
            add_scaled::<V>(gradient, q.row(row), call.scale);
        }
    }
}

/// `to += factor·from`.
#[inline(always)]
fn add_scaled<V: Vector>(to: SpanMut<'_, V::Scalar>, from: SpanMut<'_, V::Scalar>, factor: f64) {
    V::vectorize(
        #[inline(always)]
        move || {
            for_each_vector::<V>(
                to.len(),
                #[inline(always)]
                |at| V::load(*from, at).mul_add(splat(factor), V::load(*to, at)).store(to, at),
            )
        },
    );
}

/// Replaces the scores by the softmax's weights, and the gradients of those by the gradients of the scores. It takes `N` vectors
/// of queries at a time.
#[inline(never)]
fn softmax_gradient<V: Vector, const N: usize>(
    scores: MatrixMut<'_, V::Scalar>,
    gradients: MatrixMut<'_, V::Scalar>,
    shape: Shape,
    [logsumexp, deltas]: [SpanMut<'_, V::Scalar>; 2],
) {
    V::vectorize(
        #[inline(always)]
        move || {
            for query in (0..shape.columns).step_by(N * V::LANES) {
                let shift = Unrolled::<V, N>::from_fn(
                    #[inline(always)]
                    |n| softmax_shift(V::load(*logsumexp, query + n * V::LANES)),
                );
                for at in (0..shape.rows).map(|key| key * scores.pitch + query) {
                    let weight = exp_of_negative(Unrolled::load(*scores.data, at) - shift);
                    weight.store(scores.data, at);
                    (weight * (Unrolled::load(*gradients.data, at) - Unrolled::load(*deltas, query)))
                        .store(gradients.data, at);
                }
            }
        },
    );
}
