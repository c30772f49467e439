//! How a kernel asks for the dtypes and layouts that it takes.

use polyop_handle::{DType, Layout, TensorSpec};

use super::Operand;

/// For [`Operator::make`](crate::Operator::make): what the kernel needs. An operand that differs is staged through
/// the workspace by the back end's `copy`, before the kernel if it is read and after it if it is written.
impl Operand {
    /// Asks for a dense layout of the same shape, and a dtype to which the elements are converted.
    pub fn require(&mut self, dtype: DType, layout: Layout) {
        self.required = Some((dtype, layout));
    }

    /// Asks for a dense layout of the same shape.
    pub fn require_layout(&mut self, layout: Layout) {
        self.require(self.dtype(), layout);
    }

    /// Asks for a dtype, in the layout that was required already or else in the dense one.
    pub fn require_dtype(&mut self, dtype: DType) {
        self.require(
            dtype,
            self.required
                .map_or(if self.is_dense() { *self.layout() } else { self.to_dense() }, |(_, layout)| layout),
        );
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
        match self.required {
            Some((dtype, layout)) if (dtype, layout) != (self.dtype(), *self.layout()) => {
                self.with_dtype(dtype).with_layout(layout).with_constant(false)
            }
            _ => self.spec,
        }
    }

    /// Asks for the contiguous layout.
    pub fn require_contiguous(&mut self) {
        self.require_layout(self.to_contiguous());
    }
}
