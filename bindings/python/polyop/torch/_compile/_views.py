"""ATen's views, as views of placeholders."""

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

import torch

from ..._native import Placeholder

aten = torch.ops.aten


def transpose(x: Placeholder, first: int, second: int) -> Placeholder:
    order = list(range(len(x.shape)))
    if order:
        order[first], order[second] = order[second], order[first]
    return x.permute(order)


def expand(x: Placeholder, size: Sequence[int], implicit: bool = False) -> Placeholder:
    own = [1] * (len(size) - len(x.shape)) + list(x.shape)
    return x.broadcast_to([old if new == -1 else new for old, new in zip(own, size, strict=True)])


def squeeze(x: Placeholder, dims: int | Sequence[int] | None = None) -> Placeholder:
    rank = len(x.shape)
    listed = range(rank) if dims is None else [dims] if isinstance(dims, int) else dims
    named = {dim % max(rank, 1) for dim in listed}
    return x.reshape([size for dim, size in enumerate(x.shape) if size != 1 or dim not in named])


def sliced(
    x: Placeholder, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Placeholder:
    first, stop, _ = slice(start, end, step).indices(x.shape[dim])
    return x.slice(dim, first, max(first, stop), step)


def split_with_sizes(x: Placeholder, sizes: Sequence[int], dim: int = 0) -> list[Placeholder]:
    return [x.slice(dim, end - size, end) for size, end in zip(sizes, accumulate(sizes), strict=True)]


def split(x: Placeholder, size: int, dim: int = 0) -> list[Placeholder]:
    return [sliced(x, dim, start, start + size) for start in range(0, max(x.shape[dim], 1), max(size, 1))]


VIEWS: dict[Any, Callable[..., Any]] = {
    aten.view.default: Placeholder.reshape,
    aten._unsafe_view.default: Placeholder.reshape,
    aten.alias.default: lambda x: x,
    aten.detach.default: lambda x: x,
    # Only where it changes nothing, which `is_free` checks.
    aten.as_strided.default: lambda x, *_: x,
    aten.permute.default: Placeholder.permute,
    aten.transpose.int: transpose,
    aten.t.default: lambda x: transpose(x, 0, -1),
    aten.expand.default: expand,
    aten.unsqueeze.default: Placeholder.unsqueeze,
    aten.squeeze.default: squeeze,
    aten.squeeze.dim: squeeze,
    aten.squeeze.dims: squeeze,
    aten.slice.Tensor: sliced,
    aten.select.int: Placeholder.select,
    aten.split.Tensor: split,
    aten.unsafe_split.Tensor: split,
    aten.split_with_sizes.default: split_with_sizes,
    aten.unbind.int: lambda x, dim=0: [x.select(dim, index) for index in range(x.shape[dim])],
}
