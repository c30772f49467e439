//! `eltwise`, its gradient and `binary`, as one kernel over the dense result.

use polyop_handle::{Config, DType, Result, View};
use polyop_ops::{
    Activation, Context, Operand, Operator,
    copy::Dim,
    elementwise::{BinaryAlgorithm, arrange},
    ops::{Binary, Eltwise, EltwiseBackward, binary, eltwise, eltwise_backward},
};

use crate::{
    Gpu, Kernel, Launch, LaunchConfig, Machine, Variant, kernel,
    kernel::{THREADS, codes},
    launch::{LAUNCH_HEAP_BYTES, machine_for},
    parameters,
    patterns::dims::{Dims, in_steps},
};

/// The vectors that a thread has in flight.
const UNROLL: usize = 2;

codes! {
    /// What the kernel computes.
    enum Formula as "FORMULA" {
        /// `activation(a)`.
        Unary = "unary",
        /// `activation(a ∘ alpha·b)`.
        Binary = "binary",
        /// `a·activation′(b)`.
        Gradient = "gradient",
    }
}

parameters! {
    /// The two tensors of `dims` are `a` and `b`. The innermost dimension counts vectors.
    struct MapParams {
        dims: Dims,
        formula: Formula,
        algorithm: BinaryAlgorithm,
    }
}

kernel! {
    /// An input that is broadcast along the innermost dimension is passed as `a_broadcast` or `b_broadcast`.
    mod map in elementwise {
        params: MapParams,
        tensors {
            a: Option<In<Vectors>>,
            b: Option<In<Vectors>>,
            a_broadcast: Option<In<Elements>>,
            b_broadcast: Option<In<Elements>>,
            out: Out<Vectors>,
        }
        scalars { activation: Activation, alpha: f64, }
    }
}

pub(super) fn variants(machine: &Machine) -> Vec<Variant> {
    let all = machine.vectorizations(DType::FLOATS).into_iter();
    all.map(|vectorization| map::Kernel { vectorization }.variant()).collect()
}

pub(super) struct Plan<G: Gpu> {
    launch: Launch<G, map::Kernel>,
    broadcasts_a: bool,
    broadcasts_b: bool,
}

impl<G: Gpu> Plan<G> {
    fn new(
        out: &Operand,
        mut dims: Vec<Dim>,
        formula: Formula,
        algorithm: BinaryAlgorithm,
        activation: Activation,
    ) -> Result<Self> {
        let (machine, innermost) = (machine_for::<G>(&[(out.name(), out)])?, dims[0]);
        // An input that is not broadcast along the innermost dimension is dense, so vectors divide its other strides too.
        let vectorization = machine.vectorization(out.dtype(), innermost.size, out.len())?;
        dims[0] = in_steps(innermost, vectorization.lanes);
        let params = MapParams { dims: Dims::new(&dims), formula, algorithm };
        let blocks = params.dims.items.div_ceil(THREADS * UNROLL);
        Ok(Self {
            launch: Launch::with_config(
                out.device(),
                map::Kernel { vectorization },
                LaunchConfig::new(blocks, THREADS).with_activation(activation),
                &params,
            )?,
            broadcasts_a: innermost.from == 0,
            broadcasts_b: innermost.to == 0,
        })
    }

    /// For tensors of one shape, which are staged to one layout.
    fn flat(tensors: &mut [&mut Operand], formula: Formula, activation: Activation) -> Result<Self> {
        let size = Operand::require_one_layout(tensors).len();
        Self::new(tensors[0], vec![Dim { size, from: 1, to: 1 }], formula, BinaryAlgorithm::Add, activation)
    }

    /// `a` is `None` in place.
    fn run(
        &self,
        context: Context<'_>,
        [a, b]: [Option<View<'_>>; 2],
        out: View<'_>,
        activation: Activation,
        alpha: f64,
    ) -> Result<()> {
        let a = a.or(Some(out));
        let (a, a_broadcast) = if self.broadcasts_a { (None, a) } else { (a, None) };
        let (b, b_broadcast) = if self.broadcasts_b { (None, b) } else { (b, None) };
        self.launch
            .run(context.stream, &map::Arguments { a, b, a_broadcast, b_broadcast, out, activation, alpha })
    }
}

impl<G: Gpu> Operator<Eltwise> for Plan<G> {
    fn make(problem: &mut eltwise::Problem, _: &Config) -> Result<Self> {
        Self::flat(&mut [&mut problem.input, &mut problem.out], Formula::Unary, problem.activation)
    }

    fn heap_size_in_bytes(&self) -> usize {
        LAUNCH_HEAP_BYTES
    }

    fn call(&self, operands: eltwise::Operands<'_>, context: Context<'_>) -> Result<()> {
        self.run(context, [operands.input, None], operands.out.view(), operands.activation, 1.0)
    }
}

impl<G: Gpu> Operator<EltwiseBackward> for Plan<G> {
    fn make(problem: &mut eltwise_backward::Problem, _: &Config) -> Result<Self> {
        Self::flat(
            &mut [&mut problem.grad_output, &mut problem.input, &mut problem.grad_input],
            Formula::Gradient,
            problem.activation,
        )
    }

    fn heap_size_in_bytes(&self) -> usize {
        LAUNCH_HEAP_BYTES
    }

    fn call(&self, operands: eltwise_backward::Operands<'_>, context: Context<'_>) -> Result<()> {
        let inputs = [operands.grad_output, Some(operands.input)];
        self.run(context, inputs, operands.grad_input.view(), operands.activation, 1.0)
    }
}

impl<G: Gpu> Operator<Binary> for Plan<G> {
    fn make(problem: &mut binary::Problem, _: &Config) -> Result<Self> {
        let dims = arrange(problem)?;
        Self::new(&problem.out, dims, Formula::Binary, problem.algorithm, problem.activation)
    }

    fn heap_size_in_bytes(&self) -> usize {
        LAUNCH_HEAP_BYTES
    }

    fn call(&self, operands: binary::Operands<'_>, context: Context<'_>) -> Result<()> {
        self.run(
            context,
            [operands.a, Some(operands.b)],
            operands.out.view(),
            operands.activation,
            operands.alpha,
        )
    }
}
