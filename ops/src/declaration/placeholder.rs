//! What stands for a tensor while a graph is recorded.

use std::ops::Deref;

use polyop_handle::TensorSpec;

/// A tensor or a scalar of a graph, which has no values until the graph is called. It is passed wherever an operator takes one.
///
/// It dereferences to its [`TensorSpec`]. The strides are those that the calls would give one by one: Make may choose others.
#[derive(Clone, Copy, Debug)]
pub struct Placeholder {
    id: PlaceholderId,
    spec: TensorSpec,
}

/// Names a [`Placeholder`]. The graph checks both numbers before it uses them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(hidden)]
pub struct PlaceholderId {
    pub graph: u64,
    pub index: usize,
}

impl Placeholder {
    #[doc(hidden)]
    pub fn new(id: PlaceholderId, spec: TensorSpec) -> Self {
        Self { id, spec }
    }

    #[doc(hidden)]
    pub fn id(&self) -> PlaceholderId {
        self.id
    }
}

impl Deref for Placeholder {
    type Target = TensorSpec;

    fn deref(&self) -> &TensorSpec {
        &self.spec
    }
}
