"""The table of oracles, and what draws share."""

import torch

aten = torch.ops.aten
ORACLES = {}
# The operators that are compared only in f32 and f64.
WIDE = set()


def overload(name):
    """ATen's operator of that name. For arithmetic that of two tensors, and for RNNs the unpacked one."""
    special = dict.fromkeys(["add", "sub", "mul", "div"], "Tensor")
    special |= dict.fromkeys(["lstm", "gru", "rnn_tanh", "rnn_relu"], "input")
    return getattr(getattr(aten, name), special.get(name.removesuffix("_"), "default"))


def oracle(names, compute=None, wide=False):
    """Registers a draw. Without `compute`, ATen's operator of the same name is the oracle."""

    def register(draw):
        for name in names:
            ORACLES[name] = (draw, compute or overload(name))
        WIDE.update(names if wide else [])
        return draw

    return register


def normal(*shape):
    return torch.randn(shape, dtype=torch.float64)


def sizes(rng, count, most=9):
    return [rng.randint(1, most) for _ in range(count)]


def arguments_of(name, options):
    """Those of the options that ATen's operator takes."""
    return {argument.name: options[argument.name] for argument in overload(name)._schema.arguments}


def input_gradient(forward):
    """The gradient of a function of `input`, by autograd."""

    def compute(grad_output, input, **arguments):
        input = input.clone().requires_grad_()
        return torch.autograd.grad(forward(input, **arguments), input, grad_output)[0]

    return compute
