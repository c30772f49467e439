//! Cases for batch normalization, among them channels whose mean dwarfs their spread.

use std::fmt::Write;

use polyop_handle::{DType, Result, TensorSpec};
use polyop_ops::{Attribute, Problem, Registry, Schema, Value};

use crate::{
    Case, Tensors,
    draw::Draw,
    family::{Family, Named, Tolerance},
};

/// The roundings that a sum may lose, whatever its length: kernels must sum in blocks. In f32 this is 4e-6.
const ROUNDINGS: f64 = 32.0;

pub(crate) struct BatchNorm;

fn trains(problem: &Problem) -> bool {
    problem.attribute("training").or(problem.attribute("train")) == Some(Attribute::Bool(true))
}

fn is_backward(problem: &Problem) -> bool {
    problem.tensor("grad_out").is_some()
}

/// The channel of each element, in logical order.
fn channels(input: &TensorSpec) -> impl Iterator<Item = usize> + use<> {
    let (channels, inner) = (input.shape()[1], input.shape()[2..].iter().product());
    (0..input.shape()[0])
        .flat_map(move |_| (0..channels).flat_map(move |channel| std::iter::repeat_n(channel, inner)))
}

/// The mean and the spread of each channel.
fn profiles(case: &Case) -> Vec<(f64, f64)> {
    let (input, mut draw) = (case.problem.input(), case.draw("profiles"));
    let largest = if input.dtype() == DType::F16 { 300.0 } else { 1e4 };
    let odd = if case.hostile { draw.pick(&[0.0, 0.1, 1.0]) } else { 0.0 };
    let profile = |_| match draw.chance(odd) {
        true => (largest * draw.noise(), draw.pick(&[0.0, 0.1, 1.0, 10.0])),
        false => (draw.noise(), draw.uniform(0.5, 2.0)),
    };
    (0..input.shape()[1]).map(profile).collect()
}

impl Family for BatchNorm {
    fn draw(&self, _: &Registry, schema: &'static Schema, draw: &mut Draw) -> Result<String> {
        let (rank, elements, dtype) = (draw.pick(&[2, 3, 4, 4, 4, 5, 6]), draw.elements(), draw.float());
        let (mut shape, channels_last, training) =
            (draw.shape(rank, elements), draw.chance(0.5), draw.chance(0.65));
        if draw.chance(0.03) {
            shape[draw.between(0, rank - 1)] = 0;
        }
        let backward = schema.name().ends_with("backward");
        let overwritten = if backward { "grad_out" } else { "input" };
        let mut line = match draw.chance(0.2) {
            true => format!("{overwritten}={}:in_place", draw.output(dtype, &shape, channels_last)),
            false => format!("{overwritten}={}", draw.input(dtype, &shape, channels_last)),
        };
        let running = !training || draw.chance(0.7);
        let mut per_channel =
            vec![("weight", draw.chance(0.7)), ("running_mean", running), ("running_var", running)];
        if backward {
            let [saved, data, weight, bias] =
                [0.3, 0.8, 0.7, 0.7].map(|probability| draw.chance(probability));
            per_channel.extend([("save_mean", training || saved), ("save_invstd", training || saved)]);
            let input = draw.input(dtype, &shape, channels_last);
            _ = write!(line, " input={input} train={training} output_mask={data},{weight},{bias}");
        } else {
            per_channel.push(("bias", draw.chance(0.7)));
            _ = write!(line, " training={training} momentum={}", draw.pick(&[0.1, 0.0, 1.0, 0.37]));
        }
        let parameters = draw.pick(&[dtype, DType::F32]);
        for (name, _) in per_channel.into_iter().filter(|&(_, present)| present) {
            let updated = training && !backward && name.starts_with("running");
            let spec = if updated {
                draw.output(parameters, &shape[1..2], false)
            } else {
                draw.input(parameters, &shape[1..2], false)
            };
            let read_only = !backward && !updated && name.starts_with("running");
            _ = write!(line, " {name}={spec}{}", if read_only { ":read_only" } else { "" });
        }
        Ok(format!("{line} eps={}", draw.pick(&[1e-5, 1e-3, 0.5])))
    }

