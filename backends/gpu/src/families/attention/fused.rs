//! Attention's forward pass: tiles of queries for a prompt, and splits of the keys for a few tokens.

use polyop_handle::{Config, Error, Result};
use polyop_ops::{
    Context, Operand, Operator,
    attention::{AttentionShape, FusedAttention, fused_attention},
};

use super::{
    heads::Heads,
    split_keys::SplitKeys,
    tiles::{FMA_THREADS, Multiplier, Pass, TENSOR_CORE_THREADS, TileParams},
};
use crate::{Gpu, Kernel, Launch, Machine, Variant, kernel, launch::LAUNCH_HEAP_BYTES};

/// Up to so many queries of a head, most rows of a tile would be idle.
const FEW_QUERIES: usize = 8;

/// Both kernels have the same arguments. `logsumexp` is contiguous.
macro_rules! tiled_kernels {
    ($($(#[$doc:meta])+ $name:ident $({ $($options:tt)+ })?,)+) => {
        kernel! {$(
            $(#[$doc])+
            mod $name in attention {
                params: TileParams,
                $(options { $($options)+ })?
                tensors {
                    query: In<Vectors>,
                    key: In<Vectors>,
                    value: In<Vectors>,
                    mask: Option<In<Reals>>,
                    out: Out<Vectors>,
                    logsumexp: Option<Out<Reals>>,
                }
                scalars { scale: f64, }
            }
        )+}
    };
}

tiled_kernels! {
    /// On tensor cores, with 128 queries in a block, or 64 if heads are wide.
    flash_attention { has_wide_heads: bool, },
    /// By FMAs, with 32 queries and 128 features of the output in a block.
    tiled_attention,
}

pub(super) fn variants(machine: &Machine) -> Vec<Variant> {
    let variant = |multiplier| match multiplier {
        Multiplier::TensorCores { vectorization, has_wide_heads } => Variant {
            threads: TENSOR_CORE_THREADS,
            ..flash_attention::Kernel { vectorization, has_wide_heads }.variant()
        },
        Multiplier::Fma(vectorization) => {
            Variant { threads: FMA_THREADS, ..tiled_attention::Kernel { vectorization }.variant() }
        }
    };
    Multiplier::all(machine).into_iter().map(variant).collect()
}

pub(super) enum Plan<G: Gpu> {
    Flash(Launch<G, flash_attention::Kernel>),
    Tiled(Launch<G, tiled_attention::Kernel>),
    SplitKeys(Box<SplitKeys<G>>),
}

impl<G: Gpu> Plan<G> {
    fn tiled(problem: &fused_attention::Problem, heads: &Heads) -> Option<Result<Self>> {
        let (shape, multiplier) = (heads.shape, Multiplier::choose(heads)?);
        let pass = Pass {
            heads: shape.batch * shape.kv_heads * shape.group,
            rows: shape.queries,
            features: shape.value_features,
            columns: shape.keys,
            products: 2,
            tensor_core_rows: if let Multiplier::TensorCores { has_wide_heads: true, .. } = multiplier {
                64
            } else {
                128
            },
            kept_tensors: 1,
            fma_features: 128,
        };
        let params = TileParams::new(&shape, problem.is_causal, problem.mask_is_boolean);
        let (device, (config, params)) =
            (shape.out.device(), multiplier.cover(&pass, params, &heads.machine)?);
        Some(match multiplier {
            Multiplier::TensorCores { vectorization, has_wide_heads } => Launch::with_config(
                device,
                flash_attention::Kernel { vectorization, has_wide_heads },
                config,
                &params,
            )
            .map(Self::Flash),
            Multiplier::Fma(vectorization) => {
                Launch::with_config(device, tiled_attention::Kernel { vectorization }, config, &params)
                    .map(Self::Tiled)
            }
        })
    }
}

impl<G: Gpu> Operator<FusedAttention> for Plan<G> {
    fn make(problem: &mut fused_attention::Problem, _: &Config) -> Result<Self> {
        let shape = AttentionShape::require(problem, problem.query.dtype());
        problem.logsumexp.iter_mut().for_each(Operand::require_contiguous);
        let heads = Heads::new::<G>(shape, &[&problem.query, &problem.key, &problem.value, &problem.out])?;
        let wants_tiles = shape.queries > FEW_QUERIES || problem.logsumexp.is_some();
        match wants_tiles.then(|| Self::tiled(problem, &heads)).flatten() {
            Some(plan) => plan,
            None if problem.logsumexp.is_some() => {
                Err(Error::unsupported("logsumexp", "needs the tiled kernels"))
            }
            None => Ok(Self::SplitKeys(Box::new(SplitKeys::new(problem, &heads)?))),
        }
    }

    fn workspace_size_in_bytes(&self) -> usize {
        if let Self::SplitKeys(plan) = self { plan.workspace } else { 0 }
    }

    fn heap_size_in_bytes(&self) -> usize {
        size_of::<SplitKeys<G>>() + 2 * LAUNCH_HEAP_BYTES
    }

    fn call(&self, operands: fused_attention::Operands<'_>, context: Context<'_>) -> Result<()> {
        let fused_attention::Operands { query, key, value, mask, scale, .. } = operands;
        let (out, logsumexp) =
            (operands.out.view(), operands.logsumexp.as_ref().map(|logsumexp| logsumexp.view()));
        match self {
            Self::Flash(launch) => launch.run(
                context.stream,
                &flash_attention::Arguments { query, key, value, mask, out, logsumexp, scale },
            ),
            Self::Tiled(launch) => launch.run(
                context.stream,
                &tiled_attention::Arguments { query, key, value, mask, out, logsumexp, scale },
            ),
            Self::SplitKeys(plan) => plan.run(operands, context),
        }
    }
}
