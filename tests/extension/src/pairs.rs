//! An implementation of a built-in core, for one kind of problem.

use polyop::{
    Config, DType, Error, PoolingAlgorithm, Result,
    extend::{Axis, Context, Operator},
    ops::{Pooling, pooling},
};

/// Averages of neighbouring pairs along the last dimension. Unless `SOUND`, it has a bug for conformance to find.
pub struct Pairs<const SOUND: bool>;

impl<const SOUND: bool> Operator<Pooling> for Pairs<SOUND> {
    fn make(problem: &mut pooling::Problem, _: &Config) -> Result<Self> {
        let geometry = problem.geometry()?;
        let [depth, height, width] = geometry.axes;
        let pairs = [Axis::tiled(depth.input, 1), Axis::tiled(height.input, 1), Axis::tiled(width.output, 2)];
        if geometry.axes != pairs || geometry.algorithm == PoolingAlgorithm::Max || geometry.divisor.is_some()
        {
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
