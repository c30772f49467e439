//! Cases for ONNX's 8-bit operators, whose integer results must be exact.
//!
//! A scale that divides is a power of two. The quotient is then the same in f32 as in the reference's f64, and so is its rounding.

use polyop_handle::{DType, Result, TensorSpec};
use polyop_ops::{Problem, Registry, Schema};

use crate::{
    arguments::Named, case::Case, draw::Draw, generator::Family, products, tensors::Tensors,
    tolerance::Tolerance,
};

pub(crate) struct Integers;

const BYTES: [DType; 2] = [DType::U8, DType::I8];

/// A scale or a zero point: one number, or now and then one for each of `count`.
fn parameter(draw: &mut Draw, dtype: DType, count: usize) -> TensorSpec {
    let shape = draw.pick(&[&[][..], &[1], &[count], &[count]]).to_vec();
    draw.input(dtype, &shape, false)
}

fn conversion(name: &str, draw: &mut Draw) -> String {
    let (shape, float) = (draw.any_shape(0..=4), draw.float());
    let axis = draw.axis(shape.len());
    let count = shape.get(axis.rem_euclid(shape.len().max(1) as i64) as usize).copied().unwrap_or(1);
    let [input, scale, zero_point] = match name {
        "quantize_linear" => [float, draw.pick(&[float, DType::F32]), draw.pick(&BYTES)],
        _ => {
            let integer = draw.pick(&[DType::U8, DType::I8, DType::I32]);
            [integer, float, integer]
        }
    };
    let channels_last = draw.chance(0.3);
    let input = draw.input(input, &shape, channels_last);
    format!(
        "input={input} scale={} zero_point={} axis={axis}",
        parameter(draw, scale, count),
        parameter(draw, zero_point, count)
    )
}

/// The terms of each sum of a product.
fn depth(problem: &Problem) -> usize {
    match (problem.tensor("a"), problem.tensor("weight")) {
        (Some(a), _) => a.shape()[a.rank() - 1],
        (_, weight) => weight.map_or(1, |weight| weight.shape()[1..].iter().product()),
    }
}

impl Family for Integers {
    fn draw(&self, _: &Registry, schema: &'static Schema, draw: &mut Draw) -> Result<Option<String>> {
        let [first, second] = match schema.name() {
            "qlinear_conv" => ["input", "weight"],
            "qlinear_matmul" => ["a", "b"],
            name => return Ok(Some(conversion(name, draw))),
        };
        let [input, weight, out] = [(); 3].map(|()| draw.pick(&BYTES));
        let Some((mut line, filters)) = products::draw_integers(schema, draw, [input, weight]) else {
            return Ok(None);
        };
        for (name, dtype, count) in [(first, input, 1), (second, weight, filters), ("out", out, 1)] {
            line += &format!(
                " {name}_scale={} {name}_zero_point={}",
                parameter(draw, DType::F32, count),
                parameter(draw, dtype, count)
            );
        }
        Ok(Some(line))
    }

    fn values(&self, _: &Registry, case: &Case, name: &str, spec: &TensorSpec) -> Result<Vec<f64>> {
        let (mut draw, problem) = (case.draw(name), case.problem());
        let lowest = if spec.dtype() == DType::U8 { 0.0 } else { -128.0 };
        // Extreme factors show whether a sum saturates, and most real weights are symmetric.
        let extreme = (case.hostile && draw.chance(0.1)).then(|| lowest + draw.pick(&[0.0, 255.0]));
        let is_symmetric =
            ["weight_zero_point", "b_zero_point"].contains(&name) && (!case.hostile || draw.chance(0.5));
        let value = |_| match name {
            "scale" | "input_scale" | "a_scale" => draw.pick(&[0.5, 0.125, 0.03125]),
            "weight_scale" | "b_scale" => draw.uniform(0.01, 0.1),
            // This keeps most results from saturating.
            "out_scale" => (depth(problem).max(1) as f64).sqrt().log2().ceil().exp2(),
            "bias" => (draw.noise() * 3000.0).round(),
            _ if spec.dtype().is_float() => (draw.noise() * 1000.0).round() / 64.0,
            _ if is_symmetric => lowest + 128.0,
            _ if name.ends_with("_zero_point") && draw.chance(0.8) => lowest + draw.between(110, 146) as f64,
            _ => extreme.unwrap_or_else(|| lowest + draw.between(0, 255) as f64),
        };
        let mut values = Vec::from_iter((0..spec.len()).map(value));
        if name == "input" && spec.dtype().is_float() && case.hostile && draw.chance(0.2) {
            draw.sprinkle(&mut values, &[f64::NAN, f64::INFINITY, f64::NEG_INFINITY]);
        }
        Ok(values)
    }

    fn tolerance(&self, _: &Registry, _: &Tensors, _: &str, _: &[f64]) -> Result<Tolerance> {
        Ok(Tolerance::Exact)
    }

    fn work(&self, problem: &Problem) -> (Option<usize>, usize) {
        (None, 2 * depth(problem) * problem.tensor("out").map_or(0, |out| out.len()))
    }
}
