//! A tensor as Make sees it: described and placed, but with no address yet.

use std::ops::Deref;

use polyop_handle::{DType, Layout, Memory, RawTensor, TensorSpec};

use super::{Scalar, requirements::Requirement};

/// Where an operand will be found at each call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Place {
    /// A result that the caller did not pass, and that the operator has yet to describe.
    Undescribed,
    /// A result that the caller did not pass.
    Missing,
    /// In a tensor of the call.
    Call { position: usize, item: usize },
    /// No tensor, but a number.
    Number,
    /// In a graph whose tensors have no places yet: the graph's own index for this one.
    Symbol(usize),
    /// In the workspace.
    Workspace,
}

/// A tensor in a problem. It dereferences to its [`TensorSpec`], and its errors carry its name.
#[derive(Clone, Copy, Debug)]
pub struct Operand {
    pub(crate) name: &'static str,
    pub(crate) spec: TensorSpec,
    /// What an implementation wants in place of `spec`.
    pub(crate) required: Option<Requirement>,
    pub(crate) place: Place,
    /// What was passed in the place of the tensor, if that is a number.
    pub(crate) number: Option<Scalar>,
    /// Bytes from the place to the first element.
    pub(crate) offset: isize,
    /// In a loop of so many iterations, the bytes that it moves on by at each. It has 0 iterations if it stands still.
    pub(crate) advance: isize,
    pub(crate) iterations: usize,
    /// The plan in which `place` means something.
    pub(crate) plan: u64,
    pub(crate) writable: bool,
    /// Whether its step leaves it unchanged, though its parameter is one to update.
    pub(crate) only_read: bool,
    /// Whether its step writes a result over it.
    pub(crate) overwritten: bool,
}

impl Operand {
    pub(crate) fn new(name: &'static str, spec: TensorSpec, place: Place, writable: bool) -> Self {
        Self {
            name,
            spec,
            required: None,
            place,
            number: None,
            offset: 0,
            advance: 0,
            iterations: 0,
            plan: 0,
            writable,
            only_read: false,
            overwritten: false,
        }
    }

    pub(crate) fn undescribed(name: &'static str) -> Self {
        let scalar = Layout::contiguous(&[]).expect("rank 0 is valid");
        Self::new(name, TensorSpec::new(DType::F32, scalar), Place::Undescribed, true)
    }

    /// A number that was passed in the place of a tensor. It has no dimensions, and the widest dtype of its category.
    pub(crate) fn of_number(number: Scalar) -> Self {
        let scalar = Self::undescribed(number.name.unwrap_or("a number"));
        Self {
            spec: scalar.with_dtype(number.value.dtype()),
            place: Place::Number,
            number: Some(number),
            writable: false,
            ..scalar
        }
    }

    /// The number, if one was passed in the place of this tensor.
    #[doc(hidden)]
    pub fn as_number(&self) -> Option<Scalar> {
        self.number
    }

    /// The name of the argument that the caller knows it by.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// The dtype, layout and device.
    pub fn spec(&self) -> &TensorSpec {
        &self.spec
    }

    /// False for a result that the caller did not pass.
    #[inline]
    pub fn is_present(&self) -> bool {
        !matches!(self.place, Place::Undescribed | Place::Missing)
    }

    /// Whether the call may write it. For an input, that means it was passed in place.
    pub fn is_writable(&self) -> bool {
        self.writable
    }

    /// Whether the two are the very same elements.
    pub(crate) fn coincides_with(&self, other: &Self) -> bool {
        (self.place, self.offset, self.advance, self.spec)
            == (other.place, other.offset, other.advance, other.spec)
    }

    /// The bytes from its place to just after the highest element that it has in any iteration.
    pub(crate) fn end(&self) -> isize {
        let moved = self.advance.max(0) * self.iterations.saturating_sub(1) as isize;
        if self.is_empty() { 0 } else { self.offset + moved + self.extent_in_bytes().end }
    }

    /// Whether the two may share an element. Tensors of the call are apart from each other when one is written.
    pub(crate) fn may_overlap(&self, other: &Self) -> bool {
        // In a loop, this operand's extent is widened by how far it moves relative to the other over all iterations.
        let moved = (self.advance - other.advance)
            .saturating_mul(self.iterations.max(other.iterations).saturating_sub(1) as isize);
        let (a, b) = (self.extent_in_bytes(), other.extent_in_bytes());
        let a = a.start + moved.clamp(isize::MIN / 4, 0)..a.end + moved.clamp(0, isize::MAX / 4);
        let both_exist = self.is_present() && !self.is_empty() && !other.is_empty();
        both_exist
            && self.place == other.place
            && self.offset + a.start < other.offset + b.end
            && other.offset + b.start < self.offset + a.end
            // Slices of one tensor interleave, and so share an extent but no element.
            && self.in_all_iterations().zip(other.in_all_iterations()).is_none_or(|(a, b)| a.may_overlap(&b))
    }

    /// The elements that it has in any iteration of its loop, as a tensor with one more dimension, at an imaginary address.
    fn in_all_iterations(&self) -> Option<RawTensor> {
        let step = self.advance / self.dtype().size_in_bytes() as isize;
        let layout = match self.iterations {
            0 => *self.layout(),
            count => {
                Layout::new(&[self.shape(), &[count]].concat(), &[self.strides(), &[step]].concat()).ok()?
            }
        };
        let memory = Memory::at(std::ptr::without_provenance_mut(usize::MAX / 4)).offset(self.offset);
        Some(RawTensor::new(memory, self.with_layout(layout)))
    }
}

impl Deref for Operand {
    type Target = TensorSpec;

    #[inline]
    fn deref(&self) -> &TensorSpec {
        &self.spec
    }
}
