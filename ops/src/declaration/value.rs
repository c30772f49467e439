//! The arguments of one call, and how Rust values become them.

use std::hash::{Hash, Hasher};

use polyop_handle::{Constant, RawTensor, Tensor, View, ViewMut, Writable};

use super::kinds::{Auxiliary, InOut, InPlace, Input, List, Mask, Output, Overwritable, Scalar};
use crate::{Activation, Attribute, Choice, Ints, Number, Parameter, Placeholder, PlaceholderId, Type};

/// One argument of a call. A call is one value for each [`Parameter`], in order.
#[derive(Debug, Default)]
#[non_exhaustive]
pub enum Value<'a> {
    /// Left out.
    #[default]
    None,
    /// A tensor to read, from [`Self::input`].
    Input(Lent<&'a RawTensor>),
    /// A tensor to write or update, from [`Self::output`]. In the place of an input, it asks for the operator to work in place.
    Output(LentMut<&'a RawTensor>),
    /// Tensors to read.
    Inputs(&'a [View<'a>]),
    /// Tensors to write, from [`Self::outputs`].
    Outputs(LentMut<&'a [ViewMut<'a>]>),
    /// Anything else that is part of the problem.
    Attribute(Attribute),
    /// A number that is read at each call.
    Scalar(f64),
    /// The same with its category, for a parameter of [`Type::Number`] or in the place of a tensor.
    Number(Number),
    /// A tensor or a scalar of a graph that is being recorded.
    #[doc(hidden)]
    Placeholder(PlaceholderId),
    /// A list of such tensors.
    #[doc(hidden)]
    Placeholders(&'a [Placeholder]),
    /// The constants of a graph that is being called.
    #[doc(hidden)]
    Constants(&'a [Constant]),
    /// The scalars of a graph that is being called.
    #[doc(hidden)]
    Numbers(&'a [Number]),
}

/// Proof that a tensor was borrowed.
#[derive(Clone, Copy, Debug)]
pub struct Lent<T>(T);

/// Proof that tensors were borrowed exclusively. It holds a shared reference, so that [`Value`] stays covariant.
#[derive(Debug)]
pub struct LentMut<T>(T);

impl<'a> Value<'a> {
    /// A tensor to read.
    #[inline]
    pub fn input<S>(tensor: &'a Tensor<S>) -> Self {
        Self::Input(Lent(tensor.as_raw()))
    }

    /// A tensor to write.
    #[inline]
    pub fn output<S: Writable>(tensor: &'a mut Tensor<S>) -> Self {
        Self::Output(LentMut(tensor.as_raw()))
    }

    /// Tensors to write.
    pub fn outputs(tensors: &'a mut [ViewMut<'_>]) -> Self {
        Self::Outputs(LentMut(tensors))
    }

    /// The same value, for a shorter time.
    pub fn reborrow(&mut self) -> Value<'_> {
        match self {
            Self::None => Value::None,
            Self::Input(tensor) => Value::Input(*tensor),
            Self::Output(tensor) => Value::Output(LentMut(tensor.0)),
            Self::Inputs(tensors) => Value::Inputs(tensors),
            Self::Outputs(tensors) => Value::Outputs(LentMut(tensors.0)),
            Self::Attribute(attribute) => Value::Attribute(*attribute),
            Self::Scalar(scalar) => Value::Scalar(*scalar),
            Self::Number(number) => Value::Number(*number),
            Self::Placeholder(id) => Value::Placeholder(*id),
            Self::Placeholders(placeholders) => Value::Placeholders(placeholders),
            Self::Constants(constants) => Value::Constants(constants),
            Self::Numbers(numbers) => Value::Numbers(numbers),
        }
    }

    /// Whether it is left out.
    pub fn is_none(&self) -> bool {
        matches!(self, Self::None)
    }

    pub(crate) fn is_writable(&self) -> bool {
        matches!(self, Self::Output(_) | Self::Outputs(_))
    }

    /// The tensor at `item` of a list, or at 0 the only one.
    #[inline]
    pub(crate) fn tensor(&self, item: usize) -> Option<&RawTensor> {
        match self {
            Self::Input(Lent(tensor)) | Self::Output(LentMut(tensor)) => (item == 0).then_some(tensor),
            Self::Inputs(tensors) => tensors.get(item).map(Tensor::as_raw),
            Self::Outputs(tensors) => tensors.0.get(item).map(Tensor::as_raw),
            Self::Constants(constants) => constants.get(item).map(Tensor::as_raw),
            _ => None,
        }
    }

    #[inline]
    pub(crate) fn tensors(&self) -> impl Iterator<Item = &RawTensor> {
        (0..).map_while(|item| self.tensor(item))
    }

    /// Its tensors, for reading.
    #[doc(hidden)]
    pub fn views(&self) -> impl Iterator<Item = View<'_>> {
        // SAFETY: every variant with tensors borrows them for as long as the value lives.
        self.tensors().map(|&raw| unsafe { View::from_raw(raw) })
    }

    /// Hashes what the value adds to the problem: no address and no scalar.
    #[inline]
    pub(crate) fn hash_problem(&self, state: &mut impl Hasher) {
        state.write_u8(self.is_none() as u8 + 2 * self.is_writable() as u8);
        match self {
            Self::Input(Lent(tensor)) | Self::Output(LentMut(tensor)) => tensor.spec.hash(state),
            Self::Attribute(attribute) => attribute.hash(state),
            Self::Number(number) => number.dtype().hash(state),
            Self::None | Self::Scalar(_) => {}
            _ => self.tensors().for_each(|tensor| tensor.spec.hash(state)),
        }
    }
}

