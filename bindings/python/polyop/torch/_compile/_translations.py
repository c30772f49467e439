"""ATen's operators, as calls of polyop's on placeholders.

Most have a namesake in `polyop.ops` that takes the same arguments, and need no rule. A rule gets the
`Call`, and then the operator's arguments by their ATen names.
"""

from collections.abc import Callable, Sequence
from functools import cache
from math import prod
from typing import Any, NamedTuple

import torch
from torch import fx
from torch._decomp import get_decompositions

from ... import _native, ops
from ._metadata import Untranslatable, dtype_name, example, shape_of
from ._views import sliced

aten = torch.ops.aten


class Call(NamedTuple):
    """A node that is being recorded."""

    graph: _native.Graph
    node: fx.Node

    def uses(self, index: int) -> bool:
        """Whether anything reads the result at `index`."""
        return any(user.args[1] == index and user.users for user in self.node.users)

    def full(self, shape: Sequence[int], value: float, dtype: torch.dtype) -> Any:
        return self.graph.constant(torch.full([], value, dtype=dtype, device="cpu")).broadcast_to(shape)


Rule = Callable[..., Any]
RULES: dict[Any, Rule] = {}

# Those whose results depend on shapes and numbers alone. They become constants of the graphs that read them.
FACTORIES: dict[Any, Rule] = {}

# Where the namesake has another name.
ALIASES = {
    "_adaptive_avg_pool2d": "adaptive_avg_pool2d",
    "_adaptive_avg_pool3d": "adaptive_avg_pool3d",
    "_native_batch_norm_legit": "native_batch_norm",
}

# PyTorch takes these apart into operators that polyop has.
DECOMPOSED = """
    _fused_rms_norm _fused_rms_norm_backward _safe_softmax addcdiv addcmul addmv baddbmm celu cudnn_batch_norm
    cudnn_batch_norm_backward dot glu_backward hardshrink lerp log_sigmoid_backward log_sigmoid_forward mv
    pixel_shuffle pixel_unshuffle softshrink std threshold
"""


@cache
def decompositions() -> Any:
    return get_decompositions([getattr(aten, name) for name in DECOMPOSED.split() if hasattr(aten, name)])


def rule(*names: str, table: dict[Any, Rule] = RULES) -> Callable[[Rule], Rule]:
    """Registers a rule for overloads such as "rsub.Scalar", or for the default one of a bare name."""

    def register(function: Rule) -> Rule:
        for name in names:
            packet, _, overload = name.partition(".")
            table[getattr(getattr(aten, packet), overload or "default")] = function
        return function

    return register


@cache
def translation(overload: Any) -> Rule:
    """The rule for an ATen overload, or the call of its namesake."""
    if found := RULES.get(overload) or FACTORIES.get(overload):
        return found
    if not isinstance(overload, torch._ops.OpOverload) or overload.namespace != "aten":
        raise Untranslatable("it is no ATen operator")
    if torch.Tag.nondeterministic_seeded in overload.tags:
        raise Untranslatable("it draws from PyTorch's random generator")
    if overload._schema.is_mutable:
        raise Untranslatable("it changes its argument")
    name = overload.overloadpacket.__name__
    operator = getattr(ops, ALIASES.get(name, name), None)
    if not isinstance(operator, _native.Operator):
        raise Untranslatable("polyop lacks it")
    ours = {it["name"] for it in operator._describe()["parameters"] if not it["is_result"]}
    if lacking := [it.name for it in overload._schema.arguments if it.name not in ours]:
        raise Untranslatable(f"polyop's takes no {lacking[0]}")
    return lambda _call, /, **arguments: operator(**arguments)


def _refuse_unless(condition: object, why: str) -> None:
    if not condition:
        raise Untranslatable(why)


# Factories. The node's example has the dtype, however the arguments imply it.


@rule(
    "full",
    "zeros",
    "ones",
    "empty.memory_format",
    "new_full",
    "new_zeros",
    "new_ones",
    "new_empty",
    table=FACTORIES,
)
@rule(
    "full_like",
    "zeros_like",
    "ones_like",
    "empty_like",
    "empty_strided",
    "new_empty_strided",
    table=FACTORIES,
)
def _full(call: Call, /, size: Any = None, self: Any = None, fill_value: Any = None, **_: Any) -> Any:
    value = int("ones" in str(call.node.target)) if fill_value is None else fill_value
    return call.full(self.shape if size is None else size, value, example(call.node).dtype)


@rule("scalar_tensor", table=FACTORIES)
def _scalar_tensor(call: Call, /, s: float, **_: Any) -> Any:
    return call.full([], s, example(call.node).dtype)


