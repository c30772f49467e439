//! The transforms of Winograd's F(4 × 4, 3 × 3), in the notation of Lavin and Gray (2016). For a tile `d` of the input and a kernel
//! `g`, the output is `Y = Aᵀ·[(G·g·Gᵀ) ⊙ (Bᵀ·d·B)]·A`, and the kernel's gradient is `Gᵀ·[(A·∂Y·Aᵀ) ⊙ (Bᵀ·d·B)]·G`.
//! Vectors lie along the channels, so each is one element of as many tiles.
//!
//! The interpolation points are 0, ±P, ±Q and ∞. They lose fewer bits than the usual ±1 and ±2 do.

use super::tiles::{INPUT_SIDE, OUTPUT_SIDE, StripPixels};
use crate::{
    gemm::TileStore,
    matrix::{MatrixMut, MatrixRef, Shape},
    simd::{Lane, MAX_LANES, Vector, math::splat},
    span::{SpanMut, prefetch},
};

const P: f64 = 0.625;
const Q: f64 = 1.5;

/// The factors of the rows of G that belong to ±P and to ±Q.
const SCALE_P: f64 = 0.5 / (P * P * (P * P - Q * Q));
const SCALE_Q: f64 = 0.5 / (Q * Q * (Q * Q - P * P));

/// The elements of a transformed tile, and so the GEMMs of one group.
pub(super) const GEMMS: usize = INPUT_SIDE * INPUT_SIDE;

/// The taps of a kernel.
pub(super) const TAPS: usize = 9;

/// `Bᵀ·d`.
#[inline(always)]
fn input_1d<V: Vector>([d0, d1, d2, d3, d4, d5]: [V; 6]) -> [V; 6] {
    let (product, sum) = (splat::<V>(P * P * Q * Q), splat::<V>(-P * P - Q * Q));
    let (even_p, odd_p) = (d2.mul_add(splat(-Q * Q), d4), d1.mul_add(splat(-Q * Q), d3));
    let (even_q, odd_q) = (d2.mul_add(splat(-P * P), d4), d1.mul_add(splat(-P * P), d3));
    [
        d0.mul_add(product, d2.mul_add(sum, d4)),
        odd_p.mul_add(splat(P), even_p),
        odd_p.mul_add(splat(-P), even_p),
        odd_q.mul_add(splat(Q), even_q),
        odd_q.mul_add(splat(-Q), even_q),
        d1.mul_add(product, d3.mul_add(sum, d5)),
    ]
}

/// `G·g`.
#[inline(always)]
fn weights_1d<V: Vector>([g0, g1, g2]: [V; 3]) -> [V; 6] {
    let (even_p, odd_p) = (g2.mul_add(splat(P * P * SCALE_P), g0 * splat(SCALE_P)), g1 * splat(P * SCALE_P));
    let (even_q, odd_q) = (g2.mul_add(splat(Q * Q * SCALE_Q), g0 * splat(SCALE_Q)), g1 * splat(Q * SCALE_Q));
    [g0 * splat(1.0 / (P * P * Q * Q)), even_p + odd_p, even_p - odd_p, even_q + odd_q, even_q - odd_q, g2]
}

/// `Aᵀ·m`.
#[inline(always)]
fn output_1d<V: Vector>([m0, m1, m2, m3, m4, m5]: [V; 6]) -> [V; 4] {
    let (even_p, odd_p, even_q, odd_q) = (m1 + m2, m1 - m2, m3 + m4, m3 - m4);
    [
        m0 + even_p + even_q,
        odd_p.mul_add(splat(P), odd_q * splat(Q)),
        even_p.mul_add(splat(P * P), even_q * splat(Q * Q)),
        odd_p.mul_add(splat(P * P * P), odd_q.mul_add(splat(Q * Q * Q), m5)),
    ]
}

/// `A·y`, the transpose of [`output_1d`].
#[inline(always)]
fn output_gradient_1d<V: Vector>([y0, y1, y2, y3]: [V; 4]) -> [V; 6] {
    let (even_p, odd_p) = (y2.mul_add(splat(P * P), y0), y3.mul_add(splat(P * P), y1));
    let (even_q, odd_q) = (y2.mul_add(splat(Q * Q), y0), y3.mul_add(splat(Q * Q), y1));
    [
        y0,
        odd_p.mul_add(splat(P), even_p),
        odd_p.mul_add(splat(-P), even_p),
        odd_q.mul_add(splat(Q), even_q),
        odd_q.mul_add(splat(-Q), even_q),
        y3,
    ]
}

