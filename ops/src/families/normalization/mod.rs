//! Batch, instance, group, layer and RMS normalization as one operator, its gradient, and PyTorch's fronts over them.

mod add_norm;
mod arranged;
pub mod batch_norm;
mod chunking;
mod cores;
mod fronts;
mod kind;
mod lowering;
mod operands;
mod reference;
mod residual;
mod shape;
mod validation;

pub use add_norm::{AddNorm, add_norm::Problem as AddNormProblem};
pub use arranged::Arranged;
pub use kind::NormalizationKind;
pub use operands::{Addition, Backward, Forward};
pub use shape::Shape;

use crate::family;

family!(batch_norm, cores, fronts, residual);
