//! Recurrent layers.

mod gates;
mod recurrence;

pub(crate) use gates::Gating;
pub(crate) use recurrence::Loop;
