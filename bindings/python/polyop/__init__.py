"""Deep-learning operators, forward and backward, on any array with DLPack or the buffer protocol.

The operators are in `polyop.ops`. Those that PyTorch has take the arguments of `torch.ops.aten`.
"""

from typing import NamedTuple

from . import _native, ops
from ._errors import Error, Unsupported
from ._native import (
    Instance,
    Tensor,
    clear_cache,
    constant,
    devices,
    from_dlpack,
    make,
    num_threads,
    set_num_threads,
    tensor,
)

__version__: str = _native.VERSION
__all__ = [
    "CacheInfo",
    "Error",
    "Instance",
    "Tensor",
    "Unsupported",
    "cache_info",
    "clear_cache",
    "constant",
    "devices",
    "from_dlpack",
    "make",
    "num_threads",
    "ops",
    "set_num_threads",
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
    return CacheInfo(*_native.cache_info())
