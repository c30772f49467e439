//! The kinds of parameter that [`operator!`](crate::operator!) takes.
//!
//! | kind | a caller passes | Make sees | a kernel receives |
//! |---|---|---|---|
//! | [`Input`] | `&tensor` | [`Operand`] | [`View`] |
//! | `Input \| Number` | `&tensor`, or a number | [`Operand`] | only fronts have it |
//! | [`Overwritable`] | `&tensor` or [`InPlace`] | [`Operand`] | `Option<View>`, `None` in place |
//! | [`InOut`] | `&mut tensor`, or `&tensor` where it is only read | [`Operand`] | [`State`] |
//! | [`Output`] | `&mut tensor` | [`Operand`] | [`ViewMut`] |
//! | [`Auxiliary`] | `&mut tensor`, or nothing | [`Operand`] | `Option<ViewMut>` |
//! | [`List`] of `Input`, `InOut` or `Output` | a slice of views | `Vec<Operand>` | an iterator of views |
//! | [`Scalar`] | `f64` | [`Scalar`], opaque | `f64` |
//! | [`Number`] | a `bool`, an integer or a float | [`Scalar`], opaque | [`Number`] |
//! | [`Ints`] | an integer, array or slice | [`Ints`] | the same |
//! | `bool`, `i64`, `f64`, [`Mask`], [`Activation`], a [`Choice`] | the same | the same | the same |
//! | `f64 \| Scalar`, `Activation \| Scalar` | the same | the same | only polyop's activations have it: their kernels get each call's value |
//! | `Option` of any | the value, or nothing | an `Option` | an `Option` |

use std::{convert::identity, marker::PhantomData, sync::Arc};

use polyop_handle::{RawTensor, Tensor, View, ViewMut};

use crate::{
    Access, Argument, Attribute, Choice, Operand, Placeholder, Type,
    plan::Frame,
    program::{BoundProgram, Program},
};
pub use crate::{Activation, Ints, Number, Scalar};

/// A tensor that is read.
pub enum Input {}

/// A tensor that receives a result.
pub enum Output {}

/// An input that a result may be written over. Declared as `input: Overwritable => out`.
pub enum Overwritable {}

/// Passed for an [`Overwritable`] input, it makes the result replace that input.
pub struct InPlace<'a, S>(pub &'a mut Tensor<S>);

/// A tensor that is read and changed, such as a running mean. In a problem where it does not change, the operator's
/// check says so with [`Operand::only_read`].
pub enum InOut {}

/// An [`InOut`] tensor in a kernel.
pub enum State<'a> {
    /// This problem does not change it.
    Read(View<'a>),
    /// This problem changes it.
    Updated(ViewMut<'a>),
}

impl State<'_> {
    /// The elements, for reading.
    #[inline]
    pub fn view(&self) -> View<'_> {
        match self {
            Self::Read(view) => *view,
            Self::Updated(view) => view.view(),
        }
    }
}

/// A result that the caller need not ask for, such as a saved mean.
pub enum Auxiliary {}

/// Any number of tensors.
pub struct List<K>(PhantomData<K>);

/// Which of three results to compute.
pub type Mask = [bool; 3];

/// How one kind of parameter looks at each stage. A validated [`Argument`] always has its parameter's kind.
#[doc(hidden)]
pub trait Kind {
    const TYPE: Type;
    const OPTIONAL: bool = false;
    type Planned: Clone + Send + Sync;
    type Bound<'a>;

    fn typed(argument: Argument) -> Self::Planned;
    fn erased(planned: Self::Planned) -> Argument;

    /// # Safety
    /// `argument` must be of a step of the plan that `frame` runs, at a parameter of this kind, and be bound
    /// once while that step runs.
    unsafe fn bound<'a>(argument: &'a Argument, frame: &'a Frame<'a>) -> Self::Bound<'a>;
}

/// A kind of result, as the returning form gives it.
#[doc(hidden)]
pub trait Returned {
    type Tensors: std::fmt::Debug;
    type Placeholders: std::fmt::Debug;

    fn returned(tensors: Vec<Tensor>) -> Self::Tensors;
    fn recorded(placeholders: Vec<Placeholder>) -> Self::Placeholders;
}

fn mismatch() -> ! {
    unreachable!("an argument was validated against another kind")
}

