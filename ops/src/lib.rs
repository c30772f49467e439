//! What each operator means, and the machinery that takes a call to a kernel. It names no back end.
//!
//! A call is an array of [`Value`]s. Without its addresses it is a [`Problem`], from which a [`Planner`] makes a
//! [`Plan`]: a list of kernels, each told where its tensors will lie. The [`Registry`] holds the implementations
//! and caches the plans. Only the two ends are typed, by the structs that [`operator!`] generates.

pub mod activation;
mod declaration;
mod families;
mod operator;
mod plan;
mod problem;
pub mod program;
mod registry;

pub use activation::Activation;
pub use declaration::{
    Access, Attribute, Choice, Core, Front, Ints, Number, Op, OpArgs, Parameter, Pass, Passed, Placeholder,
    PlaceholderId, Schema, Type, Value, kinds,
};
use declaration::{built_in, choice, family, listed, symmetric_padding};
pub use families::*;
pub use operator::{Context, Division, Implementation, Operator};
pub use plan::{ALIGNMENT, Boundary, BoundaryTensor, CoreCall, GraphPlan, NodeName, Plan, Planner, Storage};
pub use problem::{Argument, Operand, Problem, Scalar};
pub use registry::{Backend, CacheInfo, DeviceInfo, Registry, Submissions, is_tracing};

/// Every operator: a type, and a module of the same name with its arguments.
pub mod ops {
    pub use crate::families::declared::*;
}

/// What the expansion of [`operator!`] needs. Not part of the API.
#[doc(hidden)]
pub mod plumbing {
    pub use polyop_handle::Tensor;

    pub use crate::{
        declaration::{
            Declared, Role,
            kinds::{Kind, Returned},
            without_raw_prefix,
        },
        plan::Frame,
        problem::left_out,
    };
}
