//! Valid problems of every operator, distorted until most are not. Each must get an error or a right answer.

use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;
use polyop::{
    Config, DType, Device, ErrorKind, Handle, Result, TensorSpec, Transfer,
    dynamic::{Problem, Schema, Type, Value},
    isa_levels, registry,
};
use polyop_conformance::{Case, Tensors, configs};

use crate::devices;

const SEEDS: u64 = 120;

const SIZES: [i128; 9] = [0, 0, 1, 2, 1 << 17, 1 << 31, (1 << 32) + 1, 1 << 40, 1 << 64];
const INTEGERS: [i128; 11] =
    [0, 1, -1, 9, -9, 1 << 20, (1 << 31) - 1, 1 << 31, 1 << 50, i64::MAX as i128, i64::MIN as i128];

/// A problem with no more elements than this is called too, if its arithmetic is quick.
const MAX_ELEMENTS: usize = 30_000;
const MAX_FLOPS: usize = 1_000_000;

fn pick<T: ToString>(rng: &mut Rng, choices: &[T]) -> String {
    choices[rng.usize(..choices.len())].to_string()
}

/// Sets one item, or makes the list longer or shorter.
fn distort_list(rng: &mut Rng, list: &str, separator: &str, choices: &[i128]) -> String {
    let mut items = Vec::from_iter(list.split(separator).map(String::from));
    let at = rng.usize(..items.len());
    match rng.u8(..8) {
        0 => _ = items.remove(at),
        1 => items.extend((0..rng.usize(1..7)).map(|_| "1".into())),
        2 => items.fill(pick(rng, choices)),
        _ => items[at] = pick(rng, choices),
    }
    items.join(separator)
}

fn distort_tensor(rng: &mut Rng, text: &str) -> String {
    let mut parts = text.split(':');
    let (dtype, shape) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
    match rng.u8(..4) {
        0 => format!("{}:{shape}", pick(rng, DType::ALL)),
        1 => format!("{dtype}:{}", distort_list(rng, shape, "x", &SIZES)),
        _ => {
            let strides = Vec::from_iter(shape.split('x').map(|_| pick(rng, &INTEGERS[..6]))).join(",");
            format!("{dtype}:{shape}:{}", distort_list(rng, &strides, ",", &INTEGERS))
        }
    }
}

/// Changes a size wherever it stands, which often leaves the problem valid.
fn resize(rng: &mut Rng, arguments: &mut [(Type, &str, String)]) {
    let shape_of = |tensor: &str| tensor.split(':').nth(1).unwrap_or_default().to_owned();
    let shapes =
        Vec::from_iter(arguments.iter().map(|it| shape_of(&it.2)).filter(|it| !it.is_empty())).join("x");
    let old = pick(rng, &Vec::from_iter(shapes.split('x')));
    let new = pick(rng, &SIZES);
    let layout = pick(rng, &["", ":channels_last"]);
    let replaced = |list: &str, separator: &str| {
        Vec::from_iter(list.split(separator).map(|it| if it == old { &new } else { it })).join(separator)
    };
    for (ty, name, text) in
        arguments.iter_mut().filter(|(ty, _, text)| !matches!(ty, Type::Tensor(_)) || text.contains(':'))
    {
        let resized = |tensor: &str| {
            format!(
                "{}:{}{layout}",
                tensor.split(':').next().unwrap_or_default(),
                replaced(&shape_of(tensor), "x")
            )
        };
        match ty {
            Type::Tensor(_) | Type::Tensors(_) => {
                *text = Vec::from_iter(text.split('+').map(resized)).join("+")
            }
            _ if ["normalized_shape", "N", "C", "HxW"].contains(name) => *text = replaced(text, ","),
            _ => {}
        }
    }
}

