//! An implementation of a built-in core, for one kind of problem.

use polyop::{
    Config, DType, Error, PoolingAlgorithm, Result,
    extend::{Context, Operator},
    ops::{Pooling, pooling},
};

/// Averages of neighbouring pairs along the last dimension. Unless `SOUND`, it has a bug for conformance to find.
pub struct Pairs<const SOUND: bool>;

impl<const SOUND: bool> Operator<Pooling> for Pairs<SOUND> {
    fn make(problem: &mut pooling::Problem, _: &Config) -> Result<Self> {
        let is_unpadded =
            [problem.padding_begin, problem.padding_end].iter().all(|it| it.iter().all(|&it| it == 0));
        let (shape, kernel) = (problem.input.shape(), problem.kernel);
        let tiles = matches!(shape, [.., last] if last % 2 == 0) && kernel == problem.strides && is_unpadded;
        let is_pair =
            kernel.len() == shape.len() - 2 && kernel.iter().product::<i64>() == 2 && kernel.ends_with(&[2]);
        let is_plain = problem.divisor.is_none() && problem.dilation.iter().all(|&it| it == 1);
        if !(tiles && is_pair && is_plain) || problem.algorithm == PoolingAlgorithm::Max {
            return Err(Error::unsupported("kernel", "is not an average of pairs"));
        }
        if problem.input.dtype() != DType::F32 {
            return Err(Error::unsupported("input", "is not f32"));
        }
        // Any other layout is staged for us.
        problem.input.require_contiguous();
        problem.out.require_contiguous();
        Ok(Self)
    }

    fn call(&self, mut operands: pooling::Operands<'_>, _: Context<'_>) -> Result<()> {
        let (pairs, _) = operands.input.as_slice::<f32>()?.as_chunks();
        for (out, [a, b]) in operands.out.as_mut_slice::<f32>()?.iter_mut().zip(pairs) {
            *out = (a + b) * if SOUND { 0.5 } else { 0.5001 };
        }
        Ok(())
    }
}
