//! The ways to compute a product. Each has a plan type, whose constructor declines what it does not take.
//!
//! | algorithm | for | vectors lie along |
//! |---|---|---|
//! | [`ImplicitGemm`] | every product | N |
//! | [`Gemv`] | an M of up to 8 | K |
//! | [`DirectNchw`] | NCHW convolutions with few channels or filters | pixels |
//! | [`DepthwiseNchw`] | NCHW depthwise convolutions of stride 1 that keep the width | pixels |
//! | [`DepthwiseNhwc`] | NHWC depthwise convolutions with the usual kernels, in f32 | channels |
//! | [`CompactBatch`] | any other depthwise convolution, and batches of tiny matrices | the batch |
//! | [`Winograd`] | 3 × 3 convolutions of stride 1 | channels |
//! | [`WinogradWeightGradient`] | the gradient of their weights, in NHWC | filters |
//! | [`EmptySum`] | a K of 0 | |

mod algorithm;
mod compact_batch;
mod compact_view;
mod depthwise_nchw;
mod depthwise_nhwc;
mod direct_nchw;
mod empty_sum;
mod gemv;
mod implicit_gemm;
mod nchw_view;
mod winograd;

pub(super) use algorithm::Algorithm;
pub(super) use compact_batch::CompactBatch;
pub(super) use compact_view::CompactView;
pub(super) use depthwise_nchw::DepthwiseNchw;
pub(super) use depthwise_nhwc::DepthwiseNhwc;
pub(super) use direct_nchw::DirectNchw;
pub(super) use empty_sum::EmptySum;
pub(super) use gemv::Gemv;
pub(super) use implicit_gemm::{ImplicitGemm, KindOfB};
pub(super) use nchw_view::NchwView;
pub(super) use winograd::{Winograd, WinogradWeightGradient};

use super::{call::ProductCall, prepack::Prepack};
use crate::simd::Vector;

/// Declares [`AnyAlgorithm`]. An enum stands in for a trait object, since `run` is generic.
macro_rules! any_algorithm {
    ($($Algorithm:ident),*) => {
        /// The plan of any one algorithm.
        #[derive(Clone, Debug)]
        pub(super) enum AnyAlgorithm {
            $($Algorithm(Box<$Algorithm>),)*
        }

        $(impl From<$Algorithm> for AnyAlgorithm {
            fn from(plan: $Algorithm) -> Self {
                Self::$Algorithm(Box::new(plan))
            }
        })*

        impl AnyAlgorithm {
            pub(super) fn heap_size(&self) -> usize {
                // The vectors in its index maps take about as much again.
                2 * match self { $(Self::$Algorithm(_) => size_of::<$Algorithm>(),)* }
            }
        }

        impl Algorithm for AnyAlgorithm {
            fn cycles(&self) -> f64 {
                match self { $(Self::$Algorithm(plan) => plan.cycles(),)* }
            }

            fn prepack(&self) -> Option<&Prepack> {
                match self { $(Self::$Algorithm(plan) => plan.prepack(),)* }
            }

            fn workspace_len(&self) -> usize {
                match self { $(Self::$Algorithm(plan) => plan.workspace_len(),)* }
            }

            fn pack<V: Vector>(&self, call: &ProductCall<'_, V::Scalar>, packed: &mut [V::Scalar]) -> bool {
                match self { $(Self::$Algorithm(plan) => plan.pack::<V>(call, packed),)* }
            }

            fn run<V: Vector>(&self, call: &ProductCall<'_, V::Scalar>, packed: &[V::Scalar], workspace: &mut [V::Scalar]) {
                match self { $(Self::$Algorithm(plan) => plan.run::<V>(call, packed, workspace),)* }
            }
        }
    };
}
any_algorithm!(
    ImplicitGemm,
    Gemv,
    DirectNchw,
    DepthwiseNchw,
    DepthwiseNhwc,
    CompactBatch,
    Winograd,
    WinogradWeightGradient,
    EmptySum
);
