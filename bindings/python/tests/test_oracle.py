"""Every operator against PyTorch, which runs in f64 on dense copies."""

import inspect
import itertools
import random

import polyop
import pytest
import torch
from oracles import DTYPES, ORACLES, aten, overload

CASES = 80
TOLERANCES = {torch.float64: 1e-11, torch.float32: 2e-5, torch.float16: 1e-3, torch.bfloat16: 8e-3}
EVERYWHERE = [("cpu", "reference"), *((device, None) for device in polyop.devices())]
# ATen has operators of these names, with other arguments.
NAMESAKES = ("copy", "dequantize", "softmax", "dropout", "uniform", "normal")
IN_ATEN = [name for name in polyop.ops.__all__ if hasattr(aten, name) and name not in NAMESAKES]


def relaid(x, rng):
    """The same values, perhaps channels-last, in another order, or with gaps."""
    order = list(range(x.dim()))
    match rng.randrange(5):
        case 0 | 1 if x.dim() > 2:
            order.append(order.pop(1))
        case 2:
            rng.shuffle(order)
        case 3 if x.dim():
            return x.repeat_interleave(2, -1)[..., ::2]
    return (
        x.permute(order)
        .clone(memory_format=torch.contiguous_format)
        .permute([order.index(i) for i in range(x.dim())])
    )


def mapped(arguments, function):
    def of(value):
        if isinstance(value, list):
            return [of(item) for item in value]
        return function(value) if torch.is_tensor(value) else value

    return {key: of(value) for key, value in arguments.items()}


def as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


def assert_matches(ours, theirs, dtype, context):
    assert (ours is None) == (theirs is None), context
    if isinstance(theirs, list):
        for pair in zip(ours, theirs, strict=True):
            assert_matches(*pair, dtype, context)
    elif ours is not None:
        ours = torch.from_dlpack(ours.to("cpu"))
        tolerance = TOLERANCES.get(ours.dtype, 0)
        # Sums cancel, so what the accumulator loses is measured against the largest result.
        largest = theirs.double().nan_to_num(0, 0, 0).abs().max().item() if theirs.numel() else 0
        floor = (
            TOLERANCES[torch.float64 if dtype == torch.float64 else torch.float32]
            * max(1, largest)
            * bool(tolerance)
        )
        close = {
            "rtol": tolerance,
            "atol": floor,
            "equal_nan": True,
            "msg": lambda text: f"{text}\n{context}",
        }
        torch.testing.assert_close(ours.to(theirs.dtype), theirs, **close)


def check(name, seed, device, implementation):
    """Whether the problem was valid."""
    rng = random.Random(f"{name} {seed}")
    torch.manual_seed(seed)
    draw, compute = ORACLES[name]
    dtypes = [it for it in TOLERANCES if it != torch.float64 or not device.startswith("wgpu")]
    dtype = rng.choice([it for it in dtypes if it in (DTYPES[name] or dtypes)])
    rounded = mapped(draw(name, rng), lambda x: x.to(dtype) if x.is_floating_point() else x)
    ours = mapped(rounded, lambda x: relaid(x, rng))
    ours |= {key: dtype for key, value in ours.items() if value is torch.float64}
    passed = ours if device == "cpu" else mapped(ours, lambda x: polyop.tensor(x, device))
    theirs = mapped(rounded, lambda x: x.to(torch.float64 if x.is_floating_point() else x.dtype, copy=True))
    context = f"seed {seed}: {mapped(ours, lambda x: polyop.from_dlpack(x))}"

    extra = {}
    if name == "rnn_backward":
        forward = {key: value for key, value in passed.items() if not key.startswith("grad_")}
        extra["reserve"] = polyop.ops.rnn(**forward, training=True, implementation=implementation)[3]

    def call():
        return as_tuple(getattr(polyop.ops, name)(**passed, **extra, implementation=implementation))

    try:
        expected = as_tuple(compute(**theirs))
    except (RuntimeError, ValueError, IndexError):
        with pytest.raises(polyop.Error):
            print(context, call())
        return False
    try:
        results = call()
    except polyop.Error as error:
        assert "wholly in the padding" in str(error) and expected[0].isneginf().any() | (
            not expected[0].numel()
        ), context
        return False

    for found, wanted in zip(results, expected, strict=True):
        assert_matches(found, wanted, dtype, context)
    # Running statistics and an optimizer's tensors have moved alike, and nothing else has.
    for key, tensor in ours.items():
        if torch.is_tensor(tensor[0] if isinstance(tensor, list) and tensor else tensor):
            assert_matches(passed[key], theirs[key], dtype, f"{key} after {context}")
    return True


