//! Draws seeded, valid problems, runs them on an implementation, and compares with the f64 reference.
//!
//! The driver works from the schemas. A family adds only how to draw its problems and values, and how much error
//! its arithmetic explains. An outside back end registers its kernels and calls [`Case::verify`].

mod activation;
mod case;
mod copy;
mod draw;
mod elementwise;
mod family;
mod guarded;
mod lrn;
mod normalization;
mod pages;
mod pooling;
mod products;
mod rnn;
mod softmax;
mod tensors;
mod transformer;

pub use case::{Case, Failure, configs, is_promised};
pub use family::Work;
pub use tensors::Tensors;
