//! Pooling and its gradients, all as one gather, so that nothing is scattered and no atomics are needed.
//!
//! Each result is reduced from a box of sources. Forward, those are the taps of a window. Backward, they are the windows that
//! cover a pixel of the input. Only small windows in NCHW have a kernel of their own, in `rows`.

mod gather;
mod kernels;
mod rows;

use gather::{Gather, GatherTensors};
use kernels::Reduction;
use polyop_handle::{Config, DType, Error, Layout, Result, View, ViewMut};
use polyop_ops::{
    Context, Operand, Operator, ops,
    pooling::{Geometry, PoolingAlgorithm},
};

use rows::pool_rows;

use crate::{
    Gpu, Launch, Machine, Variant,
    launch::{LAUNCH_HEAP_BYTES, machine_for},
};

implement! {
    ops::Pooling => Forward<G>,
    ops::PoolingWithIndices => Forward<G>,
    ops::AdaptivePooling => Forward<G>,
    ops::PoolingBackward => Backward<G>,
    ops::AdaptivePoolingBackward => Backward<G>,
}

pub(super) fn variants(machine: &Machine) -> Vec<Variant> {
    [kernels::variants(machine), rows::variants(machine)].concat()
}

/// The layouts of the input and of the output, as the kernels take them. Refuses what the device can't.
fn layouts<G: Gpu>(
    geometry: &Geometry,
    input: &Operand,
    with_indices: bool,
) -> Result<(Machine, [Layout; 2])> {
    if !input.dtype().is_float() {
        let complaint = format_args!("is {}, but only the CPU pools integers", input.dtype());
        return Err(Error::unsupported(input.name(), complaint));
    }
    let layouts = [
        Geometry::layout_like(input, input.shape())?,
        Geometry::layout_like(input, &geometry.output_shape())?,
    ];
    let [dense, out] = layouts.map(|layout| input.with_layout(layout));
    let tensors = [(input.name(), &dense), ("the output", &out), ("indices", &out.with_dtype(DType::I64))];
    Ok((machine_for::<G>(&tensors[..2 + usize::from(with_indices)])?, layouts))
}

enum Forward<G: Gpu> {
    Gather(Box<Gather<G>>),
    Rows(Launch<G, pool_rows::Kernel>),
}

impl<G: Gpu> Forward<G> {
    fn new(
        geometry: &Geometry,
        input: &mut Operand,
        out: &mut Operand,
        indices: Option<&mut Operand>,
    ) -> Result<Self> {
        let (machine, [input_layout, output_layout]) = layouts::<G>(geometry, input, indices.is_some())?;
        let reduction = match geometry.algorithm {
            PoolingAlgorithm::Max if indices.is_some() => Reduction::Argmax,
            PoolingAlgorithm::Max => Reduction::Max,
            _ => Reduction::Mean,
        };
        input.require_layout(input_layout);
        [out].into_iter().chain(indices).for_each(|tensor| tensor.require_layout(output_layout));
        let input = input.with_layout(input_layout);
        match rows::plan(&machine, reduction, geometry, &input) {
            Some(launch) => launch.map(Self::Rows),
            None => Ok(Self::Gather(Box::new(Gather::new(&machine, reduction, geometry, &input)?))),
        }
    }
}

macro_rules! forward {
    ($($Op:ident in $module:ident, |$args:ident| $indices:expr;)*) => {$(
        impl<G: Gpu> Operator<ops::$Op> for Forward<G> {
            fn make($args: &mut ops::$module::Problem, _: &Config) -> Result<Self> {
                Self::new(&$args.geometry()?, &mut $args.input, &mut $args.out, $indices)
            }

            fn workspace_size_in_bytes(&self) -> usize {
                if let Self::Gather(gather) = self { gather.workspace_size_in_bytes() } else { 0 }
            }

            fn heap_size_in_bytes(&self) -> usize {
                size_of::<Gather<G>>() + 2 * LAUNCH_HEAP_BYTES
            }

            #[allow(unused_mut, reason = "one has no indices")]
            fn call(&self, mut $args: ops::$module::Operands<'_>, context: Context<'_>) -> Result<()> {
                let indices: Option<&mut ViewMut<'_>> = $indices;
                let indices = indices.map(|indices| indices.view());
                let (input, out) = ($args.input, $args.out.view());
                let tensors = GatherTensors { source: input, argmax: None, result: Some(out), indices };
                match self {
                    Self::Gather(gather) => gather.run(context.stream, tensors, context.workspace.view()),
                    Self::Rows(launch) => launch.run(context.stream, &pool_rows::Arguments { input, out }),
                }
            }
        }
    )*};
}

