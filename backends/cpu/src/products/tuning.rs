//! The block sizes of the algorithms, and the constants of the cost model that chooses among them.
//!
//! Costs are rough cycles of one core that starts two vector FMAs in a cycle. They only have to rank the algorithms, and were fitted
//! to the layers of `cargo xtask bench --peers --recorded` with AVX2 and AVX-512. The costs of copies are with the copies, in
//! [`crate::gemm::operand`], which also needs them at run time.

use crate::{gemm::MR, matrix::Shape};

/// The least work that is worth a task of its own.
pub(super) const TASK_CYCLES: f64 = 12_000.0;

/// The fixed cost of a tile: its scratch memory, its tables and the start of its epilogue.
pub(super) const TILE_CYCLES: f64 = 1200.0;

/// For each element: of a store from the registers, of reading packed weights, and of packing beyond the copy itself.
pub(super) const FUSED_STORE_CYCLES: f64 = 0.1;
pub(super) const PACKED_READ_CYCLES: f64 = 0.1;
pub(super) const PACKING_CYCLES: f64 = 0.3;

/// The usual KC. With AVX2, a panel of B of that depth takes half of a 32 KiB L1.
pub(super) const KC: usize = 256;

/// A tile is made wider if the rows of its B and of its result together are fewer than this.
pub(super) const TINY_TILE_ROWS: usize = 32;

/// With a shorter K, a product that is too large for the LLC is bound by its stores. It then needs the separate epilogue, whose
/// stores are non-temporal.
pub(super) const STORE_BOUND_K: usize = 64;

/// Weights are packed only if that takes at most this many times their elements, plus the slack. The panels of a very narrow or of a
/// broadcast matrix could take far more.
pub(super) const MAX_PACKING_GROWTH: usize = 2;
pub(super) const PACKING_SLACK: usize = 4096;

/// The most elements of a padded input tile: for the GEMM microkernel, and for the compact batch, which reuses them less.
pub(super) const GEMM_INPUT_TILE: usize = 64 << 10;
pub(super) const COMPACT_INPUT_TILE: usize = 32 << 10;

/// The fixed cost of copying an input tile, and that of each of its rows.
pub(super) const INPUT_TILE_CYCLES: f64 = 600.0;
pub(super) const INPUT_ROW_CYCLES: f64 = 6.0;

/// Winograd's convolution is less accurate, so it has to win by a margin: its estimate must be below this share of the direct one's.
pub(super) const WINOGRAD_MARGIN: f64 = 0.85;

/// For each element of an input that is staged as NHWC, if both copies fit the LLC and if they don't.
pub(super) const STAGING_CYCLES: f64 = 1.0;
pub(super) const UNCACHED_STAGING_CYCLES: f64 = 3.0;

/// The fixed cost of staging, as a number of elements.
pub(super) const MIN_STAGED_ELEMENTS: usize = 4096;

/// When to split K among tasks. The split decides the order of the additions, so it must not depend on the number of threads.
pub(super) struct SplitK {
    /// The smallest tile that is still efficient. K is split if the result has too few such tiles for a large machine.
    pub tile: Shape,
    /// The shortest part of K that is worth the pass that adds up the parts.
    pub min_k: usize,
}

pub(super) const GEMM_SPLIT_K: SplitK = SplitK { tile: Shape::new(96, 64), min_k: 2048 };
pub(super) const GEMV_SPLIT_K: SplitK = SplitK { tile: Shape::new(usize::MAX, 16), min_k: 16384 };
pub(super) const COMPACT_SPLIT_K: SplitK = SplitK { tile: Shape::new(16, 64), min_k: 1024 };
pub(super) const DEPTHWISE_SPLIT_K: SplitK = SplitK { tile: Shape::new(usize::MAX, 64), min_k: 1024 };

/// The cache blocking of the implicit GEMM.
pub(super) struct CacheBlocks {
    pub mc: usize,
    pub nc: usize,
    pub kc: usize,
}

/// For a B that each task copies. That block shares the L2 with the memory that it came from, so KC is shorter.
pub(super) const UNPACKED_BLOCKS: CacheBlocks = CacheBlocks { mc: 192, nc: 256, kc: 3 * KC / 4 };

/// What the kernels of one ISA level look like.
#[derive(Clone, Copy, Debug)]
pub(super) struct SimdShape {
    pub lanes: usize,
    /// The columns of a panel of B.
    pub nr: usize,
    /// Whether vectors are the CPU's registers, and not the arrays of the fallback.
    pub is_native: bool,
    /// Whether the GEMM microkernel takes bf16 in the VNNI layout.
    pub uses_vnni: bool,
}

impl SimdShape {
    /// Whether a panel of B is too wide for the L1 at any useful KC, as with AVX-512. It is then streamed from the L2.
    pub(super) fn has_large_panels(self) -> bool {
        self.nr >= 64
    }

    /// For a B that was packed beforehand. Panels that come from the L2 anyway are best taken in few long blocks.
    pub(super) fn packed_blocks(self) -> CacheBlocks {
        match self.has_large_panels() {
            true => CacheBlocks { mc: 72, nc: 512, kc: 2 * KC },
            false => CacheBlocks { mc: 144, nc: 512, kc: KC },
        }
    }

    /// What an irregular operand adds. Large panels leave the L1 no room for it.
    pub(super) fn penalties(self) -> Penalties {
        match self.has_large_panels() {
            true => Penalties { scattered_a: 0.4, indirection: 0.1, split_loads: 1.06 },
            false => Penalties { scattered_a: IN_PLACE_A_CYCLES, indirection: 0.03, split_loads: 1.0 },
        }
    }

    /// The cycles in the microkernel. For each `k`, a register tile is bound by its FMAs, by its loads, or by an FMA's latency.
    pub(super) fn microkernel_cycles(self, m: usize, n: usize, k: usize) -> f64 {
        const STORE_CYCLES: f64 = 3.0;
        let latency = if self.has_large_panels() { 4.5 } else { 3.5 };
        let widest = if m <= 3 { 8 / m.min(2) } else { self.nr / self.lanes };
        let (vectors, strips) = (n.div_ceil(self.lanes), m.div_ceil(MR));
        let height = m as f64 / strips as f64;
        let tile = |width: f64| {
            let (fmas, loads) = (height * width, height + width);
            k as f64 * (0.5 * fmas.max(loads)).max(latency) + STORE_CYCLES * height * width
        };
        let last = if vectors.is_multiple_of(widest) { 0.0 } else { tile((vectors % widest) as f64) };
        strips as f64 * ((vectors / widest) as f64 * tile(widest as f64) + last)
    }
}

/// For each element of an A that the microkernel reads in place.
pub(super) const IN_PLACE_A_CYCLES: f64 = 0.08;

/// With a larger stride along K than this many elements, each `k` costs a cache line and soon a page.
pub(super) const SCATTERED_STRIDE: usize = 256;

pub(super) struct Penalties {
    /// In place of [`IN_PLACE_A_CYCLES`], beyond the [`SCATTERED_STRIDE`].
    pub scattered_a: f64,
    /// The share of the microkernel's time that looking up offsets adds.
    pub indirection: f64,
    /// The factor of the microkernel's time if the rows of B are not aligned, so that its loads straddle cache lines.
    pub split_loads: f64,
}
