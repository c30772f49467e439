//! The 4 × 4 tiles of a convolution's output, and the pixels that each of them reads.

use std::ops::Range;

use polyop_ops::products::{Mode, ModeGroup};

use crate::{
    gemm::operand::TensorMatrix,
    matrix::{MatrixRef, Shape},
    products::planning::Planning,
    span::Span,
};

/// The side of a tile of the output, and that of the input which it reads.
pub(super) const OUTPUT_SIDE: usize = 4;
pub(super) const INPUT_SIDE: usize = 6;

/// The most tiles of a strip, which bounds the scratch memory for its pixels.
pub(super) const MAX_STRIP_TILES: usize = 16;

/// The modes of a 3 × 3 convolution of stride and dilation 1.
pub(super) struct Convolution {
    /// The images, with the depth of a 3-d convolution, and then the groups.
    pub batch: Vec<Mode>,
    /// The width and the height.
    pub pixels: [Mode; 2],
    pub taps: [Mode; 2],
    pub channels: Mode,
    pub grid: TileGrid,
}

impl Convolution {
    /// `None` for any other geometry. `windows` and `kernel` are the product's M and K, or for the weight's gradient its K and M.
    pub(super) fn new(planning: &Planning<'_>, windows: &ModeGroup, kernel: &ModeGroup) -> Option<Self> {
        let [images, depth, height, width] = windows.modes();
        let [channels, kernel_depth, kernel_height, kernel_width] = kernel.modes();
        let has_unit_steps =
            |axis: usize| kernel.spatial[axis].steps[axis] == 1 && windows.spatial[axis].steps[axis] <= 1;
        let is_3x3 = [kernel_depth.size, kernel_height.size, kernel_width.size] == [1, 3, 3];
        (is_3x3 && has_unit_steps(1) && has_unit_steps(2) && channels.size > 0).then(|| Self {
            batch: [&[depth, images], &planning.product.batch[..]].concat(),
            pixels: [width, height],
            taps: [kernel_width, kernel_height],
            channels,
            grid: TileGrid { images: images.size * depth.size, plane: Shape::new(height.size, width.size) },
        })
    }

    /// The input as pixels × channels, with a matrix for each image of each group, over [`TileGrid::input_plane`].
    pub(super) fn input(&self, planning: &Planning<'_>) -> TensorMatrix {
        let ([across, down], plane) = (self.taps, self.grid.input_plane());
        let pixels = [Mode { size: plane.columns, ..across }, Mode { size: plane.rows, ..down }];
        planning.checked_a(&self.batch, &pixels, &[self.channels])
    }
}

/// The tiles of one group. They are numbered along each row of each image.
#[derive(Clone, Copy, Debug)]
pub(super) struct TileGrid {
    pub images: usize,
    /// The height and width of the output.
    pub plane: Shape,
}

impl TileGrid {
    /// How many tiles an image has, down and across.
    pub(super) fn per_image(self) -> Shape {
        Shape::new(self.plane.rows.div_ceil(OUTPUT_SIDE), self.plane.columns.div_ceil(OUTPUT_SIDE))
    }

    pub(super) fn len(self) -> usize {
        self.images * self.per_image().rows * self.per_image().columns
    }

    /// The plane that whole tiles read, with its padding.
    pub(super) fn input_plane(self) -> Shape {
        let side = |tiles: usize| (tiles - 1) * OUTPUT_SIDE + INPUT_SIDE;
        Shape::new(side(self.per_image().rows), side(self.per_image().columns))
    }

    /// Some `tiles` of `group`, cut at the end of each row.
    pub(super) fn strips(self, group: usize, tiles: Range<usize>) -> impl Iterator<Item = Strip> {
        let (Shape { rows: down, columns: across }, mut next) = (self.per_image(), tiles.start);
        std::iter::from_fn(move || {
            let (row, column) = (next / across, next % across);
            let count = (tiles.end - next).min(across - column).min(MAX_STRIP_TILES);
            let strip = Strip {
                image: group * self.images + row / down,
                top: row % down * OUTPUT_SIDE,
                columns: column * OUTPUT_SIDE..self.plane.columns.min((column + count) * OUTPUT_SIDE),
                tiles_before: next - tiles.start,
            };
            next += count;
            (count > 0).then_some(strip)
        })
    }
}

