//! Cases for matrix products and convolutions. The error bound is the usual one: some roundings of `|A|·|B|`.

mod problems;

use polyop_handle::{Config, Device, Result, TensorSpec};
use polyop_ops::{Attribute, Problem, Registry, Schema};
pub(crate) use problems::draw_integers;

use crate::{
    activation::{ActivationError, ROUNDINGS},
    arguments::Named,
    case::Case,
    draw::Draw,
    generator::Family,
    in_f64::{of_magnitudes, reference_in_f64},
    tensors::Tensors,
    tolerance::Tolerance,
};

pub(crate) struct Products;

/// The index of Winograd's implementation, and its error in roundings of the largest element of `|A|·|B|`.
const WINOGRAD: u32 = 1;
const WINOGRAD_ROUNDINGS: f64 = 64.0;

fn is_3_by_3(problem: &Problem) -> bool {
    problem.schema().core().name().contains("conv")
        && problem
            .tensor("weight")
            .is_some_and(|weight| weight.shape()[2..].iter().filter(|&&size| size >= 3).count() >= 2)
}

/// The two tensors whose elements are multiplied in the forward product, and its result.
fn factors(problem: &Problem) -> [&TensorSpec; 3] {
    let lists: [&[&str]; 3] =
        [&["a", "mat1", "input", "self"], &["b", "mat2", "other", "weight"], &["out", "grad_output"]];
    lists.map(|names| names.iter().find_map(|name| problem.tensor(name)).expect("a product has them"))
}

/// The multiply-adds of the forward product.
fn multiplications(problem: &Problem) -> usize {
    let [a, b, out] = factors(problem);
    let is_set = |name| problem.attribute(name) == Some(Attribute::Bool(true));
    match problem.schema().core().name() {
        "gemm" => out.len() * a.shape()[a.rank() - 1 - usize::from(is_set("trans_a"))],
        name => {
            (if name.starts_with("de") || is_set("transposed") { a } else { out }).len()
                * b.shape()[1..].iter().product::<usize>()
        }
    }
}

/// The tolerance of `name`. `to_roundings` turns `|A|·|B|` into the error bound before the activation, in place.
fn tolerance(
    registry: &Registry,
    inputs: &Tensors,
    name: &str,
    to_roundings: impl Fn(&mut [f64]),
) -> Result<Tolerance> {
    let problem = inputs.problem();
    let mut roundings = of_magnitudes(registry, inputs, name)?;
    to_roundings(&mut roundings);
    if !problem.activation().is_identity() {
        let computed = ActivationError { activation: problem.activation(), dtype: problem.first().dtype() };
        let sums = reference_in_f64(registry, inputs, name, |_, value| value)?;
        roundings
            .iter_mut()
            .zip(sums)
            .for_each(|(error, sum)| *error = computed.of_value(sum, *error + ROUNDINGS * sum.abs()));
    }
    // The activation of an infinite sum may be finite.
    Ok(Tolerance::Roundings(
        roundings.into_iter().map(|count| if count.is_finite() { count } else { ROUNDINGS }).collect(),
    ))
}

impl Family for Products {
    fn draw(&self, _: &Registry, schema: &'static Schema, draw: &mut Draw) -> Result<Option<String>> {
        Ok(problems::draw(schema, draw))
    }

    fn values(&self, _: &Registry, case: &Case, name: &str, spec: &TensorSpec) -> Result<Vec<f64>> {
        let (mut draw, problem) = (case.draw(name), case.problem());
        let mut values: Vec<_> = (0..spec.len()).map(|_| draw.noise()).collect();
        // Whether padding times NaN is NaN is left open, and Winograd spreads a NaN over its tile.
        let nan_is_unspecified = problem.schema().core().name().contains("conv")
            && (is_3_by_3(problem) || name == "weight" || problem.tensor("grad_output").is_some());
        if case.hostile && draw.chance(0.1) {
            draw.sprinkle(&mut values, if nan_is_unspecified { &[0.0] } else { &[f64::NAN, 0.0] });
        }
        Ok(values)
    }

    fn tolerance(
        &self,
        registry: &Registry,
        inputs: &Tensors,
        name: &str,
        expected: &[f64],
    ) -> Result<Tolerance> {
        let summed = if name == "grad_bias" {
            factors(inputs.problem())[2].len()
        } else {
            multiplications(inputs.problem())
        };
        let roundings = 4.0 + (summed as f64 / expected.len() as f64).sqrt().min(16.0);
        tolerance(registry, inputs, name, |sums| sums.iter_mut().for_each(|sum| *sum *= roundings))
    }

    fn tolerance_of(
        &self,
        config: &Config,
        registry: &Registry,
        inputs: &Tensors,
        name: &str,
    ) -> Option<Result<Tolerance>> {
        let to_roundings =
            |sums: &mut [f64]| sums.fill(WINOGRAD_ROUNDINGS * sums.iter().copied().fold(0.0, f64::max));
        let may_be = config.implementation().is_none_or(|index| index == WINOGRAD)
            && inputs.problem().device() == Device::Cpu;
        (may_be && is_3_by_3(inputs.problem()) && matches!(name, "out" | "grad_input"))
            .then(|| tolerance(registry, inputs, name, to_roundings))
    }

    fn work(&self, problem: &Problem) -> (Option<usize>, usize) {
        let products =
            ["out", "grad_input", "grad_weight"].iter().filter(|name| problem.tensor(name).is_some()).count();
        (None, 2 * products * multiplications(problem))
    }
}
