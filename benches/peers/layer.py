"""A line of the workloads as a call of an ATen operator on random tensors."""

from typing import Any

import torch

DTYPES = {"f32": torch.float32, "bf16": torch.bfloat16, "f16": torch.float16, "i64": torch.int64}


def _tensor(text: str) -> Any:
    dtype, shape, *layout = text.split(":")
    values = torch.randn([int(size) for size in shape.split("x")]).to(DTYPES[dtype])
    return values.movedim(1, -1).contiguous().movedim(-1, 1) if "channels_last" in layout else values


def _value(kind: str, text: str) -> Any:
    if "Tensor" in kind:
        return _tensor(text)
    items = [{"true": True, "false": False}.get(item, item) for item in text.split(",")]
    convert = bool if "bool" in kind else float if "float" in kind else int
    return [convert(item) for item in items] if "List" in kind else convert(items[0])


class Layer:
    def __init__(self, line: str) -> None:
        self.name, *words = line.split()
        texts = dict(word.split("=") for word in words)
        self.constants = {name for name, text in texts.items() if text.endswith(":constant")}
        self.is_product = self.name.startswith(("linear", "convolution"))
        torch.manual_seed(0)
        self.arguments: dict[str, Any]
        if self.name == "lrn":
            self.aten = torch.nn.functional.local_response_norm
            self.arguments = {"input": _tensor(texts["input"]), "size": int(texts["size"])}
        else:
            self.aten = getattr(torch.ops.aten, self.name)
            # Those that are left out at the end keep their defaults, since some can be given only by name.
            parameters = self.aten.default._schema.arguments
            needed = [it.name in texts or not it.has_default_value() for it in parameters]
            count = max(index + 1 for index, is_needed in enumerate(needed) if is_needed)
            self.arguments = {
                it.name: _value(str(it.type), texts[it.name]) if it.name in texts else it.default_value
                for it in parameters[:count]
            }
        self.input: Any = self.arguments.get("self", self.arguments.get("input"))
        if self.arguments.get("running_var") is not None:
            self.arguments["running_var"].abs_()
        if "indices" in self.arguments:
            forward = getattr(torch.ops.aten, self.name.removesuffix("_backward"))
            self.arguments["indices"] = forward(self.input, *self.windows())[1]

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


def label(line: str) -> str:
    """`max_pool2d f32 1×64×112×112 last k3 s2 p1`."""
    name, *words = line.split()
    texts = dict(word.split("=") for word in words)
    dtype, shape, *layout = texts.get("self", texts.get("input", "")).split(":")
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
    return " ".join(filter(None, [*parts, "last" if layout else "", *windows]))
