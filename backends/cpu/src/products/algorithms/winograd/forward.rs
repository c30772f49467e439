//! Winograd's convolution: 36 GEMMs of tiles × channels × filters, between the transforms of the input and of the output.
//!
//! The three stages are fused, so that the transformed data stays in a task's L2.
//!
//! ```text
//! in parallel, for each group × block of up to 48 tiles × share of the filters
//!     for each strip of tiles: transform its input, where it lies if that is NHWC and otherwise from a copy
//!     for each block of filters
//!         36 GEMMs with the transformed weights; or for each block of channels, transform the weights and then run 36 GEMMs
//!         for each strip: transform back, through the fused epilogue if there is one
//! ```

use std::ops::Range;

use polyop_ops::products::{Mode, Role};

use super::{
    tiles::{Convolution, INPUT_SIDE, MAX_STRIP_TILES, OUTPUT_SIDE, Strip, StripPixels, TileGrid},
    transforms::{GEMMS, OutputRow, TAPS, Transformed, compact_layout, transform_input, transform_output},
    weights::{CHANNEL_BLOCK, Panel, WeightLayout},
};
use crate::{
    blocking::{balanced_size, blocks_of, nth_block},
    gemm::{
        Beta, MR, OutputMatrices, PanelsB, PrefetchList, Tile, TileStore, accumulator_capacity,
        epilogue_capacity, gemm, nr,
        operand::{TensorMatrix, gather, gather_capacity},
        strided_offsets,
    },
    matrix::{MatrixMut, Shape, padded_pitch},
    products::{
        algorithms::algorithm::Algorithm,
        call::ProductCall,
        planning::Planning,
        prepack::{PackedFormat, PackedIn, PackedKey, Prepack, WinogradFormat},
    },
    scratch::Scratch,
    simd::Vector,
    span::{Span, SpanMut},
};

/// With more channels, even a few transformed tiles would not stay in the L2.
const MAX_CHANNELS: usize = 2048;

/// The largest MC and NC of the GEMMs.
const MAX_TILES: usize = 48;
const MAX_FILTERS: usize = 256;

/// Transformed weights are four times as large as the weights. More than this many kernels would not stay in the LLC, so if few
/// tasks need them, each transforms a block at a time into its L2.
const MAX_KERNELS_IN_WORKSPACE: usize = 256 * 256;

/// The filters of a block that a task transforms by itself.
const FILTERS_TRANSFORMED_TOGETHER: usize = 64;

/// The pixels of the longest row of a strip.
const MAX_STRIP_WIDTH: usize = MAX_STRIP_TILES * OUTPUT_SIDE;

#[derive(Clone, Debug)]
pub(in crate::products) struct Winograd {
    /// See [`Convolution::input`].
    input: TensorMatrix,
    weights: Prepack,
    layout: WeightLayout,
    /// Pixels × filters, with the same batch as the input.
    output: OutputMatrices,
    grid: TileGrid,
    cycles: f64,
}

/// One task's scratch memory for the pixels of a strip.
#[derive(Clone, Copy)]
struct StripBuffers<'a, S> {
    /// A copy of the input, and later the results before their epilogue.
    pixels: SpanMut<'a, S>,
    spare: SpanMut<'a, S>,
    /// One for each channel.
    zeros: Span<'a, S>,
    out_row_offsets: SpanMut<'a, usize>,
}

/// Planning.
impl Winograd {
    pub(in crate::products) fn new(planning: &Planning<'_>) -> Option<Self> {
        let (product, simd) = (planning.product, planning.simd);
        let convolution = Convolution::new(planning, &product.m, &product.k)?;
        let Convolution { channels, taps: [across, down], grid, .. } = convolution;
        if channels.size > MAX_CHANNELS {
            return None;
        }
        let (groups, filters) = (Mode::volume(&product.batch), product.n.size);
        let is_constant = planning.spec(Role::B).is_some_and(|spec| spec.is_constant());
        let is_transformed = is_constant
            || grid.len() > 2 * MAX_TILES
            || groups * channels.size * filters <= MAX_KERNELS_IN_WORKSPACE;
        let max_width = if is_transformed { simd.nr } else { FILTERS_TRANSFORMED_TOGETHER };
        let format = WinogradFormat {
            panel_width: max_width.min(filters.next_multiple_of(simd.lanes)),
            is_transformed,
        };
        let layout = WeightLayout { groups, channels: channels.size, filters, format };
        let matrix = planning.matrix(Role::B, &product.batch, &[product.n], &[across, down, channels]);
        let mut plan = Self {
            input: convolution.input(planning),
            weights: Prepack {
                key: PackedKey { matrix, format: PackedFormat::Winograd(format) },
                place: if is_constant { PackedIn::Constant } else { PackedIn::Workspace },
                len: layout.len(),
            },
            layout,
            output: planning.output(&convolution.batch, &convolution.pixels, &[product.n]),
            grid,
            cycles: 0.0,
        };
        plan.cycles = plan.estimate(simd.lanes);
        Some(plan)
    }

