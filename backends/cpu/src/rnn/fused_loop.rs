//! The time loop of a forward pass, with the hidden projection and the gates fused, in the manner of a persistent RNN.
//!
//! ```text
//! pack w_hh in blocks of 64 hidden units, each with the panels of all its gates
//! for each time step
//!     in parallel, for each block of hidden units × up to 96 sequences
//!         GEMM of the state with those units' weights, and straight on to their gates
//! ```
//!
//! So threads meet once for each step, and each keeps the same weights in its cache from step to step.

use std::ops::Range;

use polyop_handle::{Config, Element, Isa, Result, Tensor, View};
use polyop_ops::{
    Context, Operator,
    kinds::State,
    rnn::{RnnGates, RnnLoop, rnn_loop},
};

use super::cell::TimeStep;
use crate::{
    blocking::nth_block,
    gemm::{Beta, PREFETCH_CAPACITY, PanelsB, PrefetchList, gemm, nr, pack_b, strided_offsets},
    machine,
    matrix::{MatrixMut, MatrixRef, Shape, TensorRows, padded_pitch, transpose},
    partition::input_slice,
    scratch::Scratch,
    simd::{self, SimdKernel, Store, Vector, fill},
    span::{Extent, SharedMut, Span, SpanMut, start_of},
    threads::Team,
};

/// The hidden units whose weights are packed together. It is a multiple of every NR.
const UNIT_BLOCK: usize = 64;

/// The MC of the GEMM.
const SEQUENCE_BLOCK: usize = 96;

/// With up to this many sequences the GEMM is a GEMV, and is bound by the cache.
const GEMV_BATCH: usize = 3;

/// The multiply-adds of one step that are worth a thread.
const TASK_FMAS: usize = 24 << 10;

pub(super) struct LoopKernel {
    isa: Isa,
    /// The elements of the packed weight, and their bytes in the workspace, which are 0 for a constant.
    packed_len: usize,
    workspace_bytes: usize,
}

/// What a constant knows the packed weight by.
#[derive(Clone, PartialEq)]
struct PackedGates {
    nr: usize,
    gates: usize,
}

impl Operator<RnnLoop> for LoopKernel {
    fn make(problem: &mut rnn_loop::Problem, config: &Config) -> Result<Self> {
        let rnn_loop::Problem {
            input_projection, weight, bias, states, cell, hidden_projection, out, ..
        } = problem;
        let (isa, hidden) = (machine::isa(config)?, weight.shape()[1]);
        let dtype = simd::storage_dtype(isa, weight.dtype());
        for tensor in [input_projection, states, hidden_projection, out].into_iter().chain(bias) {
            tensor.require(dtype, tensor.to_contiguous());
        }
        let packed_len = cell.gates() * hidden.next_multiple_of(UNIT_BLOCK) * hidden;
        let is_constant = weight.require_rows(dtype).is_constant();
        Ok(Self {
            isa,
            packed_len,
            workspace_bytes: if is_constant { 0 } else { packed_len * simd::lane_size(dtype) },
        })
    }

    fn workspace_size_in_bytes(&self) -> usize {
        self.workspace_bytes
    }

    fn call(&self, operands: rnn_loop::Operands<'_>, context: Context<'_>) -> Result<()> {
        simd::dispatch(self.isa, operands.weight.dtype(), LoopCall { kernel: self, operands, context })
    }
}

struct LoopCall<'a, 'b, 'c> {
    kernel: &'a LoopKernel,
    operands: rnn_loop::Operands<'b>,
    context: Context<'c>,
}

