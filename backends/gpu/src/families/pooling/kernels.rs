//! The declarations of the pooling kernels.

use polyop_handle::DType;

use crate::{
    Kernel, Machine, Variant, Vectorization, kernel,
    kernel::{Divisor, codes},
    parameters,
    patterns::Teams,
};

codes! {
    /// What a result is, in terms of its sources.
    enum Reduction as "REDUCE" {
        /// The maximum of a window.
        Max = "max",
        /// The same with its index.
        Argmax = "argmax",
        /// The average of a window.
        Mean = "mean",
        /// The sum of the gradients of the windows whose maximum is at this pixel.
        MaxGradient = "max_gradient",
        /// The sum of the gradients of the windows that cover this pixel, each over its divisor.
        MeanGradient = "mean_gradient",
    }
}

impl Reduction {
    const ALL: [Self; 5] = [Self::Max, Self::Argmax, Self::Mean, Self::MaxGradient, Self::MeanGradient];

    pub(super) fn is_gradient(self) -> bool {
        matches!(self, Self::MaxGradient | Self::MeanGradient)
    }
}

parameters! {
    /// The windows along one spatial dimension.
    struct PoolAxis {
        input: Divisor,
        /// The number of windows, as a divisor and as it is, which may be 0.
        output: Divisor,
        windows: usize,
        adaptive: bool,
        kernel: usize,
        stride: Divisor,
        dilation: Divisor,
        padding_begin: usize,
        /// The taps of the last window that lie in the input or its padding, which `ceil_mode` can make fewer than `kernel`.
        last_padded_taps: usize,
        /// The windows that have a tap at one pixel are this far apart.
        window_step: Divisor,
        /// Of this many taps in a row, at most one can lie at a given pixel.
        tap_period: usize,
        /// 2 to this power is how many threads share the sources along this axis.
        rank_bits: usize,
    }

    /// The distances in a tensor, in elements.
    struct PoolStrides {
        image: usize,
        lane: usize,
    }

    /// An item is one vector of channels at one pixel of the result, in each of `images_per_item` images.
    struct PoolParams {
        teams: Teams,
        /// Depth, height and width.
        axes: [PoolAxis; 3],
        source: PoolStrides,
        result: PoolStrides,
        /// The distance between pixels, in both tensors.
        pixel_stride: usize,
        items: usize,
        items_per_pixel: Divisor,
        /// In NCHW, each vector of planes counts as an image.
        images: usize,
        /// More than 1 only where a team is a single thread.
        images_per_item: usize,
        blocks_per_split: Divisor,
        /// The elements of the result.
        results: usize,
        counts_padding: bool,
    }

    /// The partial results lie as `splits × results`.
    struct MergeWindowParams {
        results: usize,
        splits: usize,
    }
}

kernel! {
    /// Reduces each result from its sources. With several splits, it writes `partial_values` in place of `result`, and
    /// `indices` has an element for each of those.
    mod pool in pooling {
        params: PoolParams,
        options { reduction: Reduction, }
        tensors {
            /// The input, or the gradient of the output.
            source: In<Vectors>,
            /// For the gradient of a maximum, the index of each window's.
            argmax: Option<In<IndexVectors>>,
            result: Option<Out<Vectors>>,
            indices: Option<Out<IndexVectors>>,
            partial_values: Option<Out<RealVectors>>,
        }
        scalars {
            /// One over an average's divisor, or 0 if each window has a divisor of its own.
            scale: f64,
        }
    }

    /// Merges the splits, with a thread for each result.
    mod merge_window_splits in pooling {
        params: MergeWindowParams,
        options { reduction: Reduction, }
        tensors {
            partial_values: In<Reals>,
            partial_indices: In<Indices>,
            result: Option<Out<Elements>>,
            indices: Option<Out<Indices>>,
        }
    }
}

/// The kernel that merges the splits of `pool`.
pub(super) fn merging(vectorization: Vectorization, reduction: Reduction) -> merge_window_splits::Kernel {
    // The splits of every sum are merged alike.
    let reduction = if reduction.is_gradient() { Reduction::Mean } else { reduction };
    merge_window_splits::Kernel { vectorization: vectorization.scalar(), reduction }
}

pub(super) fn variants(machine: &Machine) -> Vec<Variant> {
    let mut all = Vec::new();
    for vectorization in machine.vectorizations(DType::FLOATS) {
        for reduction in Reduction::ALL {
            all.extend([
                pool::Kernel { vectorization, reduction }.variant(),
                merging(vectorization, reduction).variant(),
            ]);
        }
    }
    all
}
