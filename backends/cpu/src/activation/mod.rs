//! Activation functions, on their own and as the epilogue of another kernel.

mod clamp;
mod epilogue;
mod functions;

pub(crate) use clamp::Clamp;
pub(crate) use epilogue::{Epilogue, convert_and_store};
pub(crate) use functions::{apply, apply_in_place, granularity, sigmoid};
