"""Times one library, in a process of its own so that no other pool spins beside it.

Its arguments are the contender, the number of threads and the seconds of a timing. It answers each line of
the problem notation with its microseconds, in JSON.
"""

import json
import os
import sys
import timeit
from collections.abc import Callable, Iterator
from contextlib import suppress
from statistics import median
from typing import Any

import torch

from . import onednn_between, onednn_products
from .layer import MATRIX_PRODUCTS, Layer, first_result
from .onednn import BLOCKED, Declined, OneDnn
from .onnx_nodes import node_of

# Each gives the ways in which its library can run a layer. The fastest counts.
Ways = Iterator[Callable[[], object]]


def microseconds(call: Callable[[], object], seconds: float) -> float:
    first = min(timeit.repeat(call, number=1, repeat=3))
    batch = max(1, int(20e-6 / first))
    samples = timeit.repeat(call, number=batch, repeat=max(3, int(seconds / first / batch)))
    return median(samples) / batch * 1e6


def pytorch(layer: Layer, _threads: int) -> Ways:
    yield layer.in_pytorch()


def polyop(layer: Layer, threads: int) -> Ways:
    import polyop

    def wrapped(name: str, value: Any) -> Any:
        if isinstance(value, list):
            return [wrapped(name, it) for it in value]
        wrap = polyop.constant if name in layer.constants else polyop.from_dlpack
        return wrap(value) if torch.is_tensor(value) else value

    polyop.set_num_threads(threads)
    operator = getattr(polyop.ops, layer.name)
    ordered, named = layer.call({name: wrapped(name, it) for name, it in layer.arguments.items()})
    out = operator(*ordered, **named)
    yield lambda: operator(*ordered, **named, out=out)
    # An optimizer has no result, and PyTorch's dropout has other random numbers.
    if out is None or layer.name == "dropout":
        return
    # Afterwards, or it would take the tensors out of the cache.
    ours, theirs = torch.from_dlpack(first_result(out)), first_result(layer.in_pytorch()())
    bound = max(1e-4, 2 * torch.finfo(theirs.dtype if theirs.is_floating_point() else torch.float32).eps)

    def agrees(wanted: Any) -> bool:
        return bool((ours.double() - wanted.double()).norm() <= bound * wanted.double().norm())

    if not agrees(theirs):
        # Some of PyTorch's own long sums are less exact than that, so its result in f64 decides.
        for name, it in layer.arguments.items():
            layer.arguments[name] = it.double() if torch.is_tensor(it) and it.is_floating_point() else it
        assert agrees(first_result(layer.in_pytorch()())), "the result is not PyTorch's"


def onednn(layer: Layer, _threads: int) -> Ways:
    x, library = layer.input, OneDnn(os.environ["DNNL_LIBRARY"])
    if layer.name in onednn_between.ALGORITHMS:
        with suppress(Declined):
            yield onednn_between.prepare(library, layer)
        return
    if x is None or layer.name.startswith("cross_entropy") or layer.is_adaptive_but_not_global():
        return
    # Apart from matrices, it takes only the two dense layouts.
    if not (layer.name in MATRIX_PRODUCTS or x.is_contiguous() or x.movedim(1, -1).is_contiguous()):
        return
    if layer.is_product:
        for chooses in (False, True):
            with suppress(Declined):
                yield onednn_products.prepare(library, layer, chooses)
        return
    # A CPU has kernels for one size of block. For the other, oneDNN takes seconds in its reference code.
    wide = torch.backends.cpu.get_cpu_capability() == "AVX512"
    can_block = layer.input.dim() in BLOCKED and any(it in layer.name for it in ("pool", "batch", "lrn"))
    blocked = BLOCKED[layer.input.dim()][wide] if can_block else None
    for tag in {None, blocked if layer.input.is_contiguous() else None}:
        with suppress(Declined):
            yield library.prepare(layer, tag)


def onnx_runtime(layer: Layer, threads: int) -> Ways:
    import onnxruntime
    from onnx import helper, numpy_helper

    x = layer.input
    trains = layer.arguments.get("training") or layer.name.endswith("backward")
    if (
        trains
        or x is None
        or x.dtype != torch.float32
        or not x.is_contiguous()
        or not (node := node_of(layer))
    ):
        return
    names = [
        "x" if it is x else "" if it is None else f"constant{index}" for index, it in enumerate(node.inputs)
    ]
    constants = [
        numpy_helper.from_array(tensor.contiguous().numpy(), name)
        for name, tensor in zip(names, node.inputs, strict=True)
        if name.startswith("constant")
    ]
    results = layer.in_pytorch()()
    results = results[: 1 + (node.kind == "TopK")] if isinstance(results, tuple) else [results]
    outputs = {f"y{index}": it.contiguous().numpy() for index, it in enumerate(results)}
    inputs, *described = (
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(it.dtype), it.shape)
        for name, it in ({"x": x.numpy()} | outputs).items()
    )
    nodes = [helper.make_node(node.kind, names, list(outputs), **node.attributes)]
    model = helper.make_model_gen_version(
        helper.make_graph(nodes, node.kind, [inputs], described, constants),
        opset_imports=[helper.make_opsetid("", 23 if node.kind.startswith("RMS") else 21)],
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    bound = session.io_binding()
    bound.bind_cpu_input("x", x.numpy())
    for name, y in outputs.items():
        bound.bind_output(name, "cpu", 0, y.dtype, y.shape, y.ctypes.data)
    yield lambda: session.run_with_iobinding(bound)


CONTENDERS = {"oneDNN": onednn, "PyTorch": pytorch, "ONNX Runtime": onnx_runtime, "polyop": polyop}

if __name__ == "__main__":
    name, threads, seconds = sys.argv[1], int(sys.argv[2]), float(sys.argv[3])
    # oneDNN may share PyTorch's OpenMP runtime, and so its number of threads.
    torch.set_num_threads(threads if name in ("PyTorch", "oneDNN") else 1)
    for line in sys.stdin:
        times = [microseconds(way, seconds) for way in CONTENDERS[name](Layer(line), threads)]
        print(json.dumps(min(times, default=None)), flush=True)
