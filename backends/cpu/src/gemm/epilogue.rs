//! The epilogue of a GEMM: `out = round(activation(alpha·sum + bias + beta·residual))`.
//!
//! In general it is a pass of its own over a tile of accumulators, which is still in the cache. If the output needs no rounding, the
//! additions and a clamp, such as ReLU, are fused into the microkernel's store instead, and any other activation is one pass over the output's tile. Both
//! ways give the same bits.

use std::ops::Range;

use polyop_handle::Element;
use polyop_ops::Activation;

use super::{
    operand::{
        GemmTensors, Output, Submatrix, TensorMatrix, gather, gather_by_rows, gather_capacity, with_elements,
    },
    prefetch::PrefetchList,
    store::{Broadcasts, FusedEpilogue},
};
use crate::{
    activation::{self, Clamp},
    matrix::{MatrixMut, Region, Shape, padded_pitch, transpose},
    simd::{At, MAX_LANES, Store, UNROLL, Vector, fence, fill, math::splat},
    span::{Span, SpanMut},
};

/// The M × N matrices that an epilogue reads and writes.
#[derive(Clone, Debug)]
pub(crate) struct OutputMatrices {
    pub out: TensorMatrix,
    pub bias: TensorMatrix,
    pub residual: TensorMatrix,
}

impl OutputMatrices {
    pub(crate) fn transposed(self) -> Self {
        Self {
            out: self.out.transposed(),
            bias: self.bias.transposed(),
            residual: self.residual.transposed(),
        }
    }
}

/// An MC × NC block of the results of one product in the batch.
#[derive(Clone)]
pub(crate) struct Tile {
    pub batch: usize,
    pub rows: Range<usize>,
    pub columns: Range<usize>,
}

impl Tile {
    pub(crate) fn shape(&self) -> Shape {
        Shape::new(self.rows.len(), self.columns.len())
    }

    fn of<'a>(&self, matrix: &'a TensorMatrix) -> Submatrix<'a> {
        matrix.submatrix(self.batch, self.rows.clone(), self.columns.clone())
    }
}

/// The elements for a tile's accumulators. An activation runs over them in whole groups of vectors, and so beyond their end.
pub(crate) fn accumulator_capacity(shape: Shape) -> usize {
    shape.capacity() + UNROLL * MAX_LANES
}

/// The `spare` elements that the epilogue of a tile needs: two rows for broadcast addends, a second tile, and room to gather that.
pub(crate) fn epilogue_capacity(shape: Shape) -> usize {
    2 * padded_pitch(shape.rows.max(shape.columns)) + shape.capacity() + gather_capacity(shape.rows.max(4))
}

/// The parameters that are the same for every tile of a call.
#[derive(Clone, Copy)]
pub(crate) struct GemmEpilogue {
    pub alpha: f64,
    pub beta: f64,
    pub activation: Activation,
    pub store: Store,
}

