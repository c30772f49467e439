//! `eltwise` and its gradient, over tensors of one dense layout.

use polyop_handle::{Config, Element, Result, View, ViewMut};
use polyop_ops::{Activation, Context, Operand, Operator, ops};

use crate::{
    activation::{self, Epilogue},
    simd::{self, Generic, Store, Vector},
    span::{Span, SpanMut},
    stretches::{Target, slice, source},
};

pub(crate) struct Eltwise(Target);

impl Eltwise {
    /// The first tensor may be in place.
    fn new<const N: usize>(config: &Config, mut tensors: [&mut Operand; N]) -> Result<Self> {
        Operand::require_one_layout(&mut tensors);
        Target::new(config, tensors).map(Self)
    }
}

impl Operator<ops::Eltwise> for Eltwise {
    fn make(it: &mut ops::eltwise::Problem, config: &Config) -> Result<Self> {
        Self::new(config, [&mut it.input, &mut it.out])
    }

    fn call(&self, it: ops::eltwise::Operands<'_>, context: Context<'_>) -> Result<()> {
        let call =
            Call { target: self.0, activation: it.activation, x: it.input, dy: None, out: it.out, context };
        simd::dispatch(self.0.isa, self.0.dtype, call)
    }
}

impl Operator<ops::EltwiseBackward> for Eltwise {
    fn make(it: &mut ops::eltwise_backward::Problem, config: &Config) -> Result<Self> {
        Self::new(config, [&mut it.grad_output, &mut it.input, &mut it.grad_input])
    }

    fn call(&self, it: ops::eltwise_backward::Operands<'_>, context: Context<'_>) -> Result<()> {
        let call = Call {
            target: self.0,
            activation: it.activation,
            x: Some(it.input),
            dy: Some(it.grad_output),
            out: it.grad_input,
            context,
        };
        simd::dispatch(self.0.isa, self.0.dtype, call)
    }
}

struct Call<'a, 'b> {
    target: Target,
    activation: Activation,
    x: Option<View<'a>>,
    /// For a gradient.
    dy: Option<Option<View<'a>>>,
    out: ViewMut<'a>,
    context: Context<'b>,
}

impl Generic for Call<'_, '_> {
    type Output = Result<()>;

    fn run<V: Vector, T: Element>(mut self) -> Result<()> {
        let (x, dy, out) = (
            slice::<T>(&self.x)?,
            self.dy.as_ref().map(slice::<T>).transpose()?,
            self.out.as_mut_slice::<T>()?,
        );
        let (activation, epilogue) = (self.activation, Epilogue::new(self.activation, self.target.store));
        self.target.for_each(self.context.stream, [out.len(), 1], out, |mut range, all| {
            // Elements that are lanes already need no chunk, unless they are streamed out.
            if let Some(lanes) = all.as_type::<V::Scalar>().filter(|_| epilogue.store == Store::Cached) {
                let whole = range.start..range.end - range.len() % activation::grain::<V>();
                let lanes_of = |input| {
                    source(input, all).slice(whole.start, whole.len()).as_type().expect("all have one type")
                };
                activation::apply::<V>(
                    activation,
                    lanes_of(x),
                    dy.map(lanes_of),
                    lanes.slice(whole.start, whole.len()),
                );
                range.start = whole.end;
            }
            if !range.is_empty() {
                let (x, dy) = (
                    source(x, all).slice(range.start, range.len()),
                    dy.map(|dy| source(dy, all).slice(range.start, range.len())),
                );
                in_chunks::<V, T>(&epilogue, x, dy, all.slice(range.start, range.len()));
            }
        })
    }
}

/// How far ahead the input is asked for, since memory would otherwise stand idle while a chunk is computed.
const AHEAD_BYTES: usize = 4096;

fn in_chunks<V: Vector, T: Element>(
    epilogue: &Epilogue,
    x: Span<'_, T>,
    dy: Option<Span<'_, T>>,
    out: SpanMut<'_, T>,
) {
    V::vectorize(
        #[inline(always)]
        move || {
            epilogue.write_in_chunks(
                out,
                dy,
                #[inline(always)]
                |at| {
                    x.prefetch(at.index + AHEAD_BYTES / size_of::<T>());
                    V::load(x, at)
                },
            )
        },
    );
}
