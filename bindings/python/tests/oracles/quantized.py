"""GGUF's block formats, whose oracle is the `gguf` package, and ONNX's 8-bit operators."""

import gguf
import numpy as np
import torch
from torch.nn import functional

from .registry import normal, oracle, sizes

FORMATS = ["q4_0", "q4_1", "q5_0", "q5_1", "q8_0", "q4_k", "q5_k", "q6_k", "mxfp4"]
BYTES = [torch.uint8, torch.int8]


def values_of(weight, format):
    kind = gguf.GGMLQuantizationType[format.upper()]
    return torch.from_numpy(gguf.dequantize(weight.contiguous().numpy(), kind)).double()


def draw_weight(rng, *rows):
    """Random blocks, of those whose values are moderate. Gives the arguments, and the values of a row."""
    format, count = rng.choice(FORMATS), rng.randint(1, 2)
    length, size = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[format.upper()]]
    blocks = torch.randint(256, [400, size], dtype=torch.uint8)
    with np.errstate(all="ignore"):
        blocks = blocks[values_of(blocks, format).abs().amax(1) < 4]
    return {
        "weight": blocks[torch.randint(len(blocks), [*rows, count])].flatten(-2),
        "format": format,
    }, length * count


def exact_in_8_bits(*shape):
    """Each block of 32 is whole multiples of a 127th of its largest value, so rounding it changes nothing."""
    codes = torch.randint(-127, 128, shape).double()
    codes[..., ::32] = 127
    return codes / 64


def dequantize(weight, format, indices=...):
    return values_of(weight, format)[indices]


@oracle(["dequantize", "quantized_embedding"], dequantize)
def draw_dequantize(name, rng):
    rows = sizes(rng, rng.randint(1, 2) if name == "dequantize" else 1)
    indices = (
        {} if name == "dequantize" else {"indices": torch.randint(rows[0], sizes(rng, rng.randint(1, 2)))}
    )
    return draw_weight(rng, *rows)[0] | indices


def quantized_linear(input, weight, format, bias):
    return functional.linear(input, values_of(weight, format), bias)


@oracle(["quantized_linear"], quantized_linear, dtypes=[torch.float32])
def draw_quantized_linear(_, rng):
    weight, k = draw_weight(rng, n := rng.randint(1, 40))
    return weight | {
        "input": exact_in_8_bits(*sizes(rng, rng.randint(0, 2), 5), k),
        "bias": rng.choice([None, normal(n)]),
    }


def grouped_linear(input, weight, experts, format=None):
    matrices = (values_of(weight, format) if format else weight)[experts]
    return (matrices @ (input if input.dim() == 3 else input[:, None])[..., None])[..., 0]


@oracle(["grouped_linear"], grouped_linear, dtypes=[torch.float32, torch.float16, torch.bfloat16])
def draw_grouped_linear(_, rng):
    (count, slots), (tokens, n, k) = sizes(rng, 2, 3), sizes(rng, 3, 20)
    weight, k = draw_weight(rng, count, n) if rng.random() < 0.5 else ({"weight": normal(count, n, k)}, k)
    input = exact_in_8_bits(tokens, *[slots] * rng.randrange(2), k)
    return weight | {"input": input, "experts": torch.randint(count, [tokens, slots])}


def random_bytes(dtype, *shape):
    return torch.randint(256, shape).to(dtype)


def along(parameter, tensor, axis):
    return parameter.reshape(-1, *[1] * (tensor.dim() - 1 - axis % tensor.dim())).double()


def saturated(scaled, zero_point, dtype):
    return (scaled.round() + zero_point).clamp(torch.iinfo(dtype).min, torch.iinfo(dtype).max).to(dtype)


def quantize_linear(input, scale, zero_point, axis):
    return saturated(input / along(scale, input, axis), along(zero_point, input, axis), zero_point.dtype)


def dequantize_linear(input, scale, zero_point, axis):
    return (input - along(zero_point, input, axis)) * along(scale, input, axis)


@oracle(["quantize_linear"], quantize_linear)
@oracle(["dequantize_linear"], dequantize_linear)
def draw_conversion(name, rng):
    shape, dtype = sizes(rng, rng.randint(1, 4)), rng.choice(BYTES)
    axis = rng.randrange(-len(shape), len(shape))
    each = rng.choice([[], [shape[axis]]])
    # With powers of two as scales, every dtype has the same ties.
    input = (normal(*shape) * 99).round() / 16 if name == "quantize_linear" else random_bytes(dtype, *shape)
    scale = 0.5 ** torch.randint(6, each).double()
    return {"input": input, "scale": scale, "zero_point": random_bytes(dtype, *each), "axis": axis}


def requantized(sums, scales, out_scale, out_zero_point):
    return saturated(sums.float() * (scales / out_scale).float(), out_zero_point, out_zero_point.dtype)


def qlinear_matmul(a, a_scale, a_zero_point, b, b_scale, b_zero_point, **out):
    return requantized((a.double() - a_zero_point) @ (b.double() - b_zero_point), a_scale * b_scale, **out)


def qlinear_conv(
    input,
    input_scale,
    input_zero_point,
    weight,
    weight_scale,
    weight_zero_point,
    bias,
    strides,
    padding_begin,
    padding_end,
    dilation,
    groups,
    **out,
):
    x = functional.pad(input.double() - input_zero_point, [padding_begin, padding_end] * 2)
    w = weight.double() - along(weight_zero_point, weight, 0)
    sums = functional.conv2d(x, w, bias.double(), strides, 0, dilation, groups)
    return requantized(sums, input_scale * along(weight_scale, sums, 1), **out)


def quantized(rng, name, shape, each):
    dtype = rng.choice(BYTES)
    numbers = {
        f"{name}_zero_point": random_bytes(dtype, *each),
        f"{name}_scale": torch.rand(each).double() + 0.5,
    }
    return numbers | {name: random_bytes(dtype, *shape)}


def result_numbers(rng):
    return {"out_scale": torch.tensor(512.0).double(), "out_zero_point": random_bytes(rng.choice(BYTES))}


@oracle(["qlinear_matmul"], qlinear_matmul, dtypes=[torch.float32])
def draw_qlinear_matmul(_, rng):
    (m, k, n), batch = sizes(rng, 3, 30), sizes(rng, rng.randint(0, 2), 3)
    b = quantized(rng, "b", [*batch[rng.randint(0, 2) :], k, n], rng.choice([[], [n]]))
    return quantized(rng, "a", [*batch[rng.randint(0, 1) :], m, k], []) | b | result_numbers(rng)


@oracle(["qlinear_conv"], qlinear_conv, dtypes=[torch.float32])
def draw_qlinear_conv(_, rng):
    groups, channels, filters = rng.choice([[rng.randint(2, 20), 1, 1], sizes(rng, 3, 4)])
    input = quantized(rng, "input", [2, groups * channels, *sizes(rng, 2, 12)], [])
    weight = quantized(
        rng, "weight", [groups * filters, channels, *sizes(rng, 2, 3)], rng.choice([[], [groups * filters]])
    )
    geometry = {name: rng.randint(1, 2) for name in ["strides", "dilation"]}
    geometry |= {name: rng.randint(0, 2) for name in ["padding_begin", "padding_end"]}
    bias = torch.randint(-9999, 9999, [groups * filters], dtype=torch.int32)
    return input | weight | result_numbers(rng) | geometry | {"bias": bias, "groups": groups}
