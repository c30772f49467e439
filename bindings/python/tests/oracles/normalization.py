"""Every normalization, LRN among them."""

import math

import torch
from torch.nn import functional

from .pointwise import activate, draw_activation
from .registry import arguments_of, aten, input_gradient, normal, oracle, sizes


def batch_norm(input, weight, bias, running_mean, running_var, training, momentum, eps):
    if not training and (running_mean is None or running_var is None):
        raise RuntimeError("ATen reads the missing statistics, and crashes")
    results = aten.native_batch_norm(input, weight, bias, running_mean, running_var, training, momentum, eps)
    # In inference ATen saves these on CUDA alone.
    return results if training else (results[0], running_mean, (running_var + eps).rsqrt())


@oracle(["native_batch_norm"], batch_norm)
def draw_batch_norm(_, rng):
    shape = [rng.choice([0] + [1, 2, 5] * 9), rng.randint(1, 40), *sizes(rng, rng.randint(0, 3))]
    running = rng.random() < 0.8
    return {
        "input": normal(*shape) * 2 + rng.choice([0, 10]),
        "weight": rng.choice([None, normal(shape[1])]),
        "bias": rng.choice([None, normal(shape[1])]),
        "running_mean": normal(shape[1]) if running else None,
        "running_var": normal(shape[1]).abs() + 0.5 if running ^ (rng.random() < 0.05) else None,
        "training": rng.random() < 0.6,
        "momentum": rng.choice([0.1, 0.0, 1.0]),
        "eps": rng.choice([1e-3, 0.1]),
    }


@oracle(["native_batch_norm_backward"])
def draw_batch_norm_backward(_, rng):
    shape = [rng.randint(2, 5), rng.randint(1, 40), *sizes(rng, rng.randint(0, 3))]
    return {
        "grad_out": normal(*shape),
        "input": normal(*shape) + 1,
        "weight": rng.choice([None, normal(shape[1])]),
        "running_mean": normal(shape[1]),
        "running_var": normal(shape[1]).abs() + 0.5,
        "save_mean": normal(shape[1]),
        "save_invstd": normal(shape[1]).abs() + 0.5,
        "train": rng.random() < 0.6,
        "eps": 1e-3,
        "output_mask": [rng.random() < 0.7 for _ in range(3)],
    }


def layer(rng, kind):
    """The arguments that both cores have, and the shapes of a parameter and of a statistic."""
    groups = rng.randint(1, 4)
    shape = [
        rng.randint(2, 3),
        groups * rng.randint(1, 5),
        rng.randint(3, 20),
        *sizes(rng, rng.randint(0, 2), 4),
    ]
    axis = rng.randint(0, 2)
    parameter = shape[axis:] if kind in ("layer", "rms") else shape[1:2]
    statistic = {"batch": shape[1:2], "instance": shape[:2], "group": [shape[0], groups]}.get(
        kind, shape[:axis]
    )
    arguments = {
        "input": normal(*shape) * 2 + rng.choice([0, 10]),
        "kind": kind,
        "gamma": rng.choice([None, normal(*parameter)]),
        "beta": rng.choice([None, normal(*parameter)]),
        "training": rng.random() < 0.7,
        "epsilon": rng.choice([1e-3, 0.1]),
        "num_groups": groups,
        "normalization_axis": axis - rng.choice([0, len(shape)]),
        "activation": rng.choice(["identity", draw_activation(rng, smooth=True)]),
    }
    return arguments, parameter, statistic


def normalization(
    input,
    kind,
    gamma,
    beta,
    training,
    epsilon,
    num_groups,
    normalization_axis,
    activation,
    moving_mean=None,
    moving_variance=None,
    momentum=0.1,
):
    own, last = training or moving_mean is None, input.shape[normalization_axis:]
    lines = input.flatten(normalization_axis)
    if kind == "batch":
        out = functional.batch_norm(input, moving_mean, moving_variance, gamma, beta, own, momentum, epsilon)
        lines = input.transpose(0, 1).flatten(1)
    elif kind == "instance":
        out = functional.instance_norm(
            input, moving_mean, moving_variance, gamma, beta, own, momentum, epsilon
        )
        lines = input.flatten(2)
    elif kind == "group":
        out = functional.group_norm(input, num_groups, gamma, beta, epsilon)
        lines = input.reshape(len(input), num_groups, -1)
    elif kind == "layer":
        out = functional.layer_norm(input, last, gamma, beta, epsilon)
    else:
        out = functional.rms_norm(input, last, gamma, epsilon) + (0 if beta is None else beta)
    mean = lines.mean(-1) * (kind != "rms")
    variance = (lines - mean[..., None]).square().mean(-1)
    if not own:
        mean, variance = moving_mean.expand_as(mean), moving_variance.expand_as(mean)
    return activate(out, activation), mean, variance


