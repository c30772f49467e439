//! Graphs: they give what their calls give one by one, their passes do what they promise, and wrong ones are refused.

mod errors;
mod operators;
mod passes;
mod random;
#[path = "../support/mod.rs"]
mod support;
mod twins;

use polyop::{Constant, DType, Graph, Layout, Placeholder, Tensor};

/// Uniform in `-bound..bound`.
fn noise(rng: &mut fastrand::Rng, shape: &[usize], bound: f32) -> Tensor {
    let values = (0..shape.iter().product()).map(|_| (2.0 * rng.f32() - 1.0) * bound);
    Tensor::from_vec(values.collect(), shape).unwrap()
}

fn weight(shape: &[usize]) -> Constant {
    noise(&mut fastrand::Rng::with_seed(shape.iter().sum::<usize>() as u64), shape, 0.5).into_constant()
}

fn input(graph: &Graph, shape: &[usize]) -> Placeholder {
    graph.input(DType::F32, Layout::contiguous(shape).unwrap())
}

/// Every element is within `tolerance` of the largest that is wanted, or of 1.
#[track_caller]
fn assert_close(found: &[f64], wanted: &[f64], tolerance: f64, context: &dyn Fn() -> String) {
    assert_eq!(found.len(), wanted.len(), "{}", context());
    let bound =
        tolerance * wanted.iter().filter(|it| it.is_finite()).fold(1.0, |largest, it| it.abs().max(largest));
    for (index, (found, wanted)) in found.iter().zip(wanted).enumerate() {
        let is_close =
            found == wanted || (found - wanted).abs() <= bound || found.is_nan() && wanted.is_nan();
        assert!(is_close, "element {index} is {found}, not {wanted}, in {}", context());
    }
}
