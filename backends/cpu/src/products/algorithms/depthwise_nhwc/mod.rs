//! Direct NHWC depthwise convolution and its weight's gradient, for the usual kernel widths and strides. Vectors lie along the
//! channels, as in the [compact layout](super::compact_view), and the input is read where it lies.
//!
//! ```text
//! in parallel, for each tile of output pixels × up to 256 channels
//!     for each strip of 7 neighbouring output pixels of a row
//!         for each 1 or 2 vectors of channels
//!             for each row of the kernel: load its taps, then load each input pixel once and add it to every output that it meets
//! ```
//!
//! A bit mask skips the pixels in the padding; a whole strip tests only those at its two ends. The weight's gradient has the same loops, with the output's gradient in registers and
//! an accumulator for each tap.

mod strip;

use strip::{KernelRow, PixelRun, STRIP, with_row_shape};

use super::{
    algorithm::Algorithm,
    compact_view::{CompactView, block_of_b},
};
use crate::{
    blocking::{Blocks, balanced_size},
    gemm::{
        PrefetchList, accumulator_capacity, max_offset,
        operand::{Location, TensorMatrix},
    },
    matrix::Shape,
    products::{
        call::ProductCall,
        operands::{OperandB, RowsOfB},
        planning::Planning,
        prepack::Prepack,
        tiling::{KBlock, ScratchNeeds, TileBuffers, TileWork, Tiling},
        tuning::{DEPTHWISE_SPLIT_K, KC},
    },
    simd::{MAX_LANES, Vector},
    span::Span,
};

/// The most rows of a kernel, over its height and depth.
const MAX_KERNEL_ROWS: usize = 32;

/// The spatial axis of the width.
const WIDTH: usize = 2;

#[derive(Clone, Debug)]
pub(in crate::products) struct DepthwiseNhwc {
    tiling: Tiling,
    input: TensorMatrix,
    /// The weight, or in the weight's gradient the output's gradient.
    b: OperandB,
    /// The taps of one row of the kernel, and the stride along it.
    taps: usize,
    stride: usize,
    /// From one input pixel to the next.
    pixel_step: Location,
    /// Whether M runs over the taps and K over the output pixels, and not the reverse.
    is_weight_gradient: bool,
}

impl DepthwiseNhwc {
    /// `None` unless there is a kernel for these windows.
    pub(in crate::products) fn new(planning: &Planning<'_>, compact: &CompactView<'_>) -> Option<Self> {
        let (view, size) = (&compact.view, compact.view.size);
        let input = &view.a;
        if !planning.simd.is_native || !input.needs_no_conversion || compact.lane_stride() != 1 {
            return None;
        }
        let is_weight_gradient = size.k > size.m.max(STRIP * STRIP);
        let (outputs, all_taps) =
            if is_weight_gradient { (&input.columns, &input.rows) } else { (&input.rows, &input.columns) };
        let (output_row, tap_row) = (outputs.innermost(), all_taps.innermost());
        // If the innermost taps don't slide along with the outputs, each tap counts as a row of its own.
        let (taps, stride, pixel_step) =
            match [1, 2].into_iter().find(|&stride| tap_row.step.times(stride) == output_row.step) {
                Some(stride) => (tap_row.size, stride, tap_row.step),
                None => (1, 1, output_row.step),
            };
        let tap_count = if is_weight_gradient { size.m } else { size.k };
        // All rows of the kernel must meet the same padding at the left and the right, so that one mask serves them.
        let slides_along_width = pixel_step.offset > 0
            && pixel_step.coordinates[..WIDTH] == [0; 2]
            && pixel_step.coordinates[WIDTH] <= 1
            && !all_taps.moves_along(WIDTH, usize::from(taps > 1));
        let has_kernel = with_row_shape!(taps, stride, |TAPS, STRIDE| TAPS + STRIDE).is_some()
            && (taps > 2 || !is_weight_gradient);
        if !slides_along_width || !has_kernel || output_row.size < 4 || tap_count / taps > MAX_KERNEL_ROWS {
            return None;
        }

        // Tiles and blocks have whole rows of the output, unless those are very long.
        let pixel_multiple = if output_row.size <= 256 { output_row.size } else { STRIP };
        // The taps of a tile's channels stay in the L1.
        let channels = balanced_size(size.n, (3072 / tap_count).clamp(64, 256), 2 * planning.simd.lanes);
        let (mc, m_multiple, max_kc) = match is_weight_gradient {
            true => (size.m, size.m, 4 * KC),
            false => ((65536 / channels.min(size.n)).min(1024), pixel_multiple, size.k),
        };
        let k_blocks = Blocks::balanced(size.k, max_kc, pixel_multiple);
        let mut tiling =
            Tiling::new(view, k_blocks, Shape::new(mc, channels), Shape::new(m_multiple, 2 * MAX_LANES));
        let b = compact.plan_b(planning, &mut tiling, 0.0);
        tiling.split_k(&DEPTHWISE_SPLIT_K);
        Some(Self { tiling, input: input.clone(), b, taps, stride, pixel_step, is_weight_gradient })
    }

