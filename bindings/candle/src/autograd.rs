//! Puts a result of polyop's into candle's autograd graph, as a `CustomOp3`.
//!
//! The result is computed first, since some operators read more than three tensors or save statistics for their gradient. The op's
//! forward pass then only hands it over.

use std::sync::{Mutex, PoisonError};

use candle_core::{CpuStorage, CudaStorage, CustomOp3, Error, Layout, Result, Shape, Storage, Tensor};

use crate::storage::Output;

/// What a backward pass is given.
pub(crate) struct Backward<'a, const N: usize> {
    /// The tensors that have gradients. The first is always there.
    pub inputs: [Option<&'a Tensor>; N],
    pub output: &'a Tensor,
    /// The gradient of `output`.
    pub gradient: &'a Tensor,
}

impl<'a, const N: usize> Backward<'a, N> {
    /// An input that is never absent.
    pub(crate) fn input(&self, index: usize) -> &'a Tensor {
        self.inputs[index].expect("the forward pass had it")
    }

    /// Which inputs autograd wants the gradients of.
    pub(crate) fn wanted(&self) -> [bool; N] {
        self.inputs.map(|input| input.is_some_and(Tensor::track_op))
    }
}

struct Node<const N: usize, F> {
    name: &'static str,
    output: Mutex<Option<Output>>,
    is_present: [bool; N],
    backward: F,
}

impl<const N: usize, F> Node<N, F> {
    fn take_output(&self) -> Option<Output> {
        self.output.lock().unwrap_or_else(PoisonError::into_inner).take()
    }
}

impl<const N: usize, F: Fn(Backward<'_, N>) -> Result<[Option<Tensor>; N]>> CustomOp3 for Node<N, F> {
    fn name(&self) -> &'static str {
        self.name
    }

    fn cpu_fwd(
        &self,
        _: &CpuStorage,
        _: &Layout,
        _: &CpuStorage,
        _: &Layout,
        _: &CpuStorage,
        _: &Layout,
    ) -> Result<(CpuStorage, Shape)> {
        match self.take_output() {
            Some(Output { storage: Storage::Cpu(storage), shape, .. }) => Ok((storage, shape)),
            _ => Err(Error::msg("the result is not on the CPU")),
        }
    }

    fn cuda_fwd(
        &self,
        _: &CudaStorage,
        _: &Layout,
        _: &CudaStorage,
        _: &Layout,
        _: &CudaStorage,
        _: &Layout,
    ) -> Result<(CudaStorage, Shape)> {
        match self.take_output() {
            Some(Output { storage: Storage::Cuda(storage), shape, .. }) => Ok((storage, shape)),
            _ => Err(Error::msg("the result is not on CUDA")),
        }
    }

    fn bwd(
        &self,
        first: &Tensor,
        second: &Tensor,
        third: &Tensor,
        output: &Tensor,
        gradient: &Tensor,
    ) -> Result<(Option<Tensor>, Option<Tensor>, Option<Tensor>)> {
        let inputs =
            std::array::from_fn(|index| self.is_present[index].then_some([first, second, third][index]));
        let mut gradients = (self.backward)(Backward { inputs, output, gradient })?.into_iter();
        Ok((gradients.next().flatten(), gradients.next().flatten(), gradients.next().flatten()))
    }
}

/// `output` as a tensor, which the operator `name` computed from up to three `inputs`. `backward` gives their gradients.
pub(crate) fn record<const N: usize>(
    name: &'static str,
    output: Output,
    inputs: [Option<&Tensor>; N],
    backward: impl Fn(Backward<'_, N>) -> Result<[Option<Tensor>; N]> + Send + Sync + 'static,
) -> Result<Tensor> {
    if !inputs.into_iter().flatten().any(Tensor::track_op) {
        return Ok(output.into_tensor());
    }
    // The first input stands in for any that is absent, and gets no gradient in that place.
    let first = inputs[0].expect("every operator has an input");
    let [second, third] = [1, 2].map(|index| inputs.get(index).copied().flatten().unwrap_or(first));
    let is_present = inputs.map(|input| input.is_some());
    first.apply_op3(second, third, Node { name, output: Mutex::new(Some(output)), is_present, backward })
}
