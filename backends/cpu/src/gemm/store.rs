//! Stores a microkernel's register tile: to accumulators in scratch memory, or through a fused epilogue straight to the output.

use crate::{
    activation::Clamp,
    matrix::{MatrixMut, Shape},
    simd::{Lane, Vector},
    span::{Span, SpanMut, prefetch},
};

/// BLAS's beta: whether a product replaces the accumulators or is added to them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Beta {
    Zero,
    One,
}

/// Addends, such as a bias, that are broadcast over a tile.
#[derive(Clone, Copy)]
pub(super) struct Broadcasts<'a, S> {
    /// One value for each column, readable in whole vectors.
    pub per_column: Option<Span<'a, S>>,
    /// One value for each row.
    pub per_row: Option<Span<'a, S>>,
}

/// The epilogue `out = clamp(sum + residual + bias)`, which is simple enough to run on the registers.
#[derive(Clone, Copy)]
pub(crate) struct FusedEpilogue<'a, S> {
    pub(super) out: SpanMut<'a, S>,
    /// Where each row of the tile starts, in the output and in the residual alike.
    pub(super) row_offsets: Span<'a, usize>,
    pub(super) residual: Option<Span<'a, S>>,
    /// At most one of the two.
    pub(super) bias: Broadcasts<'a, S>,
    pub(super) clamp: Clamp<S>,
}

impl<S> FusedEpilogue<'_, S> {
    pub(crate) fn has_residual(&self) -> bool {
        self.residual.is_some()
    }
}

/// The destination of an MC × NC block of results. All its memory has been checked for that shape.
#[derive(Clone, Copy)]
pub(crate) struct TileStore<'a, S> {
    accumulators: *mut S,
    pitch: usize,
    beta: Beta,
    epilogue: Option<FusedEpilogue<'a, S>>,
    shape: Shape,
}

/// The largest offset in a table, for a bounds check that covers all of them.
#[inline(always)]
pub(crate) fn max_offset(table: Span<'_, usize>) -> usize {
    (0..table.len()).fold(0, |max, at| max.max(table.get(at)))
}

impl<'a, S: Lane> TileStore<'a, S> {
    /// With an `epilogue`, the results go to the output, and `accumulators` is only read, if `beta` says so.
    pub(crate) fn new<V: Vector<Scalar = S>>(
        shape: Shape,
        accumulators: MatrixMut<'a, S>,
        beta: Beta,
        epilogue: Option<FusedEpilogue<'a, S>>,
    ) -> Self {
        let Shape { rows, columns } = shape;
        let padded_columns = columns.next_multiple_of(V::LANES);
        if let Some(FusedEpilogue { out, row_offsets, residual, bias, .. }) = epilogue {
            let last_row = V::vectorize(
                #[inline(always)]
                || max_offset(row_offsets.slice(0, rows)),
            );
            out.pointer(last_row, columns);
            residual.map(|residual| residual.pointer(last_row, columns));
            bias.per_column.map(|bias| bias.pointer(0, padded_columns));
            bias.per_row.map(|bias| bias.pointer(0, rows));
        }
        let pitch = accumulators.pitch;
        Self {
            accumulators: accumulators.pointer(Shape::new(rows, padded_columns)),
            pitch,
            beta,
            epilogue,
            shape,
        }
    }

    #[inline(always)]
    pub(crate) fn shape(&self) -> Shape {
        self.shape
    }

    /// Whether the results go to the output, so that no separate epilogue is left to run.
    pub(crate) fn writes_output(&self) -> bool {
        self.epilogue.is_some()
    }

    /// Prefetches the cache lines to which `M` rows of `len` results will be stored.
    ///
    /// # Safety
    /// The rows must be within the shape.
    #[inline(always)]
    pub(crate) unsafe fn prefetch<const M: usize>(&self, row: usize, column: usize, len: usize) {
        let mut starts = [self.accumulators.cast_const(); M];
        match &self.epilogue {
            Some(FusedEpilogue { out, row_offsets, .. }) => {
                for (m, start) in starts.iter_mut().enumerate() {
                    // SAFETY: the table has the rows.
                    *start = out.as_ptr().wrapping_add(unsafe { *row_offsets.as_ptr().add(row + m) });
                }
            }
            None => {
                for (m, start) in starts.iter_mut().enumerate() {
                    *start = start.wrapping_add((row + m) * self.pitch);
                }
            }
        }
        const F32_PER_LINE: usize = 16;
        for start in starts {
            (0..len.div_ceil(F32_PER_LINE)).for_each(
                #[inline(always)]
                |line| prefetch(start.wrapping_add(column + F32_PER_LINE * line)),
            );
        }
    }