macro_rules! kinds {
    ($($kind:ty: $type:expr, $variant:ident($planned:ty), |$it:ident, $frame:pat_param| -> $bound:ty $body:block)*) => {$(
        impl Kind for $kind {
            const TYPE: Type = $type;
            type Planned = $planned;
            type Bound<'a> = $bound;

            fn typed(argument: Argument) -> $planned {
                let Argument::$variant(planned) = argument else { mismatch() };
                planned
            }

            fn erased(planned: $planned) -> Argument {
                Argument::$variant(planned)
            }

            #[inline]
            #[allow(unused_unsafe, reason = "scalars need none")]
            unsafe fn bound<'a>(argument: &'a Argument, $frame: &'a Frame<'a>) -> $bound {
                let Argument::$variant($it) = argument else { mismatch() };
                // SAFETY: the planner checked that the step's operands lie in the call's tensors or the workspace,
                // and that those written are writable and apart from all others.
                unsafe { $body }
            }
        }
    )*};
}

kinds! {
    Overwritable: Type::Tensor(Access::Overwrite), Tensor(Operand), |it, frame| -> Option<View<'a>> {
        (!it.overwritten).then(|| View::from_raw(frame.locate(it)))
    }
    InOut: Type::Tensor(Access::Update), Tensor(Operand), |it, frame| -> State<'a> {
        match it.only_read {
            true => State::Read(View::from_raw(frame.locate(it))),
            false => State::Updated(ViewMut::from_raw(frame.locate(it))),
        }
    }
    Output: Type::Tensor(Access::Write), Tensor(Operand), |it, frame| -> ViewMut<'a> {
        ViewMut::from_raw(frame.locate(it))
    }
    Auxiliary: Type::Tensor(Access::Auxiliary), Tensor(Operand), |it, frame| -> Option<ViewMut<'a>> {
        it.is_present().then(|| ViewMut::from_raw(frame.locate(it)))
    }
    List<Input>: Type::Tensors(Access::Read), Tensors(Vec<Operand>), |it, frame| -> Views<'a, View<'a>> {
        Views { operands: it.iter(), frame, bind: |raw| View::from_raw(raw) }
    }
    List<Output>: Type::Tensors(Access::Write), Tensors(Vec<Operand>), |it, frame| -> Views<'a, ViewMut<'a>> {
        Views { operands: it.iter(), frame, bind: |raw| ViewMut::from_raw(raw) }
    }
    List<InOut>: Type::Tensors(Access::Update), Tensors(Vec<Operand>), |it, frame| -> Views<'a, ViewMut<'a>> {
        // A list is always written, whatever the operator says of its tensors.
        assert!(it.iter().all(|operand| !operand.only_read), "a list can't be only read");
        Views { operands: it.iter(), frame, bind: |raw| ViewMut::from_raw(raw) }
    }
    Scalar: Type::Scalar, Scalar(Scalar), |it, frame| -> f64 {
        frame.number(it).to_f64()
    }
    Number: Type::Number, Number(Scalar), |it, frame| -> Number {
        frame.number(it)
    }
    Program: Type::Program, Program(Arc<Program>), |it, frame| -> BoundProgram<'a> {
        it.bind(|scalar| frame.number(scalar))
    }
}

impl Kind for Input {
    const TYPE: Type = Type::Tensor(Access::Read);
    type Planned = Operand;
    type Bound<'a> = View<'a>;

    fn typed(argument: Argument) -> Operand {
        match argument {
            Argument::Tensor(operand) => operand,
            Argument::Number(number) => Operand::of_number(number),
            _ => mismatch(),
        }
    }

    fn erased(planned: Operand) -> Argument {
        Argument::Tensor(planned)
    }

    #[inline]
    unsafe fn bound<'a>(argument: &'a Argument, frame: &'a Frame<'a>) -> View<'a> {
        let Argument::Tensor(operand) = argument else { mismatch() };
        // SAFETY: as for the kinds above. A number belongs to no plan, so the planner refuses it in a step.
        unsafe { View::from_raw(frame.locate(operand)) }
    }
}

/// The tensors of a [`List`], each given once.
pub struct Views<'a, V> {
    operands: std::slice::Iter<'a, Operand>,
    frame: &'a Frame<'a>,
    bind: fn(RawTensor) -> V,
}