    fn reads_input_in_place(&self) -> bool {
        self.input.needs_no_conversion && self.input.columns.is_contiguous()
    }

    fn estimate(&self, lanes: usize) -> f64 {
        // For each transformed weight: an FMA with one tile, and the least time that reading it takes.
        const FMA_CYCLES: f64 = 0.58;
        const READ_CYCLES: f64 = 0.6;
        // The transforms of one vector of kernels, of input tiles and of output tiles, and the fixed cost of a tile.
        const WEIGHT_TRANSFORM_CYCLES: f64 = 70.0;
        const INPUT_TRANSFORM_CYCLES: f64 = 150.0;
        const OUTPUT_TRANSFORM_CYCLES: f64 = 120.0;
        const FIXED_CYCLES: f64 = 500.0;
        // A tile copies its 16 pixels and its share of the strip's halo, and the store of a GEMM costs as much as 8 more channels.
        const COPIED_PIXELS: f64 = 30.0;
        const STORE_CHANNELS: f64 = 8.0;

        let WeightLayout { groups, channels, filters, format } = self.layout;
        let [channels, filters] = [channels, filters].map(|size| size.next_multiple_of(lanes) as f64);
        let (tiles, lanes) = (self.grid.len() as f64, lanes as f64);
        let packing = match self.weights.place {
            PackedIn::Constant => 0.0,
            PackedIn::Workspace => TAPS as f64 * self.weights.key.matrix.transposed_copy_cycles(),
        };
        let multiplying = GEMMS as f64 * tiles * FMA_CYCLES / lanes;
        let each_kernel = match (format.is_transformed, self.weights.place) {
            (true, PackedIn::Constant) => multiplying.max(GEMMS as f64 * READ_CYCLES),
            _ => multiplying + WEIGHT_TRANSFORM_CYCLES / lanes + packing,
        };
        let copying =
            if self.reads_input_in_place() { 0.0 } else { COPIED_PIXELS * self.input.copy_cycles() };
        let each_tile = channels * (copying + INPUT_TRANSFORM_CYCLES / lanes)
            + filters * (16.0 * self.output.out.copy_cycles() + OUTPUT_TRANSFORM_CYCLES / lanes);
        groups as f64
            * ((channels + STORE_CHANNELS) * filters * each_kernel + tiles * (each_tile + FIXED_CYCLES))
    }

    /// The tiles × the filters of a task, which change no result.
    fn task_shape(&self, threads: usize) -> Shape {
        let WeightLayout { groups, filters, format, .. } = self.layout;
        let tiles = self.grid.len();
        let fewest_blocks = tiles.div_ceil(MAX_TILES);
        // Threads that would be idle share the filters, though each of them then transforms the same input.
        let shares = threads.div_ceil(groups * fewest_blocks).min(filters.div_ceil(format.panel_width));
        let blocks = (groups * shares * fewest_blocks).next_multiple_of(threads).div_ceil(groups * shares);
        Shape::new(
            tiles.div_ceil(blocks).max(MR - 2).min(tiles),
            balanced_size(filters, filters.div_ceil(shares), format.panel_width),
        )
    }
}

