//! The public API, as a program uses it.

mod arrays;
mod calls;
mod conveniences;
mod handles;
mod memory;
mod tensors;

use polyop::Tensor;

/// 0, 1, 2… in `shape`.
fn counting(shape: &[usize]) -> Tensor {
    Tensor::from_vec((0..shape.iter().product()).map(|i: usize| i as f32).collect(), shape).unwrap()
}

/// A size or a count, and one that Miri gets through.
fn or_under_miri(native: usize, interpreted: usize) -> usize {
    if cfg!(miri) { interpreted } else { native }
}
