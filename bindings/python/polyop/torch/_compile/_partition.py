"""Cuts an ATen graph into segments for polyop, and the nodes that PyTorch runs between them.

Free nodes, such as views, belong to no segment: each side repeats those that it reads. So no view is ever
copied out of a segment, and an output that is a view is one in PyTorch too.
"""

import operator
from collections.abc import Callable, Collection, Iterable
from typing import Any

import torch
from torch import fx

from .._report import Report
from ._metadata import example, is_dense, strides_like
from ._segment import Output, Segment
from ._support import device_of, is_free, why_not
from ._translations import aten

# These take any strides. `view` does not, nor does an operator that polyop knows nothing about.
ANY_STRIDES = (
    aten.t.default,
    aten.transpose.int,
    aten.permute.default,
    aten.detach.default,
    aten.alias.default,
)


def _with_free_sources(nodes: Iterable[fx.Node], free: Collection[fx.Node]) -> set[fx.Node]:
    """`nodes`, and all that they read through free nodes, up to the first nodes that are not free."""
    found, pending = set(), list(nodes)
    while pending:
        if (node := pending.pop()) not in found:
            found.add(node)
            pending += node.all_input_nodes if node in free else []
    return found


def _read_by(nodes: Iterable[fx.Node], free: Collection[fx.Node]) -> set[fx.Node]:
    return _with_free_sources((source for node in nodes for source in node.all_input_nodes), free)


def _schedule(graph: fx.Graph, free: Collection[fx.Node], report: Report) -> list[fx.Node | list[fx.Node]]:
    """PyTorch's nodes and polyop's segments, in the order in which they run.

    A node of PyTorch's ends the open segment only if it reads from it, and otherwise runs before it.
    """
    steps: list[fx.Node | list[fx.Node]] = []
    segment: list[fx.Node] = []
    homes: dict[fx.Node, list[fx.Node]] = {}
    for node in graph.nodes:
        if node in free:
            continue
        if node.target is operator.getitem and node.args[0] in homes:
            homes[node] = homes[node.args[0]]
            homes[node].append(node)
            continue
        is_ours = False
        if node.op == "call_function" and node.target is not operator.getitem:
            name = getattr(node.target, "overloadpacket", node.target).__name__
            if is_ours := (why := why_not(node)) is None:
                report.served[name] += 1
            else:
                report.passed[name, str(why)] += 1
        if is_ours:
            must_close = bool(segment) and device_of(segment[0]) != device_of(node)
        else:
            has_effects = node.op == "output" or getattr(
                getattr(node.target, "_schema", None), "is_mutable", False
            )
            must_close = has_effects or any(homes.get(it) is segment for it in _read_by([node], free))
        if must_close and segment:
            steps.append(segment)
            segment = []
        if is_ours:
            homes[node] = segment
            segment.append(node)
        else:
            steps.append(node)
    return steps


def _restrider(traced: torch.Tensor) -> Callable[[torch.Tensor], torch.Tensor]:
    def with_traced_strides(tensor: torch.Tensor) -> torch.Tensor:
        """Undoes the layout that polyop chose for a saved tensor."""
        strides = strides_like(traced, tensor.shape)
        return (
            tensor
            if tensor.stride() == strides
            else tensor.new_empty_strided(tensor.shape, strides).copy_(tensor)
        )

    return with_traced_strides


def partitioned(
    module: fx.GraphModule,
    report: Report | None,
    *,
    frozen: Collection[fx.Node] = (),
    visible_outputs: int | None = None,
    has_saved_inputs: bool = False,
) -> Callable[..., Any]:
    """A function that computes what `module` does.

    The inputs that are `frozen` become constants. Outputs after the first `visible_outputs` are only saved
    for a backward graph, so polyop chooses their layouts, and that graph `has_saved_inputs` in any layout.
    """
    module.graph.eliminate_dead_code()
    positions = {node: position for position, node in enumerate(module.graph.nodes)}
    free = set(filter(is_free, positions))
    steps = _schedule(module.graph, free, report or Report())
    segments = [step for step in steps if isinstance(step, list)]
    *theirs, output = [step for step in steps if not isinstance(step, list)]
    constants = {*frozen, *module.graph.find_nodes(op="get_attr")}

    # What leaves a segment keeps PyTorch's strides wherever PyTorch or the caller could notice.
    outputs = [it for it in output.args[0] if isinstance(it, fx.Node)]
    visible = [it for it in output.args[0][:visible_outputs] if isinstance(it, fx.Node)]
    in_pytorch = _read_by(theirs, free) | _with_free_sources(outputs, free)
    strict_views = [it for it in in_pytorch & free if it.target not in ANY_STRIDES]
    keeps_strides = _read_by([*theirs, *strict_views], free) | _with_free_sources(visible, free)
    needed = in_pytorch.union(*(_read_by(segment, free).difference(segment) for segment in segments))

    outer = fx.Graph()
    values: dict[fx.Node, fx.Node] = {}

    def add_sources(nodes: Iterable[fx.Node]) -> None:
        for node in sorted(_read_by(nodes, free).difference(values), key=positions.__getitem__):
            values[node] = outer.node_copy(node, values.__getitem__)

    for step in steps:
        if not isinstance(step, list):
            add_sources([step])
            values[step] = outer.node_copy(step, values.__getitem__)
            if (
                has_saved_inputs
                and step.op == "placeholder"
                and step in keeps_strides
                and is_dense(example(step))
            ):
                values[step] = outer.call_function(_restrider(example(step)), (values[step],))
            continue
        members = sorted(_read_by(step, free).union(step), key=positions.__getitem__)
        own = free.intersection(members).union(step)
        inputs = [it for it in members if it not in own and it not in constants]
        weights = [it for it in members if it in constants]
        results = [Output(it, it in keeps_strides) for it in step if it in needed]
        segment = Segment(
            [it for it in members if it in own], inputs, weights, results, device_of(step[0]), report
        )
        call = outer.call_function(
            segment.run, tuple([values[it] for it in group] for group in (inputs, weights))
        )
        for index, result in enumerate(results):
            values[result.node] = outer.call_function(operator.getitem, (call, index))
    forward: Callable[..., Any] = fx.GraphModule(module, outer).forward
    return forward
