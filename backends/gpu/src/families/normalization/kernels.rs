//! The declarations of the normalization kernels. Partial results lie as splits × values × segments.

use polyop_handle::DType;
use polyop_ops::Activation;

use crate::{
    Kernel, Machine, Variant, Vectorization, kernel,
    kernel::Divisor,
    parameters,
    patterns::{
        Teams,
        segments::{MergeParams, Segments},
    },
};

parameters! {
    /// The tensor is images × outer × `channels` × `plane`.
    struct NormParams {
        teams: Teams,
        segments: Segments,
        channels: Divisor,
        plane: Divisor,
        /// How many adjacent channels of an image share a mean and a variance.
        channels_per_statistic: Divisor,
        /// The elements of an image.
        image: Divisor,
        /// False for RMS norm, which takes the mean to be 0.
        is_centered: bool,
        /// False if the statistics are the running ones, through which no gradient flows.
        uses_input_stats: bool,
        /// Whether a tensor called `spread` holds 1/√(variance + eps), and not the variance.
        spread_is_invstd: bool,
        /// Whether 1/√(0 + 0) counts as 0.
        zeroes_infinite_invstd: bool,
    }
}

kernel! {
    /// Batch norm, first pass: Welford's moments of each split of each channel, as center, residue and M2.
    mod batch_moments in normalization {
        params: NormParams,
        options { across_segments: bool, }
        tensors { x: In<Vectors>, partials: Out<Reals>, }
    }

    /// Merges those moments, and updates the running statistics. It overwrites the first split's partial results with each
    /// channel's center, scale and shift, for `affine`.
    mod batch_statistics in normalization {
        params: MergeParams,
        tensors {
            weight: Option<In<Reals>>,
            bias: Option<In<Reals>>,
            partials: Out<Reals>,
            running_mean: Option<Out<Reals>>,
            running_var: Option<Out<Reals>>,
            save_mean: Option<Out<Reals>>,
            save_invstd: Option<Out<Reals>>,
            save_variance: Option<Out<Reals>>,
        }
        scalars {
            /// 1 − `momentum`, which is computed in f64.
            decay: f64,
            momentum: f64,
            eps: f64,
        }
    }

    /// `y = activation((x − mean)/√(variance + eps)·weight + bias)`. Without a variance, the weight is the whole scale.
    mod affine in normalization {
        params: NormParams,
        options { across_segments: bool, }
        tensors {
            x: In<Vectors>,
            y: Option<Out<Vectors>>,
            mean: Option<In<Reals>>,
            variance: Option<In<Reals>>,
            weight: Option<In<Reals>>,
            bias: Option<In<Reals>>,
            save_mean: Option<Out<Reals>>,
            save_spread: Option<Out<Reals>>,
        }
        scalars { activation: Activation, eps: f64, }
    }

    /// Layer, RMS, group and instance norm: a team reduces a segment and then normalizes it.
    mod layer_norm in normalization {
        params: NormParams,
        tensors {
            x: In<Vectors>,
            y: Option<Out<Vectors>>,
            gamma: Option<In<Reals>>,
            beta: Option<In<Reals>>,
            partials: Option<Out<Reals>>,
            save_mean: Option<Out<Reals>>,
            save_spread: Option<Out<Reals>>,
            /// Images × (mean, variance) × channels, from which instance norm's running statistics are averaged.
            image_statistics: Out<Reals>,
        }
        scalars { activation: Activation, eps: f64, }
    }

    /// Layer or RMS norm of `x = input + residual`. A team has a whole row.
    mod add_layer_norm in normalization {
        params: NormParams,
        tensors {
            input: In<Vectors>,
            residual: In<Vectors>,
            x: Out<Vectors>,
            y: Out<Vectors>,
            gamma: Option<In<Reals>>,
            beta: Option<In<Reals>>,
            save_mean: Option<Out<Reals>>,
            save_spread: Option<Out<Reals>>,
        }
        scalars { activation: Activation, eps: f64, }
    }

    /// Batch norm's gradient, first pass: Σdy and Σdy·(x − mean) over each split of each channel.
    mod batch_gradient_sums in normalization {
        params: NormParams,
        options { across_segments: bool, }
        tensors { dy: In<Vectors>, x: In<Vectors>, mean: In<Reals>, partials: Out<Reals>, }
    }

    /// Merges those sums into the parameters' gradients. It overwrites the first split's with the means of dy and of dy·x̂.
    mod batch_parameter_gradients in normalization {
        params: MergeParams,
        tensors {
            invstd: Option<In<Reals>>,
            variance: Option<In<Reals>>,
            partials: Out<Reals>,
            grad_weight: Option<Out<Reals>>,
            grad_bias: Option<Out<Reals>>,
        }
        scalars { eps: f64, }
    }

    /// `dx = (dy − mean(dy) − x̂·mean(dy·x̂))·invstd·weight`. With running statistics there is no `x`, and there are no `means`.
    mod batch_input_gradient in normalization {
        params: NormParams,
        options { across_segments: bool, }
        tensors {
            dy: In<Vectors>,
            x: Option<In<Vectors>>,
            dx: Option<Out<Vectors>>,
            mean: In<Reals>,
            invstd: Option<In<Reals>>,
            variance: Option<In<Reals>>,
            weight: Option<In<Reals>>,
            means: Option<In<Reals>>,
        }
        scalars { eps: f64, }
    }

    /// The gradients of gamma and beta over each split of each channel, for any kind and through any activation.
    mod layer_parameter_gradients in normalization {
        params: NormParams,
        tensors {
            dy: In<Vectors>,
            x: In<Vectors>,
            gamma: Option<In<Reals>>,
            beta: Option<In<Reals>>,
            mean: In<Reals>,
            spread: In<Reals>,
            grad_gamma: Option<Out<Reals>>,
            grad_beta: Option<Out<Reals>>,
        }
        scalars { activation: Activation, eps: f64, }
    }

    /// The gradient of the input, likewise: a team reduces a segment and then writes it.
    mod layer_input_gradient in normalization {
        params: NormParams,
        tensors {
            dy: In<Vectors>,
            x: In<Vectors>,
            dx: Option<Out<Vectors>>,
            gamma: Option<In<Reals>>,
            beta: Option<In<Reals>>,
            mean: In<Reals>,
            spread: In<Reals>,
            partials: Option<Out<Reals>>,
        }
        scalars { activation: Activation, eps: f64, }
    }

    /// Sums pairs of partial results over the splits: `first = decay·old_first + first_weight·Σ`, and `second` likewise.
    mod sum_splits in normalization {
        params: MergeParams,
        tensors {
            partials: In<Reals>,
            old_first: Option<In<Reals>>,
            old_second: Option<In<Reals>>,
            first: Option<Out<Reals>>,
            second: Option<Out<Reals>>,
        }
        scalars { decay: f64, first_weight: f64, second_weight: f64, }
    }
}

