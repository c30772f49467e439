//! What the Python and C bindings share: foreign memory, and calls that no borrow checker has seen.

mod arguments;
pub mod dlpack;
mod held;

pub use arguments::{Arguments, Given};
pub use held::Held;
