"""Keeps upsampling whole while AOTAutograd traces.

PyTorch would take it apart into gathers, and its gradient into scatters, whatever the back end asks for.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch._C import DispatchKey
from torch._prims_common import suggest_memory_format

NAMES = ["nearest1d", "nearest2d", "nearest3d", "linear1d", "bilinear2d", "trilinear3d", "bicubic2d"]


def _with_sizes(whole: Any) -> Callable[..., Any]:
    """The overload `vec`, which takes sizes or scales, as a call of the one that takes both."""

    def kernel(x: Any, sizes: list[int] | None, *options: Any) -> Any:
        *align_corners, scales = options
        sizes = sizes or [
            torch.sym_int(size * scale) for size, scale in zip(x.shape[2:], scales, strict=True)
        ]
        return whole(x, sizes, *align_corners, *(scales or ()))

    return kernel


def _empty_result(x: Any, sizes: list[int], *_: Any, **__: Any) -> Any:
    return x.new_empty([*x.shape[:2], *sizes]).to(memory_format=suggest_memory_format(x))


def _empty_gradient(gradient: Any, _sizes: list[int], input_shape: list[int], *_: Any, **__: Any) -> Any:
    return _empty_result(gradient, input_shape[2:])


@contextmanager
def _traced_by(overload: Any, kernels: dict[Any, Callable[..., Any]]) -> Iterator[None]:
    """Replaces an overload's Python kernels. For any other key, the C++ kernel runs."""
    original, overload.py_kernels = overload.py_kernels, kernels
    overload._dispatch_cache.clear()
    try:
        yield
    finally:
        overload.py_kernels = original
        overload._dispatch_cache.clear()


@contextmanager
def whole_upsampling() -> Iterator[None]:
    with ExitStack() as stack:
        for name in NAMES:
            forward, backward = (getattr(torch.ops.aten, f"upsample_{name}{it}") for it in ("", "_backward"))
            above_autograd = (DispatchKey.Autograd, DispatchKey.CompositeImplicitAutograd)
            stack.enter_context(
                _traced_by(forward.vec, dict.fromkeys(above_autograd, _with_sizes(forward.default)))
            )
            # The C++ kernels for shapes take no symbolic sizes.
            stack.enter_context(_traced_by(forward.default, {DispatchKey.Meta: _empty_result}))
            stack.enter_context(_traced_by(backward.default, {DispatchKey.Meta: _empty_gradient}))
        yield
