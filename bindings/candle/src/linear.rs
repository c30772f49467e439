//! The linear layer.

use candle_core::{Module, Result, Tensor};
use polyop::ops;

use crate::{
    autograd::{Backward, record},
    call,
    prepacked::Prepacked,
    storage::lend,
    twin::{constructors, twin},
};

twin!(Linear, prepacked: Prepacked);

constructors! { Linear:
    linear(in_dim: usize, out_dim: usize);
    linear_no_bias(in_dim: usize, out_dim: usize);
    linear_b(in_dim: usize, out_dim: usize, bias: bool);
}

impl Linear {
    /// As [`candle_nn::Linear::new`].
    pub fn new(weight: Tensor, bias: Option<Tensor>) -> Self {
        Self::wrap(candle_nn::Linear::new(weight, bias))
    }

    fn wrap(original: candle_nn::Linear) -> Self {
        Self { original, prepacked: Prepacked::default() }
    }
}

impl Module for Linear {
    fn forward(&self, xs: &Tensor) -> Result<Tensor> {
        let output = lend([xs, self.weight()], [self.bias()], |[input, weight], [bias]| {
            self.prepacked.with(self.weight(), weight, |weight| {
                call::result(xs.device(), ops::Linear::args(&input, &weight).bias(bias.as_ref()))
            })
        })?;
        record("linear", output, [Some(xs), Some(self.weight()), self.bias()], backward)
    }
}

/// `a·bᵀ`.
fn times_transposed(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    lend([a, b], [], |[left, right], []| {
        Ok(call::result(a.device(), ops::Linear::args(&left, &right))?.into_tensor())
    })
}

/// The gradient of a tensor of `shape` that was broadcast to that of `gradient`.
fn unbroadcast(gradient: &Tensor, shape: &[usize]) -> Result<Tensor> {
    let added = gradient.rank() - shape.len();
    let repeated = (0..gradient.rank()).filter(|&dim| dim < added || shape[dim - added] == 1);
    gradient.sum(Vec::from_iter(repeated))?.reshape(shape)
}

fn backward(pass: Backward<'_, 3>) -> Result<[Option<Tensor>; 3]> {
    let [wants_input, wants_weight, wants_bias] = pass.wanted();
    // All leading dimensions become the K of the weight's gradient.
    let columns = |tensor: &Tensor| tensor.unsqueeze(0)?.flatten_to(tensor.rank() - 1)?.t();
    Ok([
        wants_input.then(|| times_transposed(pass.gradient, &pass.input(1).t()?)).transpose()?,
        wants_weight
            .then(|| times_transposed(&columns(pass.gradient)?, &columns(pass.input(0))?))
            .transpose()?,
        wants_bias.then(|| unbroadcast(pass.gradient, pass.input(2).dims())).transpose()?,
    ])
}
