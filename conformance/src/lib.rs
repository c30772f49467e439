//! Draws seeded, valid problems, runs them on an implementation, and compares with the f64 reference.
//!
//! The driver works from the schemas. A family adds only how to draw its problems and values, and how much error
//! its arithmetic explains. An outside back end registers its kernels and calls [`Case::verify`].

mod batch_norm;
mod case;
mod copy;
mod draw;
mod family;
mod pooling;
mod tensors;

pub use case::{Case, Failure, configs, is_promised};
pub use family::Work;
pub use tensors::Tensors;
