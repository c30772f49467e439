//! The twins, one kind of layer after the other.

use candle_core::{D, Module, ModuleT, Result, Tensor};
use candle_nn::{
    BatchNormConfig, Conv1dConfig, Conv2dConfig, ConvTranspose1dConfig, ConvTranspose2dConfig, Init,
    LayerNormConfig, VarBuilder, attention::AttnMask,
};
use polyop_candle::ops;

use crate::compare::{
    Oracle::{Autograd, Differences},
    both, compare, compare_outputs, seeded,
};

const IMAGES: &[usize] = &[2, 6, 9, 9];
const SEQUENCES: &[usize] = &[2, 6, 11];

#[test]
fn linear_layers_match() {
    for (shape, oracle) in [(&[3, 11][..], Autograd), (SEQUENCES, Autograd), (&[2, 3, 2, 11], Differences)] {
        compare(shape, oracle, both!(|vb, x| nn::linear(11, 7, vb)?.forward(x)));
    }
    compare(SEQUENCES, Autograd, both!(|vb, x| nn::linear_no_bias(11, 7, vb)?.forward(x)));
    compare(SEQUENCES, Autograd, both!(|vb, x| nn::linear_b(11, 1, true, vb)?.forward(x)));
}

#[test]
fn convolutions_match() {
    fn planar(padding: usize, stride: usize, dilation: usize, groups: usize) -> Conv2dConfig {
        Conv2dConfig { padding, stride, dilation, groups, ..Default::default() }
    }
    fn linear(padding: usize, stride: usize, dilation: usize, groups: usize) -> Conv1dConfig {
        Conv1dConfig { padding, stride, dilation, groups, ..Default::default() }
    }
    compare(IMAGES, Autograd, both!(|vb, x| nn::conv2d(6, 5, 3, planar(1, 1, 1, 1), vb)?.forward(x)));
    compare(IMAGES, Autograd, both!(|vb, x| nn::conv2d_no_bias(6, 6, 3, planar(1, 2, 1, 6), vb)?.forward(x)));
    compare(IMAGES, Autograd, both!(|vb, x| nn::conv2d(6, 4, 2, planar(0, 1, 2, 2), vb)?.forward(x)));
    compare(SEQUENCES, Differences, both!(|vb, x| nn::conv1d(6, 5, 3, linear(1, 1, 1, 1), vb)?.forward(x)));
    compare(
        SEQUENCES,
        Differences,
        both!(|vb, x| nn::conv1d_no_bias(6, 9, 3, linear(2, 2, 2, 3), vb)?.forward(x)),
    );
}

#[test]
fn transposed_convolutions_match() {
    const PLANAR: ConvTranspose2dConfig =
        ConvTranspose2dConfig { padding: 1, output_padding: 1, stride: 2, dilation: 1 };
    const LINEAR: ConvTranspose1dConfig =
        ConvTranspose1dConfig { padding: 1, output_padding: 1, stride: 3, dilation: 2, groups: 2 };
    compare(IMAGES, Autograd, both!(|vb, x| nn::conv_transpose2d(6, 4, 3, PLANAR, vb)?.forward(x)));
    compare(
        IMAGES,
        Autograd,
        both!(|vb, x| nn::conv_transpose2d_no_bias(6, 4, 2, Default::default(), vb)?.forward(x)),
    );
    compare(SEQUENCES, Differences, both!(|vb, x| nn::conv_transpose1d(6, 4, 3, LINEAR, vb)?.forward(x)));
    // Without padding, candle's own is wrong for a batch of more than one.
    compare(
        &[1, 6, 11],
        Differences,
        both!(|vb, x| nn::conv_transpose1d_no_bias(6, 4, 3, Default::default(), vb)?.forward(x)),
    );
}

#[test]
fn batch_norm_matches_and_moves_the_same_statistics() {
    const PLAIN: BatchNormConfig =
        BatchNormConfig { eps: 1e-3, remove_mean: true, affine: false, momentum: 0.3 };
    const UNCENTERED: BatchNormConfig = BatchNormConfig { remove_mean: false, ..PLAIN };
    compare(IMAGES, Autograd, both!(|vb, x| nn::batch_norm(6, 1e-5, vb)?.forward_t(x, false)));
    compare(IMAGES, Autograd, both!(|vb, x| nn::batch_norm(6, 1e-5, vb)?.forward_t(x, true)));
    compare(&[7, 6], Autograd, both!(|vb, x| nn::batch_norm(6, PLAIN, vb)?.forward_t(x, true)));
    // Inference then uses the statistics that training has left.
    compare(
        &[3, 6, 2],
        Autograd,
        both!(|vb, x| {
            let norm = nn::batch_norm(6, PLAIN, vb)?;
            norm.forward_train(x)? + norm.forward_t(x, false)?
        }),
    );
    let [theirs, ours] = both!(|vb, x| nn::batch_norm(6, UNCENTERED, vb)?.forward_t(x, true)).map(|layer| {
        layer(VarBuilder::zeros(candle_core::DType::F32, &candle_core::Device::Cpu), &seeded(&[7, 6], 0, 1.0))
            .unwrap()
    });
    assert_eq!(ours.to_vec2::<f32>().unwrap(), theirs.to_vec2::<f32>().unwrap());
}

