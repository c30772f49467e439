//! A 2-d convolution with its vectors along the pixels, as the two direct NCHW algorithms see it: M runs over the filters, N over the
//! pixels of one output plane, and K over input planes × taps. Images, groups and a third spatial dimension are the batch.

use polyop_ops::products::{Mode, Product, Role};

use crate::{
    blocking::{Blocks, balanced_size},
    gemm::{
        MR, Tile, accumulator_capacity,
        operand::{IndexMap, Location, TensorMatrix},
    },
    matrix::{Shape, padded_pitch},
    products::{
        planning::{ModeOrder, Planning},
        prepack::{PackedIn, Prepack},
        tiling::{ScratchNeeds, Tiling},
        tuning::{KC, PACKED_READ_CYCLES, PACKING_CYCLES},
    },
};

/// The most filters of a tile.
pub(super) const MAX_FILTERS: usize = 192;

/// Longer rows of the output each count as a plane of their own.
const MAX_WIDTH: usize = 1024;

/// The windows along the height or the width.
#[derive(Clone, Copy, Debug)]
pub(super) struct WindowAxis {
    pub taps: usize,
    pub stride: usize,
    pub dilation: usize,
    /// From one input pixel to the next.
    pub step: Location,
}

impl WindowAxis {
    /// `None` if M does not slide along this spatial axis, or if the halo of a tile would be too large.
    fn of(product: &Product, axis: usize) -> Option<Self> {
        let (outputs, taps) = (product.m.spatial[axis], product.k.spatial[axis]);
        let [stride, dilation] = [outputs, taps].map(|mode| mode.steps[axis].max(1) as usize);
        let slides = product.tensors[Role::A].is_some() && (outputs.size == 1 || outputs.steps[axis] > 0);
        let step = Location {
            offset: product.axes[axis].stride,
            coordinates: std::array::from_fn(|other| (other == axis).into()),
        };
        (slides && stride <= 4 && taps.size <= 32 && dilation <= 64).then_some(Self {
            taps: taps.size,
            stride,
            dilation,
            step,
        })
    }

    /// How many phases the input is split into. Phase `p` has the pixels `p`, `p + stride`, `p + 2·stride` and so on.
    pub(super) fn phases(self) -> usize {
        self.stride.min((self.taps - 1) * self.dilation + 1)
    }

    /// The pixels of one phase that `outputs` neighbouring outputs read.
    fn input_len(self, outputs: usize) -> usize {
        outputs + (self.taps - 1) * self.dilation / self.stride
    }

    /// For each tap: the phase that it reads, and its shift within that phase.
    pub(super) fn phases_and_shifts(self) -> impl Iterator<Item = (usize, usize)> {
        (0..self.taps).map(move |tap| (tap * self.dilation % self.stride, tap * self.dilation / self.stride))
    }

    /// An endless mode that goes through one phase.
    fn mode(self) -> Mode {
        let Location { offset, coordinates } = self.step.times(self.stride);
        Mode { steps: coordinates, ..Mode::new(u32::MAX as usize, [(Role::A, offset)]) }
    }
}

/// The sizes of a tile of pixels, and of the input under it.
#[derive(Clone, Copy)]
pub(super) struct PixelTile {
    pub output: Shape,
    /// One phase of one input plane, with its halo.
    pub input: Shape,
    pub phases: usize,
}

impl PixelTile {
    /// The elements of all phases of one input plane.
    pub(super) fn plane_len(self) -> usize {
        self.phases * self.input.rows * self.input.columns
    }

    /// The outputs if their rows are as long as the input's, so that a tap is one shift of the flattened tile.
    pub(super) fn flat_len(self) -> usize {
        (self.output.rows - 1) * self.input.columns + self.output.columns
    }
}

#[derive(Clone, Debug)]
pub(in crate::products) struct NchwView {
    pub(super) tiling: Tiling,
    /// The first phase of the first input plane, as rows × columns of pixels, with padding all around.
    pub(super) input: TensorMatrix,
    /// The input planes that add to one output plane.
    pub(super) planes: IndexMap,
    /// Row-major, filters × K.
    pub(super) weights: Prepack,
    pub(super) down: WindowAxis,
    pub(super) across: WindowAxis,
    /// The pixels of an output row. A tile has whole rows, unless the plane has only one.
    pub(super) width: usize,
    /// The pixels of the largest tile.
    pub(super) tile_pixels: usize,
    /// How many consecutive products of the batch have the same filters, and how many groups of filters there are.
    planes_per_group: usize,
    groups: usize,
}