impl<V> Iterator for Views<'_, V> {
    type Item = V;

    fn next(&mut self) -> Option<V> {
        self.operands.next().map(|operand| (self.bind)(self.frame.locate(operand)))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.operands.size_hint()
    }
}

impl<V> ExactSizeIterator for Views<'_, V> {}

macro_rules! attributes {
    ($($(<$generic:ident: $bound:path>)? for $kind:ty: $type:expr, $variant:ident, $from:expr, $into:expr;)*) => {$(
        impl$(<$generic: $bound>)? Kind for $kind {
            const TYPE: Type = $type;
            type Planned = Self;
            type Bound<'a> = Self;

            fn typed(argument: Argument) -> Self {
                let Argument::Attribute(Attribute::$variant(value)) = argument else { mismatch() };
                $from(value)
            }

            fn erased(planned: Self) -> Argument {
                Argument::Attribute(Attribute::$variant($into(planned)))
            }

            #[inline]
            unsafe fn bound<'a>(argument: &'a Argument, _: &'a Frame<'a>) -> Self {
                let &Argument::Attribute(Attribute::$variant(value)) = argument else { mismatch() };
                $from(value)
            }
        }
    )*};
}

attributes! {
    for bool: Type::Bool, Bool, identity, identity;
    for i64: Type::Int, Int, identity, identity;
    for f64: Type::Real, Real, identity, identity;
    for Ints: Type::Ints, Ints, identity, identity;
    for Mask: Type::Mask, Mask, identity, identity;
    <C: Choice> for C: Type::Choice(|| C::ALL.iter().map(|choice| choice.name()).collect()), Choice, chosen, C::name;
}

impl Kind for Activation {
    const TYPE: Type = Type::Activation;
    type Planned = Self;
    type Bound<'a> = Self;

    fn typed(argument: Argument) -> Self {
        let Argument::Attribute(Attribute::Activation(activation)) = argument else { mismatch() };
        activation
    }

    fn erased(planned: Self) -> Argument {
        Argument::Attribute(Attribute::Activation(planned))
    }

    #[inline]
    unsafe fn bound<'a>(argument: &'a Argument, frame: &'a Frame<'a>) -> Self {
        let &Argument::Attribute(Attribute::Activation(activation)) = argument else { mismatch() };
        frame.activation(activation)
    }
}

fn chosen<C: Choice>(name: &str) -> C {
    C::ALL.iter().copied().find(|choice| choice.name() == name).unwrap_or_else(|| mismatch())
}

impl<K: Kind> Kind for Option<K> {
    const TYPE: Type = K::TYPE;
    const OPTIONAL: bool = true;
    type Planned = Option<K::Planned>;
    type Bound<'a> = Option<K::Bound<'a>>;

    fn typed(argument: Argument) -> Self::Planned {
        (!argument.is_none()).then(|| K::typed(argument))
    }

    fn erased(planned: Self::Planned) -> Argument {
        planned.map_or(Argument::None, K::erased)
    }

    #[inline]
    unsafe fn bound<'a>(argument: &'a Argument, frame: &'a Frame<'a>) -> Self::Bound<'a> {
        // SAFETY: the caller's promise covers `K`.
        (!argument.is_none()).then(|| unsafe { K::bound(argument, frame) })
    }
}

fn only<T>(mut all: Vec<T>) -> T {
    all.pop().unwrap_or_else(|| mismatch())
}

fn only_if_any<T>(mut all: Vec<T>) -> Option<T> {
    all.pop()
}

macro_rules! results {
    ($($kind:ty: $tensors:ty, $placeholders:ty, $from_list:ident;)*) => {$(
        impl Returned for $kind {
            type Tensors = $tensors;
            type Placeholders = $placeholders;

            fn returned(tensors: Vec<Tensor>) -> $tensors {
                $from_list(tensors)
            }

            fn recorded(placeholders: Vec<Placeholder>) -> $placeholders {
                $from_list(placeholders)
            }
        }
    )*};
}

results! {
    Output: Tensor, Placeholder, only;
    Auxiliary: Tensor, Placeholder, only;
    Option<Output>: Option<Tensor>, Option<Placeholder>, only_if_any;
    List<Output>: Vec<Tensor>, Vec<Placeholder>, identity;
}