KINDS = ["batch", "instance", "group", "layer", "rms"]


@oracle(["normalization"], normalization)
def draw_normalization(_, rng):
    arguments, parameter, _ = layer(rng, rng.choice(KINDS))
    if arguments["kind"] in KINDS[:2] and rng.random() < 0.7:
        arguments |= {"moving_mean": normal(*parameter), "moving_variance": normal(*parameter).abs() + 0.5}
    return arguments | {"momentum": rng.choice([0.1, 0.0, 1.0])}


def normalization_backward(grad_output, input, gamma, beta, mean, variance, output_mask, **arguments):
    if arguments["kind"] in KINDS[:2] and not arguments["training"]:
        arguments["moving_mean"], arguments["moving_variance"] = (
            it.reshape(-1, input.shape[1])[0] for it in (mean, variance)
        )
    by_rows = arguments["kind"] in KINDS[3:]
    ones = input.new_ones(input.shape[arguments["normalization_axis"] :] if by_rows else input.shape[1])
    leaves = [input, ones if gamma is None else gamma, ones * 0 if beta is None else beta]
    input, gamma, beta = leaves = [it.clone().requires_grad_() for it in leaves]
    gradients = torch.autograd.grad(
        normalization(input, gamma=gamma, beta=beta, **arguments)[0], leaves, grad_output
    )
    return tuple(it if wanted else None for it, wanted in zip(gradients, output_mask, strict=True))


# Autograd knows nothing of rounded statistics, or of a gradient that is rounded before its activation.
@oracle(["normalization_backward"], normalization_backward, wide=True)
def draw_normalization_backward(name, rng):
    arguments = draw_normalization(name, rng)
    if arguments["kind"] in KINDS[:2] and "moving_mean" not in arguments:
        arguments["training"] = True
    _, mean, variance = (it.clone() for it in normalization(**arguments))
    arguments = {key: value for key, value in arguments.items() if not key.startswith("mo")}
    mask = [rng.random() < 0.7 for _ in range(3)]
    return arguments | {
        "grad_output": normal(*arguments["input"].shape),
        "mean": mean,
        "variance": variance,
        "output_mask": mask,
    }


@oracle(["native_layer_norm", "native_group_norm", "rms_norm", "instance_norm"])
@oracle(["native_layer_norm_backward", "native_group_norm_backward"])
def draw_front(name, rng):
    kind = next(kind for kind in KINDS if kind in name)
    core, parameter, statistic = layer(rng, kind)
    shape, backward = core["input"].shape, name.endswith("backward")
    statistic = statistic + [1] * (len(parameter) if kind == "layer" else 0)
    running, is_wrong = rng.random() < 0.7, rng.random() < 0.05 and not backward
    options = {
        "input": core["input"],
        "grad_out": normal(*shape),
        "normalized_shape": [*parameter[:-1], parameter[-1] + is_wrong],
        # ATen's gradients take their shapes from these.
        "weight": normal(*parameter) if backward else core["gamma"],
        "bias": normal(*parameter) if backward else core["beta"],
        "mean": normal(*statistic),
        "rstd": normal(*statistic).abs() + 0.5,
        "running_mean": normal(shape[1]) if running else None,
        "running_var": normal(shape[1]).abs() + 0.5 if running else None,
        "use_input_stats": core["training"],
        "momentum": rng.choice([0.1, 0.0, 1.0]),
        "eps": core["epsilon"],
        "cudnn_enabled": False,
        "N": shape[0],
        "C": shape[1],
        "HxW": math.prod(shape[2:]),
        "group": shape[1] + 1 if is_wrong else core["num_groups"],
        "output_mask": [rng.random() < 0.7 for _ in range(3)],
    }
    return arguments_of(name, options)