/// Some tiles side by side, in one image.
pub(super) struct Strip {
    /// The index in the batch of the matrices.
    pub image: usize,
    /// Its first row and its columns, in pixels of the output.
    pub top: usize,
    pub columns: Range<usize>,
    /// How many tiles the earlier strips of its range have.
    pub tiles_before: usize,
}

impl Strip {
    pub(super) fn tiles(&self) -> usize {
        self.columns.len().div_ceil(OUTPUT_SIDE)
    }

    /// The columns that its tiles cover, if each has a side of `side`.
    pub(super) fn width(&self, side: usize) -> usize {
        (self.tiles() - 1) * OUTPUT_SIDE + side
    }
}

/// The `SIDE` rows of NHWC pixels under a strip. Each has been checked to have [`Self::channels`] elements.
pub(super) struct StripPixels<'a, S, const SIDE: usize> {
    /// For each row, the address that its first pixel has or would have, and the pixels that are not padding.
    rows: [(*const S, Range<usize>); SIDE],
    pixel_stride: isize,
    /// What a pixel in the padding reads.
    zeros: Span<'a, S>,
    tiles: usize,
}

impl<'a, S: Copy, const SIDE: usize> StripPixels<'a, S, SIDE> {
    /// Where they lie in `tensor`. `matrix` views it as the pixels of `plane` × contiguous channels. `zeros` has one for each channel
    /// that is wanted, from `first_channel` on.
    pub(super) fn in_place(
        (tensor, matrix, plane): (Span<'a, S>, &TensorMatrix, Shape),
        strip: &Strip,
        first_channel: usize,
        zeros: Span<'a, S>,
    ) -> Self {
        let (origin, step) = (matrix.origin_of(strip.image), matrix.rows.innermost().step);
        let len = strip.width(SIDE).min(plane.columns - strip.columns.start);
        let rows = std::array::from_fn(|row| {
            if strip.top + row >= plane.rows {
                return (tensor.as_ptr(), 0..0);
            }
            let first =
                origin + matrix.rows.location((strip.top + row) * plane.columns + strip.columns.start);
            let valid = matrix.bounds.map_or(0..len, |bounds| first.unpadded(step, len, bounds));
            let offset = first.offset.wrapping_add_unsigned(first_channel);
            for pixel in [valid.clone().next(), valid.clone().next_back()].into_iter().flatten() {
                tensor.pointer(offset.wrapping_add(step.times(pixel).offset) as usize, zeros.len());
            }
            (tensor.as_ptr().wrapping_offset(offset), valid)
        });
        Self { rows, pixel_stride: step.offset, zeros, tiles: strip.tiles() }
    }

    /// In a `copy` that has a row for each pixel, those of the padding included.
    pub(super) fn copied(copy: MatrixRef<'a, S>, strip: &Strip, zeros: Span<'a, S>) -> Self {
        let width = strip.width(SIDE);
        let first = copy.data.pointer(0, (SIDE * width - 1) * copy.pitch + zeros.len());
        let rows = std::array::from_fn(|row| (first.wrapping_add(row * width * copy.pitch), 0..width));
        Self { rows, pixel_stride: copy.pitch as isize, zeros, tiles: strip.tiles() }
    }

    #[inline(always)]
    pub(super) fn channels(&self) -> usize {
        self.zeros.len()
    }

    #[inline(always)]
    pub(super) fn tiles(&self) -> usize {
        self.tiles
    }

    /// The distance from a pixel to the same one of the next tile.
    #[inline(always)]
    pub(super) fn tile_stride(&self) -> isize {
        self.pixel_stride.wrapping_mul(OUTPUT_SIDE as isize)
    }

    /// The indirection buffer of a tile: the address of each of its pixels.
    #[inline(always)]
    pub(super) fn tile(&self, index: usize) -> [[*const S; SIDE]; SIDE] {
        let mut table = [[self.zeros.as_ptr(); SIDE]; SIDE];
        for (addresses, (first, valid)) in table.iter_mut().zip(&self.rows) {
            for (column, address) in addresses.iter_mut().enumerate() {
                let pixel = index * OUTPUT_SIDE + column;
                if valid.contains(&pixel) {
                    *address = first.wrapping_offset(self.pixel_stride.wrapping_mul(pixel as isize));
                }
            }
        }
        table
    }
}
