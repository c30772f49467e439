//! Activation functions, on their own and as the epilogue of another kernel.

mod epilogue;
mod functions;

pub(crate) use epilogue::{Epilogue, convert_and_store, relu_clamp};
pub(crate) use functions::{apply, apply_in_place, granularity, sigmoid};