    fn values(&self, _: &Registry, case: &Case, name: &str, spec: &TensorSpec) -> Result<Vec<f64>> {
        let (profiles, mut draw) = (profiles(case), case.draw(name));
        let mut values: Vec<_> = match name {
            "input" => channels(spec).map(|c| profiles[c].0 + profiles[c].1 * draw.noise()).collect(),
            // Strided or broadcast statistics need not fit their channels: any values make a valid problem.
            "running_mean" | "save_mean" => {
                profiles.iter().map(|(mean, spread)| mean + 0.1 * spread * draw.noise()).collect()
            }
            "running_var" => profiles.iter().map(|(_, spread)| spread * spread + 0.25).collect(),
            "save_invstd" => profiles.iter().map(|(_, spread)| 1.0 / (spread + 0.5)).collect(),
            _ => (0..spec.len()).map(|_| draw.noise()).collect(),
        };
        if case.hostile && matches!(name, "input" | "grad_out") && draw.chance(0.15) {
            // Which of ∞ and NaN a gradient gets from ∞ depends on how its formula is arranged.
            let specials = [f64::NAN, 0.0, -500.0, f64::INFINITY, f64::NEG_INFINITY];
            draw.sprinkle(&mut values, &specials[..if is_backward(&case.problem) { 3 } else { 5 }]);
        }
        Ok(values)
    }

    fn tolerance(&self, _: &Registry, inputs: &Tensors, name: &str, expected: &[f64]) -> Result<Tolerance> {
        let (problem, x) = (inputs.problem(), inputs.get("input")?);
        let (input, count) = (problem.input(), problem.input().shape()[1]);
        let n = x.len() as f64 / count as f64;
        let parameter = |name, absent| {
            inputs.get(name).map(|values| if values.is_empty() { vec![absent; count] } else { values })
        };
        let sums = |term: &dyn Fn(usize, usize) -> f64| {
            let mut sums = vec![0.0; count];
            channels(input).enumerate().for_each(|(i, c)| sums[c] += term(i, c));
            sums
        };
        let Value::Scalar(eps) = problem.argument("eps")?.value() else { unreachable!("eps is a scalar") };
        let weight = parameter("weight", 1.0)?;

        // The sum of the magnitudes of the terms that make each result.
        let magnitudes: Vec<f64> = if is_backward(problem) {
            let (dy, mean) = (
                inputs.get("grad_out")?,
                inputs.get(if trains(problem) { "save_mean" } else { "running_mean" })?,
            );
            let invstd = match trains(problem) {
                true => inputs.get("save_invstd")?,
                false => inputs
                    .get("running_var")?
                    .iter()
                    .map(|variance| (variance + eps).sqrt().recip())
                    .collect(),
            };
            let normalized = |i: usize, c: usize| ((x[i] - mean[c]) * invstd[c]).abs();
            let (for_bias, for_weight) =
                (sums(&|i, _| dy[i].abs()), sums(&|i, c| dy[i].abs() * normalized(i, c)));
            let through_statistics = |i, c: usize| {
                if trains(problem) { (for_bias[c] + normalized(i, c) * for_weight[c]) / n } else { 0.0 }
            };
            match name {
                "grad_bias" => for_bias,
                "grad_weight" => for_weight,
                _ => channels(input)
                    .enumerate()
                    .map(|(i, c)| (weight[c] * invstd[c]).abs() * (dy[i].abs() + through_statistics(i, c)))
                    .collect(),
            }
        } else {
            let mean = sums(&|i, _| x[i] / n);
            let variance = sums(&|i, c| (x[i] - mean[c]).powi(2) / n);
            // A mean is good to a fraction of the spread. In f64 nothing wider holds what rounding took from it.
            let rounded = |c: usize| if input.dtype() == DType::F64 { mean[c].abs() } else { 0.0 };
            let drift = |c: usize| if trains(problem) { variance[c].sqrt() + rounded(c) } else { 0.0 };
            let (bias, old) = (
                parameter("bias", 0.0)?,
                parameter(if name == "running_var" { name } else { "running_mean" }, 0.0)?,
            );
            let of_channel = |c: usize| match name {
                "save_mean" => drift(c),
                "running_mean" => drift(c) + old[c].abs() + mean[c].abs(),
                "running_var" => old[c] + expected[c] + variance[c].sqrt() * rounded(c),
                _ => expected[c],
            };
            let of_element = |(value, c): (&f64, usize)| {
                value.abs() + bias[c].abs() + weight[c].abs() * drift(c) / (variance[c].max(0.0) + eps).sqrt()
            };
            if name == "out" {
                expected.iter().zip(channels(input)).map(of_element).collect()
            } else {
                (0..count).map(of_channel).collect()
            }
        };
        Ok(Tolerance::Roundings(magnitudes.into_iter().map(|magnitude| ROUNDINGS * magnitude).collect()))
    }

    fn work(&self, problem: &Problem) -> (Option<usize>, usize) {
        let per_element = match (is_backward(problem), trains(problem)) {
            (false, false) => 3,
            (false, true) => 7,
            (true, false) => 5,
            (true, true) => 9,
        };
        (None, per_element * problem.input().len())
    }
}
