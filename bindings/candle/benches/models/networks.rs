//! Three networks as a candle user writes them. The file is compiled twice, with candle-nn as `nn` and with polyop-candle.

use candle_core::{D, Module, Result, Tensor};

use super::nn::{self, Conv2dConfig, Func, VarBuilder};

/// A convolution that keeps the size but for its stride, and its batch norm.
fn conv_and_norm(
    [input, output]: [usize; 2],
    kernel: usize,
    config: Conv2dConfig,
    [conv, norm]: [&str; 2],
    vb: &VarBuilder,
) -> Result<Func<'static>> {
    let conv = nn::conv2d_no_bias(
        input,
        output,
        kernel,
        Conv2dConfig { padding: kernel / 2, ..config },
        vb.pp(conv),
    )?;
    let norm = nn::batch_norm(output, 1e-5, vb.pp(norm))?;
    Ok(Func::new(move |x| x.apply(&conv)?.apply_t(&norm, false)))
}

fn strided(stride: usize) -> Conv2dConfig {
    Conv2dConfig { stride, ..Default::default() }
}

fn basic_block(input: usize, output: usize, vb: &VarBuilder) -> Result<Func<'static>> {
    let stride = output / input;
    let first = conv_and_norm([input, output], 3, strided(stride), ["conv1", "bn1"], vb)?;
    let second = conv_and_norm([output, output], 3, strided(1), ["conv2", "bn2"], vb)?;
    let shortcut = (stride > 1)
        .then(|| conv_and_norm([input, output], 1, strided(stride), ["0", "1"], &vb.pp("downsample")))
        .transpose()?;
    Ok(Func::new(move |x| (x.apply(&first)?.relu()?.apply(&second)? + x.apply(&shortcut.as_ref())?)?.relu()))
}

/// With timm's names.
pub fn resnet18(vb: VarBuilder) -> Result<Func<'static>> {
    let stem = conv_and_norm([3, 64], 7, strided(2), ["conv1", "bn1"], &vb)?;
    let (mut blocks, mut input) = (Vec::new(), 64);
    for (stage, output) in (1..).zip([64, 128, 256, 512]) {
        for index in 0..2 {
            blocks.push(basic_block(input, output, &vb.pp(format!("layer{stage}.{index}")))?);
            input = output;
        }
    }
    let head = nn::linear(512, 1000, vb.pp("fc"))?;
    Ok(Func::new(move |x| {
        // candle's pooling has no padding. After a ReLU, zeros do as well.
        let x = x
            .apply(&stem)?
            .relu()?
            .pad_with_zeros(2, 1, 1)?
            .pad_with_zeros(3, 1, 1)?
            .max_pool2d_with_stride(3, 2)?;
        blocks.iter().try_fold(x, |x, block| x.apply(block))?.mean((2, 3))?.apply(&head)
    }))
}

/// An inverted residual block with squeeze-and-excitation. The very first block does not widen its input.
fn mb_conv(
    [input, output]: [usize; 2],
    kernel: usize,
    stride: usize,
    is_first: bool,
    vb: &VarBuilder,
) -> Result<Func<'static>> {
    let (wide, squeezed) = (if is_first { input } else { 6 * input }, input / 4);
    let (depthwise_norm, projection) =
        if is_first { ("bn1", ["conv_pw", "bn2"]) } else { ("bn2", ["conv_pwl", "bn3"]) };
    let widen = (!is_first)
        .then(|| conv_and_norm([input, wide], 1, strided(1), ["conv_pw", "bn1"], vb))
        .transpose()?;
    let depthwise = conv_and_norm(
        [wide, wide],
        kernel,
        Conv2dConfig { groups: wide, ..strided(stride) },
        ["conv_dw", depthwise_norm],
        vb,
    )?;
    let reduce = nn::conv2d(wide, squeezed, 1, strided(1), vb.pp("se.conv_reduce"))?;
    let expand = nn::conv2d(squeezed, wide, 1, strided(1), vb.pp("se.conv_expand"))?;
    let project = conv_and_norm([wide, output], 1, strided(1), projection, vb)?;
    Ok(Func::new(move |x| {
        let y = widen.as_ref().map_or(Ok(x.clone()), |widen| nn::ops::silu(&x.apply(widen)?))?;
        let y = nn::ops::silu(&y.apply(&depthwise)?)?;
        let gate =
            nn::ops::sigmoid(&nn::ops::silu(&y.mean_keepdim((2, 3))?.apply(&reduce)?)?.apply(&expand)?)?;
        let y = y.broadcast_mul(&gate)?.apply(&project)?;
        if y.shape() == x.shape() { y + x } else { Ok(y) }
    }))
}

