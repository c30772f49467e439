"""The CUDA stream of a call: that of `cuda_stream`, or else PyTorch's current one, or else the default."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from ._errors import Error
from ._native import CudaStream

# By device and address. Each has a workspace, and keeps its stream's owner alive until `clear_cache`.
known: dict[tuple[int, int], CudaStream] = {}
_chosen: ContextVar[tuple[int, object] | None] = ContextVar("polyop.cuda_stream", default=None)


def _address(stream: Any) -> int:
    protocol = getattr(stream, "__cuda_stream__", None)
    address = protocol()[1] if protocol else getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    if not isinstance(address, int) or not 0 <= address < 1 << 64:
        raise Error(f"stream is {stream!r}, but must be a CUDA stream or its address", None, "stream")
    return address


@contextmanager
def cuda_stream(stream: object) -> Iterator[None]:
    """Runs the block's CUDA calls on a stream of PyTorch, CuPy or cuda-python, or at an address."""
    token = _chosen.set((_address(stream), stream))
    try:
        yield
    finally:
        _chosen.reset(token)


def _pytorchs(index: int) -> int:
    torch = sys.modules.get("torch")
    if torch is None or not torch.cuda.is_initialized():
        return 0
    # The public function takes longer than a launch does.
    quick = getattr(torch._C, "_cuda_getCurrentRawStream", None)
    return int(quick(index) if quick else torch.cuda.current_stream(index).cuda_stream)


def current(index: int) -> CudaStream:
    address, owner = _chosen.get() or (_pytorchs(index), None)
    return known.get((index, address)) or known.setdefault(
        (index, address), CudaStream(index, address, owner)
    )
