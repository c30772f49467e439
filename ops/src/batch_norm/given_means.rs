//! The kernel of `batch_norm_backward_elemt`. It has no name outside.

use polyop_handle::Result;

use super::reference;
use crate::{Core, operator};

operator! {
    /// `(grad_out − means[0] − x̂·means[1])·invstd·weight`, where `x̂ = (input − mean)·invstd`.
    pub struct InputGradient: Core in input_gradient {
        /// The input's shape and dtype.
        grad_out: Overwritable => grad_input,
        /// Floats, N × C × any further dimensions.
        input: Input,
        /// `[C]`.
        mean: Input,
        /// `[C]`.
        invstd: Input,
        /// `[C]`; 1 if absent.
        weight: Option<Input>,
        /// `[2, C]`: the means of `grad_out` and of `grad_out·x̂`.
        means: Input,
    } -> {
        /// The input's shape and dtype.
        grad_input: Output,
    }
}

impl Core for InputGradient {
    fn check(_: &mut Self::Problem) -> Result<()> {
        // Its front has.
        Ok(())
    }

    fn reference(_: &Self::Problem, operands: Self::Operands<'_>) -> Result<()> {
        reference::input_gradient(operands)
    }
}
