//! Draws seeded, valid problems, runs them on an implementation, and compares with the f64 reference.
//!
//! The driver works from the schemas. A family adds only how to draw its problems and values, and how much error
//! its arithmetic explains. An outside back end registers its kernels and calls [`Case::verify`].

// The driver.
mod arguments;
mod case;
mod draw;
mod family;
mod generate;
mod generator;
mod guarded;
#[cfg(not(target_arch = "wasm32"))]
mod pages;
mod tensors;
mod tolerance;
mod verify;

// What several families share.
mod activation;
mod in_f64;
mod numbers;
mod per_token;

// The families.
mod attention;
mod copy;
mod elementwise;
mod indexing;
mod loss;
mod lrn;
mod normalization;
mod optimizer;
mod pooling;
mod products;
mod quantized;
mod random;
mod reduction;
mod resampling;
mod rnn;
mod sampling;
mod softmax;

pub use case::Case;
pub use generate::is_promised;
pub use generator::Work;
pub use tensors::Tensors;
pub use verify::{Failure, configs};