impl GemmEpilogue {
    /// The fused form for `tile`, if there is one, which [`Self::finish_fused`] must follow. It keeps the bias in `spare`, and the offsets of
    /// the rows in `table`.
    ///
    /// No other task may have any of the tile's results.
    pub(crate) fn fused<'a, V: Vector>(
        &self,
        tensors: &'a GemmTensors<'_, V::Scalar>,
        matrices: &OutputMatrices,
        tile: &Tile,
        spare: SpanMut<'a, V::Scalar>,
        table: SpanMut<'a, usize>,
    ) -> Option<FusedEpilogue<'a, V::Scalar>> {
        // SAFETY: tasks have tiles of their own, and no two results of a product share a place.
        let out = unsafe { tensors.out.claim_accumulators() }?;
        let Clamp { min, max } = Clamp::of(self.activation).unwrap_or(Clamp::NONE);
        let clamp = Clamp { min: Element::from_f64(min), max: Element::from_f64(max) };
        let has_residual = matrices.residual.tensor.is_some() && self.beta != 0.0;
        let is_unscaled = self.alpha == 1.0 && (!has_residual || self.beta == 1.0);
        if !V::NATIVE || !is_unscaled || !matrices.out.columns.is_contiguous_over(&tile.columns) {
            return None;
        }
        let given_bias = matrices.bias.tensor.map(|_| &matrices.bias);
        let (broadcast, residual) = match (given_bias, Broadcast::of(&matrices.residual)) {
            (bias, _) if !has_residual => (bias, None),
            // A GEMM has its bias in the role of the residual.
            (None, Some(_)) => (Some(&matrices.residual), None),
            (bias, None) if matrices.residual.has_layout_of(&matrices.out) => {
                (bias, Some(tensors.inputs[matrices.residual.tensor?].as_accumulators()?))
            }
            _ => return None,
        };
        let mut bias = Broadcasts { per_column: None, per_row: None };
        if let Some(addend) = broadcast {
            let rows = MatrixMut::new(spare, tile.rows.len().max(tile.columns.len()));
            let kind = Broadcast::of(addend)?;
            *kind.slot(&mut bias) = Some(kind.gather::<V>(tensors, tile.of(addend), rows));
        }
        let first = matrices.out.origin_of(tile.batch) + matrices.out.columns.location(tile.columns.start);
        let row_offsets = matrices.out.rows.offsets(tile.rows.clone(), first.offset, table);
        Some(FusedEpilogue { out, row_offsets, residual, bias, clamp })
    }

    /// Applies an activation that the fused store could not, in the output. No other task may have any of the tile's results.
    #[inline(never)]
    pub(crate) fn finish_fused<V: Vector>(
        &self,
        tensors: &GemmTensors<'_, V::Scalar>,
        matrices: &OutputMatrices,
        tile: &Tile,
    ) {
        if Clamp::of(self.activation).is_some() {
            return;
        }
        // SAFETY: tasks have tiles of their own, and no two results of a product share a place.
        let out = unsafe { tensors.out.claim_accumulators() }.expect("the store was fused");
        tile.of(&matrices.out).for_each_region(&mut |_, _, &Region { first, row_stride, shape, .. }| {
            let is_one_run = row_stride == shape.columns as isize;
            let (runs, len) =
                if is_one_run { (1, shape.rows * shape.columns) } else { (shape.rows, shape.columns) };
            for run in 0..runs as isize {
                activation::apply_in_place::<V>(
                    self.activation,
                    out.slice((first + run * row_stride) as usize, len),
                );
            }
        });
    }

    /// Takes the accumulators of `tile` to the output, and overwrites them. No other task may have any of its results.
    #[inline(never)]
    pub(crate) fn run<'a, V: Vector>(
        &self,
        tensors: &GemmTensors<'_, V::Scalar>,
        matrices: &OutputMatrices,
        tile: &Tile,
        mut sums: MatrixMut<'a, V::Scalar>,
        spare: SpanMut<'a, V::Scalar>,
    ) {
        let shape = tile.shape();
        let broadcast_rows = MatrixMut::new(spare, shape.rows.max(shape.columns));
        let second_tile = broadcast_rows.at(2, 0).data.slice(0, shape.capacity());
        let spare = broadcast_rows.at(2, second_tile.len()).data;
        // The factor and the broadcast addends that have not been applied yet. They cost nothing in the next pass over the tile.
        let mut alpha = self.alpha;
        let mut pending = Broadcasts { per_column: None, per_row: None };
        if alpha == 0.0 {
            sums.clear(shape.rows);
        }
        for (addend, factor) in [(&matrices.bias, 1.0), (&matrices.residual, self.beta)] {
            if addend.tensor.is_none() || factor == 0.0 {
                continue;
            }
            match Broadcast::of(addend).filter(|kind| factor == 1.0 && kind.slot(&mut pending).is_none()) {
                Some(kind) => {
                    *kind.slot(&mut pending) =
                        Some(kind.gather::<V>(tensors, tile.of(addend), broadcast_rows))
                }
                None => {
                    let values = MatrixMut::new(second_tile, shape.columns);
                    gather::<V>(tensors, tile.of(addend), values, spare);
                    sums.axpby::<V>(shape, factor, values, alpha);
                    alpha = 1.0;
                }
            }
        }

        let clamp = Clamp::of(self.activation);
        if clamp.is_none() {
            activate::<V>(self.activation, sums, shape, alpha, pending);
            (alpha, pending) = (1.0, Broadcasts { per_column: None, per_row: None });
        }
        let mut out = tile.of(&matrices.out);
        if out.is_column_major() {
            let transposed = MatrixMut::new(second_tile, shape.rows);
            transpose::<V>(sums, shape, transposed);
            (out, sums) = (out.transposed(), transposed);
            pending = Broadcasts { per_column: pending.per_row, per_row: pending.per_column };
        }
        out.for_each_region(&mut |row, column, region| {
            let addends = Broadcasts {
                per_column: pending.per_column.map(|values| values.slice(column, region.shape.columns)),
                per_row: pending.per_row.map(|values| values.slice(row, region.shape.rows)),
            };
            let last_pass =
                LastPass { alpha, addends, clamp: clamp.unwrap_or(Clamp::NONE), store: self.store };
            // SAFETY: tasks have tiles of their own, and no two results of a product share a place.
            with_elements!(V, Output, &tensors.out, |elements| unsafe {
                last_pass.write::<V, _>(sums.at(row, column), region, elements.claim())
            })
        });
        fence(self.store);
    }

    /// Lists the cache lines of the output and of the residual that [`Self::run`] will touch.
    pub(crate) fn prefetch<S: Element>(
        &self,
        tensors: &GemmTensors<'_, S>,
        matrices: &OutputMatrices,
        tile: &Tile,
        list: &mut PrefetchList<'_>,
    ) {
        if self.store == Store::Cached {
            tile.of(&matrices.out).prefetch(tensors.out.footprint(), list);
        }
        Self::prefetch_residual(tensors, matrices, tile, list);
    }

    pub(crate) fn prefetch_residual<S: Element>(
        tensors: &GemmTensors<'_, S>,
        matrices: &OutputMatrices,
        tile: &Tile,
        list: &mut PrefetchList<'_>,
    ) {
        if let Some(role) = matrices.residual.tensor {
            tile.of(&matrices.residual).prefetch(tensors.inputs[role].footprint(), list);
        }
    }
}

