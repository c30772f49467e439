"""oneDNN's convolutions and inner products. Constant weights are in its own format beforehand."""

from collections.abc import Callable
from ctypes import c_void_p
from typing import Any

from .layer import Layer
from .onednn import (
    DESTINATION,
    DIFF_DESTINATION,
    DIFF_SOURCE,
    INFERENCE,
    SOURCE,
    TRAINING,
    Described,
    OneDnn,
    dims,
)

ANY, DIRECT, DIRECT_TRANSPOSED = 1, 1, 0xA
WEIGHTS, BIAS, DIFF_WEIGHTS, DIFF_BIAS = 33, 41, 161, 169
READ = {SOURCE: "x", WEIGHTS: "w", BIAS: "b", DIFF_DESTINATION: "y"}
WRITTEN = {DESTINATION: "y", DIFF_SOURCE: "x", DIFF_WEIGHTS: "w", DIFF_BIAS: "b"}


def _primitives(library: OneDnn, layer: Layer, own: dict[str, c_void_p]) -> list[c_void_p]:
    def create(name: str, *arguments: Any) -> c_void_p:
        return library.create(f"{name}_primitive_desc_create", library.engine, *arguments, None)

    x, w, b, y = (own[it] for it in "xwby")
    if layer.name == "linear":
        return [create("inner_product_forward", INFERENCE, x, w, b, y)]
    _, strides, padding = layer.windows()
    windows = [dims(it) for it in (strides, [], padding, padding)]
    if layer.arguments["transposed"]:
        return [create("deconvolution_forward", INFERENCE, DIRECT_TRANSPOSED, x, w, b, y, *windows)]
    if layer.name == "convolution":
        return [create("convolution_forward", INFERENCE, DIRECT, x, w, b, y, *windows)]
    forward = create("convolution_forward", TRAINING, DIRECT, x, w, b, y, *windows)
    return [
        create("convolution_backward_data", DIRECT, x, w, y, *windows, forward),
        create("convolution_backward_weights", DIRECT, x, w, b, y, *windows, forward),
    ]


def prepare(library: OneDnn, layer: Layer, chooses: bool) -> Callable[[], object]:
    """In the caller's layout, or in the one that oneDNN `chooses`, with the reorders on the clock."""
    x, weight, output = layer.input, layer.arguments["weight"], layer.output_shape()
    groups = layer.arguments.get("groups", 1)
    weight = weight.transpose(0, 1).contiguous() if layer.arguments.get("transposed") else weight
    weight = weight.unflatten(0, (groups, -1)) if groups > 1 else weight
    tensors = {"x": (x, x.shape), "w": (weight, weight.shape), "b": (weight, output[1:2]), "y": (x, output)}
    callers = {key: library.describe(*it, None) for key, it in tensors.items()}
    free = {key: library.describe(*tensors[key], ANY) for key in ("xwy" if chooses else "w")}

    before: list[tuple[Any, ...]] = []
    shared: dict[int, Described] = {}
    steps, after = [], []
    for primitive in _primitives(library, layer, callers | free):
        memories = {}
        for role, key in (READ | WRITTEN).items():
            if not (wanted := library.wanted(primitive, role)):
                continue
            if role in shared and library.are_equal(shared[role][0], wanted):
                memories[role] = shared[role][1]
                continue
            shared[role] = ours = wanted, library.memory(wanted, x.dtype)
            memories[role] = ours[1]
            is_constant = role == WEIGHTS and not layer.name.endswith("backward")
            if not is_constant and not library.are_equal(callers[key], wanted):
                theirs = callers[key], library.memory(callers[key], x.dtype)
                if role in READ:
                    before.append(library.reorder(theirs, ours))
                else:
                    after.append(library.reorder(ours, theirs))
        steps.append(library.step(primitive, memories))
    everything = before + steps + after
    return lambda: library.execute(everything)
