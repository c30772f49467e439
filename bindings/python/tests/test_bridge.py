"""`polyop.torch.enabled()` against PyTorch without it."""

import copy
import random
import re
import subprocess
import sys
from pathlib import Path

import polyop
import pytest
import torch
from oracles import ORACLES, overload
from polyop.torch._bridge import served
from polyop.torch._results import RULES
from test_oracle import as_tuple, mapped, relaid
from torch import nn
from torch.nn import functional

CASES = 60
# ATen misreads these unless they are as its forward pass left them.
SAVED = ["save_mean", "save_invstd", "mean", "rstd", "indices"]
MISREAD = [("native_batch_norm_backward", it) for it in ("weight", "running_mean", "running_var")]


def everything():
    return polyop.torch.enabled(everything=True)


def assert_alike(ours, theirs, context, tolerance=1e-4):
    assert (ours is None) == (theirs is None), context
    if theirs is not None:
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), context
        # The stride of a dimension with one index means nothing.
        strides = zip(ours.shape, ours.stride(), theirs.stride(), strict=True)
        assert not ours.numel() or all(size == 1 or a == b for size, a, b in strides), context
        if theirs.is_floating_point() and theirs.numel():
            largest = max(1, theirs.nan_to_num(0, 0, 0).abs().max().item())
            close = {"rtol": 0, "atol": tolerance * largest, "equal_nan": True}
            torch.testing.assert_close(ours, theirs, **close, msg=lambda text: f"{text}\n{context}")
        else:
            assert torch.equal(ours, theirs), context


def drawn(name, seed):
    """The arguments of a call, which are the same each time."""
    rng = random.Random(f"{name} {seed}")
    torch.manual_seed(seed)
    known = name if name in ORACLES else name.strip("_")
    dtype = rng.choice([torch.float32, torch.float32, torch.float64, torch.bfloat16])
    arguments = mapped(ORACLES[known][0](known, rng), lambda x: x.to(dtype) if x.is_floating_point() else x)
    saved = {key: it for key, it in arguments.items() if key in SAVED or (name, key) in MISREAD}
    arguments = mapped(arguments, lambda x: relaid(x, rng)) | mapped(saved, torch.Tensor.contiguous)
    if name == "native_batch_norm" and None in (arguments["running_mean"], arguments["running_var"]):
        # ATen crashes on inference without them.
        arguments["training"] = True
    return {key: dtype if it is torch.float64 else it for key, it in arguments.items()}, dtype


def outcome(name, seed):
    arguments, dtype = drawn(name, seed)
    schema = overload(name)._schema.arguments
    ordered = [arguments.get(it.name, it.default_value) for it in schema if not it.kwarg_only]
    named = {it.name: arguments[it.name] for it in schema if it.kwarg_only and it.name in arguments}
    try:
        results = as_tuple(overload(name)(*ordered, **named))
    except (RuntimeError, ValueError, IndexError):
        results = None
    if results and "output_mask" in arguments:
        # Some of ATen's kernels give more than was asked for.
        results = tuple(
            it if wanted else None for it, wanted in zip(results, arguments["output_mask"], strict=True)
        )
    return results and (*results, *filter(torch.is_tensor, ordered)), dtype


def test_every_rule_is_used_and_families_bring_their_operators():
    assert {*RULES, "relu", "relu_", "add_", "softplus", "silu_backward", "_log_softmax"} <= served().keys()


@pytest.mark.parametrize("name", served())
def test_a_served_call_has_pytorchs_values_dtypes_and_strides(name):
    expected = [outcome(name, seed) for seed in range(CASES)]
    with everything() as report:
        found = [outcome(name, seed)[0] for seed in range(CASES)]
    assert report.served[name] > CASES // 8, report
    for seed, (ours, (theirs, dtype)) in enumerate(zip(found, expected, strict=True)):
        context = f"drawn({name!r}, {seed})"
        assert ours is not None or theirs is None, context
        for pair in zip(ours or (), theirs or (), strict=False):
            # PyTorch's own bf16 kernels round between their steps.
            assert_alike(*pair, context, 0.1 if dtype == torch.bfloat16 else 1e-4)


def convolutional():
    return nn.Sequential(
        *(nn.Conv2d(3, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)),
        *(
            nn.Conv2d(16, 8, 1),
            nn.GroupNorm(2, 8),
            nn.SiLU(),
            nn.ConvTranspose2d(8, 4, 2, 2),
            nn.AvgPool2d(2),
        ),
        *(nn.Flatten(), nn.Linear(4 * 36, 20), nn.LayerNorm(20), nn.GELU(), nn.Linear(20, 5)),
    )


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_training_follows_the_same_path(layout):
    def train(model):
        optimizer, losses = torch.optim.SGD(model.parameters(), 0.02, momentum=0.9), []
        for _ in range(5):
            optimizer.zero_grad()
            losses.append(functional.cross_entropy(model(x), labels))
            losses[-1].backward()
            optimizer.step()
        return [
            *losses,
            *model.state_dict().values(),
            *(it.grad for it in model.parameters()),
            model.eval()(x),
        ]

    torch.manual_seed(0)
    model = convolutional().to(memory_format=layout)
    x, labels = torch.randn(6, 3, 12, 12).to(memory_format=layout), torch.randint(5, [6])
    expected = train(copy.deepcopy(model))
    with everything() as report:
        found = train(model)
    for index, pair in enumerate(zip(found, expected, strict=True)):
        assert_alike(*pair, index)
    assert report.served["convolution_backward"] == 15 and report.served["native_batch_norm"] == 6