#[test]
fn a_convolution_absorbs_its_batch_norm() {
    compare(
        IMAGES,
        Differences,
        both!(|vb, x| nn::conv2d(6, 4, 3, Default::default(), vb.pp("conv"))?
            .absorb_bn(&nn::batch_norm(4, 1e-5, vb)?)?
            .forward(x)),
    );
}

fn vector(vb: &VarBuilder<'_>, name: &str) -> Result<Tensor> {
    vb.get_with_hints(11, name, Init::Const(1.0))
}

#[test]
fn the_other_normalizations_match() {
    const UNCENTERED: LayerNormConfig = LayerNormConfig { eps: 1e-3, remove_mean: false, affine: true };
    compare(SEQUENCES, Autograd, both!(|vb, x| nn::layer_norm(11, 1e-5, vb)?.forward(x)));
    compare(SEQUENCES, Autograd, both!(|vb, x| nn::layer_norm(11, UNCENTERED, vb)?.forward(x)));
    compare(SEQUENCES, Autograd, both!(|vb, x| nn::layer_norm_no_bias(11, 1e-5, vb)?.forward(x)));
    compare(SEQUENCES, Autograd, both!(|vb, x| nn::rms_norm(11, 1e-5, vb)?.forward(x)));
    compare(IMAGES, Autograd, both!(|vb, x| nn::group_norm(3, 6, 1e-5, vb)?.forward(x)));
    compare(
        SEQUENCES,
        Autograd,
        [
            |vb, x| candle_nn::ops::layer_norm_slow(x, &vector(&vb, "alpha")?, &vector(&vb, "beta")?, 1e-5),
            |vb, x| ops::layer_norm(x, &vector(&vb, "alpha")?, &vector(&vb, "beta")?, 1e-5),
        ],
    );
    compare(
        SEQUENCES,
        Autograd,
        [
            |vb, x| candle_nn::ops::rms_norm_slow(x, &vector(&vb, "alpha")?, 1e-5),
            |vb, x| ops::rms_norm(x, &vector(&vb, "alpha")?, 1e-5),
        ],
    );
}

#[test]
fn pooling_matches() {
    compare(&[2, 3, 8, 6], Autograd, [|_, x| x.avg_pool2d((4, 2)), |_, x| ops::avg_pool2d(x, (4, 2))]);
    compare(
        IMAGES,
        Differences,
        [|_, x| x.avg_pool2d_with_stride(3, 2), |_, x| ops::avg_pool2d_with_stride(x, 3, 2)],
    );
    // candle's own gradient of a maximum is too small by the window's size.
    compare(IMAGES, Differences, [|_, x| x.max_pool2d(2), |_, x| ops::max_pool2d(x, 2)]);
    compare(
        IMAGES,
        Differences,
        [
            |_, x| x.max_pool2d_with_stride((3, 2), (2, 1)),
            |_, x| ops::max_pool2d_with_stride(x, (3, 2), (2, 1)),
        ],
    );
}

#[test]
fn softmax_matches() {
    compare(SEQUENCES, Autograd, both!(|_, x| nn::ops::softmax(x, 1)));
    compare(SEQUENCES, Autograd, both!(|_, x| nn::ops::log_softmax(x, D::Minus1)));
    compare(SEQUENCES, Differences, both!(|_, x| nn::ops::softmax_last_dim(x)));
}

#[test]
fn activations_match() {
    macro_rules! modules {
        ($($Variant:ident $(($parameter:expr))?),+) => {
            $(compare(&[3, 5, 8], Autograd, both!(|_, x| nn::Activation::$Variant $(($parameter))?.forward(&(x * 2.0)?)));)+
        };
    }
    modules!(
        Gelu,
        NewGelu,
        Relu,
        Relu2,
        Relu6,
        Silu,
        Sigmoid,
        HardSigmoid,
        Swiglu,
        Swish,
        Mish,
        HardSwish,
        GeluPytorchTanh
    );
    modules!(Elu(0.7), LeakyRelu(0.2));
    macro_rules! functions {
        ($($function:ident($($argument:expr),*)),+) => {
            $(compare(&[3, 5, 8], Autograd, both!(|_, x| nn::ops::$function(x, $($argument),*)));)+
        };
    }
    functions!(silu(), sigmoid(), hard_sigmoid(), mish(), swiglu(), leaky_relu(0.1), selu(1.6, 1.05));
    compare(IMAGES, Autograd, both!(|vb, x| nn::prelu(Some(6), vb)?.forward(x)));
    compare(IMAGES, Autograd, both!(|vb, x| nn::prelu(None, vb)?.forward(x)));
    let named: polyop_candle::Activation = serde_json::from_str("\"gelu_new\"").unwrap();
    assert_eq!(named, polyop_candle::Activation::NewGelu);
}

