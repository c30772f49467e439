"""Puts polyop's operators in the place of ATen's CPU kernels, and takes them out again."""

import threading
import warnings
from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from typing import Any

import torch
from torch.utils.dlpack import to_dlpack

from .. import _native, ops
from .._errors import Error
from ._aten import overload_of
from ._report import Report
from ._results import BINARY, COMPOSITE, FAMILY_RULES, RULES, Declined, Rule
from ._runtime import check_version, openmp
from ._selection import can_win

# An operator forgets the layouts of its results when it has seen so many signatures.
MAX_SIGNATURES = 1024

# One report for each open block. The first block installs the kernels, and the last to end removes them.
_reports: list[Report] = []
_installed = ExitStack()
_lock = threading.Lock()


def shared(value: Any) -> Any:
    """A tensor as a capsule. A kernel runs below autograd, so unlike `__dlpack__` this asks no questions."""
    if isinstance(value, torch.Tensor):
        return to_dlpack(value)
    if isinstance(value, list | tuple) and value and isinstance(value[0], torch.Tensor):
        return [to_dlpack(item) for item in value]
    return value


def _signature(value: Any) -> Hashable:
    """All of an argument that the results' layouts depend on."""
    if isinstance(value, torch.Tensor):
        return value.shape, value.stride(), value.dtype
    if isinstance(value, list | tuple):
        return tuple(map(_signature, value)) if value and isinstance(value[0], torch.Tensor) else tuple(value)
    return value if type(value) is not float else float


def _out_of_place(operator: _native.Operator, rule: Rule) -> Callable[..., Any]:
    # The shape, strides and dtype of each result, since the rule takes longer than most calls do.
    known: dict[Hashable, list[Any]] = {}

    def serve(*args: Any, **kwargs: Any) -> Any:
        key = (*map(_signature, args), *kwargs, *map(_signature, kwargs.values()))
        named = {name: shared(it) for name, it in kwargs.items()} if kwargs else kwargs
        if (specs := known.get(key)) is None:
            shapes = operator._shapes(*map(shared, args), **{name: shared(it) for name, it in kwargs.items()})
            specs = [None if it is None else _signature(it) for it in rule(shapes, *args, **kwargs)]
            if len(known) >= MAX_SIGNATURES:
                known.clear()
            known[key] = specs
        results = [it and torch.empty_strided(it[0], it[1], dtype=it[2], device="cpu") for it in specs]
        # ATen has an empty tensor for a result that it does not compute.
        out = [
            to_dlpack(result) if spec and 0 not in spec[0] else None
            for result, spec in zip(results, specs, strict=True)
        ]
        # A result with no elements, as of an empty batch, must still be described, so that call allocates.
        (operator._into if out[0] or specs[0] is None else operator)(*map(shared, args), **named, out=out)
        return results[0] if len(results) == 1 else tuple(results)

    return serve


def _in_place(operator: _native.Operator) -> Callable[..., Any]:
    def serve(target: torch.Tensor, *args: Any, **kwargs: Any) -> torch.Tensor:
        ours = _native.from_dlpack(to_dlpack(target))
        operator(ours, *map(shared, args), **kwargs, out=ours)
        return target

    return serve


def served() -> dict[str, tuple[Any, Callable[..., Any]]]:
    """The ATen operators that polyop has and a rule covers: for each name, its overload and its kernel."""
    found = {}
    for operator in map(vars(ops).__getitem__, ops.__all__):
        info = operator._describe()
        # ATen has kernels under names such as `_adaptive_avg_pool2d`, behind a composite operator
        # without the underscore.
        name = f"_{info['name']}" if f"_{info['name']}" in RULES else info["name"]
        # A call through the bridge costs more than `map` saves on the small tensors that most of its
        # fronts meet.
        rule = RULES.get(name) or (info["core"] != "map" and FAMILY_RULES.get(info["family"]))
        if rule and (overload := overload_of(operator, name)):
            found[name] = overload, _out_of_place(operator, rule)
            if info["family"] == "elementwise" and (overload := overload_of(operator, f"{name}_")):
                found[f"{name}_"] = overload, _in_place(operator)
    return found


@lru_cache(maxsize=1)
def _served_under(*_settings: Hashable) -> dict[str, tuple[Any, Callable[..., Any]]]:
    """A new block takes over the last one's layouts, unless a setting that affects them has changed."""
    return served()


