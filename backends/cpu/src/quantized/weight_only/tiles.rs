//! The parallel loop of a weight-only product, and its epilogue.
//!
//! ```text
//! sort the rows of the result by their experts, and cut them into runs of up to MC rows of one expert
//! in parallel, for each such run × block of NC columns
//!     sums = the bias
//!     sums += input·weightᵀ          by the caller, over all of K
//!     out = activation(sums)
//! ```

use std::ops::Range;

use polyop_handle::{Layout, Result, Stream};
use polyop_ops::{
    Activation,
    indexing::checked_index,
    quantized::{WeightOnlyShape, weight_only_linear},
};

use crate::{
    activation::apply_in_place,
    any_tensor::AnyTensor,
    blocking::{balanced_size, nth_block},
    matrix::{MatrixMut, Shape},
    partition::input_slice,
    scratch::Scratch,
    simd::{Store, Vector},
    span::SpanMut,
    threads::Team,
};

/// The most rows and columns of a tile. Its sums and a block of its input stay in the L2 together.
pub(super) const MC: usize = 264;
const NC: usize = 256;

/// A tile has a multiple of so many columns, which is whole panels at every vector width.
pub(super) const COLUMN_GRAIN: usize = 64;

/// The multiply-adds that are worth a task, and the tasks that each thread should get.
const TASK_FMAS: usize = 1 << 16;
const TASKS_PER_THREAD: usize = 4;

/// What the tasks of one call share.
pub(super) struct Tiles<'a> {
    pub team: Team,
    pub shape: WeightOnlyShape,
    input: (AnyTensor<'a>, Layout),
    out: (AnyTensor<'a>, Layout),
    /// With its stride.
    bias: Option<(AnyTensor<'a>, isize)>,
    activation: Activation,
    /// The expert of each row of the result, the rows sorted by that, and where each run starts among those and the last ends.
    experts: &'a [usize],
    order: &'a [usize],
    run_starts: &'a [usize],
}

/// One task's part of the result.
pub(super) struct Tile<'a, S = f32> {
    pub expert: usize,
    pub columns: Range<usize>,
    /// It has spare rows for a last, partial strip.
    pub sums: MatrixMut<'a, S>,
    rows: &'a [usize],
    rows_per_input: usize,
}

impl<S> Tile<'_, S> {
    pub(super) fn rows(&self) -> usize {
        self.rows.len()
    }

    /// The row of the input that goes with a `row` of the tile.
    #[inline(always)]
    pub(super) fn input_row(&self, row: usize) -> usize {
        if self.rows_per_input == 1 { self.rows[row] } else { self.rows[row] / self.rows_per_input }
    }
}

/// The offset of an element of a T × S × … tensor, whose rows are counted through its first two dimensions.
fn offset(layout: &Layout, row: usize, column: usize) -> isize {
    let (slots, strides) = (layout.shape()[1], layout.strides());
    (row / slots) as isize * strides[0] + (row % slots) as isize * strides[1] + column as isize * strides[2]
}

impl<'a> Tiles<'a> {
    /// The room that [`Self::new`] needs for its `tables`.
    pub(super) fn table_bytes(shape: &WeightOnlyShape) -> usize {
        shape.rows.saturating_add(1).saturating_mul(3 * size_of::<usize>())
    }

    pub(super) fn new<'b: 'a>(
        shape: WeightOnlyShape,
        operands: weight_only_linear::Operands<'b>,
        tables: &'a mut [usize],
        stream: Option<&dyn Stream>,
    ) -> Result<Self> {
        let weight_only_linear::Operands { input, bias, activation, out, .. } = operands;
        let (experts, tables) = tables.split_at_mut(shape.rows);
        let (order, run_starts) = tables.split_at_mut(shape.rows);
        let chosen = input_slice::<i64>(&operands.experts)?;
        for row in 0..shape.rows {
            experts[row] =
                chosen.map_or(Ok(0), |chosen| checked_index("experts", chosen[row], shape.experts))?;
            order[row] = row;
        }
        order.sort_unstable_by_key(|&row| (experts[row], row));
        let mut runs = 0;
        run_starts[0] = 0;
        for rows in order.chunk_by(|&a, &b| experts[a] == experts[b]) {
            for run in rows.chunks(balanced_size(rows.len(), MC, 12)) {
                run_starts[runs + 1] = run_starts[runs] + run.len();
                runs += 1;
            }
        }
        let out_layout = *out.layout();
        Ok(Self {
            team: Team::of(stream, out.len().saturating_mul(shape.k) / TASK_FMAS)?,
            shape,
            input: (AnyTensor::of(input), *input.layout()),
            out: (AnyTensor::of_mut(out), out_layout),
            bias: bias.map(|bias| (AnyTensor::of(bias), bias.strides()[0])),
            activation,
            experts,
            order,
            run_starts: &run_starts[..=runs],
        })
    }

    /// Fills `to` with a row of the input, from index `first` of K on.
    pub(super) fn load_input<V: Vector>(&self, row: usize, first: usize, to: SpanMut<'_, V::Scalar>) {
        let (input, layout) = &self.input;
        input.load::<V>(offset(layout, row, first), layout.strides()[2], to);
    }

    /// Runs the loop above. `multiply` adds a tile's product to its sums.
    pub(super) fn for_each<V: Vector>(&self, multiply: &(dyn Fn(&Tile<'_, V::Scalar>) + Sync)) {
        let (WeightOnlyShape { n, k, rows_per_input, .. }, runs) = (self.shape, self.run_starts.len() - 1);
        let wanted_blocks = (TASKS_PER_THREAD * self.team.size()).div_ceil(runs);
        let nc = balanced_size(n, n.div_ceil(wanted_blocks).min(NC), COLUMN_GRAIN);
        let blocks = n.div_ceil(nc);
        self.team.for_each(runs * blocks, &|task| {
            let rows = &self.order[self.run_starts[task / blocks]..self.run_starts[task / blocks + 1]];
            let (columns, mut scratch) = (nth_block(n, nc, task % blocks), Scratch::take());
            let [sums] = scratch.spans([Shape::new(rows.len() + 8, nc).capacity()]);
            let sums = MatrixMut::new(sums, nc);
            let row_of_sums = |row: usize| sums.row(row).slice(0, columns.len());
            sums.clear(rows.len());
            if let Some((bias, stride)) = self.bias {
                (0..rows.len()).for_each(|row| {
                    bias.load::<V>(columns.start as isize * stride, stride, row_of_sums(row))
                });
            }
            if k > 0 {
                multiply(&Tile {
                    expert: self.experts[rows[0]],
                    columns: columns.clone(),
                    sums,
                    rows,
                    rows_per_input,
                });
            }
            // SAFETY: each task has elements of its own.
            let (out, layout) = (unsafe { self.out.0.claim() }, &self.out.1);
            for (index, &row) in rows.iter().enumerate() {
                if !self.activation.is_identity() {
                    apply_in_place::<V>(self.activation, row_of_sums(index));
                }
                out.store::<V>(
                    offset(layout, row, columns.start),
                    layout.strides()[2],
                    *row_of_sums(index),
                    Store::Cached,
                );
            }
        });
    }
}
