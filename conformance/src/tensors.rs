//! The tensors of a problem, and calls on them.
//!
//! The bytes are kept on the host. For a call on a GPU they all go there and come back, guards included.

use polyop_handle::{Config, Device, Handle, Result, Tensor, TensorSpec, check_room};
use polyop_ops::{Passed, Problem, Registry, Value};

use crate::guarded::{Guarded, Placement};

/// While a tensor's values are drawn, up to this many copies of them exist in f64.
const COPIES: usize = 3;

/// The tensors of one problem. Results start as NaN.
pub struct Tensors {
    problem: Problem,
    /// For each parameter.
    all: Vec<Vec<Guarded>>,
}

impl Tensors {
    /// `values(name, spec)` gives the elements of each input, in logical order.
    pub fn new(problem: &Problem, values: impl FnMut(&str, &TensorSpec) -> Result<Vec<f64>>) -> Result<Self> {
        Self::placed(problem, || Placement::Skewed(0), values)
    }

    /// As [`Self::new`], with each tensor where `place` puts it.
    pub(crate) fn placed(
        problem: &Problem,
        mut place: impl FnMut() -> Placement,
        mut values: impl FnMut(&str, &TensorSpec) -> Result<Vec<f64>>,
    ) -> Result<Self> {
        let mut all = Vec::new();
        for (parameter, argument) in problem.schema().parameters().iter().zip(problem.arguments()) {
            let mut tensors = argument
                .operands()
                .iter()
                .map(|operand| Guarded::new(*operand.spec(), place()))
                .collect::<Result<Vec<_>>>()?;
            for tensor in tensors.iter_mut().filter(|_| !parameter.is_result()) {
                check_room(tensor.spec.len().max(tensor.spec.extent().len()), COPIES)?;
                tensor.assign(&values(parameter.name(), &tensor.spec)?)?;
            }
            all.push(tensors);
        }
        Ok(Self { problem: problem.clone(), all })
    }

    /// The problem that these are the tensors of.
    pub fn problem(&self) -> &Problem {
        &self.problem
    }

    /// The elements of the argument `name` in logical order, one tensor after the other. Empty if it is absent.
    pub fn get(&self, name: &str) -> Result<Vec<f64>> {
        let tensors = self.all[self.problem.schema().position(name)?].iter();
        Ok(tensors.map(|tensor| tensor.view()?.to_f64_vec()).collect::<Result<Vec<_>>>()?.concat())
    }

    /// As [`Self::get`] for i64, whose values may be beyond what f64 tells apart.
    pub(crate) fn integers(&self, name: &str) -> Result<Vec<i64>> {
        let tensors = self.all[self.problem.schema().position(name)?].iter();
        Ok(tensors.map(|tensor| tensor.view()?.to_vec()).collect::<Result<Vec<_>>>()?.concat())
    }

    /// The largest finite magnitude in the argument `name`, or 0 if the operator has no such argument.
    pub(crate) fn largest(&self, name: &str) -> f64 {
        self.get(name)
            .unwrap_or_default()
            .into_iter()
            .map(f64::abs)
            .filter(|size| size.is_finite())
            .fold(0.0, f64::max)
    }

    /// The elements of the tensor `name`, broadcast to `shape`.
    pub(crate) fn broadcast(&self, name: &str, shape: &[usize]) -> Result<Vec<f64>> {
        self.all[self.problem.schema().position(name)?][0].view()?.broadcast_to(shape)?.to_f64_vec()
    }

    /// Overwrites the elements of the tensor `name`.
    pub fn set(&mut self, name: &str, values: &[f64]) -> Result<()> {
        self.all[self.problem.schema().position(name)?]
            .iter_mut()
            .try_for_each(|tensor| tensor.assign(values))
    }

    /// Every byte of every tensor, for comparing runs bit by bit.
    pub fn bytes(&self) -> Result<Vec<&[u8]>> {
        self.all.iter().flatten().map(|tensor| tensor.bytes.as_slice()).collect()
    }

    /// The same bytes in new memory.
    pub fn duplicate(&self) -> Result<Self> {
        let all = self
            .all
            .iter()
            .map(|tensors| tensors.iter().map(Guarded::duplicate).collect())
            .collect::<Result<_>>()?;
        Ok(Self { problem: self.problem.clone(), all })
    }