/// How an addend is broadcast over a matrix.
#[derive(Clone, Copy, PartialEq)]
enum Broadcast {
    PerColumn,
    PerRow,
}

impl Broadcast {
    fn of(addend: &TensorMatrix) -> Option<Self> {
        if addend.columns.is_broadcast() {
            Some(Self::PerRow)
        } else {
            addend.rows.is_broadcast().then_some(Self::PerColumn)
        }
    }

    fn slot<'a, 'b, S>(self, addends: &'b mut Broadcasts<'a, S>) -> &'b mut Option<Span<'a, S>> {
        if self == Self::PerRow { &mut addends.per_row } else { &mut addends.per_column }
    }

    /// Copies the distinct values of `addend` into one of the first two rows of `scratch`, of which each kind has its own.
    fn gather<'a, V: Vector>(
        self,
        tensors: &GemmTensors<'_, V::Scalar>,
        addend: Submatrix<'_>,
        scratch: MatrixMut<'a, V::Scalar>,
    ) -> Span<'a, V::Scalar> {
        let mut values = if self == Self::PerRow { addend.transposed() } else { addend };
        values.rows.range = 0..1;
        gather_by_rows::<V>(tensors, &values, scratch.at(self as usize, 0));
        *scratch.row(self as usize)
    }
}