def _with_number(name: str, first: Any, second: Any, **kwargs: Any) -> Any:
    """ATen's kernel can't be called with a Python number, but its `out` form can."""
    if name.endswith("_"):
        return getattr(torch, name[:-1])(first, second, **kwargs, out=first)
    dtype = torch.result_type(first, second)
    if name == "div" and not (dtype.is_floating_point or dtype.is_complex):
        dtype = torch.get_default_dtype()
    return getattr(torch, name)(first, second, **kwargs, out=torch.empty(0, dtype=dtype, device="cpu"))


def _kernel(name: str, serve: Callable[..., Any], overload: Any) -> Callable[..., Any]:
    original = torch.library.get_kernel(overload, "CPU")
    # Autocast stays on below an operator for which it has no rule, and casts the parts of a composite one.
    is_composite = not torch._C._dispatch_has_kernel_for_dispatch_key(overload.name(), "CPU")

    def kernel(keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        try:
            if is_composite and torch.is_autocast_enabled("cpu"):
                raise Declined("autocast chooses the dtypes of its parts")
            results = serve(*args, **kwargs)
        except (Error, Declined, BufferError) as refusal:
            # Nothing has been written. If the call is wrong, PyTorch says so in its own words.
            why = str(refusal).removeprefix(f"{getattr(refusal, 'operator', name)}: ")
        else:
            for report in _reports:
                report.served[name] += 1
            return results
        for report in _reports:
            report.passed[name, why] += 1
        if name.removesuffix("_") in BINARY and not all(map(torch.is_tensor, args)):
            return _with_number(name, *args, **kwargs)
        return original.call_boxed(keys, *args, **kwargs)

    return kernel


def _without_gradients(overload: Any) -> Callable[..., Any]:
    """For the autograd key of an operator that PyTorch differentiates by taking it apart."""

    def is_recorded(value: Any) -> bool:
        if isinstance(value, list | tuple):
            return any(map(is_recorded, value))
        return isinstance(value, torch.Tensor) and value.requires_grad

    original = torch.library.get_kernel(overload, "AutogradCPU")

    def kernel(keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        has_tangents = torch.autograd.forward_ad._current_level >= 0
        if has_tangents or (torch.is_grad_enabled() and is_recorded([*args, *kwargs.values()])):
            for report in _reports:
                report.passed[overload.overloadpacket.__name__, "polyop has it for inference only"] += 1
            return original.call_boxed(keys, *args, **kwargs)
        return overload.redispatch(keys & torch._C._after_autograd_keyset, *args, **kwargs)

    return kernel


def _install(stack: ExitStack, everything: bool) -> None:
    check_version()
    kernels = []
    settings = torch.backends.mkldnn.enabled, torch.get_num_threads(), torch.get_default_dtype()
    for name, (overload, serve) in _served_under(*settings).items():
        if not everything and not can_win(name):
            continue
        kernels.append((overload, "CPU", _kernel(name, serve, overload)))
        if name in COMPOSITE:
            kernels.append((overload, "AutogradCPU", _without_gradients(overload)))

    library = torch.library.Library("aten", "IMPL")
    stack.callback(library._destroy)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a .* registered kernel")
        for overload, key, kernel in kernels:
            library.impl(overload, kernel, key, with_keyset=True)
    _native.borrow_openmp(openmp(torch.get_num_threads()))
    stack.callback(_native.borrow_openmp, None)


@contextmanager
def enabled(*, winograd: bool | None = None, everything: bool = False) -> Iterator[Report]:
    """Has polyop serve the operators at which it is faster, for CPU tensors, in every thread of the process.

    With `everything` it serves all that it has, such as arithmetic. The outermost block decides that.
    `winograd` is set for the time of the block, as by `polyop.set_winograd`.
    """
    report = Report()
    with _lock, ExitStack() as stack:
        if not _reports:
            _install(stack, everything)
            _installed.push(stack.pop_all())
        _reports.append(report)
    try:
        with ExitStack() as settings:
            if winograd is not None:
                settings.callback(_native.set_winograd, _native.set_winograd(winograd))
            yield report
    finally:
        with _lock:
            _reports.remove(report)
            if not _reports:
                _installed.close()
