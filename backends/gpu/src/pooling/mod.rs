//! Pooling and its gradients, all as one gather: each result is reduced from a box of terms, so nothing is scattered.

mod gather;

pub(crate) use gather::variants;
use gather::{Gather, Mode};
use polyop_handle::{Config, DType, Error, Layout, Result, View, ViewMut};
use polyop_ops::{
    Context, Operand, Operator, ops,
    pooling::{Geometry, PoolingAlgorithm},
};

use crate::{Gpu, Machine, launch::Launch};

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
    Ok((Machine::taking::<G>(&tensors[..2 + usize::from(with_indices)])?, layouts))
}

pub(crate) struct Forward<G: Gpu>(Gather<G>);

impl<G: Gpu> Forward<G> {
    fn new(
        geometry: &Geometry,
        input: &mut Operand,
        out: &mut Operand,
        indices: Option<&mut Operand>,
    ) -> Result<Self> {
        let (machine, [input_layout, output_layout]) = layouts::<G>(geometry, input, indices.is_some())?;
        let mode = match geometry.algorithm {
            PoolingAlgorithm::Max if indices.is_some() => Mode::Argmax,
            PoolingAlgorithm::Max => Mode::Max,
            _ => Mode::Mean,
        };
        input.require_layout(input_layout);
        [out].into_iter().chain(indices).for_each(|tensor| tensor.require_layout(output_layout));
        Gather::new(&machine, mode, geometry, &input.with_layout(input_layout)).map(Self)
    }
}

macro_rules! forward {
    ($($Op:ident in $module:ident, |$it:ident| $indices:expr;)*) => {$(
        impl<G: Gpu> Operator<ops::$Op> for Forward<G> {
            fn make($it: &mut ops::$module::Problem, _: &Config) -> Result<Self> {
                Self::new(&$it.geometry()?, &mut $it.input, &mut $it.out, $indices)
            }

            fn workspace_size_in_bytes(&self) -> usize {
                self.0.workspace_size_in_bytes()
            }

            fn heap_size_in_bytes(&self) -> usize {
                2 * Launch::<G>::HEAP_BYTES
            }

            #[allow(unused_mut, reason = "one has no indices")]
            fn call(&self, mut $it: ops::$module::Operands<'_>, context: Context<'_>) -> Result<()> {
                let indices: Option<&mut ViewMut<'_>> = $indices;
                let indices = indices.map(|indices| indices.view());
                self.0.run(context.stream, $it.input, Some($it.out.view()), indices, context.workspace.view())
            }
        }
    )*};
}

forward! {
    Pooling in pooling, |it| None;
    PoolingWithIndices in pooling_with_indices, |it| Some(&mut it.indices);
    AdaptivePooling in adaptive_pooling, |it| it.indices.as_mut();
}

pub(crate) struct Backward<G: Gpu> {
    /// Finds the maxima again, where the caller has no indices.
    search: Option<Gather<G>>,
    /// The bytes at the start of the workspace that take those indices.
    found: usize,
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

        let gather = |mode| Gather::new(&machine, mode, geometry, &input.with_layout(input_layout));
        Ok(Self {
            search: searches.then(|| gather(Mode::Argmax)).transpose()?,
            found: if searches { (output_layout.len() * size_of::<i64>()).next_multiple_of(16) } else { 0 },
            gather: gather(if is_max { Mode::MaxGradient } else { Mode::MeanGradient })?,
        })
    }

    fn run(
        &self,
        [grad_output, input, grad_input]: [View<'_>; 3],
        indices: Option<View<'_>>,
        context: &Context<'_>,
    ) -> Result<()> {
        let (stream, workspace) = (context.stream, context.workspace.view());
        let (found, rest) =
            (workspace.slice(0, 0..self.found, 1)?, workspace.slice(0, self.found..workspace.len(), 1)?);
        if let Some(search) = &self.search {
            search.run(stream, input, None, Some(found), rest)?;
        }
        self.gather.run(stream, grad_output, Some(grad_input), indices.or(Some(found)), rest)
    }
}

macro_rules! backward {
    ($($Op:ident in $module:ident),*) => {$(
        impl<G: Gpu> Operator<ops::$Op> for Backward<G> {
            fn make(it: &mut ops::$module::Problem, _: &Config) -> Result<Self> {
                Self::new(&it.geometry()?, [&mut it.grad_output, &mut it.input, &mut it.grad_input], it.indices.as_mut())
            }

            fn workspace_size_in_bytes(&self) -> usize {
                let gathers = self.search.iter().chain([&self.gather]);
                self.found + gathers.map(Gather::workspace_size_in_bytes).max().unwrap_or_default()
            }

            fn heap_size_in_bytes(&self) -> usize {
                4 * Launch::<G>::HEAP_BYTES
            }

            fn call(&self, it: ops::$module::Operands<'_>, context: Context<'_>) -> Result<()> {
                self.run([it.grad_output, it.input, it.grad_input.view()], it.indices, &context)
            }
        }
    )*};
}

backward!(PoolingBackward in pooling_backward, AdaptivePoolingBackward in adaptive_pooling_backward);
