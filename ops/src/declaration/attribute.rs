//! Arguments that are not tensors and that change the plan.

use std::{
    fmt,
    hash::{Hash, Hasher},
    ops::Deref,
};

use polyop_handle::{DType, MAX_RANK};

use crate::Activation;

/// The value of an argument that is part of the problem.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Attribute {
    /// For [`Type::Bool`](crate::Type::Bool).
    Bool(bool),
    /// For [`Type::Int`](crate::Type::Int).
    Int(i64),
    /// For [`Type::Ints`](crate::Type::Ints).
    Ints(Ints),
    /// For [`Type::Mask`](crate::Type::Mask): one flag for each of three results.
    Mask([bool; 3]),
    /// For [`Type::Choice`](crate::Type::Choice): one of its names.
    Choice(&'static str),
    /// For [`Type::Real`](crate::Type::Real). It is compared by its bits, so that NaN equals itself.
    Real(f64),
    /// For [`Type::Activation`](crate::Type::Activation).
    Activation(Activation),
}

impl PartialEq for Attribute {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Bool(a), Self::Bool(b)) => a == b,
            (Self::Int(a), Self::Int(b)) => a == b,
            (Self::Ints(a), Self::Ints(b)) => a == b,
            (Self::Mask(a), Self::Mask(b)) => a == b,
            (Self::Choice(a), Self::Choice(b)) => a == b,
            (Self::Real(a), Self::Real(b)) => a.to_bits() == b.to_bits(),
            (Self::Activation(a), Self::Activation(b)) => a == b,
            _ => false,
        }
    }
}

impl Eq for Attribute {}

impl Hash for Attribute {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self {
            Self::Bool(value) => value.hash(state),
            Self::Int(value) => value.hash(state),
            Self::Ints(values) => values.hash(state),
            Self::Mask(flags) => flags.hash(state),
            Self::Choice(name) => name.hash(state),
            Self::Real(value) => value.to_bits().hash(state),
            Self::Activation(activation) => activation.hash(state),
        }
    }
}

impl fmt::Display for Attribute {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bool(value) => value.fmt(f),
            Self::Int(value) => value.fmt(f),
            Self::Ints(values) => {
                f.write_str(&values.iter().map(i64::to_string).collect::<Vec<_>>().join(","))
            }
            Self::Mask([a, b, c]) => write!(f, "{a},{b},{c}"),
            Self::Choice(name) => name.fmt(f),
            Self::Real(value) => write!(f, "{value:?}"),
            Self::Activation(activation) => activation.fmt(f),
        }
    }
}

/// A short list of integers, such as one for each spatial dimension. It dereferences to a slice.
#[derive(Clone, Copy)]
pub struct Ints {
    /// One more than any operator takes, so that a list that is too long stays too long, and is refused at Make.
    values: [i64; MAX_RANK + 1],
    len: u8,
}

impl Ints {
    /// No integers.
    pub const EMPTY: Self = Self { values: [0; MAX_RANK + 1], len: 0 };
}

impl FromIterator<i64> for Ints {
    #[inline]
    fn from_iter<I: IntoIterator<Item = i64>>(values: I) -> Self {
        let mut ints = Self::EMPTY;
        for (place, value) in ints.values.iter_mut().zip(values) {
            *place = value;
            ints.len += 1;
        }
        ints
    }
}

impl Deref for Ints {
    type Target = [i64];

    #[inline]
    fn deref(&self) -> &[i64] {
        &self.values[..self.len.into()]
    }
}

impl PartialEq for Ints {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.len == other.len && self.iter().zip(other.iter()).all(|(a, b)| a == b)
    }
}

impl Eq for Ints {}

impl Hash for Ints {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.iter().for_each(|value| value.hash(state));
    }
}

impl fmt::Debug for Ints {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}

/// An enum that can be an argument, spelled by name outside Rust.
pub trait Choice: Copy + Send + Sync + 'static {
    /// Every value.
    const ALL: &'static [Self];

    /// This value's name.
    fn name(self) -> &'static str;
}

/// Declares an enum that is a [`Choice`], with the name of each value.
macro_rules! choice {
    ($(#[$doc:meta])+ pub enum $Choice:ident { $($(#[$value_doc:meta])+ $Value:ident = $name:literal,)+ }) => {
        $(#[$doc])+
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum $Choice {
            $($(#[$value_doc])+ $Value,)+
        }

        impl $crate::Choice for $Choice {
            const ALL: &'static [Self] = &[$(Self::$Value),+];

            fn name(self) -> &'static str {
                [$($name),+][self as usize]
            }
        }
    };
}
pub(crate) use choice;

impl Choice for DType {
    const ALL: &'static [Self] = Self::ALL;

    fn name(self) -> &'static str {
        self.name()
    }
}