impl SimdKernel for LoopCall<'_, '_, '_> {
    type Output = Result<()>;

    fn run<V: Vector, T: Element>(self) -> Result<()> {
        let Self { kernel, mut operands, mut context } = self;
        let rnn_loop::Operands { cell, is_reversed, weight, .. } = operands;
        let (gates, [steps, batch, hidden]) = (cell.gates(), [0, 1, 2].map(|dim| operands.out.shape()[dim]));
        let lengths = input_slice::<V::Scalar>(&operands.lengths)?;
        lengths
            .into_iter()
            .flatten()
            .try_for_each(|length| RnnGates::check_length(length.to_f64(), steps as i64))?;
        let team = Team::of(context.stream, batch * gates * hidden * hidden / TASK_FMAS)?;

        let kept;
        let packed: &[V::Scalar] = if kernel.workspace_bytes == 0 {
            kept = weight.packed(&PackedGates { nr: nr::<V>(), gates }, || {
                let mut packed = Tensor::zeros(V::Scalar::DTYPE, &[kernel.packed_len])?;
                pack_weight::<V, T>(&team, &weight, packed.as_mut_slice()?);
                Ok(packed)
            })?;
            kept.as_slice()?
        } else {
            let packed = bytemuck::cast_slice_mut(context.workspace.as_mut_bytes()?);
            pack_weight::<V, T>(&team, &weight, packed);
            packed
        };

        let State::Updated(mut states) = operands.states else {
            unreachable!("the check found them writable")
        };
        let (bias, input_projections) =
            (input_slice::<T>(&operands.bias)?, operands.input_projection.as_slice::<T>()?);
        let (units, projection_len) = (batch * hidden, batch * gates * hidden);
        let saved_steps = operands.hidden_projection.len() / projection_len;
        let written = [
            states.as_mut_slice::<T>()?,
            operands.hidden_projection.as_mut_slice()?,
            operands.out.as_mut_slice()?,
        ];
        let written = written.map(SharedMut::new);
        // A GEMV keeps its weights cached best if each thread goes through its own in one sweep.
        let task_units = if batch <= GEMV_BATCH {
            hidden.div_ceil(team.size()).next_multiple_of(UNIT_BLOCK)
        } else {
            UNIT_BLOCK
        };
        let unit_blocks = hidden.div_ceil(task_units);
        for iteration in 0..steps {
            let time = if is_reversed { steps - 1 - iteration } else { iteration };
            team.for_each(unit_blocks * batch.div_ceil(SEQUENCE_BLOCK), &|task| {
                let own_units = nth_block(hidden, task_units, task % unit_blocks);
                let sequences = nth_block(batch, SEQUENCE_BLOCK, task / unit_blocks);
                // SAFETY: a task writes only its own units of its own sequences, and reads the state that the iteration before left.
                let [states, hidden_projections, out] =
                    written.each_ref().map(|tensor| unsafe { tensor.claim() });
                let hidden_projection =
                    hidden_projections.slice(iteration % saved_steps * projection_len, projection_len);
                let step = TimeStep {
                    cell,
                    hidden,
                    units,
                    input_projection: Span::new(&input_projections[iteration * projection_len..]),
                    hidden_projection: *hidden_projection,
                    state: *states.slice(2 * units * iteration, 2 * units),
                    incoming: None,
                    next: states.slice(2 * units * (iteration + 1), 2 * units),
                    out: out.slice(time * units, units),
                };

                let shape = Shape::new(sequences.len(), gates * own_units.len().next_multiple_of(UNIT_BLOCK));
                let (mut scratch, mut tables) = (Scratch::take(), Scratch::take());
                let [converted, sums] =
                    scratch.spans([hidden, shape.columns].map(|columns| shape.rows * padded_pitch(columns)));
                let [k_offsets, addresses] = tables.spans([hidden, PREFETCH_CAPACITY]);
                let a = match step.state.as_type() {
                    Some(h) => MatrixRef {
                        data: h.slice(sequences.start * hidden, sequences.len() * hidden),
                        pitch: hidden,
                    },
                    None => {
                        let h =
                            TensorRows { tensor: step.state, first: 0, stride: hidden as isize, len: hidden };
                        h.load::<V>(sequences.clone(), 1.0, converted).as_ref()
                    }
                };
                let [offset, next_offset] =
                    [own_units.start, own_units.start + task_units].map(|unit| unit * gates * hidden);
                let b = PanelsB::packed::<V>(
                    Span::new(packed),
                    offset,
                    next_offset,
                    strided_offsets(k_offsets, nr::<V>()),
                );
                let mut prefetch = PrefetchList::new(addresses);
                if batch > GEMV_BATCH {
                    sequences
                        .clone()
                        .for_each(|sequence| step.prefetch(sequence, own_units.clone(), &mut prefetch));
                }
                let sums = MatrixMut::new(sums, shape.columns);
                gemm::<V>(a, b, Beta::Zero, sums, shape, &prefetch);

                for (row, sequence) in sequences.enumerate() {
                    let projection = hidden_projection.slice(sequence * gates * hidden, gates * hidden);
                    store_projection::<V, T>(*sums.row(row), bias, own_units.clone(), gates, projection);
                    let has_ended = lengths.is_some_and(|lengths| time as f64 >= lengths[sequence].to_f64());
                    step.run::<V>(sequence, own_units.clone(), has_ended);
                }
            });
        }
        Ok(())
    }
}

