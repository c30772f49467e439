//! The checks of `normalization` and its gradient, and the rest of what makes them cores.

use polyop_handle::{DType, Error, Layout, Result, ensure};

use super::{
    chunking,
    cores::{Normalization, NormalizationBackward},
    reference,
    shape::Shape,
};
use crate::{Choice, Core, Operand, Planner, declaration::Checked};

/// The dtypes that statistics and parameters may have. polyop allocates results in the first.
pub(super) fn small_dtypes(input: &Operand) -> [DType; 3] {
    [input.dtype().accumulator(), input.dtype(), DType::F32]
}

/// As [`small_dtypes`], for the gradients of parameters, which take the dtype of `gamma`.
pub(super) fn gradient_dtypes(input: &Operand, gamma: Option<&Operand>) -> [DType; 4] {
    let [accumulator, own, single] = small_dtypes(input);
    [gamma.map_or(accumulator, |gamma| gamma.dtype()), accumulator, own, single]
}

fn check_small<'a>(
    input: &Operand,
    layout: &Layout,
    tensors: impl IntoIterator<Item = &'a Operand>,
) -> Result<()> {
    tensors.into_iter().try_for_each(|tensor| {
        tensor.check_shape(layout.shape()).and_then(|()| tensor.check_dtype(&small_dtypes(input)))
    })
}

/// Refuses statistics of no elements.
fn check_count(shape: &Shape, input: &Operand) -> Result<()> {
    let has_values = shape.count() > 0 || shape.statistics.is_empty();
    ensure!(
        has_values,
        input.name(),
        "has shape {:?}, which leaves no values to take statistics of",
        input.shape()
    );
    Ok(())
}

pub(super) fn check_epsilon(epsilon: f64) -> Result<()> {
    ensure!((0.0..).contains(&epsilon), "epsilon", "is {epsilon}, but must not be negative");
    Ok(())
}

impl Core for Normalization {
    fn check(problem: &mut Self::Problem) -> Result<()> {
        let shape = problem.shape()?;
        match (&problem.moving_mean, &problem.moving_variance) {
            (Some(given), _) | (_, Some(given)) if !shape.kind.has_moving_statistics() => {
                return Err(Error::invalid(
                    given.name(),
                    format_args!(
                        "is given, but {} normalization has no moving statistics",
                        problem.kind.name()
                    ),
                ));
            }
            (Some(given), None) | (None, Some(given)) => {
                return Err(Error::invalid(given.name(), "is given without the other moving statistic"));
            }
            _ => {}
        }
        check_small(
            &problem.input,
            &shape.parameters,
            [&problem.gamma, &problem.beta, &problem.moving_mean, &problem.moving_variance]
                .into_iter()
                .flatten(),
        )?;
        if problem.training || problem.moving_mean.is_none() {
            check_count(&shape, &problem.input)?;
        }
        for moving in [&mut problem.moving_mean, &mut problem.moving_variance].into_iter().flatten() {
            ensure!(
                !problem.training || moving.is_writable(),
                moving.name(),
                "is read-only, but training updates it"
            );
            // An empty batch has nothing to move them toward.
            if !problem.training || problem.input.is_empty() {
                moving.only_read();
            }
        }
        problem.out.expect_like(&problem.input)?;
        [&mut problem.mean, &mut problem.variance]
            .into_iter()
            .try_for_each(|result| result.expect_any(&small_dtypes(&problem.input), shape.statistics))
    }

    fn check_scalars(operands: &Self::Operands<'_>) -> Result<()> {
        ensure!(
            (0.0..=1.0).contains(&operands.momentum),
            "momentum",
            "is {}, but must be from 0 to 1",
            operands.momentum
        );
        check_epsilon(operands.epsilon)
    }

    fn schedule(Checked(problem): Checked<Self>, planner: &mut Planner<'_>) -> Result<()> {
        let shape = problem.shape()?;
        chunking::schedule(problem, &shape, planner)
    }

    fn reference(problem: &Self::Problem, operands: Self::Operands<'_>) -> Result<()> {
        let logical =
            Shape::logical(&problem.input, problem.kind, problem.num_groups, problem.normalization_axis);
        reference::forward(&logical?, operands)
    }
}

impl Core for NormalizationBackward {
    fn check(problem: &mut Self::Problem) -> Result<()> {
        let shape = problem.shape()?;
        problem.grad_output.check_like(&problem.input)?;
        check_small(
            &problem.input,
            &shape.parameters,
            [&problem.gamma, &problem.beta].into_iter().flatten(),
        )?;
        check_small(&problem.input, &shape.statistics, [&problem.mean, &problem.variance])?;
        if problem.training || !shape.kind.has_moving_statistics() {
            check_count(&shape, &problem.input)?;
        }
        let [data, gamma, beta] = problem.output_mask;
        let masked = "output_mask leaves out that gradient";
        if let Some(gradient) = Operand::keep_if(&mut problem.grad_input, data, masked)? {
            gradient.expect_like(&problem.input)?;
        }
        for (gradient, wanted) in [(&mut problem.grad_gamma, gamma), (&mut problem.grad_beta, beta)] {
            if let Some(gradient) = Operand::keep_if(gradient, wanted, masked)? {
                gradient
                    .expect_any(&gradient_dtypes(&problem.input, problem.gamma.as_ref()), shape.parameters)?;
            }
        }
        Ok(())
    }

    fn check_scalars(operands: &Self::Operands<'_>) -> Result<()> {
        check_epsilon(operands.epsilon)
    }

    fn schedule(Checked(problem): Checked<Self>, planner: &mut Planner<'_>) -> Result<()> {
        let shape = problem.shape()?;
        chunking::schedule(problem, &shape, planner)
    }

    fn reference(problem: &Self::Problem, operands: Self::Operands<'_>) -> Result<()> {
        let logical =
            Shape::logical(&problem.input, problem.kind, problem.num_groups, problem.normalization_axis);
        reference::backward(&logical?, operands)
    }
}