/// With timm's names.
pub fn efficientnet_b0(vb: VarBuilder) -> Result<Func<'static>> {
    let stem = conv_and_norm([3, 32], 3, strided(2), ["conv_stem", "bn1"], &vb)?;
    let stages = [
        (16, 3, 1, 1),
        (24, 3, 2, 2),
        (40, 5, 2, 2),
        (80, 3, 2, 3),
        (112, 5, 1, 3),
        (192, 5, 2, 4),
        (320, 3, 1, 1),
    ];
    let (mut blocks, mut input) = (Vec::new(), 32);
    for (stage, (output, kernel, stride, repeats)) in stages.into_iter().enumerate() {
        for index in 0..repeats {
            let vb = vb.pp(format!("blocks.{stage}.{index}"));
            blocks.push(mb_conv(
                [input, output],
                kernel,
                if index == 0 { stride } else { 1 },
                stage == 0,
                &vb,
            )?);
            input = output;
        }
    }
    let head = conv_and_norm([320, 1280], 1, strided(1), ["conv_head", "bn2"], &vb)?;
    let classifier = nn::linear(1280, 1000, vb.pp("classifier"))?;
    Ok(Func::new(move |x| {
        let x = blocks.iter().try_fold(nn::ops::silu(&x.apply(&stem)?)?, |x, block| x.apply(block))?;
        nn::ops::silu(&x.apply(&head)?)?.mean((2, 3))?.apply(&classifier)
    }))
}

const HIDDEN: usize = 384;
const HEADS: usize = 12;

fn encoder_layer(vb: &VarBuilder) -> Result<Func<'static>> {
    let linear = |input, output, name: &str| nn::linear(input, output, vb.pp(name));
    let norm = |name: &str| nn::layer_norm(HIDDEN, 1e-12, vb.pp(name).pp("LayerNorm"));
    let projection = |name: &str| linear(HIDDEN, HIDDEN, &format!("attention.{name}"));
    let (query, key, value) = (projection("self.query")?, projection("self.key")?, projection("self.value")?);
    let (mixing, attention_norm) = (projection("output.dense")?, norm("attention.output")?);
    let (up, down) =
        (linear(HIDDEN, 4 * HIDDEN, "intermediate.dense")?, linear(4 * HIDDEN, HIDDEN, "output.dense")?);
    let output_norm = norm("output")?;
    Ok(Func::new(move |x| {
        let (batch, tokens, _) = x.dims3()?;
        let heads = |layer: &nn::Linear| {
            x.apply(layer)?.reshape((batch, tokens, HEADS, ()))?.transpose(1, 2)?.contiguous()
        };
        let scores = (heads(&query)?.matmul(&heads(&key)?.t()?)? / ((HIDDEN / HEADS) as f64).sqrt())?;
        let seen = nn::ops::softmax_last_dim(&scores)?
            .matmul(&heads(&value)?)?
            .transpose(1, 2)?
            .flatten_from(D::Minus2)?;
        let x = (seen.apply(&mixing)? + x)?.apply(&attention_norm)?;
        (nn::Activation::Gelu.forward(&x.apply(&up)?)?.apply(&down)? + x)?.apply(&output_norm)
    }))
}

/// all-MiniLM-L6-v2, with Transformers' names. It gives the mean over each sentence.
pub fn mini_lm(vb: VarBuilder) -> Result<Func<'static>> {
    let table =
        |name: &str, rows: usize| vb.get((rows, HIDDEN), &format!("embeddings.{name}_embeddings.weight"));
    let words = nn::Embedding::new(table("word", 30522)?, HIDDEN);
    let places = table("position", 512)?.broadcast_add(&table("token_type", 2)?.get(0)?)?;
    let norm = nn::layer_norm(HIDDEN, 1e-12, vb.pp("embeddings.LayerNorm"))?;
    let layers = (0..6)
        .map(|index| encoder_layer(&vb.pp(format!("encoder.layer.{index}"))))
        .collect::<Result<Vec<_>>>()?;
    Ok(Func::new(move |tokens: &Tensor| {
        let x = tokens.apply(&words)?.broadcast_add(&places.narrow(0, 0, tokens.dim(1)?)?)?.apply(&norm)?;
        layers.iter().try_fold(x, |x, layer| x.apply(layer))?.mean(1)
    }))
}
