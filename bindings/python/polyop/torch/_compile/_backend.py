"""The function that `torch.compile` finds through polyop's entry point."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._guards import TracingContext

from ..._errors import Error
from .._report import Report
from .._runtime import check_version
from ._partition import partitioned
from ._translations import decompositions
from ._upsampling import whole_upsampling

aten = torch.ops.aten


def _save_results_of_hardtanh(joint: fx.Graph) -> None:
    """Has the gradient of ReLU6 look at its result, which is saved anyway, and not at its input too."""

    def source(node: fx.Node) -> fx.Node:
        return source(node.args[0]) if node.target in (aten.clone.default, aten.detach.default) else node

    forward = joint.find_nodes(op="call_function", target=aten.hardtanh.default)
    results = {(source(node.args[0]), *node.args[1:]): node for node in forward}
    for node in joint.find_nodes(op="call_function", target=aten.hardtanh_backward.default):
        result = results.get((source(node.args[1]), *node.args[2:]))
        if result is not None and result < node:
            node.update_arg(1, result)


def _parameters(module: fx.GraphModule) -> list[fx.Node]:
    """The inputs that are parameters or buffers, and that the graph does not change."""
    metadata, inputs = TracingContext.get().fw_metadata, module.graph.find_nodes(op="placeholder")
    changed = {
        index for index, it in enumerate(metadata.input_info) if it.mutates_data or it.mutates_metadata
    }
    return [inputs[index] for index in metadata.static_input_indices if index not in changed]


class _Compilers:
    """What AOTAutograd calls for one graph of Dynamo's."""

    def __init__(self, freezing: bool, report: Report | None) -> None:
        self.freezing, self.report = freezing, report
        # The forward graph's outputs after these are saved for the backward graph.
        self.visible_outputs: int | None = None

    def partition(self, joint: fx.GraphModule, inputs: Any, **options: Any) -> Any:
        self.visible_outputs = options["num_fwd_outputs"]
        _save_results_of_hardtanh(joint.graph)
        joint.recompile()
        return min_cut_rematerialization_partition(joint, inputs, **options)

    def inference(self, module: fx.GraphModule, _inputs: Any) -> Any:
        frozen = _parameters(module) if self.freezing else []
        return make_boxed_func(partitioned(module, self.report, frozen=frozen))

    def forward(self, module: fx.GraphModule, _inputs: Any) -> Any:
        return make_boxed_func(partitioned(module, self.report, visible_outputs=self.visible_outputs))

    def backward(self, module: fx.GraphModule, _inputs: Any) -> Any:
        return make_boxed_func(partitioned(module, self.report, has_saved_inputs=True))


def backend(
    module: fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: dict[str, Any] | None = None,
) -> Callable[..., Any]:
    """Compiles one graph of Dynamo's. The options are `freezing` and `report`."""
    check_version()
    if mode is not None:
        raise Error(f"mode is {mode!r}, but the back end polyop has no modes", None, "mode")
    options = dict(options or {})
    compilers = _Compilers(bool(options.pop("freezing", False)), options.pop("report", None))
    if options:
        raise Error(f"options has {', '.join(options)}, but takes only freezing and report", None, "options")
    trace = aot_autograd(
        inference_compiler=compilers.inference,
        fw_compiler=compilers.forward,
        bw_compiler=compilers.backward,
        partition_fn=compilers.partition,
        decompositions=decompositions(),
    )
    with whole_upsampling():
        compiled: Callable[..., Any] = trace(module, example_inputs)
    return compiled
