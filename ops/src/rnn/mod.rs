//! Recurrent networks. They are fronts: loops over `gemm` and one kernel of their own, [`Gates`].

mod backward;
mod cell;
mod forward;
mod fronts;
mod gates;
mod network;
mod whole;

pub use cell::{Gate, RnnCell, Unit, UnitGradient};
pub use gates::{Gates, gates as arguments};
pub use whole::{Recurrence, recurrence};

use self::declared::*;
use crate::{Op, Schema};

pub(crate) mod declared {
    pub use super::{
        backward::{RnnBackward, rnn_backward},
        forward::{Rnn, rnn},
        fronts::*,
    };
}

pub(crate) const SCHEMAS: &[fn() -> &'static Schema] =
    &[Rnn::schema, RnnBackward::schema, Lstm::schema, Gru::schema, RnnTanh::schema, RnnRelu::schema];

crate::choice! {
    /// The order in which a recurrent layer takes the steps.
    pub enum RnnDirection {
        /// From the first.
        LeftToRight = "left2right",
        /// From the last.
        RightToLeft = "right2left",
        /// Both, with their outputs side by side.
        BidirectionalConcat = "bidirectional_concat",
        /// Both, with their outputs added.
        BidirectionalSum = "bidirectional_sum",
    }
}
