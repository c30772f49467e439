//! How a kernel asks for the dtypes and layouts that it takes.

use polyop_handle::{DType, Layout, MAX_RANK, TensorSpec};

use super::Operand;

/// What a kernel has asked for. A graph holds thousands of operands, so this does not repeat the shape or spell out the strides.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Requirement {
    dtype: DType,
    layout: RequiredLayout,
}

#[derive(Clone, Copy, Debug)]
enum RequiredLayout {
    /// The one that the operand has.
    Own,
    /// The dense one with its dimensions nested in this order, innermost first.
    Dense([u8; MAX_RANK]),
    /// One that is not dense, or has another shape.
    Impossible,
}

/// For [`Operator::make`](crate::Operator::make): what the kernel needs. An operand that differs is staged through
/// the workspace by the back end's `copy`, before the kernel if it is read and after it if it is written.
impl Operand {
    /// Asks for a dense layout of the same shape, and a dtype to which the elements are converted.
    pub fn require(&mut self, dtype: DType, layout: Layout) {
        let layout = if layout == *self.layout() {
            RequiredLayout::Own
        } else if layout.is_dense() && layout.shape() == self.shape() {
            let mut innermost_first = layout.outermost_first().rev();
            RequiredLayout::Dense(std::array::from_fn(|_| innermost_first.next().unwrap_or(0) as u8))
        } else {
            RequiredLayout::Impossible
        };
        self.required = Some(Requirement { dtype, layout });
    }

    /// Asks for a dense layout of the same shape.
    pub fn require_layout(&mut self, layout: Layout) {
        self.require(self.dtype(), layout);
    }

    /// Asks for a dtype, in the layout that was required already or else in the dense one.
    pub fn require_dtype(&mut self, dtype: DType) {
        match &mut self.required {
            Some(required) => required.dtype = dtype,
            None => self.require(dtype, if self.is_dense() { *self.layout() } else { self.to_dense() }),
        }
    }

    /// Asks for one dense layout for tensors of one shape: that of the first that has any. Gives it.
    #[doc(hidden)]
    pub fn require_one_layout(tensors: &mut [&mut Self]) -> Layout {
        let layout = tensors.iter().find(|tensor| tensor.is_dense()).unwrap_or(&tensors[0]).to_dense();
        tensors.iter_mut().for_each(|tensor| tensor.require_layout(layout));
        layout
    }

    /// Asks for a dtype and a stride of 1 in the last dimension, with any in the others. Gives what the kernel will get.
    #[doc(hidden)]
    pub fn require_rows(&mut self, dtype: DType) -> TensorSpec {
        let has_rows = self.shape().last().is_none_or(|&size| size <= 1) || self.strides().last() == Some(&1);
        if !has_rows || dtype != self.dtype() {
            self.require(dtype, self.to_contiguous());
        }
        self.as_required()
    }

    /// Asks for contiguous i64.
    #[doc(hidden)]
    pub fn require_indices(&mut self) {
        self.require(DType::I64, self.to_contiguous());
    }

    /// What the kernel will get.
    pub fn as_required(&self) -> TensorSpec {
        let Some(Requirement { dtype, layout }) = self.required else { return self.spec };
        let layout = match layout {
            RequiredLayout::Dense(order) => {
                self.dense_in_order(order[..self.rank()].iter().map(|&dim| dim.into()))
            }
            RequiredLayout::Own | RequiredLayout::Impossible => *self.layout(),
        };
        let is_staged = (dtype, layout) != (self.dtype(), *self.layout());
        if is_staged { self.with_dtype(dtype).with_layout(layout).with_constant(false) } else { self.spec }
    }

    /// Whether what was asked for can be given.
    pub(crate) fn can_be_staged(&self) -> bool {
        !matches!(self.required, Some(Requirement { layout: RequiredLayout::Impossible, .. }))
    }

    /// Asks for the contiguous layout.
    pub fn require_contiguous(&mut self) {
        self.require_layout(self.to_contiguous());
    }
}
