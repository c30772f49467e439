//! Convolutions and transposed convolutions. A grouped one is a single call.

use candle_core::{Module, Result, Tensor};
pub use candle_nn::conv::*;
use polyop::ops::{Convolution, ConvolutionBackward};

use crate::{
    autograd::{Backward, record},
    batch_norm::BatchNorm,
    call,
    prepacked::Prepacked,
    storage::lend,
    twin::{constructors, twin},
};

/// Any of the four configs. Each number holds for all spatial dimensions.
#[derive(Clone, Copy)]
struct Geometry {
    stride: usize,
    padding: usize,
    dilation: usize,
    groups: usize,
    /// Only a transposed convolution has one.
    output_padding: Option<usize>,
}

impl Geometry {
    fn forward(
        self,
        xs: &Tensor,
        weight: &Tensor,
        bias: Option<&Tensor>,
        prepacked: &Prepacked,
    ) -> Result<Tensor> {
        let Self { stride, padding, dilation, groups, output_padding } = self;
        let (transposed, output_padding) = (output_padding.is_some(), output_padding.unwrap_or(0));
        let output = lend([xs, weight], [bias], |[input, filters], [bias]| {
            prepacked.with(weight, filters, |filters| {
                let args = Convolution::args(
                    &input,
                    &filters,
                    stride,
                    padding,
                    dilation,
                    transposed,
                    output_padding,
                    groups,
                );
                call::result(xs.device(), args.bias(bias.as_ref()))
            })
        })?;
        record("convolution", output, [Some(xs), Some(weight), bias], move |pass: Backward<'_, 3>| {
            lend([pass.gradient, pass.input(0), pass.input(1)], [], |[gradient, input, filters], []| {
                let args = ConvolutionBackward::args(
                    &gradient,
                    &input,
                    &filters,
                    stride,
                    padding,
                    dilation,
                    transposed,
                    output_padding,
                    groups,
                    pass.wanted(),
                );
                call::gradients(pass.gradient.device(), args)
            })
        })
    }
}

/// Declares a twin, with its two constructors. Its config is `$config` in the expressions for its groups and its output padding.
macro_rules! convolution {
    ($Name:ident, $Config:ident, $with_bias:ident, $no_bias:ident, |$config:ident| $groups:expr, $output_padding:expr) => {
        twin!($Name, prepacked: Prepacked);

        constructors! { $Name:
            $with_bias(in_channels: usize, out_channels: usize, kernel_size: usize, cfg: $Config);
            $no_bias(in_channels: usize, out_channels: usize, kernel_size: usize, cfg: $Config);
        }

        impl $Name {
            #[doc = concat!("As [`candle_nn::", stringify!($Name), "::new`].")]
            pub fn new(weight: Tensor, bias: Option<Tensor>, config: $Config) -> Self {
                Self::wrap(candle_nn::$Name::new(weight, bias, config))
            }

            fn wrap(original: candle_nn::$Name) -> Self {
                Self { original, prepacked: Prepacked::default() }
            }
        }

        impl Module for $Name {
            fn forward(&self, xs: &Tensor) -> Result<Tensor> {
                let $config @ &$Config { stride, padding, dilation, .. } = self.config();
                let geometry = Geometry { stride, padding, dilation, groups: $groups, output_padding: $output_padding };
                geometry.forward(xs, self.weight(), self.bias(), &self.prepacked)
            }
        }
    };
}

convolution!(Conv1d, Conv1dConfig, conv1d, conv1d_no_bias, |config| config.groups, None);
convolution!(Conv2d, Conv2dConfig, conv2d, conv2d_no_bias, |config| config.groups, None);
convolution!(
    ConvTranspose1d,
    ConvTranspose1dConfig,
    conv_transpose1d,
    conv_transpose1d_no_bias,
    |config| config.groups,
    Some(config.output_padding)
);
convolution!(
    ConvTranspose2d,
    ConvTranspose2dConfig,
    conv_transpose2d,
    conv_transpose2d_no_bias,
    |config| 1,
    Some(config.output_padding)
);

impl Conv2d {
    /// As [`candle_nn::Conv2d::absorb_bn`].
    pub fn absorb_bn(&self, bn: &BatchNorm) -> Result<Self> {
        self.original.absorb_bn(bn).map(Self::wrap)
    }
}
