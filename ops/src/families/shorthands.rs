//! Calls that many fronts make.

use polyop_handle::{DType, Layout, Result};

use crate::{
    Activation, Operand, Planner, Scalar,
    elementwise::BinaryAlgorithm,
    ops::{Binary, Copy, Gemm},
};

fn matrix_shape(tensor: &Operand) -> [usize; 2] {
    let (&columns, leading) = tensor.shape().split_last().expect("it has dimensions");
    [leading.iter().fold(1, |rows, &size| size.saturating_mul(rows)), columns]
}

impl Planner<'_> {
    /// A contiguous [`Self::temporary`].
    pub(crate) fn contiguous(
        &mut self,
        name: &'static str,
        dtype: DType,
        shape: &[usize],
    ) -> Result<Operand> {
        self.temporary(name, dtype, Layout::contiguous(shape)?)
    }

    pub(crate) fn copy(&mut self, from: Operand, to: Operand) -> Result<()> {
        self.call::<Copy>(Copy::problem(from).dtype(to.dtype()).out(to))
    }

    /// `tensor` if it is contiguous and of `dtype`, or else such a copy.
    pub(crate) fn as_contiguous(&mut self, tensor: Operand, dtype: DType) -> Result<Operand> {
        if tensor.is_contiguous() && tensor.is_aligned() && tensor.dtype() == dtype {
            return Ok(tensor);
        }
        let copy = self.contiguous(tensor.name(), dtype, tensor.shape())?;
        self.copy(tensor, copy).map(|()| copy)
    }

    /// A dense copy of `tensor` in `dtype`, unless it has that and is aligned.
    pub(crate) fn cast(&mut self, tensor: Operand, dtype: DType) -> Result<Operand> {
        if tensor.dtype() == dtype && tensor.is_aligned() {
            return Ok(tensor);
        }
        let copy = self.temporary(tensor.name(), dtype, tensor.to_dense())?;
        self.copy(tensor, copy).map(|()| copy)
    }

    /// Has `write` fill `out` through a contiguous tensor of `dtype`, which is `out` itself if it is one.
    pub(crate) fn through_contiguous(
        &mut self,
        out: Operand,
        dtype: DType,
        write: impl FnOnce(&mut Self, Operand) -> Result<()>,
    ) -> Result<()> {
        if out.is_contiguous() && out.dtype() == dtype {
            return write(self, out);
        }
        let contiguous = self.contiguous(out.name(), dtype, out.shape())?;
        write(self, contiguous)?;
        self.copy(contiguous, out)
    }

    /// `tensor` with all dimensions but the last joined. It is a copy if its strides allow no such view.
    pub(crate) fn as_matrix(&mut self, tensor: Operand) -> Result<Operand> {
        match tensor.rank() {
            ..=2 => tensor.with_rank(2),
            _ => self.as_contiguous(tensor, tensor.dtype())?.reshape(&matrix_shape(&tensor)),
        }
    }

    /// Has `write` fill `out` through a matrix, as [`Self::as_matrix`] shapes it.
    pub(crate) fn through_matrix(
        &mut self,
        out: Operand,
        write: impl FnOnce(&mut Self, Operand) -> Result<()>,
    ) -> Result<()> {
        match out.rank() {
            ..=2 => write(self, out.with_rank(2)?),
            _ => self.through_contiguous(out, out.dtype(), |planner, out| {
                write(planner, out.reshape(&matrix_shape(&out))?)
            }),
        }
    }

    pub(crate) fn binary(
        &mut self,
        algorithm: BinaryAlgorithm,
        a: Operand,
        b: Operand,
        out: Operand,
    ) -> Result<()> {
        self.call::<Binary>(Binary::problem(a, b, algorithm).out(out))
    }

    /// `out = a·b + c`.
    pub(crate) fn multiply(
        &mut self,
        a: Operand,
        b: Operand,
        c: Option<Operand>,
        out: Operand,
    ) -> Result<()> {
        self.multiply_and(a, b, c, Activation::identity(), out)
    }

    /// `out = then(a·b + c)`.
    pub(crate) fn multiply_and(
        &mut self,
        a: Operand,
        b: Operand,
        c: Option<Operand>,
        then: Activation,
        out: Operand,
    ) -> Result<()> {
        self.call::<Gemm>(Gemm::problem(a, b).c(c).activation(then).out(out))
    }

    /// Sets `out` to `values`, or else to zeros.
    pub(crate) fn copy_or_clear(&mut self, values: Option<Operand>, out: Operand) -> Result<()> {
        match values {
            Some(values) => self.copy(values, out),
            None => self.fill(out, Scalar::fixed(0.0)),
        }
    }
}
