//! Autotuning: the implementations that accept a problem race on scratch tensors.

use std::{hash::BuildHasher, time::Duration};

use foldhash::fast::FixedState;
use polyop_handle::{Config, Constant, DType, ErrorKind, Handle, Result, Tensor, with_default_float_mode};
// This is std's own, except in a browser, where that has no clock.
use web_time::Instant;

use super::switch::Switch;
use crate::{Argument, Operand, Passed, Plan, Planner, Problem, Registry};

static AUTOTUNE: Switch = Switch::new("POLYOP_AUTOTUNE", false);
static WINOGRAD: Switch = Switch::new("POLYOP_WINOGRAD", true);
static TF32: Switch = Switch::new("POLYOP_TF32", false);

/// The first lap packs constants and grows the workspace. After the second, a race ends when its time is up.
const LAPS: usize = 20;
const TIME: Duration = Duration::from_millis(50);

/// These bytes, in any order and at any alignment, make ordinary numbers of every float dtype. The cycle has an odd length, so
/// that the signs vary as those of real weights do: Winograd's convolution leaves filters of one sign to the direct one.
const FLOAT_BYTES: [u8; 5] = [0x3c, 0xbc, 0x3c, 0xbc, 0xbc];

impl Registry {
    /// Plans with the implementation that `config` leads to.
    pub(crate) fn plan(&self, problem: Problem, config: Config) -> Result<Plan> {
        self.with_settings(config, |config| self.plan_fastest(problem, config))
    }

    /// Does `plan` in the default floating-point mode, with what the environment adds to `config`.
    pub(crate) fn with_settings<R>(&self, config: Config, plan: impl FnOnce(Config) -> R) -> R {
        let is_left_open = config.winograd().is_none() && config.implementation().is_none();
        let config = if is_left_open && !WINOGRAD.is_on() { config.with_winograd(false) } else { config };
        let config = config.with_tf32(config.tf32().unwrap_or_else(|| TF32.is_on()));
        with_default_float_mode(|| plan(config))
    }

    fn plan_fastest(&self, problem: Problem, config: Config) -> Result<Plan> {
        let usual = Planner::plan(problem, self, config)?;
        if config.implementation().is_some() || !config.autotuning().unwrap_or_else(|| AUTOTUNE.is_on()) {
            return Ok(usual);
        }
        let (problem, first) = (usual.problem().clone(), usual.implementation());
        let all = self.implementations(problem.schema(), problem.device().device_type());
        let rivals = all.into_iter().filter(|&it| it.is_automatic() && it != first);
        let rivals = rivals
            .flat_map(|it| Planner::plan(problem.clone(), self, config.with_implementation(it.index())));
        let mut plans = Vec::from_iter([usual].into_iter().chain(rivals));
        let indices = Vec::from_iter(plans.iter().map(|plan| plan.implementation().index()));

        let race =
            FixedState::default().hash_one((identity(&problem), config.with_autotuning(true), &indices));
        let winner = match self.cache.winner(race) {
            Some(index) => index,
            None if plans.len() == 1 => first.index(),
            None => match self.race(&plans) {
                Ok(fastest) => self.cache.keep_winner(race, indices[fastest]),
                Err(error) if error.kind() == ErrorKind::Device => return Err(error),
                // There may be no memory for scratch tensors, and yet enough for the call.
                Err(_) => self.cache.keep_winner(race, first.index()),
            },
        };
        Ok(plans.swap_remove(indices.iter().position(|&index| index == winner).unwrap_or(0)))
    }

    /// The position of the plan with the best lap.
    fn race(&self, plans: &[Plan]) -> Result<usize> {
        let (problem, handle) = (plans[0].problem(), Handle::new());
        let scratch = |it: &Argument| it.operands().iter().map(|it| Scratch::new(self, it)).collect();
        let mut tensors = problem.arguments().iter().map(scratch).collect::<Result<Vec<Vec<_>>>>()?;
        let passed = problem.arguments().iter().zip(&mut tensors).map(|(it, tensors)| pass(it, tensors));
        let mut passed = passed.collect::<Result<Vec<_>>>()?;
        let mut values = problem.schema().values(&mut passed);

        let (start, mut best) = (Instant::now(), vec![Duration::MAX; plans.len()]);
        for _ in (0..LAPS).take_while(|&lap| lap < 2 || start.elapsed() < TIME) {
            for (plan, best) in plans.iter().zip(&mut best) {
                let start = Instant::now();
                plan.call(self, &handle, &mut values)?;
                self.synchronize(&handle, problem.device())?;
                *best = start.elapsed().min(*best);
            }
        }
        Ok((0..plans.len()).min_by_key(|&at| best[at]).unwrap_or(0))
    }
}

/// A problem without its scalars.
fn identity(problem: &Problem) -> Vec<String> {
    let arguments = problem.arguments().iter().zip(problem.schema().parameters);
    let texts = arguments
        .filter(|(it, _)| !matches!(it, Argument::Scalar(_) | Argument::Number(_)))
        .map(|(it, of)| it.text(of));
    [problem.schema().name.into(), problem.device().to_string()].into_iter().chain(texts).collect()
}

/// The bytes of one operand.
enum Scratch {
    Plain(Tensor),
    Constant(Constant),
}

impl Scratch {
    /// Integers are zeros, which are valid indices.
    fn new(registry: &Registry, operand: &Operand) -> Result<Self> {
        let skipped = usize::from(!operand.is_aligned());
        let mut host = Tensor::zeros(DType::U8, &[skipped + operand.extent_in_bytes().len()])?;
        if operand.dtype().is_float() {
            let bytes = host.as_mut_bytes()?.iter_mut();
            bytes.zip(FLOAT_BYTES.into_iter().cycle()).for_each(|(byte, value)| *byte = value);
        }
        let mut bytes = registry.allocate(&host.with_device(operand.device()))?;
        registry.transfer(&Handle::new(), host.view(), bytes.view_mut())?;
        let bytes = bytes.slice(0, skipped..host.len(), 1)?;
        Ok(if operand.is_constant() { Self::Constant(bytes.into_constant()) } else { Self::Plain(bytes) })
    }
}

fn pass<'a>(argument: &Argument, tensors: &'a mut [Scratch]) -> Result<Passed<'a>> {
    let (mut read, mut written) = (Vec::new(), Vec::new());
    for (operand, bytes) in argument.operands().iter().zip(tensors) {
        let (dtype, layout) = (operand.dtype(), *operand.layout());
        match bytes {
            Scratch::Constant(bytes) => read.push(bytes.view().reinterpret(dtype, layout)?),
            Scratch::Plain(bytes) => match operand.is_writable() {
                true => written.push(bytes.view_mut().reinterpret(dtype, layout)?),
                false => read.push(bytes.view().reinterpret(dtype, layout)?),
            },
        }
    }
    Ok(match (read.is_empty(), written.is_empty()) {
        (true, true) => Passed::Value(argument.value()),
        (true, false) => Passed::Written(written),
        (false, _) => Passed::Read(read),
    })
}
