//! A graph while it is recorded.

use std::{cell::RefCell, fmt, ops::Range};

use polyop_graph::{GraphPass, Recorder, ViewOp};
use polyop_handle::{Config, DType, Device, Handle, Layout, Result, Tensor};
use polyop_ops::{Op, OpArgs, Placeholder, PlaceholderId, Schema, Value};

use super::instance::GraphInstance;
use crate::{registry, with_default_handle};

/// Calls that are recorded now and run later, together. `docs/graphs.md` is the manual.
///
/// A call takes the same arguments as ever, with [`Placeholder`]s and [`Constant`](crate::Constant)s for its tensors. It is validated
/// at once, and an error names it as a node: its number among the recorded calls, counted from 0. A refused call changes nothing.
///
/// # Example
///
/// ```
/// use polyop::{DType, Device, Graph, GraphArgs, Layout, Tensor, ops::{Linear, Relu}};
///
/// let weight = Tensor::from_vec(vec![1.0_f32, 1.0, 1.0, -1.0], &[2, 2])?.into_constant();
/// let graph = Graph::new(Device::Cpu);
/// let x = graph.input(DType::F32, Layout::contiguous(&[1, 2])?);
/// let y = graph.add(Linear::args(x, &weight))?.out;
/// graph.output(graph.add(Relu::args(y))?.out)?;
/// let layer = graph.make()?;
/// assert!(layer.to_string().ends_with("# 0 linear + 1 relu\n"));
///
/// let x = Tensor::from_vec(vec![1.0_f32, 2.0], &[1, 2])?;
/// let outputs = layer.run(GraphArgs::new(&[x.view()]))?;
/// assert_eq!(outputs[0].to_vec::<f32>()?, [3.0, 0.0]);
/// # Ok::<(), polyop::Error>(())
/// ```
pub struct Graph(RefCell<Recorder>);

impl Graph {
    /// An empty graph, all of whose tensors will be on `device`.
    pub fn new(device: Device) -> Self {
        Self(RefCell::new(Recorder::new(device)))
    }

    /// The device of its tensors.
    pub fn device(&self) -> Device {
        self.0.borrow().device()
    }

    /// The next of the tensors that each call reads.
    pub fn input(&self, dtype: DType, layout: Layout) -> Placeholder {
        self.0.borrow_mut().input(dtype, layout)
    }

    /// The next of the tensors that each call may update in place, such as running statistics, a KV cache or an optimizer's state.
    ///
    /// # Errors
    /// `Invalid` if the layout overlaps itself.
    pub fn state(&self, dtype: DType, layout: Layout) -> Result<Placeholder> {
        self.0.borrow_mut().state(dtype, layout)
    }

    /// The next of the numbers that each call passes, such as a learning rate or a seed. `dtype` says whether it is a flag, an integer
    /// or a float. Any other number keeps the value that it was recorded with.
    pub fn scalar(&self, dtype: DType) -> Placeholder {
        self.0.borrow_mut().scalar(dtype)
    }

    /// A placeholder for a constant, or for a view of one. Calls take constants as they are, but lists and views need this.
    ///
    /// # Errors
    /// `Invalid` if the tensor is no constant, or is on another device.
    pub fn constant<S>(&self, constant: &Tensor<S>) -> Result<Placeholder> {
        self.0.borrow_mut().constant(constant.view())
    }

    /// Records a call, and gives a placeholder for each result.
    ///
    /// A result that is given, as in `.out(state)`, is written into that placeholder, which must be a state, an earlier result or a view
    /// of one. Such a call keeps its place in the order, and is not fused.
    ///
    /// # Errors
    /// Those of [`Call::make`](crate::Call::make) that do not depend on the device. Also `Invalid` for another graph's placeholder, a
    /// constant on another device, or a tensor that is no constant.
    pub fn add<'a, A: OpArgs<'a>>(&self, mut args: A) -> Result<<A::Op as Op>::Recorded> {
        self.add_values(A::Op::schema(), A::Op::values(&mut args)).map(A::Op::recorded)
    }

