//! The whole loop of a forward pass as one core, for a back end on which a turn can cost less than two calls do.

use polyop_handle::{Error, Result};

use super::RnnCell;
use crate::{Core, operator};

operator! {
    /// T turns of the state's product and then [`Gates`](super::Gates).
    pub struct Recurrence: Core in recurrence {
        /// T × N × G·H, the input's products.
        of_input: Input,
        /// G·H × H.
        weight: Input,
        /// G·H.
        bias: Option<Input>,
        /// As for the gates.
        lengths: Option<Input>,
        /// (T + 1) × 2 × N × H, of which the first is given.
        states: InOut,
        /// Any that has one product a turn.
        cell: RnnCell,
        /// Whether the first turn is the last step.
        goes_left: bool,
    } -> {
        /// The state's products, N × G·H for each turn or for one.
        of_state: Output,
        /// T × N × H, by step.
        out: Output,
    }
}

impl Core for Recurrence {
    fn check(_: &mut Self::Problem) -> Result<()> {
        Ok(())
    }

    fn reference(_: &Self::Problem, _: Self::Operands<'_>) -> Result<()> {
        Err(Error::unsupported("the reference", "is the loop that this core stands in for"))
    }
}
