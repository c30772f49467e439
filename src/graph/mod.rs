//! Make and Call for many operators at once.

mod instance;
mod recording;

pub use instance::{GraphArgs, GraphInstance};
pub use recording::Graph;
