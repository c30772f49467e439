//! Batch normalization.

use candle_core::{ModuleT, Result, Tensor, Var};
use candle_nn::VarBuilder;
pub use candle_nn::batch_norm::*;
use polyop::NormalizationKind;

use crate::{normalization::Norm, twin::twin};

twin!(BatchNorm, removes_mean: bool);

/// As [`candle_nn::batch_norm()`].
pub fn batch_norm<C: Into<BatchNormConfig>>(
    num_features: usize,
    config: C,
    vb: VarBuilder,
) -> Result<BatchNorm> {
    let config = config.into();
    Ok(BatchNorm {
        original: candle_nn::batch_norm(num_features, config, vb)?,
        removes_mean: config.remove_mean,
    })
}

/// Declares the constructors that take the running statistics, and then these arguments.
macro_rules! from_statistics {
    ($($function:ident($($argument:ident: $Type:ty),*);)+) => {$(
        #[doc = concat!("As [`candle_nn::BatchNorm::", stringify!($function), "`].")]
        pub fn $function(num_features: usize, running_mean: Tensor, running_var: Tensor, $($argument: $Type),*) -> Result<Self> {
            let original = candle_nn::BatchNorm::$function(num_features, running_mean, running_var, $($argument),*)?;
            Ok(Self { original, removes_mean: true })
        }
    )+};
}

impl BatchNorm {
    from_statistics! {
        new(weight: Tensor, bias: Tensor, eps: f64);
        new_no_bias(eps: f64);
        new_with_momentum(weight: Tensor, bias: Tensor, eps: f64, momentum: f64);
        new_no_bias_with_momentum(eps: f64, momentum: f64);
    }

    fn norm(&self) -> Norm<'_> {
        let (weight, bias) = self.weight_and_bias().unzip();
        Norm::new(NormalizationKind::Batch, weight, bias, self.eps())
    }

    /// Normalizes by the batch's statistics, and moves the running ones toward them.
    ///
    /// Without `remove_mean` this is candle's own, since polyop has no such operator.
    pub fn forward_train(&self, x: &Tensor) -> Result<Tensor> {
        if !self.removes_mean {
            return self.original.forward_train(x);
        }
        let (output, [mean, variance]) = self.norm().forward_with_statistics(x)?;
        let count = x.elem_count() as f64 / mean.elem_count() as f64;
        let unbiased = (variance * (count / (count - 1.0)))?;
        for (running, batch) in [(self.running_mean(), mean), (self.running_var(), unbiased)] {
            let kept = (running.detach().to_dtype(batch.dtype())? * (1.0 - self.momentum()))?;
            Var::from_tensor(running)?
                .set(&(kept + (batch * self.momentum())?)?.to_dtype(running.dtype())?)?;
        }
        Ok(output)
    }
}

impl ModuleT for BatchNorm {
    fn forward_t(&self, x: &Tensor, train: bool) -> Result<Tensor> {
        match train {
            true => self.forward_train(x),
            false => {
                Norm { running: Some([self.running_mean(), self.running_var()]), ..self.norm() }.forward(x)
            }
        }
    }
}
