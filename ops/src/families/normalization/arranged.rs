//! One description of the problem of every normalization core, so that a back end plans them all with the same code.
//!
//! A tensor is *large* if it has the input's shape, and *small* if it has a value for each channel or each statistic.

use polyop_handle::{DType, Result};

use super::{
    add_norm::add_norm,
    batch_norm::{
        declared::{batch_norm_stats, native_batch_norm, native_batch_norm_backward},
        input_gradient::input_gradient,
    },
    cores::{normalization, normalization_backward},
    shape::Shape,
};
use crate::{Activation, Operand};

/// What a problem's `arrange` gives. The kernel will get the large tensors in the shape's layout, and the small ones
/// contiguous and in the accumulator's dtype. The planner stages any that the caller has otherwise.
#[derive(Clone, Copy, Debug)]
pub struct Arranged {
    /// How the elements are grouped.
    pub shape: Shape,
    /// The fused activation.
    pub activation: Activation,
    /// Whether the mean and the variance are those of the input, as in training, and not moving statistics.
    pub uses_input_stats: bool,
    /// Whether the tensor that is saved or given for the variance holds `1 / sqrt(variance + eps)` instead.
    pub invstd: bool,
    /// How many large tensors are read: 1 or 2.
    pub inputs: usize,
    /// Whether the call has a reduction over the large tensors, for statistics or for gradients.
    pub reduces: bool,
    /// Whether a result is summed over the images too: moving statistics, or the gradients of gamma and beta.
    pub sums_over_images: bool,
    /// Whether there is a large result.
    pub writes: bool,
    /// Whether a residual is added to the input first. The kind is then `layer` or `rms`.
    pub adds_residual: bool,
}

impl Arranged {
    /// A forward problem of `shape` that only normalizes by the input's own statistics.
    pub fn plain(shape: Shape) -> Self {
        Self {
            shape,
            activation: Activation::identity(),
            uses_input_stats: true,
            invstd: true,
            inputs: 1,
            reduces: true,
            sums_over_images: false,
            writes: true,
            adds_residual: false,
        }
    }
}

fn require<'a>(
    shape: &Shape,
    dtype: DType,
    large: impl IntoIterator<Item = &'a mut Operand>,
    small: impl IntoIterator<Item = &'a mut Operand>,
) {
    large.into_iter().for_each(|tensor| tensor.require(dtype, shape.layout));
    small.into_iter().for_each(|tensor| tensor.require(dtype.accumulator(), tensor.to_contiguous()));
}

impl native_batch_norm::Problem {
    /// With the large tensors as `dtype`.
    #[doc(hidden)]
    pub fn arrange(&mut self, dtype: DType) -> Result<Arranged> {
        let Self {
            input,
            weight,
            bias,
            running_mean,
            running_var,
            training,
            out,
            save_mean,
            save_invstd,
            ..
        } = self;
        let shape = Shape::of_batch(if out.is_dense() && !input.is_dense() {
            out.to_dense()
        } else {
            input.to_dense()
        });
        let sums_over_images = *training && running_mean.is_some();
        require(
            &shape,
            dtype,
            [input, out],
            [weight, bias, running_mean, running_var].into_iter().flatten().chain([save_mean, save_invstd]),
        );
        Ok(Arranged {
            uses_input_stats: *training,
            reduces: *training,
            sums_over_images,
            ..Arranged::plain(shape)
        })
    }
}

impl normalization::Problem {
    /// With the large tensors as `dtype`.
    #[doc(hidden)]
    pub fn arrange(&mut self, dtype: DType) -> Result<Arranged> {
        let shape = self.shape()?;
        let Self { input, gamma, beta, moving_mean, moving_variance, training, out, mean, variance, .. } =
            self;
        let reduces = *training || moving_mean.is_none();
        let sums_over_images = *training && moving_mean.is_some();
        require(
            &shape,
            dtype,
            [input, out],
            [gamma, beta, moving_mean, moving_variance].into_iter().flatten().chain([mean, variance]),
        );
        Ok(Arranged {
            activation: self.activation,
            uses_input_stats: reduces,
            invstd: self.invstd,
            reduces,
            sums_over_images,
            ..Arranged::plain(shape)
        })
    }
}

