//! Chooses the kernel for one product.

use polyop_handle::Result;
use polyop_ops::products::Product;

use super::{
    few_rows,
    kernels::{GemmMode, direct_gemm, merge_split_k, tiled_gemm},
    modes::{Modes, nearness},
    per_channel, pipelined,
    schedule::{GemmKernel, Schedule, SplitRule, Target, Tile},
};
use crate::{Kernel, Machine, Variant, kernel::THREADS, patterns::Teams};

/// The tile of `tiled_gemm`. Its K is a multiple of the kernel's, which depends on the dtype and the back end.
const GENERAL_TILE: Tile = Tile { m: 128, n: 64, k: 32 };

/// A kernel that tiles is not taken if less than this share of its multiply-adds would be useful.
const MIN_TILE_UTILIZATION: f64 = 1.0 / 32.0;

/// Up to so many rows, `gemv` is faster than a tile of 64 rows that is multiplied without tensor cores.
const FEW_ROWS: usize = 4 * few_rows::ROWS;

fn is_well_used(schedule: &Schedule) -> bool {
    schedule.tile.utilization(schedule.modes.size()) >= MIN_TILE_UTILIZATION
}

/// A kernel that loads vectors, if any takes the product in the layouts that it has.
pub(super) fn vectorized(product: &Product, target: &Target) -> Option<Schedule> {
    let modes = Some(Modes::new(product)).filter(|modes| modes.size().k > 0)?;
    let pipelined = pipelined::schedule(&modes, target).filter(is_well_used);
    let uses_tensor_cores = matches!(pipelined, Some(Schedule { kernel: GemmKernel::Pipelined(kernel), .. }) if kernel.uses_tensor_cores);
    few_rows::schedule(&modes, target, if uses_tensor_cores { few_rows::ROWS } else { FEW_ROWS })
        .or(pipelined)
        .or_else(|| per_channel::across_channels(&modes, target))
        .or_else(|| per_channel::along_rows(product, target))
}

/// A kernel that loads single elements, and so takes any layout.
pub(super) fn general(product: &Product, target: &Target) -> Result<Schedule> {
    let modes = Modes::new(product);
    let (vectorization, resident_blocks) = (target.scalar(&modes)?, target.machine.resident_blocks);
    if GENERAL_TILE.utilization(modes.size()) >= MIN_TILE_UTILIZATION {
        let rule = SplitRule {
            resident_tiles: resident_blocks / 2,
            min_length: 512,
            iterations: 4 * GENERAL_TILE.k,
        };
        let kernel = GemmKernel::Tiled(tiled_gemm::Kernel { vectorization });
        return Ok(Schedule {
            teams: Teams::whole_block(THREADS),
            ..Schedule::new(kernel, modes, GENERAL_TILE, rule)
        });
    }
    if let Some(schedule) = per_channel::across_pixels(&modes, target) {
        return Ok(schedule);
    }
    // Every result is a matrix of its own, and they follow the output's layout. N keeps only its stride in B, which tells the
    // kernel how to coalesce.
    let mut batch = modes.of_results();
    batch.sort_by_key(|mode| nearness(mode.out));
    let modes = Modes { batch, m: Vec::new(), n: GemmMode { b: modes.n.b, ..GemmMode::UNIT }, ..modes };
    let rule = SplitRule { resident_tiles: resident_blocks * THREADS, min_length: 64, iterations: 10 };
    let kernel = GemmKernel::Direct(direct_gemm::Kernel { vectorization });
    Ok(Schedule::new(kernel, modes, Tile { m: 1, n: 1, k: 1 }, rule))
}

pub(crate) fn variants(machine: &Machine) -> Vec<Variant> {
    let general = machine.scalar_vectorizations().flat_map(|vectorization| {
        [
            tiled_gemm::Kernel { vectorization }.variant(),
            direct_gemm::Kernel { vectorization }.variant(),
            merge_split_k::Kernel { vectorization }.variant(),
        ]
    });
    [
        general.collect(),
        pipelined::variants(machine),
        few_rows::variants(machine),
        per_channel::variants(machine),
    ]
    .concat()
}
