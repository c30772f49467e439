"""oneDNN 3 through its C API. Primitives are made once; the numbers are those of `dnnl_types.h`."""

import ctypes
from collections.abc import Callable, Sequence
from ctypes import byref, c_float, c_int, c_int64, c_size_t, c_void_p
from typing import Any

import torch

from .layer import Layer, values

TRAINING, INFERENCE, BACKWARD = 64, 96, 128
GLOBAL_STATISTICS, SCALE_AND_SHIFT, SCALED_RMS = 1, 6, 0x22
ACTIVATIONS = {"relu": 0x20, "tanh": 0x21, "sigmoid": 0x29, "silu": 0x2C, "gelu": 0x31}
ACROSS_CHANNELS, SOFTMAX = 0xAFF, 0x30000
MAXIMUM, AVERAGE, AVERAGE_INSIDE = 0x1FF, 0x2FF, 0x3FF
SOURCE, DESTINATION, WORKSPACE, DIFF_SOURCE, DIFF_DESTINATION = 1, 17, 64, 129, 145
PER_CHANNEL = (49, 50, 51, 52, 255, 256)
QUERY_ARGUMENT = 255
TYPES = {torch.float16: 1, torch.bfloat16: 2, torch.float32: 3}
# Channels in blocks of 8 and of 16, by rank.
BLOCKED = {3: (69, 56), 4: (102, 78), 5: (142, 121)}
# A memory descriptor, and memory of that form.
Described = tuple[c_void_p, c_void_p]


class Declined(Exception):
    """oneDNN has no kernel for it."""


class _Argument(ctypes.Structure):
    _fields_ = (("role", c_int), ("memory", c_void_p))


def dims(values: Sequence[int]) -> Any:
    return (c_int64 * 12)(*values)


