//! Records calls on placeholders. Each is validated at once, so an error comes from the line that caused it.

use std::sync::atomic::{AtomicU64, Ordering};

use polyop_handle::{Config, DType, Device, Error, Handle, Layout, Result, TensorSpec, View, ensure};
use polyop_ops::{
    Access, Argument, NodeName, Number, Operand, Parameter, Placeholder, PlaceholderId, Planner, Registry,
    Scalar, Schema, Type, Value, ops::Copy,
};

use crate::{
    Executable, GraphPass,
    evaluate::Evaluator,
    ir::{Ir, Node, Output, Source, ViewOp, is_written},
    passes,
};

/// The scratch memory that a node may take to save time. It holds the Winograd transform of a weight of 512 × 512 filters, for a large batch in training.
const SPARE_WORKSPACE_BYTES: usize = 48 << 20;

/// What a placeholder stands for.
#[derive(Clone, Copy)]
#[allow(clippy::large_enum_variant, reason = "nearly all are tensors")]
enum Recorded {
    /// Its spec has the strides that the calls would give one by one.
    Tensor(Operand),
    /// The index among a call's scalars, and a value of its category.
    Scalar(usize, Number),
}

/// A graph that is being recorded. `polyop::Graph` documents its methods.
pub struct Recorder {
    /// Tells its placeholders from those of any other graph.
    id: u64,
    ir: Ir,
    placeholders: Vec<Recorded>,
    inputs: usize,
    states: usize,
    calls: usize,
    skipped: Vec<GraphPass>,
}

#[expect(missing_docs, reason = "`polyop::Graph` documents them")]
impl Recorder {
    pub fn new(device: Device) -> Self {
        static GRAPHS: AtomicU64 = AtomicU64::new(1);
        let id = GRAPHS.fetch_add(1, Ordering::Relaxed);
        Self {
            id,
            ir: Ir::new(device),
            placeholders: Vec::new(),
            inputs: 0,
            states: 0,
            calls: 0,
            skipped: Vec::new(),
        }
    }

    pub fn device(&self) -> Device {
        self.ir.device
    }

    pub fn input(&mut self, dtype: DType, layout: Layout) -> Placeholder {
        self.inputs += 1;
        self.add_tensor(self.spec(dtype, layout), Source::Input(self.inputs - 1))
    }

    pub fn state(&mut self, dtype: DType, layout: Layout) -> Result<Placeholder> {
        check_writable(&layout)?;
        self.states += 1;
        Ok(self.add_tensor(self.spec(dtype, layout), Source::State(self.states - 1)))
    }

    pub fn scalar(&mut self, dtype: DType) -> Placeholder {
        let example = match dtype {
            DType::Bool => Number::Bool(false),
            _ if dtype.is_float() => Number::Float(0.0),
            _ => Number::Int(0),
        };
        self.ir.scalars += 1;
        self.remember(Recorded::Scalar(self.ir.scalars - 1, example))
    }

    pub fn constant(&mut self, tensor: View<'_>) -> Result<Placeholder> {
        let operand = self.constant_operand("the tensor", tensor)?;
        Ok(self.remember(Recorded::Tensor(operand)))
    }

    pub fn view(&mut self, of: PlaceholderId, view: ViewOp) -> Result<Placeholder> {
        let mut operand = self.tensor("the tensor", of)?;
        if view.apply(&operand)?.is_none() {
            // As PyTorch's `reshape`, it is then a copy. If the tensor never changes, `fold` drops the copy, and it comes back only if the
            // layout that is chosen needs it.
            let copy = self.ir.add_inner(operand.dtype(), operand.to_contiguous());
            let name = NodeName { number: self.calls, operator: "reshape" };
            self.ir.nodes.push(Node::new::<Copy>(name, Copy::problem(operand).out(copy)));
            operand = copy;
        }
        let (layout, _) = view.apply(&operand)?.expect("a contiguous tensor takes any shape");
        let symbol = self.ir.view(operand, [view])?.symbol().expect("it is a tensor");
        Ok(self.remember(Recorded::Tensor(Operand::symbolic(
            "a tensor",
            operand.with_layout(layout),
            symbol,
            false,
        ))))
    }

    pub fn output(&mut self, value: PlaceholderId, layout: Option<Layout>) -> Result<()> {
        let value = self.tensor("the output", value)?;
        if let Some(layout) = &layout {
            ensure!(
                layout.shape() == value.shape(),
                "layout",
                "has shape {:?}, but the output has {:?}",
                layout.shape(),
                value.shape()
            );
            check_writable(layout)?;
        }
        let spec = self.spec(value.dtype(), layout.unwrap_or(value.to_dense()));
        let whole = self.ir.add_tensor(spec, Source::Output(self.ir.outputs.len()));
        let tensor = self.ir.tensor_of(whole);
        if layout.is_none() {
            self.ir.tensors[tensor].location = None;
        }
        self.ir.outputs.push(Output { value, tensor });
        Ok(())
    }

