//! Activations as modules.

use candle_core::{Module, Result, Tensor};
use polyop::ops::{PreluKernel, PreluKernelBackward};

use crate::{
    autograd::{Backward, record},
    call,
    elementwise::{activate, swiglu},
    storage::lend,
    twin::{constructors, twin},
};

/// Declares [`Activation`] with the variants of candle's, and the conversions between the two.
macro_rules! variants {
    ($($Variant:ident $(($parameter:ident: $Type:ty))?),+) => {
        /// [`candle_nn::Activation`] on polyop's kernels. It has the same names in a config file.
        #[derive(Clone, Copy, Debug, PartialEq, serde::Deserialize, serde::Serialize)]
        #[serde(from = "candle_nn::Activation", into = "candle_nn::Activation")]
        pub enum Activation {$(
            #[doc = concat!("As [`candle_nn::Activation::", stringify!($Variant), "`].")]
            $Variant $(($Type))?,
        )+}

        impl From<candle_nn::Activation> for Activation {
            fn from(original: candle_nn::Activation) -> Self {
                match original {
                    $(candle_nn::Activation::$Variant $(($parameter))? => Self::$Variant $(($parameter))?,)+
                }
            }
        }

        impl From<Activation> for candle_nn::Activation {
            fn from(twin: Activation) -> Self {
                match twin {
                    $(Activation::$Variant $(($parameter))? => Self::$Variant $(($parameter))?,)+
                }
            }
        }
    };
}

variants! {
    Gelu, NewGelu, Relu, Relu2, Relu6, Silu, Sigmoid, HardSigmoid, Swiglu, Swish, Mish, HardSwish, Elu(alpha: f64),
    LeakyRelu(slope: f64), GeluPytorchTanh
}

impl Default for Activation {
    fn default() -> Self {
        candle_nn::Activation::default().into()
    }
}

impl Module for Activation {
    fn forward(&self, xs: &Tensor) -> Result<Tensor> {
        use polyop::Activation as Function;
        let function = match *self {
            Self::Gelu => Function::gelu(),
            Self::NewGelu | Self::GeluPytorchTanh => Function::gelu_tanh(),
            Self::Relu => Function::relu(),
            Self::Relu2 => return activate(&activate(xs, Function::relu())?, Function::square()),
            Self::Relu6 => Function::clip(0.0, 6.0),
            Self::Silu | Self::Swish => Function::silu(),
            Self::Sigmoid => Function::sigmoid(),
            Self::HardSigmoid => Function::hard_sigmoid(),
            Self::Swiglu => return swiglu(xs),
            Self::Mish => Function::mish(),
            Self::HardSwish => Function::hard_swish(),
            Self::Elu(alpha) => Function::elu(alpha),
            Self::LeakyRelu(slope) => Function::leaky_relu(slope),
        };
        activate(xs, function)
    }
}

twin!(PReLU);
constructors!(PReLU: prelu(num_channels: Option<usize>););

impl PReLU {
    /// As [`candle_nn::PReLU::new`].
    pub fn new(weight: Tensor, is_scalar: bool) -> Self {
        Self::wrap(candle_nn::PReLU::new(weight, is_scalar))
    }

    fn wrap(original: candle_nn::PReLU) -> Self {
        Self { original }
    }
}

impl Module for PReLU {
    fn forward(&self, xs: &Tensor) -> Result<Tensor> {
        // There is a slope for each element, for each channel, or for all.
        let slopes = match self.weight() {
            weight if weight.shape() == xs.shape() || xs.rank() < 2 => weight.clone(),
            weight => weight.reshape([&[weight.elem_count()], &vec![1; xs.rank() - 2][..]].concat())?,
        };
        let slopes = slopes.broadcast_as(xs.shape())?;
        let output = lend([xs, &slopes], [], |[input, slopes], []| {
            call::result(xs.device(), PreluKernel::args(&input, &slopes))
        })?;
        record("prelu", output, [Some(xs), Some(&slopes)], |pass: Backward<'_, 2>| {
            lend([pass.gradient, pass.input(0), pass.input(1)], [], |[gradient, input, slopes], []| {
                call::gradients(pass.gradient.device(), PreluKernelBackward::args(&gradient, &input, &slopes))
            })
        })
    }
}