fn distorted(problem: &Problem, rng: &mut Rng) -> String {
    let schema = problem.schema();
    let line = problem.to_string();
    let keeps_results = rng.u8(..4) == 0;
    let mut arguments = Vec::new();
    for parameter in schema.parameters().iter().filter(|it| keeps_results || !it.is_result()) {
        let given = line.split(' ').find_map(|word| word.strip_prefix(parameter.name())?.strip_prefix('='));
        let text = match (given, parameter.default()) {
            (Some(text), _) => text.into(),
            (None, Value::Attribute(default)) => default.to_string(),
            (None, _) if parameter.access().is_none() => "none".into(),
            _ => continue,
        };
        arguments.push((parameter.ty(), parameter.name(), text));
    }
    for _ in 0..rng.usize(1..=2) {
        let at = rng.usize(..arguments.len());
        let (ty, _, text) = &arguments[at];
        arguments[at].2 = match (rng.u8(..10), ty) {
            (0, _) if arguments.len() > 1 => {
                arguments.remove(at);
                continue;
            }
            (1..4, _) => {
                resize(rng, &mut arguments);
                continue;
            }
            (_, Type::Tensor(_) | Type::Tensors(_)) if text.contains(':') => {
                let mut tensors = Vec::from_iter(text.split('+').map(String::from));
                let which = rng.usize(..tensors.len());
                tensors[which] = distort_tensor(rng, &tensors[which]);
                tensors.join("+")
            }
            (_, Type::Tensor(_) | Type::Number) => {
                pick(rng, &["NaN", "-1", "true", "1e30", "9223372036854775807"])
            }
            (_, Type::Int) => pick(rng, &INTEGERS),
            (_, Type::Ints) => distort_list(rng, text, ",", &INTEGERS),
            (_, Type::Scalar | Type::Real) => pick(rng, &[f64::NAN, f64::NAN, 0.0, -1.0]),
            (_, Type::Bool) => rng.bool().to_string(),
            (_, Type::Choice(names)) => pick(rng, &names()),
            (_, Type::Mask) => format!("{},{},{}", rng.bool(), rng.bool(), rng.bool()),
            _ => pick(rng, &["clip:NaN:1", "clip:1:-1", "leaky_relu:NaN", "linear:0:0"]),
        };
    }
    arguments.iter().fold(schema.name().into(), |line, (_, name, text)| format!("{line} {name}={text}"))
}

#[derive(Clone, Copy)]
enum Outcome {
    Refused,
    /// It can't be compared with the reference.
    Made,
    Answered,
}

fn tensors(problem: &Problem) -> impl Iterator<Item = &TensorSpec> {
    problem.arguments().iter().flat_map(|it| it.operands()).map(|it| it.spec())
}

fn is_small(problem: &Problem) -> bool {
    tensors(problem).map(|it| it.len().max(it.extent().len())).fold(0, usize::saturating_add) <= MAX_ELEMENTS
}

/// Whether a call succeeds. If not, it has changed nothing.
fn succeeds(before: &Tensors) -> bool {
    let mut after = before.duplicate().unwrap();
    let Err(error) = after.call(registry(), &Handle::new(), &Config::new()) else { return true };
    assert!(error.operator().is_some() && error.kind() != ErrorKind::Device, "{error}");
    let is_untouched = after.bytes().unwrap() == before.bytes().unwrap();
    assert!(is_untouched || error.kind() == ErrorKind::IndexOutOfRange, "it wrote before it said: {error}");
    false
}

/// Problems without one right answer: an LRN with a negative constant, whose base may cancel, and on a GPU a cache slot that is
/// written twice or an index into an empty table.
fn has_unspecified_result(line: &str, problem: &Problem) -> bool {
    let cancels = [" eps=-", " k=-"].iter().any(|it| line.contains(it))
        || line.starts_with("lrn") && line.contains(" alpha=-");
    let has_odd_indices = tensors(problem)
        .filter(|it| !it.dtype().is_float())
        .any(|it| it.may_overlap_itself() || tensors(problem).any(|it| it.is_empty()));
    cancels || has_odd_indices && problem.device() != Device::Cpu
}

