//! What the Python and C bindings share: tensors over another language's memory, their conversion to and from DLPack, and the
//! run-time aliasing checks that stand in for the borrow checker.

mod arguments;
pub mod dlpack;
pub mod graph;
mod overlap;
mod tensor;

pub use arguments::{Arguments, TensorArgument, must_be_writable};
pub use tensor::{SharedTensor, argument_layout};
