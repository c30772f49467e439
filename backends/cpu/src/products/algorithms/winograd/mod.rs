//! Winograd's minimal filtering for 3 × 3 kernels of stride 1, as F(4 × 4, 3 × 3) of Lavin and Gray (2016). Each 4 × 4 tile of the
//! output takes 36 multiplications for each channel and filter instead of 144, and those of many tiles make 36 GEMMs.
//!
//! | module | job |
//! |---|---|
//! | `forward` | the convolution, and the gradient of its input |
//! | `weight_gradient` | the gradient of the weight |
//! | `weights` | packs the weights, and transforms them |
//! | `transforms` | the transforms to and from the Winograd domain |
//! | `tiles` | cuts the planes into tiles, and finds their pixels |

mod forward;
mod tiles;
mod transforms;
mod weight_gradient;
mod weights;

pub(in crate::products) use forward::Winograd;
pub(in crate::products) use weight_gradient::WinogradWeightGradient;