def _forward_only(layer: Layer, x: c_void_p, y: c_void_p) -> tuple[str, list[Any]]:
    """The family and the arguments of a layer whose gradient is not timed."""
    given, eps = layer.arguments, c_float(1e-5)
    match layer.name:
        case "native_layer_norm":
            return "layer_normalization", [x, y, None, eps, SCALE_AND_SHIFT]
        case "rms_norm":
            return "layer_normalization", [x, y, None, eps, SCALED_RMS]
        case "native_group_norm":
            return "group_normalization", [x, y, c_int64(given["group"]), eps, SCALE_AND_SHIFT]
        case "_softmax":
            return "softmax", [SOFTMAX, x, y, given["dim"] % layer.input.dim()]
        case "lrn":
            return "lrn", [ACROSS_CHANNELS, x, y, c_int64(given["size"]), *map(c_float, (1e-4, 0.75, 1))]
        case "channel_shuffle":
            return "shuffle", [x, y, 1, c_int64(layer.input.shape[1] // given["groups"])]
    if layer.name not in ACTIVATIONS:
        raise Declined(layer.name)
    return "eltwise", [ACTIVATIONS[layer.name], x, y, c_float(layer.name == "silu"), c_float(0)]


class OneDnn:
    def __init__(self, library: str) -> None:
        self.library = ctypes.CDLL(library)
        self.library.dnnl_primitive_desc_query_md.restype = c_void_p
        self.library.dnnl_memory_desc_get_size.restype = c_size_t
        self.kept: list[Any] = []
        self.created: list[tuple[str, c_void_p]] = []
        self.engine = self.create("engine_create", 1, c_size_t(0))
        self.stream = self.create("stream_create", self.engine, 1)

    def create(self, function: str, *arguments: Any) -> c_void_p:
        created = c_void_p()
        if getattr(self.library, f"dnnl_{function}")(byref(created), *arguments):
            raise Declined(function)
        kind = "primitive_desc" if "primitive_desc" in function else function.partition("_create")[0]
        self.created.append((kind, created))
        return created

    def __del__(self) -> None:
        for kind, created in reversed(self.created):
            getattr(self.library, f"dnnl_{kind}_destroy")(created)

    def describe(self, like: Any, shape: Sequence[int], tag: int | None) -> c_void_p:
        head = len(shape), dims(shape), TYPES[like.dtype]
        if tag:
            return self.create("memory_desc_create_with_tag", *head, tag)
        dense = torch.empty(shape, device="meta")
        if not like.is_contiguous():
            dense = dense.movedim(1, -1).contiguous().movedim(-1, 1)
        return self.create("memory_desc_create_with_strides", *head, dims(dense.stride()))

    def describe_strided(self, tensor: Any) -> c_void_p:
        head = tensor.dim(), dims(tensor.shape), TYPES[tensor.dtype]
        return self.create("memory_desc_create_with_strides", *head, dims(tensor.stride()))

    def primitives(self, layer: Layer, x: c_void_p, y: c_void_p) -> list[c_void_p]:
        """The layer's primitive descriptor, after that of the forward pass if it is a gradient."""
        forward: list[Any]
        gradient: list[Any]
        backward = layer.name.endswith("backward")
        trains = backward or layer.arguments.get("training") or "indices" in layer.name
        kind = TRAINING if trains else INFERENCE
        if "batch_norm" in layer.name:
            family, forward, gradient = "batch_normalization", [x, y], [BACKWARD, x, y, x]
            rest = [c_float(1e-5), SCALE_AND_SHIFT | (kind == INFERENCE) * GLOBAL_STATISTICS]
        elif "pool" not in layer.name:
            (family, forward), gradient, rest = _forward_only(layer, x, y), [], []
        else:
            kernel, strides, padding = layer.windows()
            average = AVERAGE if layer.arguments.get("count_include_pad", True) else AVERAGE_INSIDE
            family, forward = "pooling", [MAXIMUM if "max" in layer.name else average, x, y]
            gradient, rest = forward, [dims(it) for it in (strides, kernel, [], padding, padding)]
        first = self.create(
            f"{family}_forward_primitive_desc_create", self.engine, kind, *forward, *rest, None
        )
        if not backward:
            return [first]
        return [
            first,
            self.create(
                f"{family}_backward_primitive_desc_create", self.engine, *gradient, *rest, first, None
            ),
        ]

    def memory(self, descriptor: c_void_p, dtype: Any) -> c_void_p:
        """Positive values, which live as long as this object."""
        count = self.library.dnnl_memory_desc_get_size(descriptor) // dtype.itemsize
        self.kept.append(values(count + 1, dtype).abs_().add_(0.5))
        return self.create("memory_create", descriptor, self.engine, c_void_p(self.kept[-1].data_ptr()))

    def wanted(self, primitive: c_void_p, role: int) -> c_void_p | None:
        """The descriptor of a primitive's argument, if it has that one."""
        found = c_void_p(self.library.dnnl_primitive_desc_query_md(primitive, QUERY_ARGUMENT, role))
        return found if found and self.library.dnnl_memory_desc_get_size(found) else None

    def are_equal(self, a: c_void_p, b: c_void_p) -> bool:
        return bool(self.library.dnnl_memory_desc_equal(a, b))

    def step(self, primitive: c_void_p, memories: dict[int, c_void_p]) -> tuple[Any, ...]:
        arguments = (_Argument * len(memories))(*(_Argument(*item) for item in memories.items()))
        return self.create("primitive_create", primitive), self.stream, len(memories), arguments

    def reorder(self, source: Described, destination: Described) -> tuple[Any, ...]:
        ends = source[0], self.engine, destination[0], self.engine
        primitive = self.create("reorder_primitive_desc_create", *ends, None)
        return self.step(primitive, {SOURCE: source[1], DESTINATION: destination[1]})

    def execute(self, steps: list[tuple[Any, ...]]) -> None:
        for arguments in steps:
            if self.library.dnnl_primitive_execute(*arguments):
                raise Declined("primitive_execute")

    def prepare(self, layer: Layer, tag: int | None) -> Callable[[], object]:
        """In the caller's layout, or in the blocked one of `tag` with the reorders on the clock."""
        x = layer.input
        shapes = [x.shape, layer.output_shape()]
        own, callers = ([self.describe(x, shape, it) for shape in shapes] for it in (tag, None))
        *earlier, last = self.primitives(layer, *own)
        sides = {SOURCE: 0, DIFF_SOURCE: 0, DESTINATION: 1, DIFF_DESTINATION: 1}
        memories: dict[int, c_void_p] = {}

        def bind(descriptor: c_void_p) -> dict[int, c_void_p]:
            used = {}
            for role in (*sides, *PER_CHANNEL, WORKSPACE):
                if wanted := self.wanted(descriptor, role):
                    if role not in memories:
                        memories[role] = self.memory(wanted, x.dtype if role in sides else torch.float32)
                    used[role] = memories[role]
            return used

        # The forward pass leaves the gradient its workspace and statistics.
        self.execute([self.step(descriptor, bind(descriptor)) for descriptor in earlier])
        used = bind(last)
        steps = [self.step(last, used)]
        for role in sides.keys() & used.keys() if tag else ():
            theirs = callers[sides[role]], self.memory(callers[sides[role]], x.dtype)
            if role in (SOURCE, DIFF_DESTINATION):
                steps.insert(0, self.reorder(theirs, (own[sides[role]], used[role])))
            else:
                steps.append(self.reorder((own[sides[role]], used[role]), theirs))
        return lambda: self.execute(steps)