@pytest.mark.parametrize(("device", "implementation"), EVERYWHERE)
@pytest.mark.parametrize("name", polyop.ops.__all__)
def test_the_operator_gives_what_pytorch_gives_and_refuses_what_it_refuses(name, device, implementation):
    assert name in ORACLES, f"{name} needs an entry in oracles.py"
    valid = sum(check(name, seed, device, implementation) for seed in range(CASES))
    assert valid > CASES // 8


@pytest.mark.parametrize("name", IN_ATEN)
def test_the_operator_has_atens_arguments_in_order_with_its_defaults(name):
    *ours, _out, _implementation = inspect.signature(getattr(polyop.ops, name)).parameters.values()
    theirs = overload(name)._schema.arguments
    assert [parameter.name for parameter in ours] == [argument.name for argument in theirs]

    def distinct(default):
        return set(default) if isinstance(default, list | tuple) else {default}

    for parameter, argument in zip(ours, theirs, strict=True):
        if argument.has_default_value():
            assert distinct(parameter.default) == distinct(argument.default_value)


@pytest.mark.parametrize(("device", "implementation"), EVERYWHERE)
def test_casts_round_as_pytorchs_do(device, implementation):
    dtypes = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16, "f64": torch.float64}
    dtypes |= {
        "i8": torch.int8,
        "u8": torch.uint8,
        "i32": torch.int32,
        "i64": torch.int64,
        "bool": torch.bool,
    }
    if device.startswith("wgpu"):
        del dtypes["f64"]
    torch.manual_seed(0)
    for source in dtypes.values():
        # A float that is out of an integer's range has no defined cast in PyTorch.
        x = torch.rand(5000) * 127 if source.is_floating_point else torch.randint(-60000, 60000, [5000])
        x = x.to(source)
        for name, target in dtypes.items():
            found = polyop.ops.copy(polyop.tensor(x, device), name, implementation=implementation)
            found = torch.from_dlpack(found.to("cpu"))
            assert found.dtype == target and torch.equal(found, x.to(target)), (source, target)


@pytest.mark.parametrize("device", polyop.devices())
@pytest.mark.parametrize("name", ["add", "sub", "mul", "div", "lt", "where"])
def test_operands_of_any_two_dtypes_are_promoted_as_in_pytorch(name, device):
    dtypes = [torch.bool, torch.uint8, torch.int32, torch.int64, torch.float16, torch.bfloat16, torch.float32]
    dtypes += [] if device.startswith("wgpu") else [torch.float64]
    vectors = [torch.tensor([0, 1, 3, 100]).to(dtype) for dtype in dtypes]
    scalars = [torch.tensor(2).to(dtype) for dtype in dtypes]
    condition = [torch.tensor([True, False, True, False])] * (name == "where")
    for first, second in itertools.product(vectors + scalars[::3], [*vectors, *scalars, True, 3, 2.5]):
        arguments = [*condition, first, second]
        moved = [polyop.tensor(it, device) if torch.is_tensor(it) else it for it in arguments]
        try:
            expected = getattr(torch, name)(*arguments)
        except RuntimeError:
            with pytest.raises(polyop.Error):
                getattr(polyop.ops, name)(*moved)
        else:
            found = torch.from_dlpack(getattr(polyop.ops, name)(*moved).to("cpu"))
            torch.testing.assert_close(
                found, expected, equal_nan=True, msg=lambda text, it=arguments: f"{text}\n{it}"
            )


@pytest.mark.parametrize("dtype", [torch.int8, torch.uint8, torch.int32])
def test_integer_pooling_is_pytorchs_float_pooling_rounded(dtype):
    torch.manual_seed(0)
    x = torch.randint(torch.iinfo(dtype).min, torch.iinfo(dtype).max, [2, 5, 11, 20], dtype=dtype)
    for name in ["max_pool2d", "avg_pool2d"]:
        expected = getattr(aten, name)(x.double(), [2, 3], [1, 2], [1, 1]).round().to(dtype)
        assert torch.equal(torch.from_dlpack(getattr(polyop.ops, name)(x, [2, 3], [1, 2], [1, 1])), expected)