/// An argument that holds its views, for callers that learn the operator at run time.
#[derive(Debug)]
#[non_exhaustive]
pub enum Passed<'a> {
    /// An attribute, a scalar or nothing.
    Value(Value<'static>),
    /// One tensor or a list, to read.
    Read(Vec<View<'a>>),
    /// One tensor or a list, to write.
    Written(Vec<ViewMut<'a>>),
}

impl Passed<'_> {
    /// The value of this argument for `parameter`.
    pub fn value(&mut self, parameter: &Parameter) -> Value<'_> {
        let single = !matches!(parameter.ty, Type::Tensors(_));
        match self {
            Self::Value(value) => value.reborrow(),
            Self::Read(views) => match &views[..] {
                [view] if single => Value::input(view),
                views => Value::Inputs(views),
            },
            Self::Written(views) => match single && views.len() == 1 {
                true => Value::output(&mut views[0]),
                false => Value::outputs(views),
            },
        }
    }
}

/// A Rust value that can be passed for a parameter of kind `K`. See [`kinds`](crate::kinds) for which those are.
/// An `Option` of one works too.
pub trait Pass<'a, K> {
    /// The value of the call.
    fn into_value(self) -> Value<'a>;
}

macro_rules! passes {
    ($(<$($generic:ident $(: $bound:path)?),* $(; const $n:ident)?> $kind:ty: $type:ty = |$it:ident| $value:expr;)*) => {$(
        impl<'a, $($generic $(: $bound)?,)* $(const $n: usize)?> Pass<'a, $kind> for $type {
            #[inline]
            fn into_value(self) -> Value<'a> {
                let $it = self;
                $value
            }
        }
    )*};
}

passes! {
    <S> Input: &'a Tensor<S> = |it| Value::input(it);
    <S> Overwritable: &'a Tensor<S> = |it| Value::input(it);
    <S: Writable> Overwritable: InPlace<'a, S> = |it| Value::output(it.0);
    <S> InOut: &'a Tensor<S> = |it| Value::input(it);
    <S: Writable> InOut: &'a mut Tensor<S> = |it| Value::output(it);
    <S: Writable> Output: &'a mut Tensor<S> = |it| Value::output(it);
    <S: Writable> Auxiliary: &'a mut Tensor<S> = |it| Value::output(it);
    <> List<Input>: &'a [View<'a>] = |it| Value::Inputs(it);
    <; const N> List<Input>: &'a [View<'a>; N] = |it| Value::Inputs(it);
    <> List<Output>: &'a mut [ViewMut<'_>] = |it| Value::outputs(it);
    <; const N> List<Output>: &'a mut [ViewMut<'_>; N] = |it| Value::outputs(it);
    <> List<InOut>: &'a mut [ViewMut<'_>] = |it| Value::outputs(it);
    <; const N> List<InOut>: &'a mut [ViewMut<'_>; N] = |it| Value::outputs(it);
    <> Scalar: f64 = |it| Value::Scalar(it);
    <> Scalar: f32 = |it| Value::Scalar(it.into());
    <> f64: f64 = |it| Value::Attribute(Attribute::Real(it));
    <> Activation: Activation = |it| Value::Attribute(Attribute::Activation(it));
    <> bool: bool = |it| Value::Attribute(Attribute::Bool(it));
    <> Mask: [bool; 3] = |it| Value::Attribute(Attribute::Mask(it));
    <C: Choice> C: C = |it| Value::Attribute(Attribute::Choice(it.name()));
    <> Ints: Ints = |it| Value::Attribute(Attribute::Ints(it));
}

macro_rules! passes_placeholders {
    ($($kind:ty),*; $($list:ty),*) => {passes! {
        $(
            <> $kind: Placeholder = |it| Value::Placeholder(it.id());
            <> $kind: &Placeholder = |it| Value::Placeholder(it.id());
        )*
        $(
            <> $list: &'a [Placeholder] = |it| Value::Placeholders(it);
            <; const N> $list: &'a [Placeholder; N] = |it| Value::Placeholders(it);
        )*
    }};
}
passes_placeholders!(Input, Overwritable, InOut, Output, Auxiliary, Scalar, Number; List<Input>, List<InOut>, List<Output>);

macro_rules! passes_numbers {
    ($($type:ty = |$it:ident| $number:expr;)*) => {$(passes! {
        <> Number: $type = |$it| Value::Number($number);
        <> Input: $type = |$it| Value::Number($number);
    })*};
}

passes_numbers! {
    Number = |number| number;
    bool = |flag| Number::Bool(flag);
    i32 = |integer| Number::Int(integer.into());
    i64 = |integer| Number::Int(integer);
    usize = |integer| Number::Int(saturated(integer));
    f32 = |float| Number::Float(float.into());
    f64 = |float| Number::Float(float);
}

macro_rules! passes_integers {
    ($($int:ty),*) => {$(passes! {
        <> i64: $int = |it| Value::Attribute(Attribute::Int(saturated(it)));
        <> Ints: $int = |it| ints(&[it]);
        <> Ints: &[$int] = |it| ints(it);
        <; const N> Ints: [$int; N] = |it| ints(&it);
    })*};
}
passes_integers!(i32, i64, usize);

#[inline]
fn saturated(integer: impl TryInto<i64>) -> i64 {
    integer.try_into().unwrap_or(i64::MAX)
}

#[inline]
fn ints(integers: &[impl TryInto<i64> + Copy]) -> Value<'static> {
    Value::Attribute(Attribute::Ints(integers.iter().copied().map(saturated).collect()))
}

impl<'a, K, T: Pass<'a, K>> Pass<'a, K> for Option<T> {
    #[inline]
    fn into_value(self) -> Value<'a> {
        self.map_or(Value::None, T::into_value)
    }
}
