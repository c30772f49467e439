//! The general matrix product.

use polyop_handle::{Error, Layout, Result, ensure};

use super::{
    lowering::{AsProducts, ProductList, weight_for_kernel},
    product::{Mode, Product, Role, Roles},
    tensors::{AssignedTensors, TensorId, Tensors},
};
use crate::{Core, Operand, Planner, built_in, declaration::Checked, elementwise::broadcast_shapes};

crate::listed!(Gemm);

built_in! {
    /// `activation(alpha·a·b + beta·c)`. Dimensions before the last two are a batch, in which `a` and `b` broadcast.
    #[example]
    /// let a = View::new(&[1.0_f32, 2.0, 3.0, 4.0], &[2, 2])?;
    /// let b = View::new(&[10.0_f32, 1.0], &[2, 1])?;
    /// let c = View::new(&[0.5_f32], &[1])?;
    /// let y = Gemm::run(Gemm::args(&a, &b).trans_a(true).c(&c))?.out;
    /// assert_eq!(y.to_vec::<f32>()?, [13.5, 24.5]);
    pub struct Gemm: Core in gemm {
        /// Floats, … × M × K.
        a: Input,
        /// … × K × N. It may be f16 or bf16 beside an f32 `a`. A constant is packed only once.
        b: Input,
        /// It broadcasts to the output.
        c: Option<Input>,
        /// If it is 0, not even a NaN of the product counts.
        alpha: Scalar = 1.0,
        /// If it is 0, `c` is not read.
        beta: Scalar = 1.0,
        /// Whether `a` is … × K × M.
        trans_a: bool = false,
        /// Whether `b` is … × N × K.
        trans_b: bool = false,
        /// The last step.
        activation: Activation = Activation::identity(),
    } -> {
        /// … × M × N.
        out: Output,
    }
}

/// `matrices`, with their last two dimensions swapped if they are `transposed`.
fn untransposed(matrices: &Layout, transposed: bool) -> Result<Layout> {
    let rank = matrices.rank();
    let mut order = Vec::from_iter(0..rank);
    if transposed {
        order.swap(rank - 2, rank - 1);
    }
    matrices.permuted(&order)
}

/// The layout of the product of `a`, which is … × M × K, and `b`, which is … × K × N.
pub(super) fn product_layout(a: &Layout, a_name: &str, b: &Layout, b_name: &str) -> Result<Layout> {
    let (a_batch, &[m, k]) = batch_and_matrix(a.shape());
    let (b_batch, &[b_k, n]) = batch_and_matrix(b.shape());
    ensure!(k == b_k, b_name, "has an inner size of {b_k}, but {a_name} has one of {k}");
    let refused = || {
        Error::invalid(
            b_name,
            format_args!("has the batch {b_batch:?}, which does not broadcast with {a_batch:?} of {a_name}"),
        )
    };
    let shape = [broadcast_shapes(a_batch, b_batch).ok_or_else(refused)?, vec![m, n]].concat();
    Layout::contiguous(&shape).map_err(|_| {
        Error::invalid("out", format_args!("would have the shape {shape:?}, which no memory holds"))
    })
}

fn batch_and_matrix(shape: &[usize]) -> (&[usize], &[usize; 2]) {
    shape.split_last_chunk().expect("matrices have two dimensions")
}

/// [`untransposed`] `matrices`, broadcast over the batch of `out`.
fn over_batch(matrices: &Layout, transposed: bool, out: &Layout) -> Result<Layout> {
    let matrices = untransposed(matrices, transposed)?;
    let ((batch, _), (_, matrix)) = (batch_and_matrix(out.shape()), batch_and_matrix(matrices.shape()));
    matrices.broadcasted(&[batch, matrix].concat())
}

pub(super) fn check_broadcasts(addend: &Operand, out: &Operand) -> Result<()> {
    addend.check_dtype(&[out.dtype()])?;
    let (ours, shape) = (addend.shape(), out.shape());
    ensure!(
        addend.broadcasted(shape).is_ok(),
        addend.name(),
        "has shape {ours:?}, which does not broadcast to {shape:?}"
    );
    Ok(())
}

impl Core for Gemm {
    fn check(gemm::Problem { a, b, c, trans_a, trans_b, out, .. }: &mut Self::Problem) -> Result<()> {
        a.check_float()?;
        b.check_dtype(a.dtype_or_narrower())?;
        for matrices in [&a, &b] {
            ensure!(
                matrices.rank() >= 2,
                matrices.name(),
                "has shape {:?}, but must have at least 2 dimensions",
                matrices.shape()
            );
        }
        let layout =
            product_layout(&untransposed(a, *trans_a)?, a.name(), &untransposed(b, *trans_b)?, b.name())?;
        out.expect(a.dtype(), layout)?;
        c.iter().try_for_each(|c| check_broadcasts(c, out))
    }