impl NchwView {
    pub(in crate::products) fn new(planning: &Planning<'_>) -> Option<Self> {
        let product = planning.product;
        let (down, across) = (WindowAxis::of(product, 1)?, WindowAxis::of(product, 2)?);
        let [images, depth, height, width] = product.m.modes();
        let (long_rows, height) =
            if width.size > MAX_WIDTH { (height, Mode::UNIT) } else { (Mode::UNIT, height) };
        let batch = [&[long_rows, depth], &product.batch[..], &[images]].concat();
        let [channels, kernel_depth, kernel_height, kernel_width] = product.k.modes();
        let k = [kernel_width, kernel_height, kernel_depth, channels];
        let view = planning
            .view(ModeOrder { batch: &batch, m: &[width, height], n: &[product.n], k: &k })
            .transposed();
        let filters = [&[product.n], &product.batch[..]].concat();
        let weights = Prepack::row_major(planning, planning.matrix(Role::B, &[], &filters, &k), true)?;

        let size = view.size;
        // A tile's accumulators take about 128 KiB.
        let max_pixels = (32768 / size.m).clamp(256, 4096);
        let pixel_multiple = if width.size < size.n { width.size } else { planning.simd.nr };
        let k_blocks = Blocks::balanced(size.k, KC, down.taps * across.taps);
        Some(Self {
            tiling: Tiling::new(
                &view,
                k_blocks,
                Shape::new(MAX_FILTERS, max_pixels),
                Shape::new(MR, pixel_multiple),
            ),
            input: planning.checked_a(&batch, &[down.mode()], &[across.mode()]),
            planes: planning.checked_a(&[], &[kernel_depth, channels], &[]).rows,
            weights,
            down,
            across,
            width: width.size,
            tile_pixels: balanced_size(size.n, max_pixels, if height.size > 1 { width.size } else { 1 }),
            planes_per_group: long_rows.size * depth.size,
            groups: Mode::volume(&product.batch),
        })
    }

    pub(super) fn taps(&self) -> usize {
        self.down.taps * self.across.taps
    }

    pub(super) fn pixel_tile(&self, pixels: usize) -> PixelTile {
        let output = Shape::new(pixels.div_ceil(self.width), pixels.min(self.width));
        let input = Shape::new(self.down.input_len(output.rows), self.across.input_len(output.columns));
        PixelTile { output, input, phases: self.down.phases() * self.across.phases() }
    }

    /// Sets the estimate, from the cycles of one tile of [`Self::tile_pixels`] pixels and all filters.
    pub(super) fn set_tile_cycles(&mut self, cycles: f64) {
        let size = self.tiling.size;
        let each_weight = match self.weights.place {
            PackedIn::Workspace => self.weights.key.matrix.copy_cycles() + PACKING_CYCLES,
            PackedIn::Constant => PACKED_READ_CYCLES,
        };
        let weights = each_weight * self.weights.len as f64 / size.batch as f64;
        self.tiling.set_cycles(cycles * size.n.div_ceil(self.tile_pixels) as f64 + weights, false);
    }

    /// Where the weights of a tile's first filter start.
    pub(super) fn weights_offset(&self, tile: &Tile) -> usize {
        let group = tile.batch / self.planes_per_group % self.groups;
        (group * self.tiling.size.m + tile.rows.start) * self.tiling.size.k
    }

    /// The buffer of A holds the input planes of one block of K, with the further rows that a gather may overwrite. Afterwards it
    /// may hold the tile's results.
    pub(super) fn scratch_needs(&self, tile: Shape) -> ScratchNeeds {
        let (pixels, planes) = (self.pixel_tile(tile.columns), self.tiling.k_blocks.size / self.taps());
        ScratchNeeds {
            accumulators: accumulator_capacity(Shape::new(tile.rows, pixels.flat_len())),
            a: ((planes + 4) * padded_pitch(pixels.plane_len())).max(accumulator_capacity(tile)),
            b: 0,
            gathered_rows: planes,
        }
    }
}
