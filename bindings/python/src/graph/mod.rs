//! `polyop.Graph`. An operator that is called on a `Placeholder` is recorded in that placeholder's graph.

mod calls;
mod instance;
mod placeholder;
mod recorder;

pub(crate) use calls::{of_call, record};
pub(crate) use instance::GraphInstance;
pub(crate) use placeholder::Placeholder;
pub(crate) use recorder::Graph;
