//! Attention and its gradient as a loop over tiles of queries, built from GEMMs and maps. The scores of one tile are all that is
//! ever stored. The gradient recomputes them, as FlashAttention's does:
//!
//! ```text
//! Δ = rowsum(dO ∘ O)
//! for each tile of queries
//!     P = exp(scale·Q·Kᵀ + mask − logsumexp)
//!     dS = scale·P ∘ (dO·Vᵀ − Δ)
//!     dQ = dS·K,  dK += dSᵀ·Q,  dV += Pᵀ·dO
//! ```

use polyop_handle::{DType, Layout, Result, ensure};

use super::{
    fronts::{check_heads, converted_mask, scale_or_default},
    fused::FusedAttention,
    fused_backward::FusedAttentionBackward,
};
use crate::{
    Operand, Planner, Scalar,
    elementwise::{BinaryAlgorithm, Expr, Expressions},
    ops::Gemm,
    random::{check_probability, dropout_factor},
    reduction::{Axes, Reducer},
};

/// The queries of a tile: the M of the GPUs' GEMM tile.
const TILE: usize = 128;

/// The dimensions of the tensors here, which are B × KV × G × rows × columns. G query heads share a KV head.
const GROUP: usize = 2;
const ROWS: usize = 3;
const COLUMNS: usize = 4;

/// A validated attention.
pub(super) struct Tiles {
    /// The query as the caller passed it.
    given_query: Operand,
    query: Operand,
    key: Operand,
    value: Operand,
    mask: Option<Operand>,
    is_causal: bool,
    scale: Scalar,
    dropout: f64,
    seed: Scalar,
}

/// The gradients of the tensors of these names.
pub(super) struct Gradients {
    pub output: Operand,
    pub query: Operand,
    pub key: Operand,
    pub value: Operand,
}

/// The tile of an iteration: `count` tiles of `rows` queries each, from `first` on.
#[derive(Clone, Copy)]
struct Tile {
    first: usize,
    rows: usize,
    count: usize,
}

impl Tile {
    /// The rows of `tensor` that are in the tile.
    fn of(self, tensor: Operand) -> Result<Operand> {
        let all = tensor.slice(ROWS, self.first..self.first + self.count * self.rows, 1)?;
        all.unflatten(ROWS, self.count)?.permute(&[ROWS, 0, 1, GROUP, ROWS + 1, COLUMNS + 1])?.per_iteration()
    }

    /// `per_row` times the index of its first query.
    fn origin(self, per_row: f64) -> Scalar {
        Scalar::counting(self.first as f64 * per_row, self.rows as f64 * per_row)
    }
}

impl Tiles {
    pub(super) fn new(
        [query, key, value]: [Operand; 3],
        mask: Option<Operand>,
        is_causal: bool,
        scale: Option<Scalar>,
        (dropout, seed): (f64, Scalar),
    ) -> Result<Self> {
        query.check_float()?;
        check_probability("dropout", dropout)?;
        let (dtype, rank) = (query.dtype(), query.rank());
        for tensor in [query, key, value] {
            let fits = (2..=4).contains(&rank) && tensor.rank() == rank;
            ensure!(
                fits,
                tensor.name(),
                "has shape {:?}, but all must have the same rank, from 2 to 4",
                tensor.shape()
            );
        }
        let (given_query, [query, key, value]) =
            (query, [query.with_rank(4)?, key.with_rank(4)?, value.with_rank(4)?]);
        let ([batch, heads, queries, features], [_, kv_heads, keys, _]) = (query.sizes("")?, key.sizes("")?);
        check_heads(&key, kv_heads, heads)?;
        key.check_exactly(dtype, &[batch, kv_heads, keys, features])?;
        value.check_exactly(dtype, &[batch, kv_heads, keys, value.shape()[3]])?;
        let mask = mask.map(|mask| {
            mask.check_dtype(&[dtype, dtype.accumulator(), DType::Bool])?;
            mask.broadcast_to(&[batch, heads, queries, keys])
                .map_err(|error| error.about(mask.name()))?
                .unflatten(1, kv_heads)
        });
        Ok(Self {
            given_query,
            query: query.unflatten(1, kv_heads)?,
            key: key.unsqueeze(GROUP)?,
            value: value.unsqueeze(GROUP)?,
            mask: mask.transpose()?,
            is_causal,
            scale: scale_or_default(scale, features),
            dropout,
            seed,
        })
    }