def test_attention_and_rnns_are_served_only_where_no_gradient_is_recorded():
    torch.manual_seed(0)
    lstm, x = nn.LSTM(6, 8, batch_first=True), torch.randn(2, 5, 6)

    def model():
        heads = lstm(x)[0].unflatten(2, [2, 4]).transpose(1, 2)
        return functional.scaled_dot_product_attention(heads, heads, heads, is_causal=True)

    expected = model()
    gradient = torch.autograd.grad(expected.sum(), lstm.weight_ih_l0)[0]
    with everything() as report:
        assert_alike(torch.autograd.grad(model().sum(), lstm.weight_ih_l0)[0], gradient, "gradient")
        for mode in (torch.no_grad, torch.inference_mode):
            with mode():
                assert_alike(model(), expected, mode)
    for name in ("lstm", "scaled_dot_product_attention"):
        assert (report.served[name], report.passed[name, "polyop has it for inference only"]) == (2, 1)


@pytest.mark.parametrize("name", RULES)
def test_a_call_under_autocast_has_pytorchs_dtypes(name):
    def dtypes():
        with torch.no_grad(), torch.autocast("cpu", torch.bfloat16):
            results = [outcome(name, seed)[0] for seed in range(8)]
        return [it and [getattr(result, "dtype", None) for result in it] for it in results]

    expected = dtypes()
    with everything():
        found = dtypes()
    assert [ours for ours, theirs in zip(found, expected, strict=True) if theirs] == list(
        filter(None, expected)
    )


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("module", [nn.RNN, nn.GRU, nn.LSTM])
def test_recurrent_modules_follow_autocast(module, mode, monkeypatch):
    # PyTorch's oneDNN has no LSTM in bf16 on a CPU without AVX-512.
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)
    layer, x = module(1, 1), torch.ones(2, 1, 1)
    with mode(), torch.autocast("cpu", torch.bfloat16):
        expected = layer(x)
        with everything():
            torch.testing.assert_close(layer(x), expected, rtol=0.05, atol=0.02)


def test_winograd_can_be_forbidden_for_a_block():
    # Sums of small integers are exact in a direct convolution, but not in Winograd's.
    x, weight = torch.randint(-3, 4, (4, 64, 32, 32)).float(), torch.randint(-3, 4, (64, 64, 3, 3)).float()
    exact = functional.conv2d(x.double(), weight.double(), padding=1).float()
    with everything():
        with polyop.torch.enabled(winograd=False):
            assert torch.equal(functional.conv2d(x, weight, padding=1), exact)
        assert not torch.equal(functional.conv2d(x, weight, padding=1), exact)


def test_by_default_arithmetic_never_reaches_python():
    x = torch.ones(1, 2, 4, 4)
    with polyop.torch.enabled() as report:
        functional.max_pool2d((x * 0.5 + x).relu_(), 2)
    assert (list(report.served), list(report.passed)) == (["max_pool2d_with_indices"], [])


def test_an_old_pytorch_is_refused(monkeypatch):
    monkeypatch.setattr(torch, "__version__", torch.torch_version.TorchVersion("2.8.0"))
    with pytest.raises(polyop.Unsupported, match=r"torch is 2.8.0.*2\.9"), everything():
        pass


def test_other_calls_are_passed_on_with_a_reason_and_leaving_restores_pytorch():
    x, integers = torch.ones(3), torch.arange(3, dtype=torch.int16)
    with pytest.raises(RuntimeError, match="must match the size"), everything() as outer:
        with everything() as inner:
            assert (integers + integers).tolist() == [0, 2, 4]
        assert (x * 2).tolist() == (x + x).tolist() == (1 + x).tolist() == [2, 2, 2]
        assert (integers * 0.5).dtype == (x * torch.tensor(2.0, dtype=torch.float64)).dtype == torch.float32
        assert (x.cfloat() * x.cfloat()).real.tolist() == [1, 1, 1]
        x + torch.ones(4)
    assert "passed add: " in str(inner) and not inner.served
    before, served_before = polyop.cache_info(), outer.served.copy()
    assert served_before["add"] >= 1
    assert (x + x).tolist() == [2, 2, 2] and polyop.cache_info() == before and outer.served == served_before


def test_autograd_still_notices_a_tensor_that_is_changed_in_place():
    with everything(), pytest.raises(RuntimeError, match="modified by an inplace operation"):
        torch.ones(3, requires_grad=True).exp().relu_().sum().backward()


@pytest.mark.skipif(sys.platform != "linux", reason="threads are counted in /proc")
def test_the_bridge_uses_pytorchs_threads_and_prints_nothing():
    script = """if True:
        import os, sys, polyop
        assert "torch" not in sys.modules
        import torch
        torch.set_num_threads(3)
        x = torch.ones(1 << 22).sin()
        before = os.listdir("/proc/self/task")
        with polyop.torch.enabled() as report:
            x.tanh()
        assert report.served["tanh"] == 1 and os.listdir("/proc/self/task") == before
    """
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.int32])
@pytest.mark.parametrize("shape", [(), (2, 3, 4, 5)])
def test_arithmetic_with_a_python_number_is_pytorchs(dtype, shape):
    def results():
        x = (torch.arange(120)[: torch.Size(shape).numel()] + 3).view(shape).to(dtype)
        x = x.contiguous(memory_format=torch.channels_last) if shape else x
        return [x * 0.1, x / 7, 2 - x, torch.add(x, 2, alpha=3), x.clone().mul_(3), torch.mul(2, 0.5)]

    expected = results()
    with everything():
        torch.testing.assert_close(results(), expected, rtol=0, atol=0, check_stride=True)


def test_the_manuals_example_runs(capsys):
    page = (Path(__file__).parents[3] / "docs/pytorch.md").read_text(encoding="utf-8")
    exec(re.findall(r"```python\n(.*?)```", page, re.DOTALL)[1], {})
    assert "1 served convolution_backward" in capsys.readouterr().out
