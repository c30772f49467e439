//! Group normalization.

use candle_core::{Module, Result, Tensor, bail};
use candle_nn::{Init, VarBuilder};
use polyop::NormalizationKind;

use crate::normalization::Norm;

/// [`candle_nn::GroupNorm`] on polyop's kernels.
// That one shows none of its fields, so it can't be wrapped as the other modules are.
#[derive(Clone, Debug)]
pub struct GroupNorm {
    weight: Tensor,
    bias: Tensor,
    groups: usize,
    eps: f64,
}

/// As [`candle_nn::group_norm()`].
pub fn group_norm(num_groups: usize, num_channels: usize, eps: f64, vb: VarBuilder) -> Result<GroupNorm> {
    let filled = |name, value| vb.get_with_hints(num_channels, name, Init::Const(value));
    GroupNorm::new(filled("weight", 1.0)?, filled("bias", 0.0)?, num_channels, num_groups, eps)
}

impl GroupNorm {
    /// As [`candle_nn::GroupNorm::new`].
    pub fn new(
        weight: Tensor,
        bias: Tensor,
        num_channels: usize,
        num_groups: usize,
        eps: f64,
    ) -> Result<Self> {
        if !num_channels.is_multiple_of(num_groups) {
            bail!("group_norm: {num_channels} channels can't be cut into {num_groups} groups");
        }
        Ok(Self {
            weight: weight.reshape(num_channels)?,
            bias: bias.reshape(num_channels)?,
            groups: num_groups,
            eps,
        })
    }
}

impl Module for GroupNorm {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let norm = Norm::new(NormalizationKind::Group, Some(&self.weight), Some(&self.bias), self.eps);
        Norm { groups: self.groups, ..norm }.forward(x)
    }
}
