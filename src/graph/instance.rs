//! A made graph, and the arguments of its calls.

use std::{fmt, sync::Arc};

use polyop_graph::Executable;
use polyop_handle::{Device, Handle, Result, Tensor, TensorSpec, View, ViewMut, ensure};
use polyop_ops::Number;

use crate::{registry, with_default_handle};

/// The tensors and scalars of one call of a [`GraphInstance`], each list in the order in which it was declared.
#[derive(Debug)]
#[must_use]
pub struct GraphArgs<'a, 'state, 'output> {
    inputs: &'a [View<'a>],
    states: &'a mut [ViewMut<'state>],
    outputs: &'a mut [ViewMut<'output>],
    scalars: &'a [Number],
}

impl<'a, 'state, 'output> GraphArgs<'a, 'state, 'output> {
    /// The tensors of [`Graph::input`](crate::Graph::input).
    pub fn new(inputs: &'a [View<'a>]) -> Self {
        Self { inputs, states: &mut [], outputs: &mut [], scalars: &[] }
    }

    /// The tensors of [`Graph::state`](crate::Graph::state).
    pub fn states(self, states: &'a mut [ViewMut<'state>]) -> Self {
        Self { states, ..self }
    }

    /// The numbers of [`Graph::scalar`](crate::Graph::scalar).
    pub fn scalars(self, scalars: &'a [Number]) -> Self {
        Self { scalars, ..self }
    }

    /// Tensors as [`GraphInstance::outputs`] describes them.
    pub fn outputs(self, outputs: &'a mut [ViewMut<'output>]) -> Self {
        Self { outputs, ..self }
    }
}

/// What [`Graph::make`](crate::Graph::make) gives. Its calls only check that the arguments fit, and run.
///
/// It owns no scratch memory, so threads can share it. Clones share the plan. It displays one line for each step, with the layouts
/// and the recorded calls that were fused into it.
#[derive(Clone)]
pub struct GraphInstance(Arc<Executable>);

impl GraphInstance {
    pub(super) fn new(executable: Executable) -> Self {
        Self(Arc::new(executable))
    }

    /// Runs on tensors with the dtypes and layouts that were declared.
    ///
    /// # Errors
    /// `Invalid` if a tensor is not as declared or a scalar is out of range, and `OutOfMemory` if there is no room for the workspace.
    /// Nothing has been written then. After `IndexOutOfRange` or `Device`, outputs and states may be partly written.
    pub fn call(&self, args: GraphArgs<'_, '_, '_>) -> Result<()> {
        let GraphArgs { inputs, states, outputs, scalars } = args;
        with_default_handle(|handle| self.0.call(handle, (inputs, states, outputs), scalars))
    }

    /// [`Self::call`], on the handle's stream and workspace.
    ///
    /// # Errors
    /// As [`Self::call`], and `Invalid` if the handle's stream or workspace is on another device.
    pub fn call_with(&self, handle: &Handle, args: GraphArgs<'_, '_, '_>) -> Result<()> {
        self.0.call(handle, (args.inputs, args.states, args.outputs), args.scalars)
    }

    /// The returning form of [`Self::call`]: it allocates the outputs.
    ///
    /// # Errors
    /// As [`Self::call`], and `Invalid` if `args` has outputs.
    pub fn run(&self, args: GraphArgs<'_, '_, '_>) -> Result<Vec<Tensor>> {
        let GraphArgs { inputs, states, outputs, scalars } = args;
        with_default_handle(|handle| self.run_with(handle, GraphArgs { inputs, states, outputs, scalars }))
    }

    /// [`Self::run`], on the handle's stream and workspace.
    ///
    /// # Errors
    /// Those of [`Self::run`] and of [`Self::call_with`].
    pub fn run_with(&self, handle: &Handle, args: GraphArgs<'_, '_, '_>) -> Result<Vec<Tensor>> {
        ensure!(args.outputs.is_empty(), "outputs", "are given, but `run` allocates them: use `call`");
        let mut outputs = self
            .outputs()
            .map(|spec| registry().allocate_for_writing(handle, &spec))
            .collect::<Result<Vec<_>>>()?;
        let mut views = Vec::from_iter(outputs.iter_mut().map(Tensor::view_mut));
        self.0.call(handle, (args.inputs, args.states, &mut views), args.scalars)?;
        Ok(outputs)
    }

    /// The dtype and layout of each output.
    pub fn outputs(&self) -> impl ExactSizeIterator<Item = TensorSpec> {
        self.0.plan().boundary().outputs.iter().map(|output| output.spec)
    }

    /// The device of the tensors.
    pub fn device(&self) -> Device {
        self.0.plan().device()
    }

    /// The scratch memory that a call needs, which holds all inner tensors.
    pub fn workspace_size_in_bytes(&self) -> usize {
        self.0.plan().workspace_size_in_bytes()
    }

    /// For tests: the bytes of the largest set of inner tensors that are live at once.
    #[doc(hidden)]
    pub fn live_bytes(&self) -> usize {
        self.0.live_bytes()
    }

    /// For tests: which constants its steps read.
    #[doc(hidden)]
    pub fn constant_serial_numbers(&self) -> Vec<Option<u64>> {
        self.0.plan().boundary().constants.iter().map(Tensor::serial_number).collect()
    }
}

impl fmt::Display for GraphInstance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Debug for GraphInstance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "GraphInstance({} outputs on {})", self.outputs().len(), self.device())
    }
}
