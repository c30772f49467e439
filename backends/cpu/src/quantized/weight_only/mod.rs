//! Linear layers whose weight is narrower than their input, with or without experts.
//!
//! | module | job |
//! |---|---|
//! | `tiles` | the parallel loop over tiles of the result, whose rows are sorted by expert, and the epilogue |
//! | `float_weights` | a tile's product with a weight of floats, which is read where it lies |
//! | `block_weights` | a tile's product with a weight in a block format, by integer dot products |
//! | `activations` | the input, rounded to 8 bits in groups of 32 |
//! | `panels` | the packed form of a block format, and its decoding in registers |
//! | `microkernel` | the dot products of those two |

mod activations;
mod block_weights;
mod float_weights;
mod microkernel;
mod panels;
mod tiles;

use activations::InputGroup;
use polyop_handle::{Config, DType, Isa, Result};
use polyop_ops::{
    Context, Operand, Operator,
    quantized::{GROUP, WeightOnlyLinear, WeightOnlyShape, weight_only_linear},
};
use tiles::Tiles;

use crate::{
    machine,
    simd::{self, IntLevel},
};

pub(super) struct WeightOnlyKernel {
    isa: Isa,
    shape: WeightOnlyShape,
    /// The bytes of the rounded input, which follow the tables of [`Tiles`] in the workspace.
    rounded_bytes: usize,
}

impl Operator<WeightOnlyLinear> for WeightOnlyKernel {
    fn make(problem: &mut weight_only_linear::Problem, config: &Config) -> Result<Self> {
        let (isa, shape) = (machine::isa(config)?, WeightOnlyShape::of(problem));
        let stored =
            problem.format.map_or_else(|| simd::storage_dtype(isa, problem.weight.dtype()), |_| DType::U8);
        problem.weight.require_rows(stored);
        problem.experts.iter_mut().for_each(Operand::require_indices);
        let groups = problem.format.map_or(0, |_| shape.input_rows().saturating_mul(shape.k / GROUP));
        Ok(Self { isa, shape, rounded_bytes: groups.saturating_mul(size_of::<InputGroup>()) })
    }

    fn workspace_size_in_bytes(&self) -> usize {
        Tiles::table_bytes(&self.shape).saturating_add(self.rounded_bytes)
    }

    fn call(&self, operands: weight_only_linear::Operands<'_>, mut context: Context<'_>) -> Result<()> {
        let (tables, rounded) =
            context.workspace.as_mut_bytes()?.split_at_mut(Tiles::table_bytes(&self.shape));
        let (weight, format) = (operands.weight, operands.format);
        let tiles = &Tiles::new(self.shape, operands, bytemuck::cast_slice_mut(tables), context.stream)?;
        match format {
            Some(format) => {
                let rounded = bytemuck::cast_slice_mut(&mut rounded[..self.rounded_bytes]);
                IntLevel::best(self.isa).dispatch(block_weights::Multiply { tiles, weight, format, rounded })
            }
            None => {
                simd::dispatch(self.isa, weight.dtype(), float_weights::Multiply { tiles, weight });
                Ok(())
            }
        }
    }
}
