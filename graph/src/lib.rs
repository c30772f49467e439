//! Make for many operators at once. It names no back end.
//!
//! A [`Recorder`] collects calls as a list of nodes (`ir`). The `passes` rewrite that list and give every tensor a place, and `emit`
//! hands each node to the planner of `polyop-ops`, as if it were a call on its own. The result is an [`Executable`].

mod emit;
mod evaluate;
mod executable;
mod ir;
mod passes;
mod record;

pub use executable::Executable;
pub use ir::ViewOp;
pub use passes::GraphPass;
pub use record::Recorder;
