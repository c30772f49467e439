"""The table of oracles, and what draws share."""

import polyop
import torch
from polyop.torch._aten import overload_of

aten = torch.ops.aten
ORACLES = {}
# The operators that are compared only in some dtypes.
DTYPES = {}


def overload(name):
    """ATen's overload that has the arguments of polyop's operator of that name."""
    operator = getattr(polyop.ops, name, None) or getattr(polyop.ops, name.strip("_"))
    return overload_of(operator, name)


def oracle(names, compute=None, wide=False, dtypes=None):
    """Registers a draw. `wide` stands for the dtypes f32 and f64.

    Without `compute`, ATen's operator of the same name is the oracle.
    """

    def register(draw):
        for name in names:
            ORACLES[name] = (draw, compute or overload(name))
            DTYPES[name] = [torch.float64, torch.float32] if wide else dtypes
        return draw

    return register


def any_overload(names):
    """Registers a draw whose oracle is whichever overload of ATen's operator takes its arguments."""

    def register(draw):
        for name in names:
            oracle([name], getattr(aten, name))(draw)
        return draw

    return register


def integers(rng, shape, dtypes=(torch.int64, torch.int32, torch.uint8, torch.bool)):
    dtype = rng.choice(dtypes)
    return (
        torch.randint(0, 2, shape).bool() if dtype == torch.bool else torch.randint(-9, 10, shape).to(dtype)
    )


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
