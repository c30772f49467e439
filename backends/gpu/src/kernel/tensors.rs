//! How a kernel declares a tensor: `In<Vectors>`, `Option<Out<Reals>>` and so on.

use std::marker::PhantomData;

use polyop_handle::View;

/// The dtype of a tensor's elements, in terms of the variant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ElementType {
    /// The vectorization's dtype.
    Element,
    /// The dtype that the vectorization's is computed in: f32 for the 16-bit floats.
    Real,
    /// i64.
    I64,
    /// bool, as bytes.
    Bool,
    /// u8, or i8 as its bits.
    U8,
    /// i32.
    I32,
    /// The dtype that the kernel's option `cast_dtype` names.
    Cast,
}

/// A tensor in a kernel's signature.
#[derive(Clone, Copy, Debug)]
pub struct TensorField {
    /// Its name in the kernel.
    pub name: &'static str,
    /// The type of its elements.
    pub element: ElementType,
    /// Whether the kernel accesses it in vectors, and not by single elements.
    pub vectorized: bool,
    /// Whether the kernel writes it.
    pub written: bool,
}

/// What a tensor holds, and how it is accessed.
pub trait Contents {
    /// The type of its elements.
    const ELEMENT: ElementType;
    /// Whether the kernel accesses it in vectors.
    const VECTORIZED: bool;
}

macro_rules! contents {
    ($($(#[$doc:meta])+ $Name:ident: $element:ident, $vectorized:literal;)+) => {$(
        $(#[$doc])+
        pub enum $Name {}

        impl Contents for $Name {
            const ELEMENT: ElementType = ElementType::$element;
            const VECTORIZED: bool = $vectorized;
        }
    )+};
}

contents! {
    /// The variant's dtype, one element at a time.
    Elements: Element, false;
    /// The variant's dtype, in vectors.
    Vectors: Element, true;
    /// The dtype of the computation, one element at a time.
    Reals: Real, false;
    /// The dtype of the computation, in vectors.
    RealVectors: Real, true;
    /// i64, one element at a time.
    Indices: I64, false;
    /// bool, one element at a time.
    Flags: Bool, false;
    /// u8 or i8, one element at a time or four in a word.
    Bytes: U8, false;
    /// i32, one element at a time.
    Words: I32, false;
    /// The dtype of the option `cast_dtype`, one element at a time.
    CastElements: Cast, false;
    /// i64, in vectors.
    IndexVectors: I64, true;
    /// The dtype of the option `cast_dtype`, in vectors.
    CastVectors: Cast, true;
}

/// A tensor that the kernel only reads.
pub struct In<C>(PhantomData<C>);

/// A tensor that the kernel writes, and may read.
pub struct Out<C>(PhantomData<C>);

/// The declared type of a tensor.
pub trait Declared {
    /// What a call passes.
    type Value<'a>;

    /// Its description, without a name.
    const FIELD: TensorField;

    /// The tensor, unless it is absent or empty.
    fn view<'a>(value: &Self::Value<'a>) -> Option<View<'a>>;
}

macro_rules! directions {
    ($($Direction:ident: $written:literal),+) => {$(
        impl<C: Contents> Declared for $Direction<C> {
            type Value<'a> = View<'a>;

            const FIELD: TensorField =
                TensorField { name: "", element: C::ELEMENT, vectorized: C::VECTORIZED, written: $written };

            fn view<'a>(value: &Self::Value<'a>) -> Option<View<'a>> {
                Some(*value).filter(|view| !view.is_empty())
            }
        }
    )+};
}

directions!(In: false, Out: true);

impl<D: Declared> Declared for Option<D> {
    type Value<'a> = Option<D::Value<'a>>;

    const FIELD: TensorField = D::FIELD;

    fn view<'a>(value: &Self::Value<'a>) -> Option<View<'a>> {
        D::view(value.as_ref()?)
    }
}
