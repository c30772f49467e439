"""A line of the workloads as a call of an ATen operator on random tensors."""

from collections.abc import Callable
from functools import cache
from math import prod
from typing import Any

import torch

from . import training

DTYPES = {"f32": torch.float32, "bf16": torch.bfloat16, "f16": torch.float16, "i64": torch.int64}
FLAGS = {"true": True, "false": False}
MATRIX_PRODUCTS = ("mm", "addmm", "bmm")


@cache
def _noise() -> Any:
    return torch.randn(1_000_003, generator=torch.Generator().manual_seed(0))


def values(count: int, dtype: Any) -> Any:
    """Normal numbers that repeat, since drawing them all would take longer than the timing does."""
    start = int(torch.randint(1000, []))
    some = _noise()[start : start + count].to(dtype)
    return some.repeat(-(-count // max(1, len(some))))[:count]


def _tensor(text: str) -> Any:
    dtype, sizes, *flags = text.split(":")
    shape = [] if sizes == "scalar" else [int(size) for size in sizes.split("x")]
    if dtype == "bool":
        return values(prod(shape), torch.float32).view(shape) > 0
    if flags and flags[0][0].isdigit():
        strides = [int(stride) for stride in flags[0].split(",")]
        reach = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
        return values(reach, DTYPES[dtype]).as_strided(shape, strides)
    flat = values(prod(shape), DTYPES[dtype])
    if "channels_last" in flags:
        return flat.view(shape[0], *shape[2:], shape[1]).movedim(-1, 1)
    return flat.view(shape)


def _value(kind: str, text: str) -> Any:
    if "Tensor" in kind:
        return [_tensor(it) for it in text.split("+")] if "List" in kind else _tensor(text)
    if kind == "str" or text in DTYPES:
        return DTYPES.get(text, text)
    items = [FLAGS.get(item, item) for item in text.split(",")]
    convert = bool if "bool" in kind else int if "int" in kind else float
    return [convert(item) for item in items] if "List" in kind else convert(items[0])


def _undeclared_value(text: str) -> Any:
    """An argument of an operator that has no schema in ATen."""
    if ":" in text:
        return _value("List[Tensor]" if "+" in text else "Tensor", text)
    return FLAGS[text] if text in FLAGS else float(text)


def _parameters(packet: Any, texts: dict[str, str]) -> Any:
    """Those of the overload that takes these arguments. The one for tensors and the default come first."""

    def takes_them(parameters: Any) -> bool:
        types = {it.name: str(it.type) for it in parameters}
        return all(
            name in types and ("Tensor" in types[name]) == (":" in text) for name, text in texts.items()
        )

    names = sorted(packet.overloads(), key=lambda name: (name != "Tensor", name != "default"))
    overloads = [getattr(packet, name)._schema.arguments for name in names]
    return next(filter(takes_them, overloads), overloads[0])


class Layer:
    """Every library writes a result of its own, even where the line is in place."""

    def __init__(self, line: str) -> None:
        self.name, *words = line.split()
        texts = dict(word.split("=") for word in words)
        self.constants = {name for name, text in texts.items() if text.endswith(":constant")}
        self.is_product = self.name.startswith(("linear", "convolution")) or self.name in MATRIX_PRODUCTS
        torch.manual_seed(0)
        self.arguments: dict[str, Any]
        self.named: set[str] = set()
        if self.name == "lrn":
            self.aten = torch.nn.functional.local_response_norm
            self.arguments = {"input": _tensor(texts["input"]), "size": int(texts["size"])}
        elif self.name in training.CALLS:
            self.arguments = {name: _undeclared_value(text) for name, text in texts.items()}
            self.named = set(texts)
        else:
            self.aten = getattr(torch.ops.aten, self.name, None) or getattr(torch.ops.aten, f"_{self.name}")
            # Those that are left out at the end keep their defaults.
            parameters = _parameters(self.aten, texts)
            needed = [it.name in texts or not it.has_default_value() for it in parameters]
            count = max(index + 1 for index, is_needed in enumerate(needed) if is_needed)
            self.arguments = {
                it.name: _value(str(it.type), texts[it.name]) if it.name in texts else it.default_value
                for it in parameters[:count]
            }
            self.named = {it.name for it in parameters if it.kwarg_only}
            if self.name == "sort":
                self.named = {"dim", "descending"}
        given = self.arguments
        self.input: Any = next((given[it] for it in ("mat1", "self", "input") if it in given), None)
        self.make_values_valid()

    def make_values_valid(self) -> None:
        """Variances are positive, indices are in range, and what a forward pass has kept is what it gives."""
        given = self.arguments
        for variance in [given.get("running_var"), *given.get("exp_avg_sqs", [])]:
            if variance is not None:
                variance.abs_()
        if "hx" in given:
            # With larger weights an RNN is chaotic, and no two libraries agree.
            for weight in given["params"][:2]:
                weight /= 2 * weight.shape[1] ** 0.5
        if self.name.startswith("embedding"):
            rows = given.get("num_weights") or len(given["weight"])
            given["indices"] = torch.randint(rows, given["indices"].shape)
        elif "indices" in given:
            forward = getattr(torch.ops.aten, self.name.removesuffix("_backward"))
            given["indices"] = forward(self.input, *self.windows())[1]
        for name in given.keys() & {"index", "target"}:
            given[name] = torch.randint(self.input.shape[given.get("dim", 1)], given[name].shape)
        if self.name == "attention_backward":
            given["output"], given["logsumexp"] = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(
                given["query"], given["key"], given["value"], 0.0, given.get("is_causal", False)
            )

    def in_pytorch(self) -> Callable[[], Any]:
        if self.name in training.CALLS:
            return training.CALLS[self.name](**self.arguments)
        ordered, named = self.call(self.arguments)
        return lambda: self.aten(*ordered, **named)

    def call(self, arguments: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """`arguments` as those by position and those by name."""
        ordered = [it for name, it in arguments.items() if name not in self.named]
        return ordered, {name: it for name, it in arguments.items() if name in self.named}

    def is_adaptive_but_not_global(self) -> bool:
        """Whether this is an adaptive pooling to several pixels, which oneDNN and ONNX cannot express."""
        return "adaptive" in self.name and prod(self.arguments.get("output_size", [1])) > 1

    def dilation(self) -> list[int]:
        rank = self.input.dim() - 2
        return list(self.arguments.get("dilation", [1]) * rank)[:rank]

    def windows(self) -> tuple[list[int], list[int], list[int]]:
        """The kernel, strides and padding of a pooling or a convolution. An adaptive one must be global."""
        sizes = list(self.input.shape[2:])
        if "adaptive" in self.name:
            return sizes, sizes, [0] * len(sizes)
        kernel = self.arguments.get("kernel_size") or list(self.arguments["weight"].shape[2:])
        stride = self.arguments.get("stride", [])
        padding = self.arguments.get("padding", [0])
        kernel, stride, padding = (
            (it * len(sizes))[: len(sizes)] for it in (kernel, stride or kernel, padding)
        )
        return kernel, stride, padding

    def output_shape(self) -> list[int]:
        if self.name in MATRIX_PRODUCTS:
            return [*self.input.shape[:-1], self.arguments["mat2"].shape[-1]]
        if self.is_product:
            out = self.arguments.get("grad_output")
            return list((self.aten(*self.arguments.values()) if out is None else out).shape)
        if "pool" not in self.name:
            return list(self.input.shape)
        sizes = zip(self.input.shape[2:], *self.windows(), strict=True)
        return [
            *self.input.shape[:2],
            *((size + 2 * pad - taps) // step + 1 for size, taps, step, pad in sizes),
        ]


def first_result(results: Any) -> Any:
    return next(it for it in results if it is not None) if isinstance(results, tuple) else results


def label(line: str) -> str:
    """`max_pool2d f32 1×64×112×112 last k3 s2 p1`."""
    name, *words = line.split()
    texts = dict(word.split("=") for word in words)
    tensors = (
        texts.get(it)
        for it in ("mat1", "self", "input", "query", "grad_output", "tensors", "weight", "params")
    )
    dtype, shape, *flags = next(filter(None, tensors)).split("+")[0].split(":")
    layout = "last" if "channels_last" in flags else "strided" if flags and flags[0][0].isdigit() else ""
    name = name.removeprefix("native_").lstrip("_").replace("_with_indices_backward", "_backward")
    parts = [
        name,
        {"true": "train", "false": "infer"}.get(texts.get("training", ""), ""),
        dtype,
        shape.replace("x", "×"),
    ]
    windows = [
        key[0] + texts[key]
        for key in ("kernel_size", "stride", "padding", "group", "groups", "dim")
        if texts.get(key, "0") not in ("0", "-1") and (key, texts[key]) != ("groups", "1")
    ]
    if name.startswith(("linear", "convolution")):
        parts[0] = name.replace("convolution", "deconv" if texts.get("transposed") == "true" else "conv")
        windows.insert(0, "w" + texts["weight"].split(":")[1].replace("x", "×"))
    if texts.get("dilation", "1") not in ("1", "1,1"):
        windows.append("dilation " + texts["dilation"])
    if "tensors" in texts:
        windows.append(f"of {texts['tensors'].count('+') + 1}")
    if name.startswith("upsample"):
        windows.append("to " + texts["output_size"].replace(",", "×"))
    if texts.get("is_causal") == "true":
        windows.append("causal")
    if "params" in texts:
        windows.append(f"and {texts['params'].count('+')} more")
    if "mat2" in texts:
        windows.append("by " + texts["mat2"].split(":")[1].replace("x", "×"))
    return " ".join(filter(None, [*parts, layout, *windows]))