fn outcome(line: &str, device: Device, seed: u64) -> Outcome {
    let Ok(problem) = registry().parse(line, device) else { return Outcome::Refused };
    let ones = |problem| Tensors::new(problem, |_, spec| Ok(vec![1.0; spec.len()])).unwrap();
    let Ok(plan) = registry().make(&problem, &Config::new()) else {
        assert!(!is_small(&problem) || !succeeds(&ones(&problem)), "Make refused what a call takes");
        return Outcome::Refused;
    };
    if !is_small(plan.problem()) || plan.workspace_size_in_bytes() > 1 << 26 {
        return Outcome::Made;
    }
    // An empty tensor may have other sizes for which no values could be drawn.
    if tensors(plan.problem())
        .any(|it| it.shape().iter().map(|&it| it.max(1)).product::<usize>() > MAX_ELEMENTS)
    {
        return if succeeds(&ones(plan.problem())) { Outcome::Made } else { Outcome::Refused };
    }
    let case = Case::new(plan.problem(), seed).unwrap().tame();
    if case.work().flops > MAX_FLOPS {
        return Outcome::Made;
    }
    // The values of some inputs come from a forward call, which may be refused.
    if !case.tensors(registry()).is_ok_and(|tensors| succeeds(&tensors)) {
        return Outcome::Refused;
    }
    if has_unspecified_result(line, plan.problem()) {
        return Outcome::Made;
    }
    let configs = configs(registry(), problem.schema(), device, isa_levels().unwrap());
    case.verify(registry(), &configs).unwrap_or_else(|failure| panic!("{failure}"));
    Outcome::Answered
}

fn valid(schema: &'static Schema, device: Device) -> impl Iterator<Item = Case> {
    (0..)
        .map(move |seed| Case::generate(registry(), schema, device, seed).unwrap())
        .filter(|it| is_small(it.problem()))
}

#[test]
fn every_operator_refuses_an_extreme_problem_or_answers_it_rightly() {
    let (mut counts, mut faults) = ([0; 3], Vec::new());
    for schema in registry().schemas() {
        let problems = Vec::from_iter(valid(schema, Device::Cpu).take(12));
        for seed in 0..if crate::support::is_quick() { SEEDS / 4 } else { SEEDS } {
            let mix = |state: u64, byte| state.wrapping_mul(31) ^ u64::from(byte);
            let rng = &mut Rng::with_seed(schema.name().bytes().fold(seed, mix));
            let line = distorted(problems[rng.usize(..problems.len())].problem(), rng);
            let device = if rng.u8(..3) == 0 { devices()[rng.usize(..devices().len())] } else { Device::Cpu };
            match catch_unwind(AssertUnwindSafe(|| outcome(&line, device, seed))) {
                Ok(outcome) => counts[outcome as usize] += 1,
                Err(_) => faults.push(format!("--device {device} --seed {seed} {line}")),
            }
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    let total: usize = counts.iter().sum();
    assert!(counts.iter().all(|count| count * 20 > total), "refused, made and answered: {counts:?}");
}

#[test]
fn every_operator_refuses_tensors_on_two_devices() -> Result<()> {
    let Some(&other) = devices().get(1) else { return Ok(()) };
    for schema in registry().schemas() {
        // The optimizers write their first argument.
        let position = usize::from(schema.parameters()[0].name() == "params");
        let case = valid(schema, Device::Cpu)
            .find(|it| {
                matches!(it.problem().arguments()[position].operands(), [first, ..] if !first.is_writable())
                    && it.problem().arguments().iter().flat_map(|it| it.operands()).count() > 1
            })
            .unwrap();
        let before = case.tensors(registry())?;
        let first = case.problem().arguments()[position].operands()[0];
        let mut after = before.duplicate()?;
        let away = polyop::Tensor::zeros(DType::F32, first.shape())?.to(other)?;
        let list = [away.view()];
        let is_list = matches!(schema.parameters()[position].ty(), Type::Tensors(_));
        let error = after.with_values(registry(), |values| {
            let mut values = Vec::from_iter(values.iter_mut().map(Value::reborrow));
            values[position] = if is_list { Value::Inputs(&list) } else { Value::input(&away) };
            Ok(registry().call(schema, &Handle::new(), &Config::new(), &mut values).unwrap_err())
        })?;
        assert!(
            error.kind() == ErrorKind::Invalid && error.to_string().contains(&format!("is on {other}")),
            "{error}"
        );
        assert!(after.bytes()? == before.bytes()?, "{case}");
    }
    Ok(())
}