/// Keys and values of 2 heads and 7 tokens, for the queries `x`.
fn keys_and_values(vb: &VarBuilder<'_>, x: &Tensor) -> Result<[Tensor; 2]> {
    let shape = (x.dim(0)?, 2, 7, 8);
    Ok([vb.get(shape, "key")?, vb.get(shape, "value")?])
}

/// `softmax(cap·tanh(0.3·q·kᵀ / cap) + mask)·v` in candle's operators, for twice as many heads of queries.
fn formula(q: &Tensor, [k, v]: [Tensor; 2], mask: &Tensor, cap: Option<f64>) -> Result<Tensor> {
    let repeated = |shared: Tensor| Tensor::stack(&[&shared, &shared], 2)?.flatten(1, 2)?.contiguous();
    let scores = (q.contiguous()?.matmul(&repeated(k)?.t()?)? * f64::from(0.3_f32))?;
    let scores = cap.map_or(Ok(scores.clone()), |cap| (scores / cap)?.tanh()? * cap)?;
    candle_nn::ops::softmax(&scores.broadcast_add(mask)?, D::Minus1)?.matmul(&repeated(v)?)
}

/// For 7 keys, of which the last belongs to the last query.
fn causal(q: &Tensor) -> Result<Tensor> {
    let queries = q.dim(2)?;
    let hidden =
        (0..queries * 7).map(|at| if at % 7 + queries > at / 7 + 7 { f32::NEG_INFINITY } else { 0.0 });
    Tensor::from_vec(hidden.collect(), (queries, 7), q.device())?.to_dtype(q.dtype())
}

fn fixed_mask(x: &Tensor) -> Result<Tensor> {
    seeded(&[5, 7], 3, 2.0).to_dtype(x.dtype())
}

/// candle's own runs only on Metal.
#[test]
fn sdpa_matches_its_formula() {
    fn sdpa(
        q: &Tensor,
        [k, v]: [Tensor; 2],
        mask: Option<&Tensor>,
        is_causal: bool,
        cap: f32,
    ) -> Result<Tensor> {
        ops::sdpa(q, &k, &v, mask, is_causal, 0.3, cap)
    }
    for queries in [1, 5, 7] {
        compare(
            &[2, 4, queries, 8],
            Autograd,
            [
                |vb, q| formula(q, keys_and_values(&vb, q)?, &causal(q)?, None),
                |vb, q| sdpa(q, keys_and_values(&vb, q)?, None, true, 1.0),
            ],
        );
    }
    compare(
        &[2, 4, 5, 8],
        Autograd,
        [
            |vb, q| formula(q, keys_and_values(&vb, q)?, &fixed_mask(q)?, None),
            |vb, q| sdpa(q, keys_and_values(&vb, q)?, Some(&fixed_mask(q)?), false, 1.0),
        ],
    );
    compare(
        &[2, 4, 5, 8],
        Autograd,
        [
            |vb, q| formula(q, keys_and_values(&vb, q)?, &(vb.get((5, 7), "mask")? + causal(q)?)?, Some(2.0)),
            |vb, q| sdpa(q, keys_and_values(&vb, q)?, Some(&vb.get((5, 7), "mask")?), true, 2.0),
        ],
    );
}

#[test]
fn flash_attention_matches() {
    macro_rules! with_mask {
        ($batch:expr, |$q:ident| $mask:expr, $softcap:expr) => {{
            let [theirs, ours] = both!(|vb, $q| {
                let [k, v] =
                    keys_and_values(&vb, $q)?.map(|it| it.transpose(1, 2).unwrap().contiguous().unwrap());
                nn::attention::flash_attn::<f32>($q, &k, &v, 0.3, $mask, None, $softcap)
            });
            compare_outputs(&[$batch, 5, 4, 8], [theirs, ours]);
        }};
    }
    with_mask!(1, |q| AttnMask::None, None);
    with_mask!(1, |q| AttnMask::None, Some(2.0));
    with_mask!(1, |q| AttnMask::causal(), None);
    with_mask!(1, |q| AttnMask::causal_with_offset(2), None);
    with_mask!(1, |q| AttnMask::Mask(fixed_mask(q)?), None);
    with_mask!(3, |q| AttnMask::causal_with_offset(2), None);
    // candle's has no gradient.
    compare(
        &[2, 5, 4, 8],
        Autograd,
        [
            |vb, q| formula(&q.transpose(1, 2)?, keys_and_values(&vb, q)?, &fixed_mask(q)?, None),
            |vb, q| {
                let [k, v] = keys_and_values(&vb, q)?.map(|it| it.transpose(1, 2).unwrap());
                polyop_candle::attention::flash_attn::<f32>(
                    q,
                    &k,
                    &v,
                    0.3,
                    AttnMask::Mask(fixed_mask(q)?),
                    None,
                    None,
                )
            },
        ],
    );
}