/// Packs the transposed weight. Each block of units has [`UNIT_BLOCK`] columns for each gate, filled up with zeros.
fn pack_weight<V: Vector, T: Element>(team: &Team, weight: &View<'_>, packed: &mut [V::Scalar]) {
    let hidden = weight.shape()[1];
    let gates = weight.shape()[0] / hidden;
    let (first, stride) = (start_of(weight, &[]), weight.strides()[0]);
    let (weight, packed) = (Extent::<T>::of(Some(weight)), SharedMut::new(packed));
    team.for_each(hidden.div_ceil(UNIT_BLOCK) * gates, &|task| {
        let (units, gate_start) = (nth_block(hidden, UNIT_BLOCK, task / gates), task % gates * hidden);
        let shape = Shape::new(units.len(), hidden);
        let mut scratch = Scratch::take();
        let [loaded, transposed] = scratch.spans([Shape::new(UNIT_BLOCK, hidden).capacity(); 2]);
        let rows = TensorRows { tensor: weight.span(), first, stride, len: hidden };
        let transposed = MatrixMut::new(transposed, UNIT_BLOCK);
        transpose::<V>(
            rows.load::<V>(gate_start + units.start..gate_start + units.end, 1.0, loaded),
            shape,
            transposed,
        );
        // SAFETY: each task has panels of its own.
        let panels = unsafe { packed.claim() }.slice(task * UNIT_BLOCK * hidden, UNIT_BLOCK * hidden);
        panels.fill_zeros();
        pack_b::<V, V::Scalar>(transposed, shape.transposed(), panels);
    });
}

/// Adds the bias to one sequence's `sums` for some units, which are in the packed order, and stores them in PyTorch's: gate by gate.
#[inline(never)]
fn store_projection<V: Vector, T: Element>(
    sums: Span<'_, V::Scalar>,
    bias: Option<&[T]>,
    units: Range<usize>,
    gates: usize,
    projection: SpanMut<'_, T>,
) {
    let hidden = projection.len() / gates;
    V::vectorize(
        #[inline(always)]
        move || {
            for index in 0..units.len().div_ceil(UNIT_BLOCK) * gates {
                let block = nth_block(units.len(), UNIT_BLOCK, index / gates);
                let first = index % gates * hidden + units.start + block.start;
                let sums = sums.slice(index * UNIT_BLOCK, block.len());
                fill(
                    projection.slice(first, block.len()),
                    Store::Cached,
                    #[inline(always)]
                    |at| match bias {
                        Some(bias) => V::load(sums, at) + V::load(Span::new(bias), at.plus(first)),
                        None => V::load(sums, at),
                    },
                );
            }
        },
    );
}
