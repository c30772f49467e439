//! A residual addition, followed by RMS normalization.

use polyop_handle::{Result, ensure};

use super::{add_norm::AddNorm, cores::Normalization, kind::NormalizationKind};
use crate::{Front, Planner, built_in};

crate::listed!(AddRmsNorm);

built_in! {
    /// `sum = input + residual`, and `out = rms_norm(sum)` over the last dimension.
    #[example]
    /// let x = View::new(&[1.0_f32, 3.0], &[2])?;
    /// let residual = View::new(&[0.0_f32, 4.0], &[2])?;
    /// let w = View::new(&[10.0_f32, 1.0], &[2])?;
    /// let all = AddRmsNorm::run(AddRmsNorm::args(&x, &residual, &w, 0.0))?;
    /// assert_eq!(all.sum.to_vec::<f32>()?, [1.0, 7.0]);
    /// assert_eq!(format!("{:.2?}", all.out.to_vec::<f32>()?), "[2.00, 1.40]");
    pub struct AddRmsNorm: Front in add_rms_norm {
        /// Floats.
        input: Overwritable => out,
        /// The input's shape and dtype.
        residual: Overwritable => sum,
        /// One for each place of the last dimension.
        weight: Input,
        /// Added to the mean square.
        eps: Scalar,
    } -> {
        /// The input's shape and dtype.
        out: Output,
        /// Likewise.
        sum: Output,
    }
}

impl Front for AddRmsNorm {
    type Core = Normalization;

    fn lower(problem: &mut Self::Problem, planner: &mut Planner<'_>) -> Result<()> {
        problem.input.check_float().and_then(|()| problem.residual.check_like(&problem.input))?;
        ensure!(problem.input.rank() > 0, "input", "is a scalar, but must have a dimension");
        problem.out.expect_like(&problem.input).and_then(|()| problem.sum.expect_like(&problem.residual))?;
        let fused = AddNorm::problem(problem.input, problem.residual, NormalizationKind::Rms);
        planner.call::<AddNorm>(
            fused.gamma(problem.weight).epsilon(problem.eps).out(problem.out).sum(problem.sum),
        )
    }
}