impl add_norm::Problem {
    /// With the large tensors as `dtype`.
    #[doc(hidden)]
    pub fn arrange(&mut self, dtype: DType) -> Result<Arranged> {
        let shape = self.norm().shape()?;
        let Self { input, residual, gamma, beta, out, sum, mean, variance, .. } = self;
        let small = [gamma, beta].into_iter().flatten().chain([mean, variance]);
        require(&shape, dtype, [input, residual, out, sum], small);
        let (activation, invstd) = (self.activation, self.invstd);
        Ok(Arranged { activation, invstd, inputs: 2, adds_residual: true, ..Arranged::plain(shape) })
    }
}

impl native_batch_norm_backward::Problem {
    /// With the large tensors as `dtype`.
    #[doc(hidden)]
    pub fn arrange(&mut self, dtype: DType) -> Result<Arranged> {
        let Self { grad_out, input, weight, train, grad_input, grad_weight, grad_bias, .. } = self;
        let shape = Shape::of_batch(input.to_dense());
        let sums_over_images = grad_weight.is_some() || grad_bias.is_some();
        let [mean, variance] = if *train {
            [&mut self.save_mean, &mut self.save_invstd]
        } else {
            [&mut self.running_mean, &mut self.running_var]
        };
        require(
            &shape,
            dtype,
            [grad_out, input].into_iter().chain(grad_input),
            [weight, mean, variance, grad_weight, grad_bias].into_iter().flatten(),
        );
        let reduces = *train || sums_over_images;
        Ok(Arranged {
            uses_input_stats: *train,
            invstd: *train,
            inputs: 1 + usize::from(reduces),
            reduces,
            sums_over_images,
            writes: self.grad_input.is_some(),
            ..Arranged::plain(shape)
        })
    }
}

impl normalization_backward::Problem {
    /// With the large tensors as `dtype`.
    #[doc(hidden)]
    pub fn arrange(&mut self, dtype: DType) -> Result<Arranged> {
        let shape = self.shape()?;
        let Self {
            grad_output,
            input,
            gamma,
            beta,
            mean,
            variance,
            training,
            activation,
            grad_input,
            grad_gamma,
            grad_beta,
            ..
        } = self;
        let sums_over_images = grad_gamma.is_some() || grad_beta.is_some();
        let writes = grad_input.is_some();
        let uses_input_stats = *training || !shape.kind.has_moving_statistics();
        let small = [gamma, beta, grad_gamma, grad_beta].into_iter().flatten().chain([mean, variance]);
        require(&shape, dtype, [grad_output, input].into_iter().chain(grad_input), small);
        Ok(Arranged {
            shape,
            activation: *activation,
            uses_input_stats,
            invstd: self.invstd,
            inputs: 2,
            reduces: uses_input_stats || sums_over_images,
            sums_over_images,
            writes,
            adds_residual: false,
        })
    }
}

impl batch_norm_stats::Problem {
    /// With the input as `dtype`.
    #[doc(hidden)]
    pub fn arrange(&mut self, dtype: DType) -> Result<Arranged> {
        let shape = Shape::of_batch(self.input.to_dense());
        require(&shape, dtype, [&mut self.input], [&mut self.mean, &mut self.invstd]);
        Ok(Arranged { writes: false, ..Arranged::plain(shape) })
    }
}

impl input_gradient::Problem {
    /// With the large tensors as `dtype`.
    #[doc(hidden)]
    pub fn arrange(&mut self, dtype: DType) -> Result<Arranged> {
        let Self { grad_out, input, mean, invstd, weight, means, grad_input } = self;
        let shape = Shape::of_batch(input.to_dense());
        require(
            &shape,
            dtype,
            [grad_out, input, grad_input],
            [mean, invstd, means].into_iter().chain(weight),
        );
        Ok(Arranged { inputs: 2, reduces: false, ..Arranged::plain(shape) })
    }
}