    /// Gives the placeholders of each parameter that is a result.
    pub fn record(&mut self, schema: &'static Schema, values: &[Value<'_>]) -> Result<Vec<Vec<Placeholder>>> {
        let name = NodeName { number: self.calls, operator: schema.name() };
        let results = self.add_node(name, schema, values).map_err(|error| name.blame(error))?;
        self.calls += 1;
        Ok(results)
    }

    /// The name that the next call will have.
    pub fn next_node(&self) -> usize {
        self.calls
    }

    /// The placeholder that `id` names.
    pub fn placeholder(&self, argument: &str, id: PlaceholderId) -> Result<Placeholder> {
        Ok(Placeholder::new(id, self.spec_of(self.look_up(argument, id)?)))
    }

    pub fn skip(&mut self, pass: GraphPass) {
        self.skipped.push(pass);
    }

    pub fn make(&self, registry: &'static Registry, handle: &Handle, config: &Config) -> Result<Executable> {
        let (mut ir, mut evaluator) = (
            self.ir.clone(),
            Evaluator::new(registry, handle, config.with_spare_workspace(SPARE_WORKSPACE_BYTES)),
        );
        let placement = passes::run(&mut ir, &mut evaluator, &self.skipped)?;
        Executable::new(ir, &self.ir, &placement, evaluator)
    }
}

fn check_writable(layout: &Layout) -> Result<()> {
    ensure!(!layout.may_overlap_itself(), "layout", "{layout:?} overlaps itself, so it can't be written");
    Ok(())
}

impl Recorder {
    fn spec(&self, dtype: DType, layout: Layout) -> TensorSpec {
        TensorSpec::new(dtype, layout).with_device(self.ir.device)
    }

    fn spec_of(&self, recorded: Recorded) -> TensorSpec {
        let dtype = match recorded {
            Recorded::Tensor(operand) => return *operand.spec(),
            Recorded::Scalar(_, Number::Bool(_)) => DType::Bool,
            Recorded::Scalar(_, Number::Int(_)) => DType::I64,
            Recorded::Scalar(..) => DType::F64,
        };
        self.spec(dtype, Layout::contiguous(&[]).expect("rank 0 is valid"))
    }

    fn remember(&mut self, recorded: Recorded) -> Placeholder {
        self.placeholders.push(recorded);
        Placeholder::new(
            PlaceholderId { graph: self.id, index: self.placeholders.len() - 1 },
            self.spec_of(recorded),
        )
    }

    fn add_tensor(&mut self, spec: TensorSpec, source: Source) -> Placeholder {
        let operand = self.ir.add_tensor(spec, source);
        self.remember(Recorded::Tensor(operand))
    }

    fn look_up(&self, argument: &str, id: PlaceholderId) -> Result<Recorded> {
        let found = self.placeholders.get(id.index).filter(|_| id.graph == self.id);
        found.copied().ok_or_else(|| Error::invalid(argument, "is a placeholder of another graph"))
    }

    fn tensor(&self, argument: &str, id: PlaceholderId) -> Result<Operand> {
        match self.look_up(argument, id)? {
            Recorded::Tensor(operand) => Ok(operand),
            Recorded::Scalar(..) => {
                Err(Error::invalid(argument, "is a scalar of the graph, but must be a tensor"))
            }
        }
    }

    fn constant_operand(&mut self, argument: &str, tensor: View<'_>) -> Result<Operand> {
        let (theirs, ours) = (tensor.device(), self.ir.device);
        ensure!(theirs == ours, argument, "is on {theirs}, but the graph is on {ours}");
        let refused = || {
            Error::invalid(
                argument,
                "is a tensor that may change, but a graph takes placeholders and constants",
            )
        };
        let constant = tensor.to_constant().ok_or_else(refused)?;
        Ok(self.ir.add_tensor(*constant.spec(), Source::Constant(constant)))
    }