/// Running.
impl Winograd {
    /// The 6 input rows of a strip.
    fn input_pixels<'a, V: Vector>(
        &self,
        call: &'a ProductCall<'_, V::Scalar>,
        strip: &Strip,
        buffers: StripBuffers<'a, V::Scalar>,
    ) -> StripPixels<'a, V::Scalar, INPUT_SIDE> {
        let (plane, channels) = (self.grid.input_plane(), self.layout.channels);
        if let Some(tensor) =
            call.input(&self.input).as_accumulators().filter(|_| self.reads_input_in_place())
        {
            return StripPixels::in_place((tensor, &self.input, plane), strip, 0, buffers.zeros);
        }
        let (copy, width) = (MatrixMut::new(buffers.pixels, channels), strip.width(INPUT_SIDE));
        // Whole rows are consecutive pixels, and so one block.
        for rows in blocks_of(0..INPUT_SIDE, if width == plane.columns { INPUT_SIDE } else { 1 }) {
            let first = (strip.top + rows.start) * plane.columns + strip.columns.start;
            let source = self.input.submatrix(strip.image, first..first + rows.len() * width, 0..channels);
            gather::<V>(&call.tensors, source, copy.at(rows.start * width, 0), buffers.spare);
        }
        StripPixels::copied(copy.as_ref(), strip, buffers.zeros)
    }

    /// The 36 GEMMs of `shape`, with the transformed weights from `first` on in `packed`.
    fn multiply<V: Vector>(
        &self,
        inputs: Transformed<'_, V::Scalar>,
        (packed, first): (Span<'_, V::Scalar>, usize),
        products: Transformed<'_, V::Scalar>,
        shape: Shape,
    ) {
        let mut tables = Scratch::take();
        let [addresses, k_offsets] = tables.spans([1, self.layout.channels]);
        let (no_prefetch, width) = (PrefetchList::new(addresses), self.layout.format.panel_width);
        let k_offsets = strided_offsets(k_offsets, width);
        let offset = |index: usize| first + index % GEMMS * self.layout.matrix_stride();
        for index in 0..GEMMS {
            let b = panels::<V>(packed, [offset(index), offset(index + 1)], k_offsets, width);
            gemm::<V>(
                inputs.matrix(index).as_ref(),
                b,
                Beta::Zero,
                products.matrix(index),
                shape,
                &no_prefetch,
            );
        }
    }

    /// As [`Self::multiply`], for one panel of weights that are not transformed yet.
    fn transform_and_multiply<V: Vector>(
        &self,
        inputs: Transformed<'_, V::Scalar>,
        panel: &Panel<'_, '_, V::Scalar>,
        products: Transformed<'_, V::Scalar>,
        shape: Shape,
    ) {
        let (width, kc) = (self.layout.format.panel_width, CHANNEL_BLOCK);
        let (mut scratch, mut tables) = (Scratch::take(), Scratch::take());
        let matrix_stride = compact_layout(Shape::new(kc, width)).1;
        let [weights] = scratch.spans([GEMMS * matrix_stride]);
        let weights = Transformed { first: MatrixMut { data: weights, pitch: width }, matrix_stride };
        let [addresses, k_offsets] = tables.spans([1, kc]);
        let no_prefetch = PrefetchList::new(addresses);
        for block in blocks_of(0..self.layout.channels, kc) {
            panel.transform::<V>(block.clone(), weights);
            let k_offsets = strided_offsets(k_offsets.slice(0, block.len()), width);
            let beta = if block.start == 0 { Beta::Zero } else { Beta::One };
            for index in 0..GEMMS {
                let offsets = [index, (index + 1) % GEMMS].map(|index| index * matrix_stride);
                let b = panels::<V>(*weights.first.data, offsets, k_offsets, width);
                let a = inputs.matrix(index).at(0, block.start).as_ref();
                gemm::<V>(a, b, beta, products.matrix(index), shape, &no_prefetch);
            }
        }
    }

    /// Transforms the `products` of a strip back, and takes those pixels that lie within the plane through the epilogue.
    fn write_output<V: Vector>(
        &self,
        call: &ProductCall<'_, V::Scalar>,
        products: Transformed<'_, V::Scalar>,
        (strip, filters): (&Strip, &Range<usize>),
        buffers: StripBuffers<'_, V::Scalar>,
    ) {
        let (plane, width) = (self.grid.plane, strip.columns.len());
        // An epilogue may overwrite some elements after its block, so the blocks lie apart.
        let sums_of = |rows: &Range<usize>| {
            MatrixMut::new(buffers.pixels, filters.len())
                .at(0, rows.start * accumulator_capacity(Shape::new(width, filters.len())))
        };
        // Whole rows are consecutive pixels, and so one block.
        let blocks = || {
            let height = OUTPUT_SIDE.min(plane.rows - strip.top);
            blocks_of(0..height, if width == plane.columns { height } else { 1 }).map(|rows| {
                let first = (strip.top + rows.start) * plane.columns + strip.columns.start;
                let pixels = first..first + rows.len() * width;
                (rows, Tile { batch: strip.image, rows: pixels, columns: filters.clone() })
            })
        };
        let mut destinations = [None; OUTPUT_SIDE];
        for (rows, tile) in blocks() {
            let bias_len = buffers.spare.len() / OUTPUT_SIDE;
            let bias = buffers.spare.slice(rows.start * bias_len, rows.len() * bias_len);
            let table = buffers.out_row_offsets.slice(rows.start * width, tile.rows.len());
            let fused = call.epilogue.fused::<V>(&call.tensors, &self.output, &tile, bias, table);
            let store = TileStore::new::<V>(tile.shape(), sums_of(&rows), Beta::Zero, fused);
            for row in rows.clone() {
                destinations[row] = Some(OutputRow { store, first: (row - rows.start) * width });
            }
        }
        transform_output::<V>(products, &destinations, Shape::new(width, filters.len()));
        for (rows, tile) in blocks() {
            if destinations[rows.start].is_some_and(|row| row.store.writes_output()) {
                call.epilogue.finish_fused::<V>(&call.tensors, &self.output, &tile);
            } else {
                call.run_epilogue::<V>(&self.output, &tile, sums_of(&rows), buffers.spare);
            }
        }
    }
}