/// `Gᵀ·m`, the transpose of [`weights_1d`].
#[inline(always)]
fn weight_gradient_1d<V: Vector>([m0, m1, m2, m3, m4, m5]: [V; 6]) -> [V; 3] {
    let (even_p, odd_p, even_q, odd_q) = (m1 + m2, m1 - m2, m3 + m4, m3 - m4);
    [
        m0.mul_add(splat(1.0 / (P * P * Q * Q)), even_p.mul_add(splat(SCALE_P), even_q * splat(SCALE_Q))),
        odd_p.mul_add(splat(P * SCALE_P), odd_q * splat(Q * SCALE_Q)),
        even_p.mul_add(splat(P * P * SCALE_P), even_q.mul_add(splat(Q * Q * SCALE_Q), m5)),
    ]
}

/// Applies a 1-d `transform` to the columns and then to the rows of one tile. It calls `load(row, column)`, and `store(row, values)`.
#[inline(always)]
fn transform_2d<V: Vector, const FROM: usize, const TO: usize>(
    transform: impl Fn([V; FROM]) -> [V; TO],
    load: impl Fn(usize, usize) -> V,
    store: impl Fn(usize, [V; TO]),
) {
    let mut half_done = [[V::zero(); FROM]; TO];
    let mut values = [V::zero(); FROM];
    for column in 0..FROM {
        for (row, value) in values.iter_mut().enumerate() {
            *value = load(row, column);
        }
        for (row, value) in half_done.iter_mut().zip(transform(values)) {
            row[column] = value;
        }
    }
    for (row, values) in half_done.into_iter().enumerate() {
        store(row, transform(values));
    }
}

/// The first column of each vector that covers `columns`.
#[inline(always)]
fn vectors<V: Vector>(columns: usize) -> impl Iterator<Item = usize> {
    (0..columns.div_ceil(V::LANES)).map(|vector| vector * V::LANES)
}

/// Data in the Winograd domain: 36 row-major matrices of one shape.
#[derive(Clone, Copy)]
pub(super) struct Transformed<'a, S> {
    pub first: MatrixMut<'a, S>,
    pub matrix_stride: usize,
}

/// A pitch and a distance for matrices of `shape`. They have little padding, since all 36 should fit the L2.
pub(super) fn compact_layout(shape: Shape) -> (usize, usize) {
    // With a pitch of whole kibibytes, or an even number of cache lines between matrices, they would share a few cache sets.
    let lines = shape.columns.div_ceil(MAX_LANES);
    let lines = lines + usize::from(lines.is_multiple_of(16));
    (lines * MAX_LANES, ((shape.rows * lines) | 1) * MAX_LANES)
}

impl<'a, S: Lane> Transformed<'a, S> {
    /// The elements that [`Self::new`] needs.
    pub(super) fn capacity(shape: Shape) -> usize {
        GEMMS * compact_layout(shape).1
    }

    pub(super) fn new(data: SpanMut<'a, S>, shape: Shape) -> Self {
        let (pitch, matrix_stride) = compact_layout(shape);
        Self { first: MatrixMut { data, pitch }, matrix_stride }
    }

    pub(super) fn matrix(self, index: usize) -> MatrixMut<'a, S> {
        self.first.at(0, index * self.matrix_stride)
    }

    /// The submatrices that start in `row` and `column`.
    pub(super) fn at(self, row: usize, column: usize) -> Self {
        Self { first: self.first.at(row, column), ..self }
    }

    /// Checks that all matrices have `shape`, in whole vectors.
    fn checked<V: Vector>(self, shape: Shape) -> RawTransformed<S> {
        self.matrix(GEMMS - 1).pointer(Shape::new(shape.rows, shape.columns.next_multiple_of(V::LANES)));
        let first = self.first.data.pointer_mut(0, 0);
        RawTransformed { first, pitch: self.first.pitch, matrix_stride: self.matrix_stride }
    }
}

#[derive(Clone, Copy)]
struct RawTransformed<S> {
    first: *mut S,
    pitch: usize,
    matrix_stride: usize,
}

