//! Builds cases and their tensors, with the help of each family's generator.

use polyop_handle::{DType, Device, DeviceType, Error, Result};
use polyop_ops::{Access, Problem, Registry, Schema};

use crate::{
    case::Case,
    draw::Draw,
    family,
    generator::{Family, Work},
    guarded::{HAS_GUARD_PAGES, Placement, Side},
    tensors::Tensors,
};

/// Whether a problem's device has to take its dtypes: wgpu has no f64, and only the CPU pools integers.
pub fn is_promised(problem: &Problem) -> bool {
    let device = problem.device().device_type();
    let mut operands = problem.arguments().iter().flat_map(|argument| argument.operands());
    let lacks_f64 = device == DeviceType::Wgpu && operands.any(|it| it.dtype() == DType::F64);
    !lacks_f64
        && (device == DeviceType::Cpu
            || family::of(problem.schema()).is_none_or(|it| it.is_for_gpus(problem)))
}

fn family_of(schema: &Schema) -> Result<&'static dyn Family> {
    family::of(schema).ok_or_else(|| Error::unsupported(schema.name(), "has no conformance generator"))
}

/// The problem of `line`, with a layout drawn for each result that it leaves out. Some auxiliary results stay left out.
fn with_drawn_results(
    registry: &Registry,
    mut line: String,
    device: Device,
    draw: &mut Draw,
) -> Result<Problem> {
    let drawn = registry.parse(&line, device)?;
    let inferred = drawn.with_results(true)?;
    let arguments = drawn.arguments().iter().zip(inferred.arguments());
    for (parameter, (drawn, argument)) in inferred.schema().parameters().iter().zip(arguments) {
        let dropped = parameter.access() == Some(Access::Auxiliary) && draw.chance(0.25);
        if drawn.is_none() && !argument.is_none() && !dropped {
            let relaid = argument
                .operands()
                .iter()
                .map(|result| draw.output(result.dtype(), result.shape(), !result.is_contiguous()));
            let relaid: Vec<_> = relaid.map(|spec| spec.to_string()).collect();
            line += &format!(" {}={}", parameter.name(), relaid.join("+"));
        }
    }
    registry.parse(&line, device)
}

impl Case {
    /// A given problem. Results that it leaves out are added as Make adds them.
    pub fn new(problem: &Problem, seed: u64) -> Result<Self> {
        let completed = problem.completed()?;
        family_of(problem.schema())?;
        Ok(Self { problem: completed, seed, hostile: true })
    }

    /// The valid problem that `seed` draws for an operator. It is the same on every device that has to take it.
    ///
    /// # Errors
    /// If the operator refuses it. Generators know by themselves what is valid, so that is a fault of the operator's.
    pub fn generate(registry: &Registry, schema: &'static Schema, device: Device, seed: u64) -> Result<Self> {
        let family = family_of(schema)?;
        let mut draw = Draw::new(seed, schema.name());
        loop {
            let Some(arguments) = family.draw(registry, schema, &mut draw)? else { continue };
            let line = format!("{} {arguments}", schema.name());
            let refused = |error| {
                Error::invalid(&format!("`{line}`"), format_args!("is valid, but was refused: {error}"))
            };
            let problem = with_drawn_results(registry, line.clone(), device, &mut draw).map_err(refused)?;
            if is_promised(&problem) {
                return Self::new(&problem, seed).map_err(refused);
            }
        }
    }

    /// The case's tensors, with its inputs filled in.
    pub fn tensors(&self, registry: &Registry) -> Result<Tensors> {
        let mut draw = self.draw("placement");
        let has_pages =
            self.hostile && self.problem.device() == Device::Cpu && draw.chance(0.4) && HAS_GUARD_PAGES;
        let place = || match has_pages {
            true => Placement::Against(draw.pick(&[Side::Before, Side::After, Side::After])),
            // A vector load must not count on more alignment than an element's.
            false => {
                Placement::Skewed(if self.hostile && draw.chance(0.15) { draw.between(1, 7) } else { 0 })
            }
        };
        Tensors::placed(&self.problem, place, |name, spec| self.family().values(registry, self, name, spec))
    }

    /// The bytes and the arithmetic of one call.
    pub fn work(&self) -> Work {
        let (unread, flops) = self.family().work(&self.problem);
        let arguments = self.problem.schema().parameters().iter().zip(self.problem.arguments()).enumerate();
        let bytes = arguments.filter(|&(position, _)| Some(position) != unread).map(
            |(position, (parameter, argument))| {
                let passes = usize::from(!parameter.is_result()) + usize::from(self.problem.writes(position));
                passes
                    * argument
                        .operands()
                        .iter()
                        .map(|it| it.size_in_bytes().min(it.extent_in_bytes().len()))
                        .sum::<usize>()
            },
        );
        Work { bytes: bytes.sum(), flops }
    }

    pub(crate) fn family(&self) -> &'static dyn Family {
        family::of(self.problem.schema()).expect("`new` found it")
    }
}
