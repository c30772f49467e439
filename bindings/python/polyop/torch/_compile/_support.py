"""Sorts the nodes of an ATen graph by who can run them."""

import operator
from typing import Any

import torch
from torch import fx

from ... import _native
from ..._errors import Error
from ._metadata import DTYPES, SYMBOLS, Untranslatable, dtype_name, example, hint, shape_of
from ._translations import FACTORIES, Call, record, translation
from ._views import VIEWS

aten = torch.ops.aten

SIZES = {
    aten.sym_size.int: lambda x, dim: x.shape[dim],
    aten.sym_numel.default: lambda x: torch.Size(x.shape).numel(),
}


def _has_same_elements(view: torch.Tensor, base: torch.Tensor) -> bool:
    """Whether the two differ at most in the strides of dimensions of size 1, as after a global pooling."""

    def addressing(it: torch.Tensor) -> list[str]:
        strides = (stride for size, stride in zip(it.shape, it.stride(), strict=True) if str(size) != "1")
        # As text, since comparing symbolic sizes would add guards.
        return list(map(str, (it.dim(), *it.shape, *strides, it.storage_offset())))

    return addressing(view) == addressing(base)


def is_free(node: fx.Node) -> bool:
    """Whether it is a view, a factory or arithmetic on sizes, which its readers can repeat at no cost."""
    if node.op != "call_function":
        return False
    if node.target is operator.getitem:
        return is_free(node.args[0])
    if node.target is aten.as_strided.default:
        return _has_same_elements(example(node), example(node.args[0]))
    if node.target in FACTORIES:
        return bool(example(node).dtype in DTYPES and example(node).layout == torch.strided)
    is_python = not isinstance(node.target, torch._ops.OperatorBase)
    has_numbers = all(isinstance(example(it), SYMBOLS) for it in (node, *node.all_input_nodes))
    return node.target in VIEWS or node.target in SIZES or (is_python and has_numbers)


def device_of(node: fx.Node) -> torch.device:
    """The one device of a node's tensors."""
    values = [*map(example, node.all_input_nodes), example(node)]
    devices = {it.device for it in values if isinstance(it, torch.Tensor)}
    if len(devices) != 1:
        raise Untranslatable("its tensors are not on one device")
    return devices.pop()


def _stand_in(graph: _native.Graph, traced: Any) -> Any:
    if not isinstance(traced, torch.Tensor):
        return hint(traced)
    if traced.layout != torch.strided or traced.is_nested or traced.is_neg():
        raise Untranslatable("a tensor is not a plain strided one")
    return graph.input(shape_of(traced), dtype_name(traced.dtype))


def why_not(node: fx.Node) -> str | None:
    """Why polyop can't run a node, or `None`. It records the node alone, in a graph that is never made."""
    try:
        translation(node.target)
        device = device_of(node)
        # PyTorch calls AMD's GPUs "cuda" too.
        if device.type != "cpu" and (device.type != "cuda" or torch.version.hip):
            return f"polyop does not run on {device}"
        graph, traced = _native.Graph(), example(node)
        args, kwargs = fx.node.map_arg((node.args, node.kwargs), lambda it: _stand_in(graph, example(it)))
        results = record(Call(graph, node), args, kwargs)
        pairs = zip(results, traced, strict=True) if isinstance(traced, list | tuple) else [(results, traced)]
        if any(
            isinstance(ours, _native.Placeholder) and ours.shape != shape_of(theirs) for ours, theirs in pairs
        ):
            return "polyop's result has another shape"
    except Untranslatable as refusal:
        return str(refusal)
    except Error as error:
        return str(error).rpartition(f"{error.operator}: ")[2]
    return None
