//! Cases for weights in block formats, for experts, and for the 8-bit integer operators.

mod integers;
mod weight_only;

pub(crate) use integers::Integers;
pub(crate) use weight_only::WeightOnly;
