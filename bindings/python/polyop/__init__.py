"""Deep-learning operators, forward and backward, on any array with DLPack or the buffer protocol.

The operators are in `polyop.ops`. Those that PyTorch has take the arguments of `torch.ops.aten`.
"""

from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple

from . import _native, _streams, ops
from ._errors import Error, Unsupported
from ._native import (
    Graph,
    GraphInstance,
    Instance,
    Placeholder,
    Tensor,
    constant,
    devices,
    from_dlpack,
    make,
    num_threads,
    set_num_threads,
    set_winograd,
    synchronize,
    tensor,
)
from ._streams import cuda_stream

if TYPE_CHECKING:
    from . import torch as torch
else:

    def __getattr__(name: str) -> object:
        """Imports `polyop.torch` at its first use, since it imports PyTorch."""
        if name != "torch":
            raise AttributeError(f"module 'polyop' has no attribute {name!r}")
        return import_module(".torch", __name__)


__version__: str = _native.VERSION
__all__ = [
    "CacheInfo",
    "Error",
    "Graph",
    "GraphInstance",
    "Instance",
    "Placeholder",
    "Tensor",
    "Unsupported",
    "cache_info",
    "clear_cache",
    "constant",
    "cuda_stream",
    "devices",
    "from_dlpack",
    "make",
    "num_threads",
    "ops",
    "set_num_threads",
    "set_winograd",
    "synchronize",
    "tensor",
]


class CacheInfo(NamedTuple):
    """The state of the cache of instances."""

    hits: int
    misses: int
    entries: int
    bytes: int
    max_entries: int
    max_bytes: int


def cache_info() -> CacheInfo:
    """The state of the cache of instances."""
    return CacheInfo(**_native.cache_info())


def clear_cache() -> None:
    """Empties the cache of instances, and frees the workspaces of this thread and of CUDA's streams."""
    _streams.clear_cache()
    _native.clear_cache()
