//! The intermediate representation: tensors, and a list of nodes in the order in which they run.
//!
//! It is in SSA form, apart from *mutable* tensors: those that a node updates in place, or that the caller named as a result. Any other
//! tensor is written once, so a pass may move, merge or drop the node that writes it. A mutable tensor keeps its recorded layout, and
//! its reads and writes keep their order.
//!
//! Views are no nodes. Each argument of a node is a [`TensorRef`]: a tensor, and the views through which the node sees it.

mod node;
mod uses;
pub(crate) mod view;

pub(crate) use node::{Node, is_written};
use polyop_handle::{Constant, DType, Device, Layout, Memory, RawTensor, Result, TensorSpec};
use polyop_ops::{NodeName, Operand, ops::Copy};
pub(crate) use uses::Uses;
pub use view::ViewOp;

/// An index into [`Ir::tensors`].
pub(crate) type TensorId = usize;

/// Where a tensor's memory comes from. An index counts the graph's tensors of that kind.
#[derive(Clone)]
pub(crate) enum Source {
    Input(usize),
    State(usize),
    Output(usize),
    Constant(Constant),
    /// A node computes it.
    Inner,
}

/// Where elements lie: in the memory of the tensor `owner`, so many elements after its first.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Location {
    pub owner: TensorId,
    pub offset: isize,
    pub layout: Layout,
}

#[derive(Clone)]
pub(crate) struct Tensor {
    /// As it was recorded.
    pub spec: TensorSpec,
    pub source: Source,
    pub is_mutable: bool,
    /// `None` until its layout has been chosen.
    pub location: Option<Location>,
    /// The indices of the references to it.
    pub refs: Vec<usize>,
}

/// A tensor, seen through some views.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct TensorRef {
    pub tensor: TensorId,
    pub views: Vec<ViewOp>,
}

/// A result of the graph.
#[derive(Clone, Copy)]
pub(crate) struct Output {
    /// What it holds once the last node has run.
    pub value: Operand,
    /// The caller's tensor. If the caller leaves its layout to polyop, it has no location at first.
    pub tensor: TensorId,
}

#[derive(Clone)]
pub(crate) struct Ir {
    pub device: Device,
    pub tensors: Vec<Tensor>,
    /// The symbol of an operand is an index into this list.
    pub refs: Vec<TensorRef>,
    pub nodes: Vec<Node>,
    pub outputs: Vec<Output>,
    /// How many scalars a call has.
    pub scalars: usize,
}

impl Ir {
    pub(crate) fn new(device: Device) -> Self {
        Self {
            device,
            tensors: Vec::new(),
            refs: Vec::new(),
            nodes: Vec::new(),
            outputs: Vec::new(),
            scalars: 0,
        }
    }

    /// A new tensor, whole. Unless a node computes it, it lies as `spec` says.
    pub(crate) fn add_tensor(&mut self, spec: TensorSpec, source: Source) -> Operand {
        let tensor = self.tensors.len();
        let location = (!matches!(source, Source::Inner)).then_some(Location {
            owner: tensor,
            offset: 0,
            layout: *spec.layout(),
        });
        self.tensors.push(Tensor { spec, source, is_mutable: false, location, refs: Vec::new() });
        self.add_ref(TensorRef { tensor, views: Vec::new() }, spec)
    }

    /// A new tensor for a node to compute.
    pub(crate) fn add_inner(&mut self, dtype: DType, layout: Layout) -> Operand {
        self.add_tensor(TensorSpec::new(dtype, layout).with_device(self.device), Source::Inner)
    }

    fn add_ref(&mut self, reference: TensorRef, spec: TensorSpec) -> Operand {
        self.tensors[reference.tensor].refs.push(self.refs.len());
        self.refs.push(reference);
        Operand::symbolic("a tensor", spec, self.refs.len() - 1, false)
    }

    /// What a symbolic operand stands for.
    pub(crate) fn resolve(&self, operand: Operand) -> &TensorRef {
        &self.refs[operand.symbol().expect("it is a tensor of the graph")]
    }

    pub(crate) fn tensor_of(&self, operand: Operand) -> TensorId {
        self.resolve(operand).tensor
    }

    pub(crate) fn is_mutable(&self, operand: Operand) -> bool {
        self.tensors[self.tensor_of(operand)].is_mutable
    }

    pub(crate) fn is_constant(&self, operand: Operand) -> bool {
        matches!(self.tensors[self.tensor_of(operand)].source, Source::Constant(_))
    }

    /// Whether `node` only computes new tensors, each of which it writes whole.
    pub(crate) fn is_pure(&self, node: &Node) -> bool {
        node.writes().all(|operand| !self.is_mutable(operand))
    }