    /// Prefetches one cache line of the residual in each of `M` rows, if there is a residual.
    ///
    /// # Safety
    /// The rows must be within the shape.
    #[inline(always)]
    pub(crate) unsafe fn prefetch_residual<const M: usize>(&self, row: usize, column: usize) {
        if let Some(FusedEpilogue { residual: Some(residual), row_offsets, .. }) = &self.epilogue {
            for m in 0..M {
                // SAFETY: the table has the rows.
                residual.prefetch(unsafe { *row_offsets.as_ptr().add(row + m) } + column);
            }
        }
    }

    /// Stores the first `rows` rows of a register tile, whose first result is in `row` and `column`. The kernels for `VNNI` and for
    /// vectors that are not native leave out the fused epilogue, which their callers never ask for.
    ///
    /// # Safety
    /// Those rows, and the first lane of each vector, must be within the shape. `column` must be a multiple of the lanes.
    #[inline(always)]
    pub(crate) unsafe fn write<V: Vector<Scalar = S>, const M: usize, const N: usize, const VNNI: bool>(
        &self,
        mut c: [[V; N]; M],
        row: usize,
        column: usize,
        rows: usize,
    ) {
        let Self { accumulators, pitch, beta, shape, .. } = *self;
        /// A loop over the registers of those rows. Its bounds are constants, so that it unrolls.
        macro_rules! for_each_register {
            (|$m:ident, $n:ident| $body:expr) => {
                for $m in 0..M {
                    if $m < rows {
                        for $n in 0..N {
                            $body;
                        }
                    }
                }
            };
        }
        // SAFETY: the caller's promise, and the checks of `new`. Only the last vector can have lanes beyond the columns.
        unsafe {
            let accumulators = accumulators.add(row * pitch + column);
            let accumulator = |m: usize, n: usize| accumulators.add(m * pitch + n * V::LANES);
            if beta == Beta::One {
                for_each_register!(|m, n| c[m][n] = c[m][n] + V::read(accumulator(m, n), V::LANES));
            }
            let Some(FusedEpilogue { out, row_offsets, residual, bias, clamp }) =
                self.epilogue.filter(|_| V::NATIVE && !VNNI)
            else {
                return for_each_register!(|m, n| c[m][n].write(accumulator(m, n), V::LANES));
            };
            let row_offsets = row_offsets.as_ptr().add(row);
            let last_lanes = V::LANES.min(shape.columns - column - (N - 1) * V::LANES);
            let lanes = |n: usize| if n + 1 < N { V::LANES } else { last_lanes };
            if let Some(residual) = residual.map(|residual| residual.as_ptr().add(column)) {
                for_each_register!(|m, n| {
                    c[m][n] = c[m][n] + V::read(residual.add(*row_offsets.add(m) + n * V::LANES), lanes(n))
                });
            }
            // These are the additions of the separate epilogue, those of zero included, so that both give the same sign of zero.
            let mut column_bias = [V::zero(); N];
            if let Some(values) = bias.per_column.map(|values| values.as_ptr().add(column)) {
                for (n, bias) in column_bias.iter_mut().enumerate() {
                    *bias = *bias + V::read(values.add(n * V::LANES), V::LANES);
                }
            }
            match bias.per_row.map(|values| values.as_ptr().add(row)) {
                Some(values) => for_each_register!(|m, n| c[m][n] = c[m][n] + V::splat(*values.add(m))),
                None => for_each_register!(|m, n| c[m][n] = c[m][n] + column_bias[n]),
            }
            let out = out.as_ptr().cast_mut().add(column);
            let clamp = Clamp { min: V::splat(clamp.min), max: V::splat(clamp.max) };
            // All offsets are loaded before the first store, which the compiler must assume to alias the table.
            let mut out_rows = [out; M];
            for_each_register!(|m, _n| out_rows[m] = out.add(*row_offsets.add(m)));
            for_each_register!(|m, n| clamp.apply(c[m][n]).write(out_rows[m].add(n * V::LANES), lanes(n)));
        }
    }
}