impl<S: Lane> RawTransformed<S> {
    /// Transforms one tile into the vectors that start in `row` and `column`.
    ///
    /// # Safety
    /// They must be within the shape that was checked.
    #[inline(always)]
    unsafe fn write<V: Vector<Scalar = S>, const FROM: usize>(
        self,
        (row, column): (usize, usize),
        transform: impl Fn([V; FROM]) -> [V; INPUT_SIDE],
        load: impl Fn(usize, usize) -> V,
    ) {
        let first = self.first.wrapping_add(row * self.pitch + column);
        transform_2d(
            transform,
            load,
            #[inline(always)]
            |y, values| {
                for (x, value) in values.into_iter().enumerate() {
                    // SAFETY: the caller's promise.
                    unsafe { value.write(first.add((y * INPUT_SIDE + x) * self.matrix_stride), V::LANES) };
                }
            },
        );
    }

    /// Transforms the vectors that start in `row` and `column` back to one tile.
    ///
    /// # Safety
    /// As for [`Self::write`].
    #[inline(always)]
    unsafe fn read<V: Vector<Scalar = S>, const TO: usize>(
        self,
        (row, column): (usize, usize),
        transform: impl Fn([V; INPUT_SIDE]) -> [V; TO],
        store: impl Fn(usize, [V; TO]),
    ) {
        let first = self.first.wrapping_add(row * self.pitch + column);
        transform_2d(
            transform,
            // SAFETY: the caller's promise.
            #[inline(always)]
            |y, x| unsafe { V::read(first.add((y * INPUT_SIDE + x) * self.matrix_stride), V::LANES) },
            store,
        );
    }
}

/// Transforms the tiles of a strip, each to a row of `to`.
#[inline(always)]
fn transform_pixels<V: Vector, const SIDE: usize>(
    transform: impl Fn([V; SIDE]) -> [V; INPUT_SIDE] + Copy,
    from: &StripPixels<'_, V::Scalar, SIDE>,
    to: Transformed<'_, V::Scalar>,
) {
    let (channels, tile_stride) = (from.channels(), from.tile_stride());
    let to = to.checked::<V>(Shape::new(from.tiles(), channels));
    V::vectorize(
        #[inline(always)]
        move || {
            for tile in 0..from.tiles() {
                let pixels = from.tile(tile);
                for channel in vectors::<V>(channels) {
                    let lanes = V::LANES.min(channels - channel);
                    // SAFETY: every pixel has these channels, and the target was checked for them.
                    unsafe {
                        to.write(
                            (tile, channel),
                            transform,
                            #[inline(always)]
                            |y, x| {
                                // The hardware's prefetcher does not follow the order in which tiles go through memory.
                                if x >= SIDE - OUTPUT_SIDE {
                                    prefetch(pixels[y][x].wrapping_add(channel).wrapping_offset(tile_stride));
                                }
                                V::read_masked(pixels[y][x].add(channel), lanes)
                            },
                        );
                    }
                }
            }
        },
    );
}

/// Transforms the overlapping 6 × 6 input tiles of a strip.
#[inline(never)]
pub(super) fn transform_input<V: Vector>(
    from: &StripPixels<'_, V::Scalar, INPUT_SIDE>,
    to: Transformed<'_, V::Scalar>,
) {
    transform_pixels::<V, INPUT_SIDE>(
        #[inline(always)]
        |values| input_1d(values),
        from,
        to,
    );
}

/// Transforms the 4 × 4 tiles of the output's gradient in a strip.
#[inline(never)]
pub(super) fn transform_output_gradient<V: Vector>(
    from: &StripPixels<'_, V::Scalar, OUTPUT_SIDE>,
    to: Transformed<'_, V::Scalar>,
) {
    transform_pixels::<V, OUTPUT_SIDE>(
        #[inline(always)]
        |values| output_gradient_1d(values),
        from,
        to,
    );
}

/// Where one row of a strip's pixels goes: to the rows of `store` from `first` on.
#[derive(Clone, Copy)]
pub(super) struct OutputRow<'a, S> {
    pub store: TileStore<'a, S>,
    pub first: usize,
}

