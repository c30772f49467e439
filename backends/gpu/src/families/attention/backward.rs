//! Attention's gradient, which recomputes the softmax from the log-sum-exp.
//!
//! ```text
//! Δ = rowsum(dO ∘ O)                                        the first launch
//! P = exp(scale·Q·Kᵀ + mask − logsumexp),  dS = P ∘ (dO·Vᵀ − Δ)
//! dQ = scale·dS·K                                           the second, with a block for each tile of queries
//! dK = scale·dSᵀ·Q,  dV = Pᵀ·dO                             the third, with a block for each tile of keys
//! ```
//!
//! FlashAttention-2 has one launch for the last two, and adds to dQ atomically. Computing P and dS twice keeps the bits the same
//! from run to run.

use polyop_handle::{Config, Error, Result};
use polyop_ops::{
    Context, Operator,
    attention::{AttentionShape, FusedAttentionBackward, fused_attention_backward},
};

use super::{
    heads::Heads,
    tiles::{FMA_THREADS, HeadStrides, Multiplier, Pass, TENSOR_CORE_THREADS, TileParams},
};
use crate::{
    Gpu, Kernel, Launch, Machine, Variant, kernel, kernel::Divisor, launch::LAUNCH_HEAP_BYTES, parameters,
    patterns::Teams,
};

parameters! {
    /// A team has one of the `rows`, which count the queries of all heads.
    struct RowParams {
        teams: Teams,
        output: HeadStrides,
        grad_output: HeadStrides,
        rows: usize,
        queries: Divisor,
        group: Divisor,
        kv_heads: Divisor,
        features: usize,
    }
}

kernel! {
    /// Writes two numbers for each query: its log-sum-exp, which is made finite if it sees no key, and its Δ.
    mod row_statistics in attention {
        params: RowParams,
        tensors { output: In<Vectors>, grad_output: In<Vectors>, logsumexp: In<Reals>, statistics: Out<Reals>, }
    }
}