    /// What `value` adds to a node.
    fn argument(&mut self, parameter: &Parameter, value: &Value<'_>) -> Result<Argument> {
        let name = parameter.name();
        let operands: Result<Vec<_>> = match *value {
            Value::Placeholder(id) => match self.look_up(name, id)? {
                Recorded::Tensor(operand) => Ok(vec![operand]),
                Recorded::Scalar(index, example) => {
                    return scalar_argument(parameter, Scalar::of_graph(name, index, example));
                }
            },
            Value::Placeholders(list) => list.iter().map(|item| self.tensor(name, item.id())).collect(),
            Value::Input(_) | Value::Inputs(_) | Value::Output(_) | Value::Outputs(_) => {
                value.views().map(|tensor| self.constant_operand(name, tensor)).collect()
            }
            _ => return Argument::recorded(parameter, value),
        };
        let mut operands = operands?;
        for operand in &mut operands {
            let source = &self.ir.tensors[self.ir.tensor_of(*operand)].source;
            let is_writable =
                matches!(source, Source::State(_) | Source::Inner) && !operand.may_overlap_itself();
            let must_be_writable =
                parameter.is_result() || matches!(parameter.ty(), Type::Tensors(Access::Update));
            ensure!(
                is_writable || !must_be_writable,
                name,
                "can't be written: it is an input, a constant or a broadcast"
            );
            let may_be_written =
                is_writable && (must_be_writable || parameter.access() == Some(Access::Update));
            *operand = Operand::symbolic(
                name,
                *operand.spec(),
                operand.symbol().expect("it is a tensor"),
                may_be_written,
            );
        }
        match (parameter.ty(), &operands[..]) {
            (Type::Tensors(_), _) => Ok(Argument::Tensors(operands)),
            (Type::Tensor(_), &[operand]) => Ok(Argument::Tensor(operand)),
            (_, [_]) => Err(parameter.refuse("a tensor")),
            _ => Err(parameter.refuse("a list")),
        }
    }

    fn add_node(
        &mut self,
        name: NodeName,
        schema: &'static Schema,
        values: &[Value<'_>],
    ) -> Result<Vec<Vec<Placeholder>>> {
        let (parameters, given) = (schema.parameters(), values.len());
        ensure!(
            given == parameters.len(),
            "the call",
            "has {given} values, but there are {} parameters",
            parameters.len()
        );
        let arguments =
            parameters.iter().zip(values).map(|(parameter, value)| self.argument(parameter, value));
        let arguments = arguments.collect::<Result<_>>()?;
        let (arguments, _) = Planner::describe(schema, self.ir.device, arguments)?;
        let is_scalar = |value: &Value<'_>| matches!(value, &Value::Placeholder(id) if matches!(self.look_up("", id), Ok(Recorded::Scalar(..))));
        let mut node =
            Node { schema, arguments, name, fused: Vec::new(), has_scalars: values.iter().any(is_scalar) };
        self.check_overlap(&node)?;

        // Nothing fails from here on, so a refused call leaves the graph as it was.
        for operand in node.writes() {
            let tensor = self.ir.tensor_of(operand);
            self.ir.tensors[tensor].is_mutable = true;
        }
        let mut results = vec![Vec::new(); parameters.len()];
        for ((parameter, argument), placeholders) in
            parameters.iter().zip(&mut node.arguments).zip(&mut results)
        {
            for result in argument.operands_mut().iter_mut().filter(|_| parameter.is_result()) {
                if !result.is_present() {
                    *result = self.ir.add_inner(result.dtype(), *result.layout());
                }
                placeholders.push(self.remember(Recorded::Tensor(*result)));
            }
        }
        self.ir.nodes.push(node);
        Ok(results)
    }

    /// Refuses a node that writes over another of its arguments, unless the operator works in place there.
    fn check_overlap(&self, node: &Node) -> Result<()> {
        let mut tensors = Vec::from_iter(
            node.tensors().map(|(parameter, operand)| (self.ir.tensor_of(operand), parameter, operand)),
        );
        tensors.sort_by_key(|&(tensor, ..)| tensor);
        for sharing in tensors.chunk_by(|a, b| a.0 == b.0) {
            for (index, &(_, parameter, written)) in
                sharing.iter().enumerate().filter(|(_, it)| is_written(it.1, &it.2))
            {
                let position = node.schema.position(parameter.name())?;
                for &(_, other_parameter, other) in sharing[..index].iter().chain(&sharing[index + 1..]) {
                    let (ours, theirs) = (self.ir.as_recorded(written), self.ir.as_recorded(other));
                    let is_in_place = other_parameter.overwritten_by() == Some(position)
                        && (ours.memory.address(), ours.spec) == (theirs.memory.address(), theirs.spec);
                    ensure!(
                        is_in_place || !ours.may_overlap(&theirs),
                        parameter.name(),
                        "is written, but overlaps {}",
                        other_parameter.name()
                    );
                }
            }
        }
        Ok(())
    }
}

fn scalar_argument(parameter: &Parameter, scalar: Scalar) -> Result<Argument> {
    match parameter.ty() {
        Type::Scalar => Ok(Argument::Scalar(scalar)),
        ty if parameter.takes_numbers() || matches!(ty, Type::Number) => Ok(Argument::Number(scalar)),
        _ => Err(parameter.refuse("a scalar of the graph")),
    }
}