    /// The shape of the output, as the caller sees it.
    pub(super) fn out_shape(&self) -> Vec<usize> {
        [&self.given_query.shape()[..self.given_query.rank() - 1], &[self.value.shape()[COLUMNS]]].concat()
    }

    fn real(&self) -> DType {
        self.query.dtype().accumulator()
    }

    /// A tensor that has the query's heads, with those split into KV × G.
    fn grouped(&self, tensor: Operand) -> Result<Operand> {
        tensor.with_rank(4)?.unflatten(1, self.key.shape()[1])
    }

    /// The shape of a tensor with the query's heads.
    fn shape(&self, rows: usize, columns: usize) -> Vec<usize> {
        [&self.query.shape()[..ROWS], &[rows, columns]].concat()
    }

    /// Adds the calls of `body` for the whole tiles, and then for the rest.
    fn for_each(
        &self,
        planner: &mut Planner<'_>,
        body: impl Fn(&mut Planner<'_>, Tile) -> Result<()>,
    ) -> Result<()> {
        let queries = self.query.shape()[ROWS];
        let tiles = [
            Tile { first: 0, rows: TILE, count: queries / TILE },
            Tile { first: queries / TILE * TILE, rows: queries % TILE, count: 1 },
        ];
        let mut tiles = tiles.into_iter().filter(|tile| tile.rows * tile.count > 0);
        tiles.try_for_each(|tile| {
            planner.scope(|planner| planner.repeat(tile.count, |planner| body(planner, tile)))
        })
    }

    /// `scale·Q·Kᵀ` for a tile, in a new temporary.
    fn scores(&self, tile: Tile, [query, key]: [Operand; 2], planner: &mut Planner<'_>) -> Result<Operand> {
        let scores =
            planner.contiguous("the scores", self.real(), &self.shape(tile.rows, key.shape()[ROWS]))?;
        planner
            .call::<Gemm>(Gemm::problem(tile.of(query)?, key.transposed()?).alpha(self.scale).out(scores))
            .map(|()| scores)
    }

    /// The scores with both masks applied. `mask` is the tile's.
    fn masked<'a>(
        &self,
        map: &'a Expressions,
        tile: Tile,
        scores: Operand,
        mask: Option<Operand>,
    ) -> Expr<'a> {
        let scores = map.read(scores);
        let scores = match mask {
            Some(mask) if mask.dtype() == DType::Bool => map.read(mask).select(scores, f64::NEG_INFINITY),
            Some(mask) => scores + map.read(mask),
            None => scores,
        };
        let key_minus_query = || map.coordinate(tile.origin(-1.0), &[0, 0, 0, -1, 1]);
        if self.is_causal { key_minus_query().le(0.0).select(scores, f64::NEG_INFINITY) } else { scores }
    }

    /// The strides that count all scores in logical order, which dropout needs.
    fn dropout_strides(&self) -> Result<Option<Layout>> {
        (self.dropout > 0.0)
            .then(|| Layout::contiguous(&self.shape(self.query.shape()[ROWS], self.key.shape()[ROWS])))
            .transpose()
    }

    /// What dropout multiplies each weight by.
    fn dropout<'a>(&self, map: &'a Expressions, tile: Tile, all: Option<Layout>) -> Expr<'a> {
        all.map_or(map.constant(1.0), |all| {
            let random = map.random(
                [self.seed, Scalar::fixed(0.0)],
                tile.origin(all.shape()[COLUMNS] as f64),
                all.strides(),
            );
            dropout_factor(map, random, self.dropout).1
        })
    }

    /// The query, the key and the value in the dtype of the computation.
    fn widened(&self, planner: &mut Planner<'_>) -> Result<[Operand; 3]> {
        Ok([
            planner.cast(self.query, self.real())?,
            planner.cast(self.key, self.real())?,
            planner.cast(self.value, self.real())?,
        ])
    }

    /// Adds the call of a fused kernel that `body` makes, if the back end has one that takes it. Gives whether it has, and otherwise
    /// the loop must run. The fused kernels have no dropout.
    fn try_fused(
        &self,
        planner: &mut Planner<'_>,
        body: impl FnOnce(&mut Planner<'_>) -> Result<()>,
    ) -> Result<bool> {
        let has_elements = [self.query, self.key, self.value].iter().all(|tensor| !tensor.is_empty());
        let has_kernel = planner.has_own_kernel::<Gemm, FusedAttentionBackward>();
        Ok(self.dropout == 0.0 && has_elements && has_kernel && planner.attempt(body)?)
    }

    /// The mask as the fused kernels take it, and whether it is boolean.
    fn fused_mask(&self, planner: &mut Planner<'_>) -> Result<(Option<Operand>, bool)> {
        let converted =
            self.mask.map(|mask| converted_mask(planner, mask, self.real())?.broadcast_to(mask.shape()));
        Ok((converted.transpose()?, self.mask.is_some_and(|mask| mask.dtype() == DType::Bool)))
    }

    pub(super) fn forward(&self, out: Operand, logsumexp: Operand, planner: &mut Planner<'_>) -> Result<()> {
        let fused = |planner: &mut Planner<'_>| {
            let ((mask, is_boolean), key, value) =
                (self.fused_mask(planner)?, self.key.select(GROUP, 0)?, self.value.select(GROUP, 0)?);
            let core =
                FusedAttention::problem(self.query, key, value, self.scale, self.is_causal, is_boolean)
                    .mask(mask);
            let logsumexp = logsumexp.with_rank(3)?.unflatten(1, key.shape()[1])?;
            planner.call::<FusedAttention>(core.out(self.grouped(out)?).logsumexp(logsumexp))
        };
        if self.try_fused(planner, fused)? {
            return Ok(());
        }
        let ([query, key, value], real, all) = (self.widened(planner)?, self.real(), self.dropout_strides()?);
        let logsumexp = self.grouped(logsumexp.unsqueeze(logsumexp.rank())?)?;
        planner.through_contiguous(self.grouped(out)?, real, |planner, out| {
            self.for_each(planner, |planner, tile| {
                let (scores, logsumexp) = (self.scores(tile, [query, key], planner)?, tile.of(logsumexp)?);
                let mask = self.mask.map(|mask| tile.of(mask)).transpose()?;
                if mask.is_some() || self.is_causal {
                    planner.map(real, |map| map.write(scores, self.masked(map, tile, scores, mask)))?;
                }
                planner.reduce(
                    Reducer::LogSumExp,
                    Axes::one(scores, "dim", COLUMNS as i64, true)?,
                    logsumexp,
                )?;
                planner.map(real, |map| {
                    map.write(
                        scores,
                        softmax(map.read(scores), map.read(logsumexp)) * self.dropout(map, tile, all),
                    )
                })?;
                planner.multiply(scores, value, None, tile.of(out)?)
            })
        })
    }

    pub(super) fn backward(
        &self,
        out: Operand,
        logsumexp: Operand,
        gradients: Gradients,
        planner: &mut Planner<'_>,
    ) -> Result<()> {
        let (out, logsumexp) = (self.grouped(out)?, self.grouped(logsumexp.unsqueeze(logsumexp.rank())?)?);
        let grad_output = self.grouped(gradients.output)?;
        let fused = |planner: &mut Planner<'_>| {
            let (mask, is_boolean) = self.fused_mask(planner)?;
            let (key, value, logsumexp) =
                (self.key.select(GROUP, 0)?, self.value.select(GROUP, 0)?, logsumexp.select(COLUMNS, 0)?);
            let core = FusedAttentionBackward::problem(
                grad_output,
                self.query,
                key,
                value,
                out,
                logsumexp,
                self.scale,
                self.is_causal,
                is_boolean,
            );
            let core = core.mask(mask).grad_query(self.grouped(gradients.query)?);
            planner.call::<FusedAttentionBackward>(
                core.grad_key(gradients.key.with_rank(4)?).grad_value(gradients.value.with_rank(4)?),
            )
        };
        if self.try_fused(planner, fused)? {
            return Ok(());
        }
        let ([query, key, value], real, all) = (self.widened(planner)?, self.real(), self.dropout_strides()?);
        let grad_output = planner.cast(grad_output, real)?;
        let products = planner.contiguous("output", real, out.shape())?;
        planner.map(real, |map| map.write(products, map.read(out) * map.read(grad_output)))?;
        let delta = planner.reduced(Reducer::Sum, Axes::one(products, "dim", COLUMNS as i64, true)?, real)?;

        // Each head of the query has its own sums for the key and the value, until the end.
        let [key_sums, value_sums] = [key, value].map(|tensor| {
            let sums = planner.contiguous(
                tensor.name(),
                real,
                &self.shape(tensor.shape()[ROWS], tensor.shape()[COLUMNS]),
            )?;
            planner.fill(sums, Scalar::fixed(0.0)).map(|()| sums)
        });
        let (key_sums, value_sums) = (key_sums?, value_sums?);
        planner.through_contiguous(self.grouped(gradients.query)?, real, |planner, grad_query| {
            self.for_each(planner, |planner, tile| {
                let (weights, grad_output) =
                    (self.scores(tile, [query, key], planner)?, tile.of(grad_output)?);
                let grad_scores = planner.contiguous("the scores", real, weights.shape())?;
                planner.multiply(grad_output, value.transposed()?, None, grad_scores)?;
                let (mask, logsumexp, delta) =
                    (self.mask.map(|mask| tile.of(mask)).transpose()?, tile.of(logsumexp)?, tile.of(delta)?);
                planner.map(real, |map| {
                    let (softmax, dropout) = (
                        softmax(self.masked(map, tile, weights, mask), map.read(logsumexp)),
                        self.dropout(map, tile, all),
                    );
                    map.write(
                        grad_scores,
                        softmax
                            * (map.read(grad_scores) * dropout - map.read(delta))
                            * map.scalar(self.scale),
                    );
                    map.write(weights, softmax * dropout);
                })?;
                planner.multiply(grad_scores, key, None, tile.of(grad_query)?)?;
                [(grad_scores, tile.of(query)?, key_sums), (weights, grad_output, value_sums)]
                    .into_iter()
                    .try_for_each(|(a, b, sums)| {
                        planner.scope(|planner| {
                            let product = planner.contiguous(sums.name(), real, sums.shape())?;
                            planner.multiply(a.transposed()?, b, None, product)?;
                            planner.binary(BinaryAlgorithm::Add, sums, product, sums)
                        })
                    })
            })
        })?;
        [(key_sums, gradients.key), (value_sums, gradients.value)].into_iter().try_for_each(
            |(sums, gradient)| {
                planner.reduce(
                    Reducer::Sum,
                    Axes::one(sums, "dim", GROUP as i64, false)?,
                    gradient.with_rank(4)?,
                )
            },
        )
    }
}

/// `exp(scores − logsumexp)`, and 0 in a row whose keys are all hidden.
fn softmax<'a>(scores: Expr<'a>, logsumexp: Expr<'a>) -> Expr<'a> {
    (scores - logsumexp.max(f64::from(f32::MIN))).exp()
}