/// The vectorization of a kernel that merges the partial results of one with `vectorization`.
pub(super) fn for_merging(vectorization: Vectorization) -> Vectorization {
    Vectorization { dtype: vectorization.dtype.accumulator(), ..vectorization.scalar() }
}

pub(crate) fn variants(machine: &Machine) -> Vec<Variant> {
    let mut all = Vec::new();
    for vectorization in machine.vectorizations(DType::FLOATS) {
        for across_segments in [false, true] {
            all.extend([
                batch_moments::Kernel { vectorization, across_segments }.variant(),
                affine::Kernel { vectorization, across_segments }.variant(),
                batch_gradient_sums::Kernel { vectorization, across_segments }.variant(),
                batch_input_gradient::Kernel { vectorization, across_segments }.variant(),
            ]);
        }
        all.extend([
            layer_norm::Kernel { vectorization }.variant(),
            add_layer_norm::Kernel { vectorization }.variant(),
            layer_input_gradient::Kernel { vectorization }.variant(),
            layer_parameter_gradients::Kernel { vectorization }.variant(),
        ]);
        let vectorization = for_merging(vectorization);
        all.extend([
            batch_statistics::Kernel { vectorization }.variant(),
            batch_parameter_gradients::Kernel { vectorization }.variant(),
            sum_splits::Kernel { vectorization }.variant(),
        ]);
    }
    all
}