forward! {
    Pooling in pooling, |args| None;
    PoolingWithIndices in pooling_with_indices, |args| Some(&mut args.indices);
    AdaptivePooling in adaptive_pooling, |args| args.indices.as_mut();
}

struct Backward<G: Gpu> {
    /// Finds the maxima again, where the caller has no indices.
    search: Option<Gather<G>>,
    /// The bytes at the start of the workspace that take those indices.
    argmax_bytes: usize,
    gather: Gather<G>,
}

impl<G: Gpu> Backward<G> {
    fn new(
        geometry: &Geometry,
        [grad_output, input, grad_input]: [&mut Operand; 3],
        indices: Option<&mut Operand>,
    ) -> Result<Self> {
        let is_max = geometry.algorithm == PoolingAlgorithm::Max;
        let (machine, [input_layout, output_layout]) = layouts::<G>(geometry, input, is_max)?;
        let searches = is_max && indices.is_none() && !grad_output.is_empty();
        if searches {
            input.require_layout(input_layout);
        }
        grad_input.require_layout(input_layout);
        [grad_output].into_iter().chain(indices).for_each(|tensor| tensor.require_layout(output_layout));

        let gather = |reduction| Gather::new(&machine, reduction, geometry, &input.with_layout(input_layout));
        Ok(Self {
            search: searches.then(|| gather(Reduction::Argmax)).transpose()?,
            argmax_bytes: if searches {
                (output_layout.len() * size_of::<i64>()).next_multiple_of(16)
            } else {
                0
            },
            gather: gather(if is_max { Reduction::MaxGradient } else { Reduction::MeanGradient })?,
        })
    }

    fn run(
        &self,
        [grad_output, input, grad_input]: [View<'_>; 3],
        indices: Option<View<'_>>,
        context: &Context<'_>,
    ) -> Result<()> {
        let (stream, workspace) = (context.stream, context.workspace.view());
        let (found, rest) = (
            workspace.slice(0, 0..self.argmax_bytes, 1)?,
            workspace.slice(0, self.argmax_bytes..workspace.len(), 1)?,
        );
        if let Some(search) = &self.search {
            search.run(
                stream,
                GatherTensors { source: input, argmax: None, result: None, indices: Some(found) },
                rest,
            )?;
        }
        let argmax = indices.or(Some(found));
        self.gather.run(
            stream,
            GatherTensors { source: grad_output, argmax, result: Some(grad_input), indices: None },
            rest,
        )
    }
}

macro_rules! backward {
    ($($Op:ident in $module:ident),*) => {$(
        impl<G: Gpu> Operator<ops::$Op> for Backward<G> {
            fn make(problem: &mut ops::$module::Problem, _: &Config) -> Result<Self> {
                let geometry = problem.geometry()?;
                let tensors = [&mut problem.grad_output, &mut problem.input, &mut problem.grad_input];
                Self::new(&geometry, tensors, problem.indices.as_mut())
            }

            fn workspace_size_in_bytes(&self) -> usize {
                let gathers = self.search.iter().chain([&self.gather]);
                self.argmax_bytes + gathers.map(Gather::workspace_size_in_bytes).max().unwrap_or_default()
            }

            fn heap_size_in_bytes(&self) -> usize {
                4 * LAUNCH_HEAP_BYTES
            }

            fn call(&self, operands: ops::$module::Operands<'_>, context: Context<'_>) -> Result<()> {
                self.run([operands.grad_output, operands.input, operands.grad_input.view()], operands.indices, &context)
            }
        }
    )*};
}

backward!(PoolingBackward in pooling_backward, AdaptivePoolingBackward in adaptive_pooling_backward);