@rule("arange", "arange.start", "arange.start_step", table=FACTORIES)
def _arange(call: Call, /, end: float, start: float = 0, step: float = 1, **_: Any) -> Any:
    return call.graph.constant(torch.arange(start, end, step, dtype=example(call.node).dtype, device="cpu"))


# Copies. The graph decides which of them are needed, and each result gets the dtype of its example.


@rule("clone", "lift_fresh_copy")
def _clone(_call: Call, /, self: Any, **_: Any) -> Any:
    return self


@rule("_to_copy")
def _to_copy(call: Call, /, self: Any, **_: Any) -> Any:
    return ops.copy(self, dtype_name(example(call.node).dtype))  # type: ignore[arg-type]


@rule("copy")
def _copy(_call: Call, /, self: Any, src: Any, **_: Any) -> Any:
    return ops.copy(src.broadcast_to(self.shape), self.dtype)


@rule("slice_scatter")
def _slice_scatter(_call: Call, /, self: Any, src: Any, **where: Any) -> Any:
    whole: Any = ops.copy(self)
    ops.copy(src, out=sliced(whole, **where))  # type: ignore[arg-type]
    return whole


@rule("select_scatter")
def _select_scatter(call: Call, /, self: Any, src: Any, dim: int, index: int) -> Any:
    start = index % self.shape[dim]
    return _slice_scatter(
        call, self, src.unsqueeze(dim % len(self.shape)), dim=dim, start=start, end=start + 1
    )


@rule("slice_backward")
def _slice_backward(call: Call, /, grad_output: Any, input_sizes: list[int], dim: int, **where: Any) -> Any:
    if where["step"] != 1:
        zeros = call.full(input_sizes, 0, example(call.node).dtype)
        return _slice_scatter(call, zeros, grad_output, dim=dim, **where)
    before = slice(where["start"], None).indices(input_sizes[dim])[0]
    after = input_sizes[dim] - before - grad_output.shape[dim]
    later_dims = len(input_sizes) - 1 - dim % len(input_sizes)
    return (
        ops.constant_pad_nd(grad_output, [0, 0] * later_dims + [before, after])
        if before or after
        else grad_output
    )


@rule("select_backward")
def _select_backward(call: Call, /, grad_output: Any, input_sizes: list[int], dim: int, index: int) -> Any:
    line = grad_output.unsqueeze(dim % len(input_sizes))
    return _slice_backward(call, line, input_sizes, dim, start=index, end=None, step=1)


@rule("stack")
def _stack(_call: Call, /, tensors: list[Any], dim: int = 0) -> Any:
    return ops.cat([it.unsqueeze(dim) for it in tensors], dim)


@rule("flip")
def _flip(_call: Call, /, self: Any, dims: list[int]) -> Any:
    for dim in dims:
        self = self.flip(dim)
    return self


@rule("repeat")
def _repeat(_call: Call, /, self: Any, repeats: list[int]) -> Any:
    pairs = list(zip(repeats, [1] * (len(repeats) - len(self.shape)) + list(self.shape), strict=True))
    tiled = [size for pair in pairs for size in (pair if pair[0] != 1 else pair[1:])]
    spread = [size for count, own in pairs for size in ((1, own) if count != 1 else (own,))]
    return self.reshape(spread).broadcast_to(tiled).reshape(list(map(prod, pairs)))


# Arithmetic and indexing.


@rule("rsub.Scalar", "rsub.Tensor")
def _rsub(_call: Call, /, self: Any, other: Any, alpha: float = 1) -> Any:
    return ops.add(ops.mul(self, -alpha), other)


@rule("bitwise_and.Tensor", "bitwise_or.Tensor", "bitwise_not")
def _bitwise(call: Call, /, **operands: Any) -> Any:
    _refuse_unless(example(call.node).dtype == torch.bool, "polyop has it only for bool")
    return getattr(ops, call.node.target.overloadpacket.__name__.replace("bitwise", "logical"))(**operands)


@rule("clamp_min", "clamp_max", "clamp_min.Tensor", "clamp_max.Tensor")
def _clamp(_call: Call, /, **arguments: Any) -> Any:
    return ops.clamp(**arguments)


@rule("isnan")
def _isnan(_call: Call, /, self: Any) -> Any:
    return ops.ne(self, self)


@rule("max", "min", "any", "all")
def _over_all_elements(call: Call, /, self: Any) -> Any:
    name = call.node.target.overloadpacket.__name__
    return getattr(ops, {"max": "amax", "min": "amin"}.get(name, name))(self.reshape([prod(self.shape)]), 0)


