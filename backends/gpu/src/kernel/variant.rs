//! What is fixed when a kernel is compiled. No size is, so a new shape finds its kernels compiled.

use std::fmt;

use polyop_handle::DType;

use super::{
    code::Code,
    parameter::Type,
    signature::Signature,
    tensors::{ElementType, TensorField},
};

/// The dtype of a kernel's main tensors, the length of a thread's vectors, and the width of its indices.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Vectorization {
    /// The type of the elements.
    pub dtype: DType,
    /// The elements of a vector.
    pub lanes: usize,
    /// Whether a vector is contiguous and aligned, and so moves in one load or store. A back end that meets a misaligned
    /// address clears this, which changes no bit of the result.
    pub vector_access: bool,
    /// Whether indices have 64 bits, and not 32.
    pub wide_indices: bool,
}

impl Vectorization {
    /// The same with one lane.
    #[must_use]
    pub(crate) fn scalar(self) -> Self {
        Self { lanes: 1, vector_access: false, ..self }
    }
}

/// A tensor of a variant, with its dtype resolved.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TensorBinding {
    /// Its name in the kernel.
    pub name: &'static str,
    /// The type of its elements.
    pub dtype: DType,
    /// Whether the kernel writes it.
    pub written: bool,
    /// Whether the kernel moves whole vectors of it in single accesses.
    pub vector_access: bool,
    /// What its address must be a multiple of.
    pub alignment: usize,
}

/// One compiled instance of a kernel.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Variant {
    /// The kernel's declaration.
    pub signature: &'static Signature,
    /// Its dtype, vector length and index width.
    pub vectorization: Vectorization,
    /// The threads of a block.
    pub threads: usize,
    /// The code of each of the signature's options.
    pub options: Vec<usize>,
}

impl Variant {
    /// The constant that stands for `dtype` in a kernel's source.
    pub fn dtype_constant(dtype: DType) -> String {
        Signature::dtypes().constants().swap_remove(dtype.code())
    }

    /// Each option's name and value, as both languages spell them.
    pub fn option_constants(&self) -> impl Iterator<Item = (String, String)> {
        self.signature.options.iter().zip(&self.options).map(|(option, &code)| {
            let value = match option.of {
                Type::Code(codes) => codes.constants().swap_remove(code),
                _ => (code != 0).to_string(),
            };
            (option.name.to_uppercase(), value)
        })
    }

    /// Its tensors, in the order of the declaration.
    pub fn tensors(&self) -> impl ExactSizeIterator<Item = TensorBinding> + Clone {
        self.signature.tensors.iter().map(|&TensorField { name, element, vectorized, written }| {
            let dtype = self.dtype_of(element);
            let vector_access = vectorized && self.vectorization.vector_access;
            let lanes = if vector_access { self.vectorization.lanes } else { 1 };
            TensorBinding {
                name,
                dtype,
                written,
                vector_access,
                alignment: (lanes * dtype.size_in_bytes()).min(16),
            }
        })
    }

    fn dtype_of(&self, element: ElementType) -> DType {
        match element {
            ElementType::Element => self.vectorization.dtype,
            ElementType::Real => self.vectorization.dtype.accumulator(),
            ElementType::I64 => DType::I64,
            ElementType::Bool => DType::Bool,
            ElementType::U8 => DType::U8,
            ElementType::I32 => DType::I32,
            ElementType::Cast => {
                let option = self.signature.options.iter().position(|option| option.name == "cast_dtype");
                DType::ALL[self.options[option.expect("a kernel that casts has that option")]]
            }
        }
    }

    /// The same for addresses that are aligned only to an element.
    #[must_use]
    pub fn without_vector_access(&self) -> Self {
        Self { vectorization: Vectorization { vector_access: false, ..self.vectorization }, ..self.clone() }
    }
}

impl fmt::Display for Variant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Signature { family, name, .. } = self.signature;
        let Vectorization { dtype, lanes, vector_access, wide_indices } = self.vectorization;
        write!(
            f,
            "{family}/{name} {dtype}x{lanes} vector_access={vector_access} wide_indices={wide_indices}"
        )?;
        write!(f, " threads={}", self.threads)?;
        self.option_constants().try_for_each(|(name, value)| write!(f, " {name}={value}"))
    }
}
