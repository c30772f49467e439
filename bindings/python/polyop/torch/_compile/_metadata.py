"""What tracing has noted about a node's value. Symbolic sizes count as those of the traced call."""

from collections.abc import Sequence
from itertools import accumulate
from operator import mul
from typing import Any

import torch
from torch import fx

DTYPES = {
    torch.float32: "f32",
    torch.float64: "f64",
    torch.float16: "f16",
    torch.bfloat16: "bf16",
    torch.int64: "i64",
    torch.int32: "i32",
    torch.int8: "i8",
    torch.uint8: "u8",
    torch.bool: "bool",
}

SYMBOLS = (torch.SymInt, torch.SymFloat, torch.SymBool)


class Untranslatable(Exception):
    """Why a node stays with PyTorch."""


def example(node: fx.Node) -> Any:
    """A fake tensor, a symbolic number, or a list of them."""
    return node.meta.get("val")


def hint(number: Any) -> Any:
    """The value that a number had while it was traced. Unlike `int`, this adds no guard."""
    if not isinstance(number, SYMBOLS):
        return number
    if number.node.hint is None:
        raise Untranslatable("a size depends on the data")
    return number.node.hint


def shape_of(tensor: torch.Tensor) -> tuple[int, ...]:
    return tuple(map(hint, tensor.shape))


def dtype_name(dtype: torch.dtype) -> str:
    if dtype not in DTYPES:
        raise Untranslatable(f"polyop has no {dtype}")
    return DTYPES[dtype]


def is_dense(traced: Any) -> bool:
    """Whether it is a tensor whose elements fill their memory, in any order of the dimensions."""
    if not isinstance(traced, torch.Tensor) or traced.layout != torch.strided:
        return False
    try:
        dims = sorted(
            (hint(stride), size)
            for size, stride in zip(shape_of(traced), traced.stride(), strict=True)
            if size > 1
        )
    except Untranslatable:
        return False
    return [stride for stride, _ in dims] == list(accumulate((size for _, size in dims), mul, initial=1))[:-1]


def strides_like(traced: torch.Tensor, shape: Sequence[int]) -> tuple[int, ...]:
    """The strides that PyTorch gives a dense tensor of `shape`, which was `traced` with other sizes."""
    strides = list(map(hint, traced.stride()))
    if shape_of(traced) != tuple(shape):
        stride = 1
        for dim in sorted(reversed(range(len(shape))), key=strides.copy().__getitem__):
            strides[dim], stride = stride, stride * max(shape[dim], 1)
    return tuple(strides)
