//! The built-in operators, by family. A family has the same name in every back end, and in conformance.

pub mod attention;
mod axis;
pub mod copy;
pub mod elementwise;
pub mod indexing;
pub mod loss;
pub mod lrn;
pub mod normalization;
mod optimizer;
pub mod pooling;
pub mod products;
pub mod quantized;
pub(crate) mod random;
pub mod reduction;
pub mod resampling;
pub mod rnn;
mod sampling;
mod shorthands;
pub mod softmax;
mod space;
pub(crate) mod values;

pub use axis::AxisSplit;
pub use space::{Space, SpaceDim, dense_like};

crate::family!(
    copy,
    normalization,
    pooling,
    elementwise,
    softmax,
    lrn,
    products,
    rnn,
    attention,
    indexing,
    reduction,
    resampling,
    loss,
    random,
    optimizer,
    quantized,
    sampling
);
