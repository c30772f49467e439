"""Times the 8-bit layers of ResNet-50, MobileNetV2 and BERT beside ONNX Runtime's, and compares results.

Activations are u8 and channels-last, and weights are constant i8 with a scale for each filter. That is ONNX
Runtime's quickest form. Its graph has a transposition on each side, which cancel those that it adds itself.
"""

import statistics
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import onnxruntime
import polyop
import timm
import torch
from onnx import TensorProto, helper, numpy_helper

ROUNDS, SECONDS = 3, 0.04
Call = Callable[[], Any]


class Layer(NamedTuple):
    """A convolution of one image, or without a stride a matrix product."""

    input: tuple[int, ...]
    weight: tuple[int, ...]
    stride: int = 0
    padding: int = 0
    groups: int = 1


def convolutions(name: str) -> list[Layer]:
    """The distinct convolutions of a model."""
    model, layers = timm.create_model(name).eval(), []

    def note(conv: Any, inputs: Any) -> None:
        shapes = tuple(inputs[0].shape), tuple(conv.weight.shape)
        layers.append(Layer(*shapes, conv.stride[0], conv.padding[0], conv.groups))

    for module in model.modules():
        if isinstance(module, torch.nn.Conv2d):
            module.register_forward_pre_hook(note)
    with torch.no_grad():
        model(torch.zeros(1, 3, 224, 224))
    return list(dict.fromkeys(layers))


def tensors(layer: Layer) -> dict[str, Any]:
    """The arguments in ONNX's order. Weights have 7 bits, since ONNX Runtime saturates on AVX2 with more."""
    random, filters = np.random.default_rng(0), layer.weight[0 if layer.stride else -1]
    x = random.integers(0, 256, layer.input, np.uint8)
    spread = np.sqrt(np.prod(layer.weight) / filters)
    arguments = {
        "x": np.ascontiguousarray(x.transpose(0, 2, 3, 1)) if layer.stride else x,
        "x_scale": np.array(0.02, np.float32),
        "x_zero": np.array(120, np.uint8),
        "w": random.integers(-64, 64, layer.weight, np.int8),
        "w_scale": random.uniform(0.005, 0.02, filters).astype(np.float32),
        "w_zero": np.zeros(filters, np.int8),
        "y_scale": np.array(0.02 * spread, np.float32),
        "y_zero": np.array(128, np.uint8),
    }
    return arguments | ({"bias": random.integers(-999, 999, filters, np.int32)} if layer.stride else {})


def on_onnx_runtime(layer: Layer, given: dict[str, Any]) -> tuple[Call, Any]:
    x, *_ = given.values()
    nodes = [helper.make_node("QLinearMatMul", list(given), ["y"])]
    if layer.stride:
        windows = {"strides": [layer.stride] * 2, "pads": [layer.padding] * 4, "group": layer.groups}
        nodes = [
            helper.make_node("Transpose", ["x"], ["nchw"], perm=[0, 3, 1, 2]),
            helper.make_node("QLinearConv", ["nchw", *list(given)[1:]], ["result"], **windows),
            helper.make_node("Transpose", ["result"], ["y"], perm=[0, 2, 3, 1]),
        ]
    ends = [
        [helper.make_tensor_value_info(name, TensorProto.UINT8, shape)]
        for name, shape in (("x", x.shape), ("y", None))
    ]
    constants = [numpy_helper.from_array(value, name) for name, value in given.items() if name != "x"]
    graph = helper.make_graph(nodes, "layer", *ends, constants)
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = polyop.num_threads()
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    (y,), binding = session.run(None, {"x": x}), session.io_binding()
    binding.bind_cpu_input("x", x)
    binding.bind_output("y", "cpu", 0, np.uint8, y.shape, y.ctypes.data)
    return lambda: session.run_with_iobinding(binding), y


def on_polyop(layer: Layer, given: dict[str, Any]) -> tuple[Call, Any]:
    x, *others = given.values()
    constants = [polyop.constant(it) for it in others]
    operator: Any = polyop.ops.qlinear_conv if layer.stride else polyop.ops.qlinear_matmul
    windows = [layer.stride, layer.padding, layer.padding, 1, layer.groups] if layer.stride else []
    arguments = [polyop.from_dlpack(x.transpose(0, 3, 1, 2) if layer.stride else x), *constants, *windows]
    out = operator(*arguments)
    y = np.from_dlpack(out)
    return lambda: operator(*arguments, out=out), y.transpose(0, 2, 3, 1) if layer.stride else y


def microseconds(call: Call) -> float:
    times, end = [], time.perf_counter() + SECONDS
    while (start := time.perf_counter()) < end:
        call()
        times.append(time.perf_counter() - start)
    return 1e6 * statistics.median(times)


def race(layer: Layer) -> tuple[float, float]:
    """Each one's best median. ONNX Runtime is closed before polyop starts, or its threads would spin."""
    given, times, results = tensors(layer), defaultdict(list), {}
    for contender in [on_onnx_runtime, on_polyop] * ROUNDS:
        call, results[contender] = contender(layer, given)
        times[contender].append(microseconds(call))
        del call
    assert np.array_equal(results[on_polyop], results[on_onnx_runtime]), layer
    return min(times[on_onnx_runtime]), min(times[on_polyop])


def main() -> None:
    products = [(768, 768), (768, 3072), (3072, 768)]
    models = {
        "ResNet-50": convolutions("resnet50"),
        "MobileNetV2": convolutions("mobilenetv2_100"),
        "BERT": [Layer((tokens, k), (k, n)) for tokens in (128, 384) for k, n in products],
    }
    print(f"{'input, weight, stride':50}{'ONNX Runtime':>14}{'polyop':>10}  (µs)")
    for name, layers in models.items():
        ratios = []
        for layer in layers:
            theirs, ours = race(layer)
            ratios.append(theirs / ours)
            print(f"{layer[:3]!s:50}{theirs:14.1f}{ours:10.1f}{ratios[-1]:7.2f}×", flush=True)
        print(
            f"{name}: {statistics.geometric_mean(ratios):.2f}× over {len(ratios)} layers, "
            f"least {min(ratios):.2f}×"
        )


if __name__ == "__main__":
    main()
