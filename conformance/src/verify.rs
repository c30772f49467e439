//! Runs a case on implementations, and compares their results with the reference's.

use polyop_handle::{Config, DType, Device, Error, ErrorKind, Isa, Result, Tensor, check_room};
use polyop_ops::{Registry, Schema};

use crate::{
    case::Case,
    guarded::copy_on,
    tensors::Tensors,
    tolerance::{Tolerance, epsilon, rounding, smallest},
};

/// A case that an implementation got wrong.
#[derive(Debug, thiserror::Error)]
#[error("{fault}\nreplay: polyop verify {replay}")]
pub struct Failure {
    fault: String,
    replay: String,
}

/// Every implementation but the reference, at each of the CPU's `isa_levels`.
pub fn configs(registry: &Registry, schema: &Schema, device: Device, isa_levels: &[Isa]) -> Vec<Config> {
    let indices = registry.implementations(schema, device.device_type()).into_iter().map(|it| it.index());
    let configs = indices
        .filter(|&index| index != Config::REFERENCE)
        .map(|index| Config::new().with_implementation(index));
    match device {
        Device::Cpu => {
            configs.flat_map(|config| isa_levels.iter().map(move |&isa| config.with_max_isa(isa))).collect()
        }
        _ => configs.collect(),
    }
}

impl Case {
    /// Runs the case under each of `configs`, and gives how many ran: an implementation above index 0 may decline.
    pub fn verify(&self, registry: &Registry, configs: &[Config]) -> Result<usize, Failure> {
        pollster::block_on(
            self.verify_async(registry, configs, async |bytes| copy_on(registry, bytes, Device::Cpu)),
        )
    }

    /// As [`Self::verify`], for a web page. `download` copies a tensor from the GPU to the host, as `polyop::wgpu::download` does.
    pub async fn verify_async(
        &self,
        registry: &Registry,
        configs: &[Config],
        download: impl AsyncFn(&Tensor) -> Result<Tensor>,
    ) -> Result<usize, Failure> {
        let fail = |fault: String| Failure { fault, replay: self.to_string() };
        let inputs = self.tensors(registry).map_err(|error| fail(error.to_string()))?;
        let expected = Expected::new(self, registry, &inputs)
            .map_err(|error| fail(format!("the reference: {error}")))?;
        let mut runs = 0;
        for config in configs {
            let index = config.implementation().unwrap_or_default();
            let run = async {
                let mut actual = inputs.duplicate()?;
                actual.call_async(registry, config, &download).await?;
                if let Some(name) = actual.first_disturbed(&inputs)? {
                    return Err(Error::invalid(name, "was written where it must not be"));
                }
                expected.iter().try_for_each(|expected| {
                    expected.compare(
                        &actual,
                        self.family().tolerance_of(config, registry, &inputs, expected.name).transpose()?,
                    )
                })
            };
            match run.await {
                Ok(()) => runs += 1,
                Err(error) if error.kind() == ErrorKind::Unsupported && index != 0 => {}
                Err(error) => {
                    let isa = config.max_isa().map_or(String::new(), |isa| format!(" at {isa}"));
                    return Err(fail(format!("implementation {index}{isa}: {error}")));
                }
            }
        }
        Ok(runs)
    }
}

/// What one written argument must hold.
struct Expected {
    name: &'static str,
    values: Vec<f64>,
    /// The same values exactly, if they are i64.
    integers: Option<Vec<i64>>,
    tolerance: Tolerance,
    dtype: DType,
    /// The machine epsilon of the accumulator.
    rounding: f64,
}

impl Expected {
    fn new(case: &Case, registry: &Registry, inputs: &Tensors) -> Result<Vec<Self>> {
        let problem = &case.problem;
        let reference = inputs.after_reference(registry)?;
        let operands = || problem.arguments().iter().flat_map(|argument| argument.operands());
        let written = problem
            .schema()
            .parameters()
            .iter()
            .enumerate()
            .filter(|&(position, _)| problem.writes(position));
        let expected = written.map(|(position, parameter)| {
            let name = parameter.name();
            let dtype = problem.arguments()[position].operands()[0].dtype();
            let values = reference.get(name)?;
            let result = parameter
                .overwritten_by()
                .map_or(name, |result| problem.schema().parameters()[result].name());

            let tolerance = if values.is_empty() {
                Tolerance::Exact
            } else {
                // A bound may be computed for each row or channel, of which an empty tensor can have more than
                // memory holds.
                let places =
                    |shape: &[usize]| shape.iter().map(|&it| it.max(1)).fold(1, usize::saturating_mul);
                operands().try_for_each(|operand| check_room(places(operand.shape()), 2))?;
                case.family().tolerance(registry, inputs, result, &values)?
            };
            let integers = (dtype == DType::I64).then(|| reference.integers(name)).transpose()?;
            Ok(Self { name, values, integers, tolerance, dtype, rounding: rounding(problem, dtype) })
        });
        expected.collect()
    }

    fn compare(&self, actual: &Tensors, own: Option<Tolerance>) -> Result<()> {
        if let Some(wanted) = &self.integers {
            let found = actual.integers(self.name)?;
            let Some(at) = (0..found.len()).find(|&at| found[at] != wanted[at]) else { return Ok(()) };
            return Err(Error::invalid(
                self.name,
                format_args!("has {} at element {at}, not {}", found[at], wanted[at]),
            ));
        }
        let (epsilon, smallest) = (epsilon(self.dtype), smallest(self.dtype));
        let slack = |at: usize| match own.as_ref().unwrap_or(&self.tolerance) {
            Tolerance::Roundings(counts) if self.dtype.is_float() => {
                epsilon * self.values[at].abs() + smallest + counts[at] * self.rounding
            }
            _ => 0.0,
        };
        let agrees = |found: f64, wanted: f64, slack: f64| {
            found == wanted
                || (found.is_nan() && wanted.is_nan())
                || (wanted.is_finite() && (found - wanted).abs() <= slack)
        };
        let found = actual.get(self.name)?;
        let mut wrong = (0..found.len()).filter(|&at| !agrees(found[at], self.values[at], slack(at)));
        let Some(at) = wrong.next() else { return Ok(()) };
        let wanted = self.values[at];
        let slack = slack(at);
        let count = wrong.count() + 1;
        let complaint = format!(
            "has {:?} at element {at}, not {wanted:?} ± {slack:.1e} ({count} of {} are wrong)",
            found[at],
            found.len()
        );
        Err(Error::invalid(self.name, complaint))
    }
}