/// Both kernels have the same arguments. Without `ROWS_ARE_KEYS`, `gradient` is that of the queries and there is no `grad_value`.
macro_rules! gradient_kernels {
    ($($(#[$doc:meta])+ $name:ident { $($options:tt)+ },)+) => {
        kernel! {$(
            $(#[$doc])+
            mod $name in attention {
                params: TileParams,
                options { $($options)+ }
                tensors {
                    query: In<Vectors>,
                    key: In<Vectors>,
                    value: In<Vectors>,
                    grad_output: In<Vectors>,
                    mask: Option<In<Reals>>,
                    statistics: In<Reals>,
                    gradient: Out<Vectors>,
                    grad_value: Option<Out<Vectors>>,
                }
                scalars { scale: f64, }
            }
        )+}
    };
}

gradient_kernels! {
    /// On tensor cores, with 64 rows in a block.
    flash_attention_backward { rows_are_keys: bool, has_wide_heads: bool, },
    /// By FMAs, with 32 rows and 64 features of each gradient in a block.
    tiled_attention_backward { rows_are_keys: bool, },
}

impl Multiplier {
    fn row_statistics(self) -> row_statistics::Kernel {
        let (Self::TensorCores { vectorization, .. } | Self::Fma(vectorization)) = self;
        row_statistics::Kernel { vectorization }
    }
}

pub(super) fn variants(machine: &Machine) -> Vec<Variant> {
    let of_rows = |multiplier, rows_are_keys| match multiplier {
        Multiplier::TensorCores { vectorization, has_wide_heads } => Variant {
            threads: TENSOR_CORE_THREADS,
            ..flash_attention_backward::Kernel { vectorization, rows_are_keys, has_wide_heads }.variant()
        },
        Multiplier::Fma(vectorization) => Variant {
            threads: FMA_THREADS,
            ..tiled_attention_backward::Kernel { vectorization, rows_are_keys }.variant()
        },
    };
    let all = |it: Multiplier| [it.row_statistics().variant(), of_rows(it, false), of_rows(it, true)];
    Multiplier::all(machine).into_iter().flat_map(all).collect()
}

enum Gradient<G: Gpu> {
    Flash(Launch<G, flash_attention_backward::Kernel>),
    Tiled(Launch<G, tiled_attention_backward::Kernel>),
}

pub(super) struct Plan<G: Gpu> {
    statistics: Launch<G, row_statistics::Kernel>,
    of_queries: Gradient<G>,
    of_keys: Gradient<G>,
    workspace: usize,
}

/// The front then runs its loop of GEMMs.
fn declined() -> Error {
    Error::unsupported("query", "has rows that the tiled kernels don't take")
}

impl<G: Gpu> Gradient<G> {
    fn new(heads: &Heads, multiplier: Multiplier, rows_are_keys: bool, params: TileParams) -> Result<Self> {
        let AttentionShape {
            batch, kv_heads, group, queries, keys, key_features, value_features, out, ..
        } = heads.shape;
        let of_queries = Pass {
            heads: batch * kv_heads * group,
            rows: queries,
            features: key_features,
            columns: keys,
            products: 3,
            tensor_core_rows: 64,
            kept_tensors: 2,
            fma_features: 64,
        };
        let of_keys = Pass {
            heads: batch * kv_heads,
            rows: keys,
            features: key_features.max(value_features),
            columns: group * queries.next_multiple_of(32),
            products: 4,
            ..of_queries
        };
        let pass = if rows_are_keys { of_keys } else { of_queries };
        let (config, params) = multiplier.cover(&pass, params, &heads.machine).ok_or_else(declined)?;
        match multiplier {
            Multiplier::TensorCores { vectorization, has_wide_heads } => {
                let kernel =
                    flash_attention_backward::Kernel { vectorization, rows_are_keys, has_wide_heads };
                Launch::with_config(out.device(), kernel, config, &params).map(Self::Flash)
            }
            Multiplier::Fma(vectorization) => {
                let kernel = tiled_attention_backward::Kernel { vectorization, rows_are_keys };
                Launch::with_config(out.device(), kernel, config, &params).map(Self::Tiled)
            }
        }
    }
}

impl<G: Gpu> Operator<FusedAttentionBackward> for Plan<G> {
    fn make(problem: &mut fused_attention_backward::Problem, _: &Config) -> Result<Self> {
        let dtype = problem.query.dtype();
        problem.logsumexp.require_contiguous();
        let fused_attention_backward::Problem {
            query,
            key,
            value,
            grad_output,
            output,
            grad_query,
            grad_key,
            grad_value,
            ..
        } = problem;
        let mut with_rows = [query, key, value, grad_output, output, grad_query, grad_key, grad_value];
        let [query, key, value, grad_output, output, grad_query, grad_key, grad_value] =
            with_rows.each_mut().map(|tensor| tensor.require_rows(dtype));
        let shape = AttentionShape::unpaged(
            [query, key, value, grad_output],
            problem.mask.map(|mask| mask.as_required()),
        );
        let heads = Heads::new::<G>(shape, &with_rows.map(|tensor| &*tensor))?;
        let multiplier = Multiplier::choose(&heads).ok_or_else(declined)?;

        let params = TileParams::new(&shape, problem.is_causal, problem.mask_is_boolean);
        let of_keys = TileParams { gradient: (&grad_key).into(), grad_value: (&grad_value).into(), ..params };
        let (kernel, rows) = (multiplier.row_statistics(), shape.rows());
        let teams = Teams::contiguous(shape.value_features.div_ceil(2 * kernel.vectorization.lanes));
        let row_params = RowParams {
            teams,
            output: (&output).into(),
            grad_output: params.output,
            rows,
            queries: Divisor(shape.queries),
            group: params.group,
            kv_heads: params.kv_heads,
            features: shape.value_features,
        };
        Ok(Self {
            of_keys: Gradient::new(&heads, multiplier, true, of_keys)?,
            of_queries: Gradient::new(
                &heads,
                multiplier,
                false,
                TileParams { gradient: (&grad_query).into(), ..params },
            )?,
            statistics: Launch::new(query.device(), kernel, rows.div_ceil(teams.per_block()), &row_params)?,
            workspace: 2 * rows * size_of::<f32>(),
        })
    }

    fn workspace_size_in_bytes(&self) -> usize {
        self.workspace
    }

    fn heap_size_in_bytes(&self) -> usize {
        3 * LAUNCH_HEAP_BYTES
    }

    fn call(&self, operands: fused_attention_backward::Operands<'_>, context: Context<'_>) -> Result<()> {
        let fused_attention_backward::Operands {
            query,
            key,
            value,
            grad_output,
            output,
            logsumexp,
            mask,
            scale,
            ..
        } = operands;
        let (stream, statistics) = (context.stream, context.workspace.view());
        let (grad_query, grad_key, grad_value) =
            (operands.grad_query.view(), operands.grad_key.view(), operands.grad_value.view());
        [query, key, value, grad_query, grad_key, grad_value]
            .into_iter()
            .try_for_each(|it| self.statistics.check_binding(Some(it)))?;
        self.statistics
            .run(stream, &row_statistics::Arguments { output, grad_output, logsumexp, statistics })?;
        for (launch, gradient, grad_value) in
            [(&self.of_queries, grad_query, None), (&self.of_keys, grad_key, Some(grad_value))]
        {
            macro_rules! arguments {
                ($kernel:ident) => {
                    &$kernel::Arguments {
                        query,
                        key,
                        value,
                        grad_output,
                        mask,
                        statistics,
                        gradient,
                        grad_value,
                        scale,
                    }
                };
            }
            match launch {
                Gradient::Flash(launch) => launch.run(stream, arguments!(flash_attention_backward))?,
                Gradient::Tiled(launch) => launch.run(stream, arguments!(tiled_attention_backward))?,
            }
        }
        Ok(())
    }
}