#[inline(always)]
fn row_addend<V: Vector>(addends: Broadcasts<'_, V::Scalar>, row: usize) -> V {
    match addends.per_row {
        Some(values) => V::splat(values.get(row)),
        None => V::zero(),
    }
}

#[inline(always)]
fn plus_column_addend<V: Vector>(row_addend: V, addends: Broadcasts<'_, V::Scalar>, at: At) -> V {
    match addends.per_column {
        Some(values) => row_addend + V::load(values, at),
        None => row_addend,
    }
}

/// `sums = activation(alpha·sums + addends)`.
#[inline(never)]
fn activate<V: Vector>(
    activation: Activation,
    sums: MatrixMut<'_, V::Scalar>,
    shape: Shape,
    alpha: f64,
    addends: Broadcasts<'_, V::Scalar>,
) {
    V::vectorize(
        #[inline(always)]
        move || {
            sums.update::<V>(
                shape,
                #[inline(always)]
                |row, column, sum| {
                    let addend = plus_column_addend(row_addend::<V>(addends, row), addends, column.into());
                    sum.mul_add(splat(alpha), addend)
                },
            );
        },
    );
    // The padding between the rows goes through the activation too, which costs less than a call for each row would.
    let all = sums.data.slice(0, (shape.rows * sums.pitch).next_multiple_of(activation::granularity::<V>()));
    activation::apply::<V>(activation, *all, None, all);
}

/// `out = round(clamp(alpha·sums + addends))`.
#[derive(Clone, Copy)]
struct LastPass<'a, S> {
    alpha: f64,
    addends: Broadcasts<'a, S>,
    clamp: Clamp,
    store: Store,
}

impl<S: Element> LastPass<'_, S> {
    #[inline(never)]
    fn write<V: Vector<Scalar = S>, T: Element>(
        self,
        sums: MatrixMut<'_, S>,
        region: &Region,
        out: SpanMut<'_, T>,
    ) {
        let Self { alpha, addends, clamp, store } = self;
        let Region { first, row_stride, column_stride, shape: Shape { rows, columns }, .. } = *region;
        V::vectorize(
            #[inline(always)]
            move || {
                let (alpha, clamp) = (splat::<V>(alpha), clamp.splat::<V>());
                let addends = Broadcasts {
                    per_column: addends.per_column.map(|values| values.slice(0, columns)),
                    ..addends
                };
                let mut row_start = first as usize;
                for row in 0..rows {
                    let of_row = row_addend::<V>(addends, row);
                    let sums = sums.data.slice(row * sums.pitch, columns);
                    let value = {
                        #[inline(always)]
                        |at: At| {
                            clamp.apply(
                                V::load(*sums, at).mul_add(alpha, plus_column_addend(of_row, addends, at)),
                            )
                        }
                    };
                    if column_stride == 1 && store == Store::Cached && columns >= V::LANES {
                        // Rows are mostly short here, and `fill` would spend more on aligning its stores than that saves.
                        let out = out.slice(row_start, columns);
                        let mut column = 0;
                        while column + V::LANES < columns {
                            // SAFETY: the loop's condition says so. In this form it settles the checks of all three spans.
                            unsafe {
                                std::hint::assert_unchecked(column < (columns + 1).saturating_sub(V::LANES))
                            };
                            value(column.into()).store(out, column);
                            column += V::LANES;
                        }
                        value((columns - V::LANES).into()).store(out, columns - V::LANES);
                    } else if column_stride == 1 {
                        fill(out.slice(row_start, columns), store, value);
                    } else {
                        for at in At::covering::<V>(columns) {
                            let mut rounded = [T::zeroed(); MAX_LANES];
                            value(at).store(SpanMut::new(&mut rounded), 0);
                            for (column, &element) in (at.index..).zip(&rounded[..at.available]) {
                                out.set(
                                    row_start.wrapping_add_signed(column_stride * column as isize),
                                    element,
                                );
                            }
                        }
                    }
                    row_start = row_start.wrapping_add_signed(row_stride);
                }
            },
        );
    }
}