/// The panels at the first of `offsets`, which are `width` wide. Those at the second will be read next. Unless the width is NR,
/// there is only one.
fn panels<'a, V: Vector>(
    data: Span<'a, V::Scalar>,
    [offset, next_offset]: [usize; 2],
    k_offsets: Span<'a, usize>,
    width: usize,
) -> PanelsB<'a, V::Scalar> {
    match width == nr::<V>() {
        true => PanelsB::packed::<V>(data, offset, next_offset, k_offsets),
        false => PanelsB::row_major::<V>(data.slice(offset, data.len() - offset), k_offsets),
    }
}

impl Algorithm for Winograd {
    fn cycles(&self) -> f64 {
        self.cycles
    }

    fn prepack(&self) -> Option<&Prepack> {
        Some(&self.weights)
    }

    fn pack<V: Vector>(&self, call: &ProductCall<'_, V::Scalar>, packed: &mut [V::Scalar]) -> bool {
        self.layout.pack::<V>(call, &self.weights.key.matrix, packed)
    }

    fn run<V: Vector>(&self, call: &ProductCall<'_, V::Scalar>, packed: &[V::Scalar], _: &mut [V::Scalar]) {
        let WeightLayout { groups, channels, filters, format } = self.layout;
        let task = self.task_shape(call.team.size());
        let (tile_blocks, shares) = (self.grid.len().div_ceil(task.rows), filters.div_ceil(task.columns));
        let max_nc = if format.is_transformed { MAX_FILTERS } else { format.panel_width };
        let nc = balanced_size(task.columns, max_nc, format.panel_width);

        // If each GEMM is the only reader of its A, the next GEMM writes its result over that. It halves what the L2 has to hold.
        let overwrites_inputs = format.is_transformed && nc >= task.columns;
        let [input_shape, product_shape] = match overwrites_inputs {
            true => [Shape::new(task.rows, channels.max(nc)); 2],
            false => [channels, nc].map(|columns| Shape::new(task.rows, columns)),
        };
        let input_start = compact_layout(product_shape).1 * if overwrites_inputs { 1 } else { GEMMS };
        let transformed_len = input_start + Transformed::<V::Scalar>::capacity(input_shape);

        let copied_pixels = if self.reads_input_in_place() { 0 } else { INPUT_SIDE * (MAX_STRIP_WIDTH + 2) };
        let strip_shape = Shape::new(OUTPUT_SIDE * MAX_STRIP_WIDTH, nc);
        let pixels_len = ((copied_pixels + 4) * padded_pitch(channels))
            .max(OUTPUT_SIDE * accumulator_capacity(Shape::new(MAX_STRIP_WIDTH, nc)));
        let spare_len = epilogue_capacity(strip_shape).max(gather_capacity(copied_pixels));

        call.team.for_each(groups * tile_blocks * shares, &|index| {
            let group = index / shares / tile_blocks;
            let tiles = nth_block(self.grid.len(), task.rows, index / shares % tile_blocks);
            let (mut scratch, mut tables) = (Scratch::take(), Scratch::take());
            let [transformed, pixels, spare, zeros] =
                scratch.spans([transformed_len, pixels_len, spare_len, channels]);
            let [out_row_offsets] = tables.spans([strip_shape.rows]);
            zeros.fill_zeros();
            let buffers = StripBuffers { pixels, spare, zeros: *zeros, out_row_offsets };
            let inputs = Transformed::new(transformed, input_shape).at(0, input_start);
            let products = Transformed::new(transformed, product_shape);

            for strip in self.grid.strips(group, tiles.clone()) {
                transform_input::<V>(
                    &self.input_pixels::<V>(call, &strip, buffers),
                    inputs.at(strip.tiles_before, 0),
                );
            }
            for filters in blocks_of(nth_block(filters, task.columns, index % shares), nc) {
                let shape = Shape::new(tiles.len(), filters.len());
                if format.is_transformed {
                    self.multiply::<V>(
                        inputs,
                        (Span::new(packed), self.layout.offset(group, filters.start)),
                        products,
                        shape,
                    );
                } else {
                    let panel =
                        Panel { call, weights: &self.weights.key.matrix, group, filters: filters.clone() };
                    self.transform_and_multiply::<V>(inputs, &panel, products, shape);
                }
                for strip in self.grid.strips(group, tiles.clone()) {
                    self.write_output::<V>(
                        call,
                        products.at(strip.tiles_before, 0),
                        (&strip, &filters),
                        buffers,
                    );
                }
            }
        });
    }
}