/// Transforms the products of a strip back to 4 × 4 tiles. `shape` is the pixels of one row × the filters. A row that is `None`
/// lies below the plane.
#[inline(never)]
pub(super) fn transform_output<V: Vector>(
    from: Transformed<'_, V::Scalar>,
    to: &[Option<OutputRow<'_, V::Scalar>>; OUTPUT_SIDE],
    shape: Shape,
) {
    let Shape { rows: width, columns: filters } = shape;
    let from = from.checked::<V>(Shape::new(width.div_ceil(OUTPUT_SIDE), filters));
    for OutputRow { store, first } in to.iter().flatten() {
        assert!(first + width <= store.shape().rows && filters == store.shape().columns);
    }
    V::vectorize(
        #[inline(always)]
        move || {
            for tile in 0..width.div_ceil(OUTPUT_SIDE) {
                let left = tile * OUTPUT_SIDE;
                for filter in vectors::<V>(filters) {
                    // SAFETY: the source and the stores were checked for these pixels and filters.
                    unsafe {
                        from.read::<V, OUTPUT_SIDE>(
                            (tile, filter),
                            #[inline(always)]
                            |values| output_1d(values),
                            #[inline(always)]
                            |y, [a, b, c, d]| {
                                if let Some(OutputRow { store, first }) = &to[y] {
                                    if left + 2 * OUTPUT_SIDE <= width {
                                        store.prefetch::<OUTPUT_SIDE>(
                                            first + left + OUTPUT_SIDE,
                                            filter,
                                            V::LANES,
                                        );
                                        store.prefetch_residual::<OUTPUT_SIDE>(
                                            first + left + OUTPUT_SIDE,
                                            filter,
                                        );
                                    }
                                    let pixels = [[a], [b], [c], [d]];
                                    store.write::<V, OUTPUT_SIDE, 1, false>(
                                        pixels,
                                        first + left,
                                        filter,
                                        width - left,
                                    );
                                }
                            },
                        );
                    }
                }
            }
        },
    );
}

/// Transforms kernels. `shape` is channels × filters, and `taps` has a row of filters for each tap of each channel.
#[inline(never)]
pub(super) fn transform_weights<V: Vector>(
    taps: MatrixRef<'_, V::Scalar>,
    to: Transformed<'_, V::Scalar>,
    shape: Shape,
) {
    let (to, pitch) = (to.checked::<V>(shape), taps.pitch);
    let taps =
        taps.data.pointer(0, (TAPS * shape.rows - 1) * pitch + shape.columns.next_multiple_of(V::LANES));
    V::vectorize(
        #[inline(always)]
        move || {
            for channel in 0..shape.rows {
                for filter in vectors::<V>(shape.columns) {
                    // SAFETY: both were checked for the shape.
                    unsafe {
                        to.write::<V, 3>(
                            (channel, filter),
                            #[inline(always)]
                            |values| weights_1d(values),
                            #[inline(always)]
                            |y, x| V::read(taps.add((TAPS * channel + 3 * y + x) * pitch + filter), V::LANES),
                        );
                    }
                }
            }
        },
    );
}

/// Rows of filters, of which that of a channel and a tap is number `channel·per_channel + tap·per_tap`.
#[derive(Clone, Copy, Debug)]
pub(super) struct KernelRows {
    pub per_channel: usize,
    pub per_tap: usize,
}

/// Transforms products of `shape`, which is channels × filters, back to the gradients of kernels, and adds those to `sums`.
#[inline(never)]
pub(super) fn add_weight_gradient<V: Vector>(
    from: Transformed<'_, V::Scalar>,
    shape: Shape,
    sums: MatrixMut<'_, V::Scalar>,
    rows: KernelRows,
) {
    let (from, pitch) = (from.checked::<V>(shape), sums.pitch);
    let last_row = (shape.rows - 1) * rows.per_channel + (TAPS - 1) * rows.per_tap;
    let sums = sums.pointer(Shape::new(last_row + 1, shape.columns.next_multiple_of(V::LANES)));
    V::vectorize(
        #[inline(always)]
        move || {
            for channel in 0..shape.rows {
                for filter in vectors::<V>(shape.columns) {
                    // SAFETY: both were checked for the shape.
                    unsafe {
                        from.read::<V, 3>(
                            (channel, filter),
                            #[inline(always)]
                            |values| weight_gradient_1d(values),
                            #[inline(always)]
                            |y, values| {
                                for (x, value) in values.into_iter().enumerate() {
                                    let row = channel * rows.per_channel + (3 * y + x) * rows.per_tap;
                                    let sum = sums.add(row * pitch + filter);
                                    (V::read(sum, V::LANES) + value).write(sum, V::LANES);
                                }
                            },
                        );
                    }
                }
            }
        },
    );
}
