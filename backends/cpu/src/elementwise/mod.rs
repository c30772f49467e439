//! Activations and arithmetic, element by element.

mod binary;
mod eltwise;
mod strided;

pub(crate) use binary::Binary;
pub(crate) use eltwise::Eltwise;
