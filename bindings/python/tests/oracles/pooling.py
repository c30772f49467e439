"""Pooling."""

import math

import torch
from torch.nn import functional

from .registry import ORACLES, arguments_of, aten, normal, oracle, sizes


def dims_of(name):
    return int(next(letter for letter in name if letter.isdigit()))


def forward_of(name):
    return name.lstrip("_").removesuffix("_backward")


def pooling_input(rng, dims, batch=None):
    batch = rng.choice([[], [1], [2], [2], [3], [0]]) if batch is None else batch
    spatial = sizes(rng, dims, [40, 20, 7][dims - 1])
    x = normal(*batch, rng.choice([1, 3, 17] * 8 + [0] * (len(batch) == 1)), *spatial)
    if rng.random() < 0.3:
        x = x.round()
    if rng.random() < 0.2:
        x[torch.rand(x.shape) < 0.1] = rng.choice([math.nan, math.inf, -math.inf])
    return x


def per_dimension(rng, dims, choices):
    return [rng.choice(choices) for _ in range(dims if rng.random() < 0.7 else 1)]


SLIDING = [f"{kind}_pool{dims}d" for kind in ("max", "avg") for dims in (1, 2, 3)]
SLIDING += ["max_pool2d_with_indices", "max_pool3d_with_indices"]


@oracle(SLIDING)
def draw_sliding(name, rng):
    dims = dims_of(name)
    options = {
        "self": pooling_input(rng, dims),
        "kernel_size": per_dimension(rng, dims, [1, 2, 3, 4] * 8 + [0, 9]),
        "stride": rng.choice([[], per_dimension(rng, dims, [1, 2, 3] * 10 + [0])]),
        "padding": per_dimension(rng, dims, [0, 0, 1] * 10 + [2, -1]),
        "dilation": per_dimension(rng, dims, [1, 1, 2] * 10 + [3, 0]),
        "ceil_mode": rng.random() < 0.4,
        "count_include_pad": rng.random() < 0.5,
        "divisor_override": rng.choice([None] * 10 + [3, -2, 0]),
    }
    return arguments_of(name, options)


ADAPTIVE = [f"adaptive_{kind}_pool{dims}d" for kind in ("max", "avg") for dims in (1, 2, 3)]


@oracle(ADAPTIVE)
def draw_adaptive(name, rng):
    dims = dims_of(name)
    size = [1] * dims if rng.random() < 0.2 else [rng.choice([*range(1, 9)] * 4 + [-1]) for _ in range(dims)]
    return {"self": pooling_input(rng, dims), "output_size": size}


BACKWARD = ["max_pool{}d_with_indices", "avg_pool{}d", "adaptive_max_pool{}d", "_adaptive_avg_pool{}d"]


@oracle([f"{name.format(dims)}_backward" for name in BACKWARD for dims in (2, 3)])
def draw_backward(name, rng):
    draw, forward = ORACLES[forward_of(name)]
    while True:
        arguments = draw(forward_of(name), rng)
        try:
            results = forward(**arguments)
        except (RuntimeError, ValueError):
            continue
        out, *indices = results if isinstance(results, tuple) else [results]
        # ATen's index for a window of padding alone lies outside the plane.
        if out.numel() and not (indices and out.isneginf().any()):
            break
    arguments.pop("output_size", None)
    gradient = normal(*out.shape[:-1], out.shape[-1] + (rng.random() < 0.05 and "adaptive" not in name))
    return {"grad_output": gradient, **arguments} | ({"indices": indices[0]} if indices else {})


def windows(x, fill, kernel, strides, padding_begin, padding_end, dilation):
    """Each window's taps, along a last dimension."""
    padding = [side for pair in zip(padding_begin[::-1], padding_end[::-1], strict=True) for side in pair]
    x = functional.pad(x, padding, value=fill)
    for dim, (taps, stride, step) in enumerate(zip(kernel, strides, dilation, strict=True)):
        x = x.unfold(2 + dim, step * (taps - 1) + 1, stride)[..., ::step]
    return x.flatten(-len(kernel))


def pooling_with_indices(input, algorithm, **geometry):
    plane = torch.arange(math.prod(input.shape[2:]), dtype=input.dtype).view(input.shape[2:]).expand_as(input)
    places = windows(plane, -1, **geometry)
    if (places < 0).all(-1).any():
        raise RuntimeError("a window of padding alone")
    if algorithm == "max":
        out, tap = windows(input, -math.inf, **geometry).max(-1, keepdim=True)
        return out[..., 0], places.gather(-1, tap)[..., 0].long()
    count = places.shape[-1] if algorithm == "avg_include_padding" else (places >= 0).sum(-1)
    return windows(input, 0, **geometry).sum(-1) / count, None


def adaptive_pooling(input, algorithm, output_size):
    if algorithm == "max":
        return getattr(aten, f"adaptive_max_pool{len(output_size)}d")(input, output_size)
    return getattr(aten, f"adaptive_avg_pool{len(output_size)}d")(input, output_size), None


def core_input(rng, name):
    dims = rng.randint(1, 3)
    average = rng.choice(["avg_include_padding", "avg_exclude_padding"])
    algorithm = "max" if "indices" in name else rng.choice(["max", average])
    x = normal(rng.randint(1, 2), rng.choice([1, 3, 17]), *sizes(rng, dims, [40, 20, 7][dims - 1]))
    return dims, {"input": x, "algorithm": algorithm}


@oracle(["pooling"], lambda **arguments: pooling_with_indices(**arguments)[0])
@oracle(["pooling_with_indices"], pooling_with_indices)
def draw_pooling(name, rng):
    dims, arguments = core_input(rng, name)
    choices = {
        "kernel": [1, 2, 3, 4],
        "strides": [1, 2, 3],
        "padding_begin": [0, 0, 0, 1, 2],
        "padding_end": [0, 0, 0, 1, 2],
        "dilation": [1, 1, 1, 2],
    }
    return arguments | {key: [rng.choice(values) for _ in range(dims)] for key, values in choices.items()}


@oracle(["adaptive_pooling"], adaptive_pooling)
def draw_adaptive_pooling(name, rng):
    dims, arguments = core_input(rng, name)
    return arguments | {"output_size": sizes(rng, dims)}


def gradient_of(forward):
    def compute(grad_output, input, **arguments):
        input = input.clone().requires_grad_()
        if forward is adaptive_pooling:
            arguments["output_size"] = grad_output.shape[2:]
        return torch.autograd.grad(forward(input, **arguments)[0], input, grad_output)[0]

    return compute


@oracle(["pooling_backward"], gradient_of(pooling_with_indices))
@oracle(["adaptive_pooling_backward"], gradient_of(adaptive_pooling))
def draw_core_backward(name, rng):
    draw, forward = ORACLES[forward_of(name)]
    while True:
        arguments = draw(forward_of(name), rng)
        try:
            out = forward(**arguments)
        except (RuntimeError, ValueError):
            continue
        arguments.pop("output_size", None)
        return {"grad_output": normal(*(out[0] if isinstance(out, tuple) else out).shape), **arguments}
