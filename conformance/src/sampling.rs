//! Cases for `sample` and `topk_softmax`, with ties and with tokens that are ruled out.

use polyop_handle::{Result, TensorSpec};
use polyop_ops::{Problem, Registry, Schema};

use crate::{
    arguments::Named, case::Case, draw::Draw, generator::Family, tensors::Tensors, tolerance::Tolerance,
};

pub(crate) struct Sampling;

impl Family for Sampling {
    fn draw(&self, _: &Registry, schema: &'static Schema, draw: &mut Draw) -> Result<Option<String>> {
        let (dtype, rank, choices) = (draw.float(), draw.between(0, 2), draw.size(200));
        let mut rows = draw.shape(rank, 20);
        draw.perhaps_empty(&mut rows);
        let logits = draw.input(dtype, &[&rows[..], &[choices]].concat(), false);
        Ok(Some(match schema.name() {
            "topk_softmax" => {
                format!("logits={logits} k={} renormalize={}", draw.size(choices), draw.chance(0.5))
            }
            _ => format!(
                "logits={logits} random={} temperature={} top_k={} top_p={}",
                draw.input(dtype, &rows, false),
                draw.pick(&[1.0, 1.0, 0.0, 0.7, 3.0]),
                draw.pick(&[0, 0, 1, 5, 40]),
                draw.pick(&[1.0, 1.0, 0.0, 0.4321, 0.9123]),
            ),
        }))
    }

    fn values(&self, _: &Registry, case: &Case, name: &str, spec: &TensorSpec) -> Result<Vec<f64>> {
        let mut draw = case.draw(name);
        let mut values = Vec::from_iter(
            (0..spec.len())
                .map(|_| if name == "random" { draw.uniform(0.0, 0.99) } else { 2.0 * draw.noise() }),
        );
        if case.hostile && draw.chance(0.3) {
            draw.sprinkle(&mut values, if name == "random" { &[0.0] } else { &[f64::NEG_INFINITY, 1.0] });
        }
        Ok(values)
    }

    /// The error of an exponential grows with its argument, which is the logarithm of the weight.
    fn tolerance(&self, _: &Registry, _: &Tensors, _: &str, expected: &[f64]) -> Result<Tolerance> {
        Ok(Tolerance::Roundings(
            expected.iter().map(|&weight| weight * (16.0 - weight.max(1e-30).ln())).collect(),
        ))
    }

    fn work(&self, problem: &Problem) -> (Option<usize>, usize) {
        (None, problem.first().len())
    }
}