    /// [`Self::add`], for an operator that is known only at run time. Gives the placeholders of each parameter that is a result.
    ///
    /// # Errors
    /// As [`Self::add`].
    #[doc(hidden)]
    pub fn add_values(&self, schema: &'static Schema, values: &[Value<'_>]) -> Result<Vec<Vec<Placeholder>>> {
        self.0.borrow_mut().record(schema, values)
    }

    /// For bindings: the placeholder that `id` names.
    #[doc(hidden)]
    pub fn placeholder(&self, argument: &str, id: PlaceholderId) -> Result<Placeholder> {
        self.0.borrow().placeholder(argument, id)
    }

    /// For bindings: the number that the next recorded call will have.
    #[doc(hidden)]
    pub fn next_node(&self) -> usize {
        self.0.borrow().next_node()
    }

    /// Makes `value`, as it is after the last call, the next output. Make chooses its layout, which is dense.
    ///
    /// # Errors
    /// `Invalid` if it is a scalar, or another graph's placeholder.
    pub fn output(&self, value: Placeholder) -> Result<()> {
        self.0.borrow_mut().output(value.id(), None)
    }

    /// [`Self::output`], in the given layout.
    ///
    /// # Errors
    /// As [`Self::output`], and `Invalid` if the layout has another shape or overlaps itself.
    pub fn output_as(&self, value: Placeholder, layout: Layout) -> Result<()> {
        self.0.borrow_mut().output(value.id(), Some(layout))
    }

    /// Has Make leave out a pass, to find what that pass changes.
    pub fn skip(&self, pass: GraphPass) {
        self.0.borrow_mut().skip(pass);
    }

    /// Folds, fuses, chooses layouts, places the inner tensors and plans every step.
    ///
    /// # Errors
    /// `Unsupported` if the device has no kernel for a node, `OutOfMemory`, and those of the calls on constants, which run now.
    pub fn make(&self) -> Result<GraphInstance> {
        with_default_handle(|handle| self.make_with(handle, &Config::new()))
    }

    /// [`Self::make`], with a say in the implementations, and in where the calls on constants run. It does not autotune.
    ///
    /// # Errors
    /// As [`Self::make`], and `Unsupported` if a demanded implementation declines a node.
    pub fn make_with(&self, handle: &Handle, config: &Config) -> Result<GraphInstance> {
        self.0.borrow().make(registry(), handle, config).map(GraphInstance::new)
    }
}

/// Views, as on a [`Tensor`]. Each fails as it would there, and for another graph's placeholder.
impl Graph {
    fn view(&self, tensor: Placeholder, view: ViewOp) -> Result<Placeholder> {
        self.0.borrow_mut().view(tensor.id(), view)
    }

    /// Dimension `i` of the result is dimension `order[i]`.
    pub fn permute(&self, tensor: Placeholder, order: &[usize]) -> Result<Placeholder> {
        self.view(tensor, ViewOp::Permute(order.to_vec()))
    }

    /// The elements in another shape, from any layout. As in PyTorch, it is a view if the strides allow that, and otherwise a copy.
    pub fn reshape(&self, tensor: Placeholder, shape: &[usize]) -> Result<Placeholder> {
        self.view(tensor, ViewOp::Reshape(shape.to_vec()))
    }

    /// Every `step`-th index of `range` along `dim`.
    pub fn slice(
        &self,
        tensor: Placeholder,
        dim: usize,
        range: Range<usize>,
        step: usize,
    ) -> Result<Placeholder> {
        self.view(tensor, ViewOp::Slice { dim, range, step })
    }

    /// One index along `dim`, which is dropped.
    pub fn select(&self, tensor: Placeholder, dim: usize, index: usize) -> Result<Placeholder> {
        let (selected, _) = tensor.selected(dim, index)?;
        self.reshape(self.slice(tensor, dim, index..index + 1, 1)?, selected.shape())
    }

    /// `dim` backwards.
    pub fn flip(&self, tensor: Placeholder, dim: usize) -> Result<Placeholder> {
        self.view(tensor, ViewOp::Flip(dim))
    }

    /// With a dimension of size 1 inserted at `dim`.
    pub fn unsqueeze(&self, tensor: Placeholder, dim: usize) -> Result<Placeholder> {
        self.reshape(tensor, tensor.unsqueezed(dim)?.shape())
    }

    /// Repeated to `shape`, by NumPy's rules.
    pub fn broadcast_to(&self, tensor: Placeholder, shape: &[usize]) -> Result<Placeholder> {
        self.view(tensor, ViewOp::Broadcast(shape.to_vec()))
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Graph({} nodes on {})", self.next_node(), self.device())
    }
}