def lrn(input, size, alpha, beta, k, within_channel):
    if not within_channel:
        return functional.local_response_norm(input, size, alpha, beta, k)
    dims = input.dim() - 2
    padded = functional.pad(input.square(), [size // 2, (size - 1) // 2] * dims)
    return input * (k + alpha * getattr(functional, f"avg_pool{dims}d")(padded, size, 1)) ** -beta


@oracle(["lrn"], lrn)
@oracle(["lrn_backward"], input_gradient(lrn))
def draw_lrn(name, rng):
    shape = [rng.randint(1, 2), rng.randint(1, 20), *sizes(rng, rng.randint(1, 3), 5)]
    arguments = {
        "input": normal(*shape),
        "size": rng.choice([1, 2, 3, 4, 5] * 4 + [0]),
        "alpha": rng.choice([1e-4, 2.0]),
        "beta": rng.choice([0.75, 0.4, 1.0]),
        "k": rng.choice([1.0, 2.0]),
        "within_channel": rng.random() < 0.4,
    }
    return arguments | ({"grad_output": normal(*shape)} if name == "lrn_backward" else {})


# ATen has the parts of batch norm on CUDA alone, so these are their formulas.
def per_channel(x, like):
    return x.reshape(-1, *[1] * (like.dim() - 2))


def by_channel(x):
    return x.transpose(0, 1).flatten(1)


def stats(input, eps):
    return batch_norm(input, None, None, None, None, True, 0.0, eps)[1:]


def gather_stats(input, mean, invstd, running_mean, running_var, momentum, eps, counts):
    shares, n = counts[:, None].double() / counts.sum(), counts.sum().item()
    joined = (shares * mean).sum(0)
    variance = (shares * (invstd**-2 - eps + (mean - joined) ** 2)).sum(0)
    for running, batch in [(running_mean, joined), (running_var, variance * n / (n - 1))]:
        if running is not None:
            running.lerp_(batch, momentum)
    return joined, (variance + eps).rsqrt()


def elemt(input, weight, bias, mean, invstd, eps):
    return functional.batch_norm(input, mean, invstd**-2, weight, bias, eps=1e-300)


def backward_reduce(grad_out, input, mean, invstd, weight, input_g, weight_g, bias_g):
    plain = by_channel(grad_out).sum(1)
    centered = by_channel(grad_out * (input - per_channel(mean, input))).sum(1)
    sums = zip([plain, centered, centered * invstd, plain], [input_g, input_g, weight_g, bias_g], strict=True)
    return tuple(total if wanted else None for total, wanted in sums)


def backward_elemt(grad_out, input, mean, invstd, weight, sum_dy, sum_dy_xmu, count):
    scale = invstd if weight is None else invstd * weight
    mean, scale, plain, centered = (
        per_channel(it, input) for it in (mean, scale, sum_dy, sum_dy_xmu * invstd**2)
    )
    return (grad_out - (plain + (input - mean) * centered) / count.sum()) * scale


@oracle(["batch_norm_stats"], stats)
@oracle(["batch_norm_gather_stats_with_counts"], gather_stats)
@oracle(["batch_norm_elemt"], elemt)
@oracle(["batch_norm_backward_reduce"], backward_reduce)
@oracle(["batch_norm_backward_elemt"], backward_elemt)
def draw_part(name, rng):
    shape = [rng.randint(2, 5), rng.randint(1, 40), *sizes(rng, rng.randint(0, 3))]
    counts = torch.tensor(
        [rng.choice([0, 1, 7, 60]) for _ in range(rng.randint(0, 3))] + [rng.randint(2, 50)]
    )
    statistics = [len(counts), shape[1]] if "gather" in name else [shape[1]]
    options = {
        "grad_out": normal(*shape),
        "input": normal(*shape) + 1,
        "mean": normal(*statistics),
        "invstd": torch.rand(statistics, dtype=torch.float64) + 0.5,
        "count": counts.int(),
        "counts": counts,
        "momentum": rng.choice([0.1, 0.0, 1.0]),
        "eps": rng.choice([1e-3, 0.1]),
    }
    options |= {key: normal(shape[1]) for key in ("sum_dy", "sum_dy_xmu")}
    optional = ("weight", "bias", "running_mean", "running_var")
    options |= {key: rng.choice([None, normal(shape[1])]) for key in optional}
    options |= {key: rng.random() < 0.7 for key in ("input_g", "weight_g", "bias_g")}
    return arguments_of(name, options)