@rule("index.Tensor", "_unsafe_index.Tensor")
def _index(_call: Call, /, self: Any, indices: list[Any]) -> Any:
    """polyop indexes the leading dimensions, so the indexed ones are moved there, and then back."""
    dims = [dim for dim, index in enumerate(indices) if index is not None]
    others = [dim for dim in range(len(self.shape)) if dim not in dims]
    result: Any = ops.index(self.permute(dims + others), [indices[dim] for dim in dims])
    # As in NumPy, the new dimensions come first unless the indexed ones are neighbours.
    position = dims[0] if dims[-1] - dims[0] == len(dims) - 1 else 0
    order = list(range(len(result.shape)))
    new = len(order) - len(others)
    return result.permute(order[new : new + position] + order[:new] + order[new + position :])


# Layers.


@rule("_native_batch_norm_legit_no_training")
def _batch_norm_in_inference(_call: Call, /, **arguments: Any) -> Any:
    return ops.native_batch_norm(**arguments, training=False)[0], None, None


@rule("_native_batch_norm_legit_functional")
def _batch_norm_with_updates(_call: Call, /, running_mean: Any, running_var: Any, **arguments: Any) -> Any:
    mean, variance = ops.copy(running_mean), ops.copy(running_var)
    return *ops.native_batch_norm(**arguments, running_mean=mean, running_var=variance), mean, variance


@rule("max_pool2d_with_indices", "max_pool3d_with_indices")
def _max_pool(call: Call, /, **arguments: Any) -> Any:
    name = call.node.target.overloadpacket.__name__
    if call.uses(1):
        return getattr(ops, name)(**arguments)
    return getattr(ops, name.removesuffix("_with_indices"))(**arguments), None


def _attention_options(arguments: dict[str, Any]) -> dict[str, Any]:
    _refuse_unless(not arguments.get("dropout_p"), "its dropout draws from PyTorch's random generator")
    return {name: arguments.get(name) for name in ("query", "key", "value", "is_causal", "scale")}


def _mask(arguments: dict[str, Any]) -> Any:
    return arguments.get("attn_mask") or arguments.get("attn_bias")


@rule("_scaled_dot_product_flash_attention_for_cpu", "_scaled_dot_product_efficient_attention")
@rule("_scaled_dot_product_flash_attention", "_scaled_dot_product_cudnn_attention")
def _attention(call: Call, /, **arguments: Any) -> Any:
    """The results after the first two only serve dropout and sequences of different lengths."""
    options, traced = _attention_options(arguments), example(call.node)
    unused = [None] * (len(traced) - 2)
    if not call.uses(1):
        return (
            ops.scaled_dot_product_attention(**options, attn_mask=_mask(arguments), enable_gqa=True),
            None,
            *unused,
        )
    out, logsumexp = ops.attention(**options, mask=_mask(arguments))
    return out, logsumexp, *unused


@rule("_scaled_dot_product_flash_attention_for_cpu_backward", "_scaled_dot_product_flash_attention_backward")
@rule("_scaled_dot_product_efficient_attention_backward", "_scaled_dot_product_cudnn_attention_backward")
def _attention_backward(call: Call, /, out: Any, logsumexp: Any, **arguments: Any) -> Any:
    _refuse_unless(not call.uses(3), "polyop has no gradient for the mask")
    # Some of CUDA's kernels pad the log-sum-exp, or give it one more dimension.
    rows = logsumexp.reshape(logsumexp.shape[:3]).slice(2, 0, out.shape[2])
    gradient = arguments.get("grad_out") or arguments["grad_out_"]
    options = _attention_options(arguments)
    gradients = ops.attention_backward(gradient, **options, output=out, logsumexp=rows, mask=_mask(arguments))
    return *gradients, *[None] * (len(example(call.node)) - 3)


def _as_traced(call: Call, result: Any, traced: Any) -> Any:
    """A result with the dtype of its example. Zeros stand in for one that polyop does not compute."""
    if not isinstance(traced, torch.Tensor):
        return traced if result is None else result
    if result is None:
        return call.full(shape_of(traced), 0, traced.dtype)
    dtype: Any = dtype_name(traced.dtype)
    return result if result.dtype == dtype else ops.copy(result, dtype)


def record(call: Call, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Records an operator that is no view, and gives its results."""
    translate, traced = translation(call.node.target), example(call.node)
    names = [it.name for it in call.node.target._schema.arguments]
    results = translate(call, **dict(zip(names, args, strict=False)), **kwargs)
    if not isinstance(traced, list | tuple):
        return _as_traced(call, results, traced)
    pairs = enumerate(zip(results, traced, strict=True))
    return [_as_traced(call, *pair) if call.uses(index) else None for index, pair in pairs]
