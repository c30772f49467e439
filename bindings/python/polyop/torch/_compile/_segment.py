"""A part of an ATen graph that polyop runs. It is made anew for each size of its inputs."""

import operator
import weakref
from collections import OrderedDict
from collections.abc import Hashable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import torch
from torch import fx
from torch.utils.weak import WeakIdKeyDictionary

from ... import _native
from .._report import Report
from .._runtime import openmp
from ._metadata import DTYPES, example, strides_like
from ._support import SIZES
from ._translations import Call, record
from ._views import VIEWS

# A segment keeps the graphs for so many sizes, and drops the least recently used.
MAX_GRAPHS = 16

_constants = WeakIdKeyDictionary()


def _constant(tensor: torch.Tensor) -> _native.Tensor:
    """One copy of a weight for all graphs, which thereby share its folded and packed forms."""
    known: _native.Tensor | None = _constants.get(tensor)
    # A model may be compiled again after its weights have changed.
    if known is None or known.dtype != DTYPES[tensor.dtype] or not _has_values(known, tensor):
        known = _constants[tensor] = _native.constant(tensor)
    return known


def _has_values(constant: _native.Tensor, tensor: torch.Tensor) -> bool:
    values = torch.from_dlpack(constant)
    return bool(values.device == tensor.device and torch.equal(values, tensor))


class Output(NamedTuple):
    node: fx.Node
    keeps_strides: bool
    """Whether it must have PyTorch's strides. Otherwise polyop chooses."""


class _Made(NamedTuple):
    instance: _native.GraphInstance
    outputs: Sequence[tuple[Sequence[int], Sequence[int], torch.dtype]]
    """The shape, the strides and the dtype of each."""
    watchers: list[weakref.ref[torch.Tensor]]
    """They drop the graph when one of its weights dies, before another tensor can have that `id`."""


def _evaluate(graph: _native.Graph, node: fx.Node, values: dict[fx.Node, Any]) -> Any:
    args, kwargs = fx.node.map_arg((node.args, node.kwargs), values.__getitem__)
    plain: Any = VIEWS.get(node.target) or SIZES.get(node.target)
    if plain or node.target is operator.getitem or not isinstance(node.target, torch._ops.OpOverload):
        return (plain or node.target)(*args, **kwargs)
    return record(Call(graph, node), args, kwargs)


class Segment:
    """`nodes` in their order, which read `inputs` at each call and `weights` as constants."""

    def __init__(
        self,
        nodes: list[fx.Node],
        inputs: list[fx.Node],
        weights: list[fx.Node],
        outputs: list[Output],
        device: torch.device,
        report: Report | None,
    ) -> None:
        self.nodes, self.inputs, self.weights, self.outputs = nodes, inputs, weights, outputs
        self.device, self.report = device, report
        self.made: OrderedDict[Hashable, _Made] = OrderedDict()

    def run(self, inputs: list[Any], weights: list[torch.Tensor]) -> list[torch.Tensor]:
        # Dynamo uses one compiled function for all models of a class, so the weights are part of the key.
        sizes = [(it.shape, it.stride()) if isinstance(it, torch.Tensor) else it for it in inputs]
        key = (*sizes, *map(id, weights))
        # Taking the entry out and putting it back moves it to the end, whatever other threads do.
        known = self.made.pop(key, None)
        made = self.made[key] = known or self._make(key, inputs, weights)
        while len(self.made) > MAX_GRAPHS:
            with suppress(KeyError):
                self.made.popitem(last=False)

        device = self.device
        out = [
            torch.empty_strided(shape, strides, dtype=dtype, device=device)
            for shape, strides, dtype in made.outputs
        ]
        threads = openmp(torch.get_num_threads()) if device.type == "cpu" else None
        made.instance._call_on(threads, [it for it in inputs if isinstance(it, torch.Tensor)], out)
        return out

    def _make(self, key: Hashable, inputs: list[Any], weights: list[torch.Tensor]) -> _Made:
        graph = _native.Graph(str(self.device))
        values = {node: graph.constant(_constant(it)) for node, it in zip(self.weights, weights, strict=True)}
        for node, it in zip(self.inputs, inputs, strict=True):
            values[node] = (
                graph.input(it.shape, DTYPES[it.dtype], it.stride()) if isinstance(it, torch.Tensor) else it
            )
        for node in self.nodes:
            values[node] = _evaluate(graph, node, values)

        required = [
            strides_like(example(node), values[node].shape) if keeps else None for node, keeps in self.outputs
        ]
        for output, strides in zip(self.outputs, required, strict=True):
            graph.output(values[output.node], strides)
        instance = graph.make()
        if self.report is not None:
            self.report.graphs.append(instance)

        described = zip(instance.outputs, required, self.outputs, strict=True)
        outputs = [
            (shape, strides or chosen, example(it.node).dtype)
            for (shape, chosen, _), strides, it in described
        ]
        made = self.made
        return _Made(instance, outputs, [weakref.ref(it, lambda _: made.pop(key, None)) for it in weights])
