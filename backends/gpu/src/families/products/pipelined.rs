//! When `pipelined_gemm` takes a product, and with which tile. It needs aligned vectors in both A and B.

use polyop_handle::DType;
use polyop_ops::products::{GemmSize, Role};

use super::{
    kernels::{BlockTile, pipelined_gemm},
    modes::Modes,
    schedule::{GemmKernel, Schedule, SplitRule, Target, Tile},
};
use crate::{Kernel, Machine, Variant, patterns::Teams};

/// A block is 2 × 2 warps.
const THREADS: usize = 128;

/// The large tile is taken only if the share of its multiply-adds that is useful is at least this times the small one's.
const MIN_RELATIVE_UTILIZATION: f64 = 0.75;

/// The shortest K of a split, and the shortest for whose sake the large tile is taken.
const MIN_SPLIT_LENGTH: usize = 256;
const LONG_SPLIT_LENGTH: usize = 2048;

/// The most loop iterations of a thread for one K tile, if the shader's compiler unrolls nothing.
const ITERATIONS_PER_K_TILE: usize = 128;

/// The floats by which the epilogue pads each row of its tile in shared memory.
const EPILOGUE_PADDING: usize = 4;

impl BlockTile {
    /// The same figures stand in `pipelined_gemm.cu`. K is a multiple of the WGSL kernel's.
    fn tile(self, dtype: DType) -> Tile {
        let (m, n, k_bytes) = match self {
            Self::Large => (128, 128, 64),
            Self::Medium => (128, 64, 128),
            Self::Small => (64, 64, 128),
        };
        Tile { m, n, k: k_bytes / dtype.size_in_bytes() }
    }

    /// The dynamic shared memory of the CUDA kernel: the stages of the pipeline, which the epilogue then reuses.
    fn shared_bytes(self, dtype: DType) -> usize {
        let (Tile { m, n, k }, stages) = (self.tile(dtype), if self == Self::Medium { 3 } else { 4 });
        (stages * (m + n) * k * dtype.size_in_bytes()).max(m * (n + EPILOGUE_PADDING) * size_of::<f32>())
    }

    /// A large tile, and one for products that are too small for it. Only tensor cores leave registers for 128 × 128, and a gather's
    /// index arithmetic would outweigh the multiplications of 64 × 64.
    fn choices(uses_tensor_cores: bool, gathers: bool) -> [Self; 2] {
        [
            if uses_tensor_cores { Self::Large } else { Self::Medium },
            if gathers { Self::Medium } else { Self::Small },
        ]
    }
}

fn choose_tile([large, small]: [BlockTile; 2], size: GemmSize, target: &Target) -> BlockTile {
    let [large_tile, small_tile] = [large, small].map(|choice| choice.tile(target.dtype));
    // That is one block for each multiprocessor.
    let fills =
        large_tile.count(size) * (size.k / LONG_SPLIT_LENGTH).max(1) >= target.machine.resident_blocks / 4;
    let is_used = large_tile.utilization(size) >= MIN_RELATIVE_UTILIZATION * small_tile.utilization(size);
    if fills && is_used { large } else { small }
}

/// No convolution in a usual layout gathers an M-major A beside a K-major B, so that has no variant.
fn has_variant(kernel: &pipelined_gemm::Kernel) -> bool {
    !(kernel.gathers && !kernel.a_is_k_major && kernel.b_is_k_major)
}

pub(super) fn schedule(modes: &Modes, target: &Target) -> Option<Schedule> {
    let (machine, dtype) = (target.machine, target.dtype);
    let is_possible = machine.has_pipelined_gemm && modes.has_a && modes.has_packed_pixels();
    let vectorization = target.vectors(modes).next().filter(|_| is_possible)?;
    let [a_is_k_major, b_is_k_major] =
        [Role::A, Role::B].map(|factor| modes.is_k_major(factor, vectorization.lanes));
    let uses_tensor_cores = machine.has_tensor_cores && (dtype != DType::F32 || target.allows_tf32);
    let gathers = modes.gathers();
    let tile = choose_tile(BlockTile::choices(uses_tensor_cores, gathers), modes.size(), target);
    let kernel = pipelined_gemm::Kernel {
        vectorization,
        tile,
        a_is_k_major: a_is_k_major?,
        b_is_k_major: b_is_k_major?,
        gathers,
        uses_tensor_cores,
    };
    let shared_bytes = if machine.has_tensor_cores { tile.shared_bytes(dtype) } else { 0 };
    let rule = SplitRule {
        resident_tiles: machine.resident_blocks / 2,
        min_length: MIN_SPLIT_LENGTH,
        iterations: ITERATIONS_PER_K_TILE,
    };
    (has_variant(&kernel) && shared_bytes <= machine.max_shared_bytes).then(|| Schedule {
        threads: THREADS,
        teams: Teams::whole_block(THREADS),
        shared_bytes,
        ..Schedule::new(GemmKernel::Pipelined(kernel), modes.clone(), tile.tile(dtype), rule)
    })
}

pub(super) fn variants(machine: &Machine) -> Vec<Variant> {
    let mut all = Vec::new();
    for vectorization in
        machine.float_vectors().filter(|&it| machine.has_pipelined_gemm && machine.is_longest(it))
    {
        let is_f32 = vectorization.dtype == DType::F32;
        for bits in 0..16 {
            let [a_is_k_major, b_is_k_major, gathers, allows_tf32] = [1, 2, 4, 8].map(|bit| bits & bit != 0);
            let uses_tensor_cores = machine.has_tensor_cores && (!is_f32 || allows_tf32);
            let kernels = BlockTile::choices(uses_tensor_cores, gathers).map(|tile| pipelined_gemm::Kernel {
                vectorization,
                tile,
                a_is_k_major,
                b_is_k_major,
                gathers,
                uses_tensor_cores,
            });
            all.extend(
                kernels
                    .into_iter()
                    .filter(has_variant)
                    .map(|kernel| Variant { threads: THREADS, ..kernel.variant() }),
            );
        }
    }
    all
}
