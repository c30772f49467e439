//! The gradient of a 3 × 3 weight by Winograd's algorithm, for NHWC tensors: 36 GEMMs of channels × tiles × filters, between the
//! transforms of the input and of the output's gradient, and the transform back to 9 taps.
//!
//! ```text
//! in parallel, for each group × part of the tiles (split-K) × block of channels × block of filters
//!     for each block of up to 48 tiles
//!         transform the output's gradient and the input
//!         for each 16 channels: 36 GEMMs, then transform back and add to the accumulators
//! ```

use polyop_ops::products::{GemmSize, Mode, Role, SpatialAxis};

use super::{
    tiles::{Convolution, StripPixels, TileGrid},
    transforms::{
        GEMMS, KernelRows, TAPS, Transformed, add_weight_gradient, transform_input, transform_output_gradient,
    },
};
use crate::{
    blocking::{Blocks, blocks_of},
    gemm::{
        Beta, IndirectA, MatrixA, PanelsB, PrefetchList, TileStore, accumulator_capacity, macrokernel,
        operand::TensorMatrix, strided_offsets,
    },
    matrix::Shape,
    products::{
        algorithms::algorithm::Algorithm,
        call::ProductCall,
        planning::{ModeOrder, Planning},
        tiling::{ScratchNeeds, TileBuffers, TileWork, Tiling},
        tuning::SplitK,
    },
    scratch::Scratch,
    simd::Vector,
};

/// The most channels and filters of a task, and the KC of its GEMMs. Both transformed operands then take about 1 MiB.
const MAX_CHANNELS: usize = 64;
const MAX_FILTERS: usize = 64;
const MAX_TILES: usize = 48;

/// The M of the GEMMs. Their 36 results are transformed back while they are still in the cache.
const CHANNEL_BLOCK: usize = 16;

/// The rounding errors of the transforms average out over the tiles. If every tap meets at least this many pixels that are not
/// padding, the result passes the tests of the direct algorithm.
const MIN_PIXELS: usize = 100;

#[derive(Clone, Debug)]
pub(in crate::products) struct WinogradWeightGradient {
    /// Its M is the 9 taps of each channel, and its K is the tiles.
    tiling: Tiling,
    /// See [`Convolution::input`].
    input: TensorMatrix,
    /// Pixels × filters, with the same batch as the input.
    grad_output: TensorMatrix,
    grid: TileGrid,
    /// The order of M within each block of channels, which follows the result's layout.
    kernel_rows: KernelRows,
}

impl WinogradWeightGradient {
    pub(in crate::products) fn new(planning: &Planning<'_>) -> Option<Self> {
        let product = planning.product;
        let convolution = Convolution::new(planning, &product.k, &product.m)?;
        let Convolution { channels, taps: [across, down], grid, .. } = convolution;
        let fewest_pixels_along = |axis: usize| {
            let (SpatialAxis { origin, size, .. }, outputs) =
                (product.axes[axis], product.k.spatial[axis].size);
            let met_by = |tap: isize| {
                ((origin + tap + outputs as isize).min(size as isize) - (origin + tap).max(0)).max(0)
            };
            met_by(0).min(met_by(2)) as usize
        };
        if grid.images * fewest_pixels_along(1) * fewest_pixels_along(2) < MIN_PIXELS {
            return None;
        }
        let input = convolution.input(planning);
        let grad_output = planning.matrix(Role::B, &convolution.batch, &convolution.pixels, &[product.n]);
        if ![&input, &grad_output].iter().all(|it| it.needs_no_conversion && it.columns.is_contiguous()) {
            return None;
        }

        let (m, kernel_rows) =
            if channels.strides[Role::Out] == 1 && channels.size.is_multiple_of(CHANNEL_BLOCK) {
                let strides = channels.strides.map(|_, stride| stride * CHANNEL_BLOCK as isize);
                let blocks = Mode { size: channels.size / CHANNEL_BLOCK, strides, ..channels };
                let within = Mode { size: CHANNEL_BLOCK, ..channels };
                (vec![within, across, down, blocks], KernelRows { per_channel: 1, per_tap: CHANNEL_BLOCK })
            } else {
                (vec![across, down, channels], KernelRows { per_channel: TAPS, per_tap: 1 })
            };
        let mut view = planning.view(ModeOrder { batch: &product.batch, m: &m, n: &[product.n], k: &[] });
        view.size = GemmSize { k: grid.len(), ..view.size };
        let max_tile = Shape::new(TAPS * MAX_CHANNELS, MAX_FILTERS);
        let multiple = Shape::new(TAPS * CHANNEL_BLOCK, planning.simd.nr);
        let mut tiling = Tiling::new(&view, Blocks::balanced(grid.len(), MAX_TILES, 1), max_tile, multiple);
        tiling.set_cycles(kernel_cycles(&tiling, planning.simd.lanes), false);
        tiling.split_k(&SplitK { tile: max_tile, min_k: 2 * MAX_TILES });
        Some(Self { tiling, input, grad_output, grid, kernel_rows })
    }