    /// `operand` through further views. The spec of the new operand has its shape and its dtype, but not its strides.
    pub(crate) fn view(
        &mut self,
        operand: Operand,
        views: impl IntoIterator<Item = ViewOp>,
    ) -> Result<Operand> {
        let TensorRef { tensor, views: first } = self.resolve(operand).clone();
        self.view_of_tensor(tensor, first.into_iter().chain(views))
    }

    /// As [`Self::view`], from a whole tensor.
    pub(crate) fn view_of_tensor(
        &mut self,
        tensor: TensorId,
        views: impl IntoIterator<Item = ViewOp>,
    ) -> Result<Operand> {
        let whole = self.tensors[tensor].spec;
        let views = view::simplified(views, &whole)?;
        let shape = view::shapes(&views, &whole)?[views.len()];
        Ok(self.add_ref(TensorRef { tensor, views }, whole.with_layout(shape)))
    }

    /// The views that lead from `operand` back to its whole tensor, if it has every element of that once.
    pub(crate) fn inverse_views(&self, operand: Operand) -> Option<Vec<ViewOp>> {
        let TensorRef { tensor, views } = self.resolve(operand);
        view::inverse(views, &self.tensors[*tensor].spec)
    }

    /// `operand` as a vector, if it varies only along `dim`.
    pub(crate) fn as_vector(&mut self, operand: Operand, dim: usize) -> Result<Option<Operand>> {
        let TensorRef { tensor, views } = self.resolve(operand);
        let Ok((layout, _)) = view::apply_all(views, &self.tensors[*tensor].spec) else { return Ok(None) };
        let others = (0..layout.rank()).filter(|&other| other != dim);
        if layout.is_empty()
            || others.clone().any(|other| layout.shape()[other] > 1 && layout.strides()[other] != 0)
        {
            return Ok(None);
        }
        let first_line = others.map(|other| ViewOp::narrow(other, 0..1));
        self.view(operand, first_line.chain([ViewOp::Reshape(vec![layout.shape()[dim]])])).map(Some)
    }

    /// Has every use of the whole tensor `old` see `new`, which has its shape.
    pub(crate) fn replace(&mut self, old: TensorId, new: Operand) -> Result<()> {
        let TensorRef { tensor, views: first } = self.resolve(new).clone();
        for index in std::mem::take(&mut self.tensors[old].refs) {
            let views = first.iter().chain(&self.refs[index].views).cloned();
            self.refs[index] =
                TensorRef { tensor, views: view::simplified(views, &self.tensors[tensor].spec)? };
            self.tensors[tensor].refs.push(index);
        }
        Ok(())
    }

    /// Where the elements of `operand` lie, once its tensor has a location. If one of its views is a reshape that needs a copy in that
    /// layout, the error is the index of that view.
    pub(crate) fn locate(&self, operand: Operand) -> Result<Location, usize> {
        let TensorRef { tensor, views } = self.resolve(operand);
        let whole = self.tensors[*tensor].location.expect("it is laid out before it is used");
        let (layout, offset) = view::apply_all(views, &whole.layout)?;
        Ok(Location { offset: whole.offset + offset, layout, ..whole })
    }

    /// The elements of a recorded operand in the recorded layout of its tensor, at an imaginary address.
    pub(crate) fn as_recorded(&self, operand: Operand) -> RawTensor {
        let TensorRef { tensor, views } = self.resolve(operand);
        let (layout, offset) =
            view::apply_all(views, &self.tensors[*tensor].spec).expect("only possible views are recorded");
        let start = Memory::at(std::ptr::without_provenance_mut(usize::MAX / 4 + 1));
        RawTensor::new(
            start.offset(offset * operand.dtype().size_in_bytes() as isize),
            operand.with_layout(layout),
        )
    }

    /// A node that copies `operand` to a new, contiguous tensor.
    pub(crate) fn copy_of(&mut self, name: NodeName, operand: Operand) -> (Node, Operand) {
        let copy = self.add_inner(operand.dtype(), operand.to_contiguous());
        self.set_layout(self.tensor_of(copy), operand.to_contiguous());
        (Node::new::<Copy>(name, Copy::problem(operand).out(copy)), copy)
    }

    /// Gives `tensor` memory of its own, in `layout`.
    pub(crate) fn set_layout(&mut self, tensor: TensorId, layout: Layout) {
        self.tensors[tensor].location = Some(Location { owner: tensor, offset: 0, layout });
    }

    /// `operand`, with a copy in front of each reshape that its strides do not allow. `copy` makes one, and gives it.
    pub(crate) fn with_copies(
        &mut self,
        mut operand: Operand,
        mut copy: impl FnMut(&mut Self, Operand) -> Result<Operand>,
    ) -> Result<Operand> {
        while let Err(reshape) = self.locate(operand) {
            let TensorRef { tensor, mut views } = self.resolve(operand).clone();
            let rest = views.split_off(reshape);
            let before = self.view_of_tensor(tensor, views)?;
            let copied = copy(self, before)?;
            operand = self.view(copied, rest)?;
        }
        Ok(operand)
    }
}
