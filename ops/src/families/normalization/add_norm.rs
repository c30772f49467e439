//! Layer or RMS norm with the addition before it, in one pass over memory. It is a step of `add_rms_norm` and of graphs, and has no public name.

use std::ops::RangeInclusive;

use polyop_handle::{Result, ensure};

use super::{
    cores::{Normalization, normalization},
    kind::NormalizationKind,
    validation::check_epsilon,
};
use crate::{Core, Operand, Planner, declaration::Checked, elementwise::BinaryAlgorithm, operator};

/// The row lengths that the fused kernels take. Shorter rows have a kernel of their own on the CPU, and a GPU splits longer ones
/// over several blocks.
const FUSED_ROW_LENGTHS: RangeInclusive<usize> = 32..=16_384;

operator! {
    /// `sum = input + residual`, and `out = normalization(sum)`. The sum is rounded to its dtype before it is normalized.
    pub struct AddNorm: Core in add_norm {
        /// Floats.
        input: Overwritable => out,
        /// The input's shape and dtype.
        residual: Overwritable => sum,
        /// `layer` or `rms`.
        kind: NormalizationKind,
        /// As in `normalization`.
        gamma: Option<Input>,
        /// As in `normalization`.
        beta: Option<Input>,
        /// As in `normalization`.
        epsilon: Scalar = 1e-5,
        /// As in `normalization`.
        normalization_axis: i64 = -1,
        /// As in `normalization`.
        activation: Activation = Activation::identity(),
        /// As in `normalization`.
        invstd: bool = false,
    } -> {
        /// The input's shape and dtype.
        out: Output,
        /// Likewise.
        sum: Output,
        /// As in `normalization`.
        mean: Auxiliary,
        /// As in `normalization`.
        variance: Auxiliary,
    }
}

impl add_norm::Problem {
    /// `norm`, with `input + residual` written to its input first.
    #[doc(hidden)]
    pub fn before(norm: &normalization::Problem, [input, residual]: [Operand; 2]) -> Self {
        AddNorm::problem(input, residual, norm.kind)
            .gamma(norm.gamma)
            .beta(norm.beta)
            .epsilon(norm.epsilon)
            .normalization_axis(norm.normalization_axis)
            .activation(norm.activation)
            .invstd(norm.invstd)
            .out(norm.out)
            .sum(norm.input)
            .mean(norm.mean)
            .variance(norm.variance)
    }

    /// The normalization of the sum.
    pub(super) fn norm(&self) -> normalization::Problem {
        Normalization::problem(self.sum, self.kind)
            .gamma(self.gamma)
            .beta(self.beta)
            .epsilon(self.epsilon)
            .normalization_axis(self.normalization_axis)
            .activation(self.activation)
            .invstd(self.invstd)
            .out(self.out)
            .mean(self.mean)
            .variance(self.variance)
    }
}

impl Core for AddNorm {
    fn check(problem: &mut Self::Problem) -> Result<()> {
        problem.input.check_float().and_then(|()| problem.residual.check_like(&problem.input))?;
        problem.out.expect_like(&problem.input).and_then(|()| problem.sum.expect_like(&problem.residual))?;
        let mut norm = problem.norm();
        ensure!(norm.shape()?.is_row_wise(), "kind", "must be layer or rms");
        Normalization::check(&mut norm)?;
        (problem.mean, problem.variance) = (norm.mean, norm.variance);
        Ok(())
    }

    fn check_scalars(operands: &Self::Operands<'_>) -> Result<()> {
        check_epsilon(operands.epsilon)
    }

    /// Where a tensor would have to be staged, two calls take less time and less workspace.
    fn schedule(Checked(problem): Checked<Self>, planner: &mut Planner<'_>) -> Result<()> {
        let large = [problem.input, problem.residual, problem.out, problem.sum];
        if large.iter().all(|tensor| tensor.is_contiguous() && tensor.is_aligned())
            && FUSED_ROW_LENGTHS.contains(&problem.norm().shape()?.channels)
            && planner.has_own_kernel::<Normalization, Self>()
        {
            return planner.instead_of::<Normalization, Self>().kernel::<Self>(problem);
        }
        planner.binary(BinaryAlgorithm::Add, problem.residual, problem.input, problem.sum)?;
        planner.call::<Normalization>(problem.norm())
    }

    fn reference(problem: &Self::Problem, mut operands: Self::Operands<'_>) -> Result<()> {
        let input = operands.input.unwrap_or(operands.out.view()).to_f64_vec()?;
        let residual = operands.residual.unwrap_or(operands.sum.view()).to_f64_vec()?;
        operands.sum.assign_f64(&Vec::from_iter(input.iter().zip(residual).map(|(a, b)| a + b)))?;
        let add_norm::Operands { kind, gamma, beta, epsilon, normalization_axis, activation, invstd, .. } =
            operands;
        let norm = normalization::Operands {
            input: Some(operands.sum.view()),
            kind,
            gamma,
            beta,
            moving_mean: None,
            moving_variance: None,
            training: true,
            momentum: 0.0,
            epsilon,
            num_groups: 1,
            normalization_axis,
            activation,
            invstd,
            out: operands.out,
            mean: operands.mean,
            variance: operands.variance,
        };
        Normalization::reference(&problem.norm(), norm)
    }
}
