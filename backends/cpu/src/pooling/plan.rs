//! The canonical form of a pooling problem: `images × depth × height × width × channels`.
//!
//! NHWC has that form as it is. NCHW is N·C images of one channel.

use polyop_handle::{DType, Isa, Layout, Result};
use polyop_ops::{
    Operand,
    pooling::{Axis, Geometry},
};

use crate::simd::{self, MAX_LANES};

/// Whether the windows tile the input: the stride is the kernel size, and there is no padding and no remainder.
pub(super) fn is_tiled(axis: &Axis) -> bool {
    *axis == Axis::tiled(axis.output, axis.kernel)
}

/// Whether every window lies wholly in the input.
pub(super) fn is_unpadded(axis: &Axis) -> bool {
    !axis.adaptive && axis.begin == 0 && axis.window(axis.output - 1).taps == axis.kernel
}

/// In a plane of at most this many pixels, a kernel's overhead for each row and each plane is more than the pooling
/// itself.
pub(super) const SMALL_PLANE: usize = 64;

/// From this height on, a window that is one pixel wide is faster as a window along the width.
const TALL_WINDOW: usize = 8;

/// The layout in which the kernel gets its tensors. The planner stages any that the caller has otherwise.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Order {
    Nchw,
    Nhwc,
    /// N and C are innermost, and serve as the channels of one image.
    Hwnc,
}

#[derive(Clone, Debug)]
pub(super) struct Plan {
    pub isa: Isa,
    /// The dtype in which the kernel gets its tensors.
    pub dtype: DType,
    pub geometry: Geometry,
    pub images: usize,
    pub channels: usize,
    order: Order,
}

impl Plan {
    /// It takes the layout of the first of `tensors` whose NCHW and NHWC layouts differ.
    pub(super) fn new(isa: Isa, mut geometry: Geometry, tensors: [&Operand; 2]) -> Result<Self> {
        let unambiguous =
            tensors.into_iter().find(|tensor| tensor.to_contiguous() != tensor.to_channels_last());
        let like = unambiguous.map(|tensor| Geometry::layout_like(tensor, tensor.shape())).transpose()?;
        let channels_last = like.is_none_or(|layout| !layout.is_contiguous());
        let (batch, channels) = (geometry.batch, geometry.channels);
        let (images, channels) = if channels_last { (batch, channels) } else { (batch * channels, 1) };

        // Global windows, and adaptive ones that divide the input evenly, are ordinary windows that tile it.
        for axis in &mut geometry.axes {
            let covers_all =
                axis.output == 1 && (axis.begin, axis.kernel, axis.dilation) == (0, axis.input, 1);
            if covers_all || (axis.adaptive && axis.input.is_multiple_of(axis.output)) {
                *axis = Axis::tiled(axis.output, axis.input / axis.output);
            }
        }
        // A width of 1 leaves nothing to vectorize along, so the height takes its place.
        for _ in 0..2 {
            if geometry.axes[2] == Axis::tiled(1, 1) {
                geometry.axes.rotate_right(1);
            }
        }
        // A window over whole rows is contiguous, so it becomes one window along the width.
        let is_whole = |axis: &Axis| *axis == Axis::tiled(1, axis.input);
        for outer in [1, 0] {
            if geometry.axes[outer..].iter().all(is_whole) {
                geometry.axes[2] = Axis::tiled(1, geometry.axes[outer].input * geometry.axes[2].input);
                geometry.axes[outer] = Axis::tiled(1, 1);
            }
        }
        Ok(Self {
            isa,
            dtype: simd::storage_dtype(isa, tensors[0].dtype()),
            geometry,
            images,
            channels,
            order: if channels_last { Order::Nhwc } else { Order::Nchw },
        })
    }

    /// Merges dimensions, so that kernels get longer rows. That changes the offsets within a plane, so it can't be
    /// used with indices.
    pub(super) fn merge_dimensions(&mut self) {
        const UNIT: Axis = Axis::tiled(1, 1);
        let is_unpooled = |axis: &Axis| *axis == Axis::tiled(axis.input, 1);
        // Under tall windows that are one pixel wide, the pixels of a row are more channels.
        if is_unpooled(self.width()) && self.max_taps()[1] >= TALL_WINDOW {
            let [depth, height, width] = self.geometry.axes;
            self.channels *= width.input;
            self.geometry.axes = [UNIT, depth, height];
        }
        // Rows that are pooled each by itself are more images. If windows tile them, all images are one long row.
        let [depth, height, width] = &mut self.geometry.axes;
        if is_unpooled(depth) && is_unpooled(height) && is_tiled(width) {
            let rows = std::mem::replace(&mut self.images, 1) * depth.input * height.input;
            self.geometry.axes = [UNIT, UNIT, Axis::tiled(width.output * rows, width.kernel)];
        }
    }

    /// Whether there are many small planes, and too few channels to fill a vector.
    pub(super) fn has_small_planes(&self) -> bool {
        let [input, output] = [self.geometry.input_plane(), self.geometry.output_plane()];
        self.channels < MAX_LANES / 2 && self.images >= MAX_LANES && input.max(output) <= SMALL_PLANE
    }

    /// Switches to the HWNC layout, in which each lane of a vector has a plane of its own.
    pub(super) fn interleave_planes(&mut self) {
        self.channels *= std::mem::replace(&mut self.images, 1);
        self.order = Order::Hwnc;
    }

    pub(super) fn layout_of(&self, tensor: &Layout) -> Layout {
        match self.order {
            Order::Nchw => tensor.to_contiguous(),
            Order::Nhwc => tensor.to_channels_last(),
            Order::Hwnc => {
                let rotated = |layout: &Layout, by: usize| {
                    let order = Vec::from_iter((0..layout.rank()).map(|dim| (dim + by) % layout.rank()));
                    layout.permuted(&order).expect("a rotation is a permutation")
                };
                rotated(&rotated(tensor, 2).to_contiguous(), tensor.rank() - 2)
            }
        }
    }

    #[inline(always)]
    pub(super) fn width(&self) -> &Axis {
        &self.geometry.axes[2]
    }

    /// The most taps that a window has inside the input, along each axis.
    pub(super) fn max_taps(&self) -> [usize; 3] {
        self.geometry.axes.map(|axis| if axis.adaptive { axis.span() } else { axis.kernel }.min(axis.input))
    }

    /// Whether the argmax kernels need f64 lanes. They keep the offset from a window's first tap as a float, and
    /// f32 is exact only up to 2²⁴.
    pub(super) fn offsets_need_f64(&self) -> bool {
        let [depth, height, width] = self.geometry.axes;
        let rows = (depth.span().min(depth.input) - 1) * height.input + height.span().min(height.input) - 1;
        rows * width.input
            + width.span()
            + width.begin
            + width.output.saturating_sub(1).min(MAX_LANES) * width.stride
            >= 1 << 24
    }
}