    fn reference(_: &Self::Problem, operands: Self::Operands<'_>) -> Result<()> {
        let gemm::Operands { a, b, c, alpha, beta, trans_a, trans_b, activation, mut out } = operands;
        let a_layout = over_batch(&a.to_contiguous(), trans_a, &out)?;
        let b_layout = over_batch(&b.to_contiguous(), trans_b, &out)?;
        let (_, &[m, k]) = batch_and_matrix(a_layout.shape());
        let (_, &[_, n]) = batch_and_matrix(b_layout.shape());
        let [a_offsets, b_offsets] =
            [a_layout, b_layout].map(|layout| Vec::from_iter(layout.offsets().map(isize::cast_unsigned)));
        let (a, b) = (a.to_f64_vec()?, b.to_f64_vec()?);
        let c = c.filter(|_| beta != 0.0).map(|c| c.broadcast_to(out.shape())?.to_f64_vec()).transpose()?;
        let element = |index: usize| {
            // The row is counted through the whole batch.
            let (row, column) = (index / n, index % n);
            let terms =
                (0..k).map(|p| a[a_offsets[row * k + p]] * b[b_offsets[(row / m * k + p) * n + column]]);
            let product = if alpha == 0.0 || k == 0 { 0.0 } else { alpha * terms.sum::<f64>() };
            activation.of(product + c.as_ref().map_or(0.0, |c| beta * c[index]))
        };
        let values: Vec<_> = (0..out.len()).map(element).collect();
        out.assign_f64(&values)
    }

    fn schedule(Checked(mut problem): Checked<Self>, planner: &mut Planner<'_>) -> Result<()> {
        problem.b = weight_for_kernel(planner, problem.b, &problem.a)?;
        planner.kernel::<Self>(problem)
    }
}

impl AsProducts for Gemm {
    fn products(
        problem: &mut Self::Problem,
        require: impl Fn(TensorId, &mut Operand),
    ) -> Result<ProductList> {
        let gemm::Problem { a, b, c, trans_a, trans_b, activation, out, .. } = problem;
        let operands = [
            (TensorId::Input, Some(a)),
            (TensorId::Weight, Some(b)),
            (TensorId::Residual, c.as_mut()),
            (TensorId::Out, Some(out)),
        ];
        ProductList::new(operands, require, *activation, |tensors| {
            Ok(vec![product(tensors, *trans_a, *trans_b)?])
        })
    }

    fn tensors(gemm::Operands { a, b, c, alpha, beta, out, .. }: Self::Operands<'_>) -> Tensors<'_> {
        Tensors { residual: c, out: Some(out), alpha, beta, ..Tensors::new(a, b) }
    }
}

fn product(tensors: &AssignedTensors, trans_a: bool, trans_b: bool) -> Result<Product> {
    let roles = Roles {
        a: tensors[TensorId::Input],
        b: tensors[TensorId::Weight],
        out: tensors[TensorId::Out],
        bias: None,
        residual: tensors[TensorId::Residual],
    };
    let [a, b, out] = [roles.a, roles.b, roles.out].map(|tensor| tensor.expect("it is required").spec);
    let (a, b) = (over_batch(&a, trans_a, &out)?, over_batch(&b, trans_b, &out)?);
    let c = roles.residual.map(|c| c.spec.broadcasted(out.shape())).transpose()?;
    let mode_of_result = |dim: usize, in_a: isize, in_b: isize| {
        let in_c = c.map_or(0, |c| c.strides()[dim]);
        let strides =
            [(Role::A, in_a), (Role::B, in_b), (Role::Out, out.strides()[dim]), (Role::Residual, in_c)];
        Mode::new(out.shape()[dim], strides)
    };

    let (row, column) = (out.rank() - 2, out.rank() - 1);
    let mut product = Product::of(roles);
    product.n = mode_of_result(column, 0, b.strides()[column]);
    product.k.plain =
        Mode::new(a.shape()[column], [(Role::A, a.strides()[column]), (Role::B, b.strides()[row])]);
    let mut modes_of_m = product.m.modes_mut().rev();
    *modes_of_m.next().expect("M has four modes") = mode_of_result(row, a.strides()[row], 0);
    // Dimensions of the batch over which `b` is broadcast are folded into M, as far as that has modes for them.
    for dim in (0..row).rev().filter(|&dim| out.shape()[dim] != 1) {
        let mode = mode_of_result(dim, a.strides()[dim], b.strides()[dim]);
        let in_m = if mode.strides[Role::B] == 0 { modes_of_m.next() } else { None };
        *in_m.unwrap_or(&mut product.batch[dim]) = mode;
    }
    drop(modes_of_m);
    Ok(product)
}
