//! Operators made of others, which need no kernels.

use polyop::{
    Layout, Result,
    extend::{Front, Planner, ensure, kinds::Scalar, operator},
    ops::Copy,
};

use crate::axpy::Axpy;

operator! {
    /// Copies each tensor, plus `scale` times the one before it.
    pub struct Chain: Front in chain {
        /// Tensors of one shape and dtype.
        inputs: List<Input>,
        /// The factor of the one before.
        scale: Scalar,
    } -> {
        /// One for each input.
        outputs: List<Output>,
    }
}

impl Front for Chain {
    type Core = Axpy;

    fn lower(problem: &mut chain::Problem, planner: &mut Planner<'_>) -> Result<()> {
        let chain::Problem { inputs, scale, outputs, .. } = problem;
        ensure!(!inputs.is_empty(), "inputs", "is empty");
        let specs: Vec<_> = inputs.iter().map(|input| input.with_layout(input.to_dense())).collect();
        polyop::extend::Operand::expect_list(outputs, "outputs", &specs)?;
        planner.call::<Copy>(Copy::problem(inputs[0]).out(outputs[0]))?;
        (1..inputs.len()).try_for_each(|i| {
            planner.call::<Axpy>(Axpy::problem(inputs[i - 1], inputs[i]).alpha(*scale).out(outputs[i]))
        })
    }
}

operator! {
    /// The second difference along the first dimension.
    pub struct Curvature: Front in curvature {
        /// At least three rows.
        input: Input,
        /// Makes the lowering write where it must not, for the planner to refuse.
        clobber: bool = false,
    } -> {
        /// Two rows fewer.
        out: Output,
    }
}

impl Front for Curvature {
    type Core = Axpy;

    fn lower(problem: &mut curvature::Problem, planner: &mut Planner<'_>) -> Result<()> {
        let (input, rows) = (problem.input, problem.input.shape().first().copied().unwrap_or(0));
        ensure!(rows >= 3, "input", "has {rows} rows, but needs 3");
        let [before, middle, after] = [0, 1, 2].map(|first| input.slice(0, first..rows - 2 + first, 1));
        let layout = Layout::contiguous(middle.clone()?.shape())?;
        problem.out.expect(input.dtype(), layout)?;

        let sum = if problem.clobber {
            middle.clone()?
        } else {
            planner.temporary("sum", input.dtype(), layout)?
        };
        planner.call::<Axpy>(Axpy::problem(before?, after?).out(sum))?;
        planner.call::<Axpy>(Axpy::problem(middle?, sum).alpha(Scalar::fixed(-2.0)).out(problem.out))
    }
}