    /// Sums one part of the tiles into the accumulators.
    fn compute_tile<V: Vector>(
        &self,
        call: &ProductCall<'_, V::Scalar>,
        work: &TileWork,
        buffers: TileBuffers<'_, V::Scalar>,
    ) {
        let (tile, kc) = (&work.tile, self.tiling.k_blocks.size);
        let (channels, filters) = (tile.rows.start / TAPS..tile.rows.end / TAPS, tile.columns.len());
        let [input, grad_output] =
            [(&self.input, self.grid.input_plane()), (&self.grad_output, self.grid.plane)].map(
                |(matrix, plane)| {
                    (call.input(matrix).as_accumulators().expect("it needs no conversion"), matrix, plane)
                },
            );

        let mut scratch = Scratch::take();
        let product_shape = Shape::new(CHANNEL_BLOCK, filters);
        let [products, zeros] =
            scratch.spans([Transformed::<V::Scalar>::capacity(product_shape), channels.len().max(filters)]);
        zeros.fill_zeros();
        let products = Transformed::new(products, product_shape);
        let inputs = Transformed::new(buffers.a, Shape::new(kc, channels.len()));
        let gradients = Transformed::new(buffers.b, Shape::new(kc, filters));
        // A is the transpose of a transformed input, which the microkernel reads through these tables.
        let row_offsets =
            strided_offsets(buffers.a_row_offsets.slice(0, CHANNEL_BLOCK.min(channels.len())), 1);
        let no_prefetch = PrefetchList::new(buffers.prefetch);

        buffers.accumulators.clear(tile.rows.len());
        for block in self.tiling.k_blocks_of(work) {
            for strip in self.grid.strips(tile.batch, block.k.clone()) {
                let pixels =
                    StripPixels::in_place(grad_output, &strip, tile.columns.start, *zeros.slice(0, filters));
                transform_output_gradient::<V>(&pixels, gradients.at(strip.tiles_before, 0));
                let pixels =
                    StripPixels::in_place(input, &strip, channels.start, *zeros.slice(0, channels.len()));
                transform_input::<V>(&pixels, inputs.at(strip.tiles_before, 0));
            }
            let k_offsets = strided_offsets(buffers.a_k_offsets.slice(0, block.k.len()), inputs.first.pitch);
            let b_k_offsets =
                strided_offsets(buffers.b_k_offsets.slice(0, block.k.len()), gradients.first.pitch);
            for rows in blocks_of(0..channels.len(), CHANNEL_BLOCK) {
                let shape = Shape::new(rows.len(), filters);
                for index in 0..GEMMS {
                    let data = *inputs.matrix(index).at(0, rows.start).data;
                    let a = MatrixA::Indirect(IndirectA { data, row_offsets, k_offsets });
                    let b = PanelsB::row_major::<V>(*gradients.matrix(index).data, b_k_offsets);
                    let store = TileStore::new::<V>(shape, products.matrix(index), Beta::Zero, None);
                    macrokernel::<V, false>(a, b, &store, &no_prefetch);
                }
                add_weight_gradient::<V>(
                    products,
                    shape,
                    buffers.accumulators.at(TAPS * rows.start, 0),
                    self.kernel_rows,
                );
            }
        }
    }
}

/// The estimate for one group, without its stores.
fn kernel_cycles(tiling: &Tiling, lanes: usize) -> f64 {
    // For each vector: an FMA, the transform of a tile of either tensor, and that of a kernel.
    const FMA_CYCLES: f64 = 0.62;
    const TILE_TRANSFORM_CYCLES: f64 = 170.0;
    const KERNEL_TRANSFORM_CYCLES: f64 = 100.0;
    // The fixed cost of a tile in each task.
    const FIXED_CYCLES: f64 = 600.0;

    let (channels, tiles) = (tiling.size.m / TAPS, tiling.size.k as f64);
    let [channel_vectors, filter_vectors] = [channels, tiling.size.n].map(|size| size.div_ceil(lanes) as f64);
    let (down, across) = tiling.tile_counts();
    let each_kernel =
        GEMMS as f64 * tiles * FMA_CYCLES + tiling.k_blocks.count() as f64 * KERNEL_TRANSFORM_CYCLES;
    let each_tile = TILE_TRANSFORM_CYCLES * (channel_vectors * across + filter_vectors * down)
        + FIXED_CYCLES * down * across;
    channels as f64 * filter_vectors * each_kernel + tiles * each_tile
}

impl Algorithm for WinogradWeightGradient {
    fn cycles(&self) -> f64 {
        self.tiling.cycles
    }

    fn workspace_len(&self) -> usize {
        self.tiling.partial_sums_len()
    }

    fn run<V: Vector>(
        &self,
        call: &ProductCall<'_, V::Scalar>,
        _: &[V::Scalar],
        workspace: &mut [V::Scalar],
    ) {
        let transformed_len =
            |columns| Transformed::<V::Scalar>::capacity(Shape::new(self.tiling.k_blocks.size, columns));
        let needs = |tile: Shape| ScratchNeeds {
            accumulators: accumulator_capacity(tile),
            a: transformed_len(tile.rows / TAPS),
            b: transformed_len(tile.columns),
            gathered_rows: 0,
        };
        self.tiling.run::<V>(call, workspace, &needs, &|work, _, buffers| {
            self.compute_tile::<V>(call, work, buffers);
            Some(buffers.accumulators)
        });
    }
}
