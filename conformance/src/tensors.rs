//! Memory for the tensors of a problem, with guard bytes around and between the elements.
//!
//! The bytes are kept on the host. For a call on a GPU they all go there and come back, guards included.

use polyop_handle::{Config, DType, Device, Handle, Layout, Result, Tensor, TensorSpec, View, ViewMut};
use polyop_ops::{Passed, Problem, Registry, Value};

/// On each side of a tensor: more than a vector, and keeps the tensor on a cache line.
const GUARD_BYTES: usize = 128;

/// A NaN in every float dtype.
const UNTOUCHED: u8 = 0xff;

struct Guarded {
    spec: TensorSpec,
    /// How many elements it lies beyond a cache line.
    skew: usize,
    bytes: Tensor,
}

impl Guarded {
    fn new(spec: TensorSpec, skew: usize) -> Result<Self> {
        let mut bytes = Tensor::zeros(DType::U8, &[spec.extent_in_bytes().len() + 2 * GUARD_BYTES])?;
        bytes.as_mut_slice()?.fill(UNTOUCHED);
        Ok(Self { spec, skew, bytes })
    }

    fn start(&self) -> usize {
        GUARD_BYTES + self.skew * self.spec.dtype().size_in_bytes() + usize::from(!self.spec.is_aligned())
    }

    /// The same bytes on `device`.
    fn moved(&self, registry: &Registry, device: Device) -> Result<Self> {
        let handle = Handle::new();
        let mut bytes = registry.allocate_for_writing(&handle, &self.bytes.with_device(device))?;
        registry.transfer(&handle, self.bytes.view(), bytes.view_mut())?;
        Ok(Self { bytes, ..*self })
    }

    fn view(&self) -> Result<View<'_>> {
        self.view_in(self.bytes.view())
    }

    /// The elements in a copy of the bytes.
    fn view_in<'a>(&self, bytes: View<'a>) -> Result<View<'a>> {
        bytes.slice(0, self.start()..self.bytes.len(), 1)?.reinterpret(self.spec.dtype(), *self.spec.layout())
    }

    fn view_mut(&mut self, layout: Layout) -> Result<ViewMut<'_>> {
        let range = self.start()..self.bytes.len();
        self.bytes.view_mut().slice(0, range, 1)?.reinterpret(self.spec.dtype(), layout)
    }

    fn assign(&mut self, values: &[f64]) -> Result<()> {
        if !self.spec.may_overlap_itself() {
            return self.view_mut(*self.spec.layout())?.assign_f64(values);
        }
        // Where elements share a place, the last one stays.
        let extent = self.spec.extent();
        let mut places = vec![f64::NAN; extent.len()];
        self.spec
            .offsets()
            .zip(values)
            .for_each(|(offset, &value)| places[(offset - extent.start) as usize] = value);
        self.view_mut(Layout::contiguous(&[places.len()])?)?.assign_f64(&places)
    }

    /// Whether any byte differs from `before`, leaving out those of the elements if they are `written`.
    fn was_disturbed(&self, before: &Self, written: bool) -> Result<bool> {
        let (now, mut allowed) = (self.bytes.as_slice::<u8>()?, before.bytes.as_slice::<u8>()?.to_vec());
        let (size, lowest) = (self.spec.dtype().size_in_bytes(), self.spec.extent().start);
        for offset in self.spec.offsets().filter(|_| written) {
            let at = self.start() + (offset - lowest) as usize * size;
            allowed[at..at + size].copy_from_slice(&now[at..at + size]);
        }
        Ok(now != allowed)
    }
}

/// The tensors of one problem. Results start as NaN.
pub struct Tensors {
    problem: Problem,
    /// For each parameter.
    all: Vec<Vec<Guarded>>,
}

impl Tensors {
    /// `values(name, spec)` gives the elements of each input, in logical order.
    pub fn new(problem: &Problem, values: impl FnMut(&str, &TensorSpec) -> Result<Vec<f64>>) -> Result<Self> {
        Self::skewed(problem, || 0, values)
    }

    /// As [`Self::new`], with each tensor `skew()` elements, at most 8, beyond a cache line.
    pub fn skewed(
        problem: &Problem,
        mut skew: impl FnMut() -> usize,
        mut values: impl FnMut(&str, &TensorSpec) -> Result<Vec<f64>>,
    ) -> Result<Self> {
        let mut all = Vec::new();
        for (parameter, argument) in problem.schema().parameters().iter().zip(problem.arguments()) {
            let mut tensors = argument
                .operands()
                .iter()
                .map(|operand| Guarded::new(*operand.spec(), skew()))
                .collect::<Result<Vec<_>>>()?;
            for tensor in tensors.iter_mut().filter(|_| !parameter.is_result()) {
                tensor.assign(&values(parameter.name(), &tensor.spec)?)?;
            }
            all.push(tensors);
        }
        Ok(Self { problem: problem.clone(), all })
    }

    /// The problem that they pose.
    pub fn problem(&self) -> &Problem {
        &self.problem
    }

    /// The elements of the argument `name` in logical order, one tensor after the other. Empty if it is absent.
    pub fn get(&self, name: &str) -> Result<Vec<f64>> {
        let tensors = self.all[self.problem.schema().position(name)?].iter();
        Ok(tensors.map(|tensor| tensor.view()?.to_f64_vec()).collect::<Result<Vec<_>>>()?.concat())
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
        let duplicate = |tensor: &Guarded| {
            let mut copy = Guarded::new(tensor.spec, tensor.skew)?;
            copy.bytes.as_mut_slice::<u8>()?.copy_from_slice(tensor.bytes.as_slice()?);
            Ok(copy)
        };
        let all =
            self.all.iter().map(|tensors| tensors.iter().map(duplicate).collect()).collect::<Result<_>>()?;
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
        let frozen =
            |it: &Guarded| it.moved(registry, it.bytes.device()).map(|copy| copy.bytes.into_constant());
        let frozen = |tensors: &Vec<Guarded>| {
            tensors.iter().map(|it| it.spec.is_constant().then(|| frozen(it)).transpose()).collect()
        };
        let (constants, mut arguments) =
            (self.all.iter().map(frozen).collect::<Result<Vec<Vec<_>>>>()?, Vec::new());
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