    /// The loop over the blocks of K. Gives whether the results are in the output already.
    fn compute_tile<V: Vector>(
        &self,
        call: &ProductCall<'_, V::Scalar>,
        packed: &[V::Scalar],
        work: &TileWork,
        buffers: TileBuffers<'_, V::Scalar>,
    ) -> bool {
        let Some(input) = call.input(&self.input).as_accumulators().filter(|_| V::NATIVE) else {
            unreachable!("it was planned for native vectors of the accumulator's type")
        };
        let (shape, sums) = (work.tile.shape(), buffers.accumulators);
        let mut is_written = false;
        for block in self.tiling.k_blocks_of(work) {
            let b = block_of_b::<V>(&self.b, &self.tiling, call, packed, &block, buffers);
            if self.is_weight_gradient {
                // For accuracy, each further block is summed by itself, in the rows after the tile's.
                let block_sums = sums.at(if block.is_first() { 0 } else { shape.rows }, 0);
                block_sums.clear(shape.rows);
                self.for_each_run::<V>(&block, input, b, &mut |run| {
                    with_row_shape!(self.taps, self.stride, |TAPS, STRIDE| run
                        .add_weight_gradient::<V, TAPS, STRIDE>(block_sums));
                });
                if !block.is_first() {
                    sums.axpby::<V>(shape, 1.0, block_sums, 1.0);
                }
            } else {
                // The kernel prefetches its own loads and stores, so it ignores the list.
                let store = self.tiling.store_for::<V>(
                    call,
                    &block,
                    true,
                    buffers,
                    &mut PrefetchList::new(buffers.prefetch),
                );
                self.for_each_run::<V>(&block, input, b, &mut |run| {
                    with_row_shape!(self.taps, self.stride, |TAPS, STRIDE| run
                        .convolve::<V, TAPS, STRIDE>(&store));
                });
                is_written = store.writes_output();
            }
        }
        is_written
    }

    /// Cuts the output pixels of `block` into runs within one row, checks the bounds of both operands for each, and visits it.
    fn for_each_run<V: Vector>(
        &self,
        block: &KBlock<'_>,
        input: Span<'_, V::Scalar>,
        b: RowsOfB<'_, V::Scalar>,
        visit: &mut dyn FnMut(&PixelRun<'_, V::Scalar>),
    ) {
        let Self { taps, stride, pixel_step, .. } = *self;
        let (tile, channels) = (&block.work.tile, block.work.tile.columns.len());
        // Output pixels × taps.
        let windows = self.input.submatrix(tile.batch, tile.rows.clone(), block.k.clone());
        let windows = if self.is_weight_gradient { windows.transposed() } else { windows };
        let all_taps = windows.columns.range.clone();
        assert!(all_taps.start.is_multiple_of(taps) && all_taps.len().is_multiple_of(taps));
        b.data.pointer(max_offset(b.k_offsets.slice(0, block.k.len())), channels.next_multiple_of(V::LANES));

        let mut row_starts = [Location::default(); MAX_KERNEL_ROWS];
        let row_starts = &mut row_starts[..all_taps.len() / taps];
        for (start, (_, first_tap)) in
            row_starts.iter_mut().zip(windows.columns.map.locations(all_taps).step_by(taps))
        {
            *start = first_tap;
        }
        let bounds = self.input.bounds.unwrap_or([1; 3]);
        let mut kernel_rows = [KernelRow::default(); MAX_KERNEL_ROWS];
        let mut outputs_done = 0;
        for outputs in windows.rows.map.runs(windows.rows.range) {
            let (mut count, mut valid_pixels) = (0, 0..0);
            for (row, &row_start) in row_starts.iter().enumerate() {
                let first_pixel = windows.origin + outputs.start + row_start;
                let valid = first_pixel.unpadded(pixel_step, (outputs.len - 1) * stride + taps, bounds);
                if valid.is_empty() {
                    continue;
                }
                let offset = first_pixel.offset.wrapping_add(tile.columns.start as isize);
                for pixel in [valid.start, valid.end - 1] {
                    input.pointer(offset.wrapping_add(pixel_step.offset * pixel as isize) as usize, channels);
                }
                assert!(count == 0 || valid == valid_pixels, "the rows of a kernel lie below each other");
                kernel_rows[count] = KernelRow { offset, first_tap: row * taps };
                count += 1;
                valid_pixels = valid;
            }
            visit(&PixelRun {
                input,
                kernel_rows: &kernel_rows[..count],
                valid_pixels,
                pixel_stride: pixel_step.offset,
                outputs: outputs_done..outputs_done + outputs.len,
                b,
                channels,
            });
            outputs_done += outputs.len;
        }
    }
}

impl Algorithm for DepthwiseNhwc {
    fn cycles(&self) -> f64 {
        self.tiling.cycles
    }

    fn prepack(&self) -> Option<&Prepack> {
        self.b.prepack.as_ref()
    }

    fn workspace_len(&self) -> usize {
        self.tiling.partial_sums_len()
    }

    fn run<V: Vector>(
        &self,
        call: &ProductCall<'_, V::Scalar>,
        packed: &[V::Scalar],
        workspace: &mut [V::Scalar],
    ) {
        let needs = |tile: Shape| {
            let (b, gathered_rows) =
                self.b.scratch_needs(Shape::new(self.tiling.k_blocks.size, tile.columns));
            let rows = if self.is_weight_gradient { 2 * tile.rows } else { tile.rows };
            ScratchNeeds {
                accumulators: accumulator_capacity(Shape { rows, ..tile }),
                a: 0,
                b,
                gathered_rows,
            }
        };
        self.tiling.run::<V>(call, workspace, &needs, &|work, _, buffers| {
            let is_written = self.compute_tile::<V>(call, packed, work, buffers);
            (!is_written).then_some(buffers.accumulators)
        });
    }
}
