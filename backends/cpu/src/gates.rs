//! The gates of one step of a recurrent layer, forward or backward, in one pass.

use std::ops::{Add, Mul, Sub};

use polyop_handle::{Config, Element, Result};
use polyop_ops::{
    Context, Operator,
    rnn::{Gate, Gates, RnnCell, Unit, arguments},
};

use crate::{
    activation::sigmoid,
    machine,
    simd::{self, At, Generic, Store, Vector, math},
    span::{Shared, Span, SpanMut},
    stretches::{Target, slice},
};

/// About the elements of a simple kernel that one gate costs.
const COST: usize = 4;

pub(crate) struct Plan(Target);

impl Operator<Gates> for Plan {
    fn make(it: &mut arguments::Problem, config: &Config) -> Result<Self> {
        let isa = machine::isa(config)?;
        let dtype = simd::storage(isa, it.state.dtype());
        Gates::arrange(it).into_iter().for_each(|tensor| tensor.require_dtype(dtype));
        Ok(Self(Target { isa, dtype, store: Store::Cached }))
    }

    fn call(&self, it: arguments::Operands<'_>, context: Context<'_>) -> Result<()> {
        simd::dispatch(self.0.isa, self.0.dtype, Call(self.0, it, context))
    }
}

#[derive(Clone, Copy)]
struct Lanes<V>(V);

macro_rules! arithmetic {
    ($($Trait:ident::$method:ident),*) => {$(
        impl<V: Vector> $Trait for Lanes<V> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                Self(self.0.$method(other.0))
            }
        }
    )*};
}
arithmetic!(Add::add, Sub::sub, Mul::mul);

impl<V: Vector> Gate for Lanes<V> {
    #[inline(always)]
    fn of(value: f64) -> Self {
        Self(math::all(value))
    }

    #[inline(always)]
    fn sigmoid(self) -> Self {
        Self(sigmoid(self.0))
    }

    #[inline(always)]
    fn tanh(self) -> Self {
        Self(math::tanh(self.0))
    }

    #[inline(always)]
    fn passing(self, value: Self) -> Self {
        Self(self.0.if_at_most(V::zero(), V::zero(), value.0))
    }
}

struct Call<'a, 'b>(Target, arguments::Operands<'a>, Context<'b>);

/// The tensors of a step.
#[derive(Clone, Copy)]
struct Step<'a, T> {
    cell: RnnCell,
    /// The hidden units of one sequence, and of all.
    hidden: usize,
    units: usize,
    products: [Span<'a, T>; 2],
    state: Span<'a, T>,
    /// Those of the output and of the next state.
    gradients: Option<[Span<'a, T>; 2]>,
    next: SpanMut<'a, T>,
    out: SpanMut<'a, T>,
}

impl Generic for Call<'_, '_> {
    type Output = Result<()>;

    fn run<V: Vector, T: Element>(self) -> Result<()> {
        let Self(target, mut it, context) = self;
        let lengths = slice::<V::Scalar>(&it.lengths)?;
        lengths
            .into_iter()
            .flatten()
            .try_for_each(|length| Gates::check_length(length.to_f64(), it.steps))?;
        let (products, state) =
            ([it.of_input.as_slice::<T>()?, it.of_state.as_slice()?], it.state.as_slice::<T>()?);
        let gradients = slice::<T>(&it.grad_output)?.zip(slice::<T>(&it.grad_next)?);
        let (cell, time, [batch, hidden]) = (it.cell, it.time, [1, 2].map(|dim| it.state.shape()[dim]));
        let next = Shared::new(it.next.as_mut_slice::<T>()?);
        target.for_each(
            context.stream,
            [batch, COST * cell.gates() * hidden],
            it.out.as_mut_slice::<T>()?,
            |rows, out| {
                // SAFETY: each task keeps to its own sequences.
                let (next, gradients) =
                    (unsafe { next.claim() }, gradients.map(|(dy, later)| [dy, later].map(Span::new)));
                let all = Step {
                    cell,
                    hidden,
                    units: batch * hidden,
                    products: products.map(Span::new),
                    state: Span::new(state),
                    gradients,
                    next,
                    out,
                };
                for row in rows {
                    match lengths.is_some_and(|lengths| time >= lengths[row].to_f64()) {
                        true => all.pass_on(row),
                        false => all.compute::<V>(row),
                    }
                }
            },
        )
    }
}

impl<T: Element> Step<'_, T> {
    /// For a sequence that has ended.
    fn pass_on(self, row: usize) {
        let Self { hidden, units, .. } = self;
        for at in row * hidden..(row + 1) * hidden {
            let [h, c] = match self.gradients {
                None => [self.state.get(at), self.state.get(units + at)],
                Some([_, later]) => [
                    T::from_f64(later.get(at).to_f64() + later.get(2 * units + at).to_f64()),
                    later.get(units + at),
                ],
            };
            self.next.set(at, h);
            self.next.set(units + at, c);
        }
        let (sides, gates) = if self.gradients.is_some() { (2, self.cell.gates()) } else { (1, 1) };
        (0..sides).for_each(|side| {
            self.out.slice((side * units + row * hidden) * gates, gates * hidden).fill_zeros()
        });
    }

    #[inline(never)]
    fn compute<V: Vector>(self, row: usize) {
        let (Self { cell, hidden, units, .. }, gates) = (self, self.cell.gates());
        V::vectorize(
            #[inline(always)]
            move || {
                for first in (0..hidden.div_ceil(V::LANES)).map(|vector| vector * V::LANES) {
                    let (at, of_gates) = (
                        At::until(first, hidden).plus(row * hidden),
                        At::until(first, hidden).plus(row * gates * hidden),
                    );
                    let state = [Lanes(V::load(self.state, at)), Lanes(V::load(self.state, at.plus(units)))];
                    let mut unit = Unit { products: [[Lanes(V::zero()); 4]; 2], state };
                    for (products, all) in unit.products.iter_mut().zip(self.products) {
                        for (gate, product) in products.iter_mut().enumerate() {
                            if gate < gates {
                                *product = Lanes(V::load(all, of_gates.plus(gate * hidden)));
                            }
                        }
                    }
                    let [h, c] = if let Some([dy, later]) = self.gradients {
                        let dh = V::load(dy, at) + V::load(later, at) + V::load(later, at.plus(2 * units));
                        let gradient =
                            cell.gradient(unit, [Lanes(dh), Lanes(V::load(later, at.plus(units)))]);
                        for (side, products) in gradient.products.iter().enumerate() {
                            for (gate, product) in products[..gates].iter().enumerate() {
                                product
                                    .0
                                    .store(self.out, of_gates.plus(side * gates * units + gate * hidden));
                            }
                        }
                        gradient.state
                    } else {
                        let state = cell.step(unit);
                        state[0].0.store(self.out, at);
                        state
                    };
                    h.0.store(self.next, at);
                    c.0.store(self.next, at.plus(units));
                }
            },
        );
    }
}