    /// Lends `call` the values of a call on these tensors, on the problem's device.
    pub fn with_values<R>(
        &mut self,
        registry: &Registry,
        call: impl FnOnce(&mut [Value<'_>]) -> Result<R>,
    ) -> Result<R> {
        if self.problem.device() == Device::Cpu {
            return self.lend(registry, call);
        }
        let mut there = self.moved(registry, self.problem.device())?;
        let result = there.lend(registry, call);
        *self = there.moved(registry, Device::Cpu)?;
        result
    }

    fn moved(&self, registry: &Registry, device: Device) -> Result<Self> {
        let all =
            self.all.iter().map(|tensors| tensors.iter().map(|it| it.moved(registry, device)).collect());
        Ok(Self { problem: self.problem.clone(), all: all.collect::<Result<_>>()? })
    }

    fn lend<R>(
        &mut self,
        registry: &Registry,
        call: impl FnOnce(&mut [Value<'_>]) -> Result<R>,
    ) -> Result<R> {
        let to_constant = |tensor: &Guarded| {
            let device = tensor.bytes.device();
            let copy =
                if device == Device::Cpu { tensor.duplicate() } else { tensor.moved(registry, device) };
            copy.map(|copy| copy.bytes.into_constant())
        };
        let frozen = |tensors: &Vec<Guarded>| {
            tensors.iter().map(|it| it.spec.is_constant().then(|| to_constant(it)).transpose()).collect()
        };
        let constants = self.all.iter().map(frozen).collect::<Result<Vec<Vec<_>>>>()?;
        let mut arguments = Vec::new();
        for ((tensors, constants), argument) in
            self.all.iter_mut().zip(&constants).zip(self.problem.arguments())
        {
            arguments.push(match argument.operands().first() {
                None => Passed::Value(argument.value()),
                Some(first) if first.is_writable() => Passed::Written(
                    tensors.iter_mut().map(|it| it.view_mut(*it.spec.layout())).collect::<Result<_>>()?,
                ),
                Some(_) => {
                    let views = tensors.iter().zip(constants).map(|(it, constant)| {
                        it.view_in(constant.as_ref().map_or(it.bytes.view(), Tensor::view))
                    });
                    Passed::Read(views.collect::<Result<_>>()?)
                }
            });
        }
        call(&mut self.problem.schema().values(&mut arguments))
    }

    /// A cached call on these tensors.
    pub fn call(&mut self, registry: &Registry, handle: &Handle, config: &Config) -> Result<()> {
        let schema = self.problem.schema();
        self.with_values(registry, |values| registry.call(schema, handle, config, values))
    }

    /// As [`Self::call`], with the bytes brought back from a GPU by `download`.
    pub(crate) async fn call_async(
        &mut self,
        registry: &Registry,
        config: &Config,
        download: impl AsyncFn(&Tensor) -> Result<Tensor>,
    ) -> Result<()> {
        let (schema, device) = (self.problem.schema(), self.problem.device());
        if device == Device::Cpu {
            return self.call(registry, &Handle::new(), config);
        }
        let mut there = self.moved(registry, device)?;
        there.lend(registry, |values| registry.call(schema, &Handle::new(), config, values))?;
        for (here, there) in self.all.iter_mut().flatten().zip(there.all.iter().flatten()) {
            here.bytes = download(&there.bytes).await?;
        }
        Ok(())
    }

    /// A copy of these tensors after the reference has run on it.
    pub fn after_reference(&self, registry: &Registry) -> Result<Self> {
        let mut copy = Self { problem: self.problem.clone().with_device(Device::Cpu), ..self.duplicate()? };
        copy.call(registry, &Handle::new(), &Config::new().with_implementation(Config::REFERENCE))?;
        Ok(copy)
    }

    /// The first argument with a changed byte that a call had no right to change.
    pub(crate) fn first_disturbed(&self, before: &Self) -> Result<Option<&'static str>> {
        for (position, (tensors, before)) in self.all.iter().zip(&before.all).enumerate() {
            for (tensor, before) in tensors.iter().zip(before) {
                if tensor.was_disturbed(before, self.problem.writes(position))? {
                    return Ok(Some(self.problem.schema().parameters()[position].name()));
                }
            }
        }
        Ok(None)
    }
}
