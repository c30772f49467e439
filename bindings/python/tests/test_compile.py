"""`torch.compile(backend="polyop")` against eager PyTorch."""

import copy
import gc
import re
import weakref
from pathlib import Path

import polyop.torch
import pytest
import torch
from polyop.torch._compile import _segment
from test_bridge import assert_alike, convolutional
from torch import nn
from torch.nn import functional


@pytest.fixture(autouse=True)
def fresh():
    torch._dynamo.reset()
    torch.manual_seed(0)


def compiled(model, dynamic=None, **options):
    report = polyop.torch.Report()
    return torch.compile(
        model, backend="polyop", dynamic=dynamic, options={"report": report, **options}
    ), report


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_training_gives_pytorchs_losses_gradients_and_running_statistics(layout):
    def train(model, forward):
        optimizer, losses = torch.optim.SGD(model.parameters(), 0.02, momentum=0.9), []
        for _ in range(4):
            optimizer.zero_grad()
            losses.append(functional.cross_entropy(forward(x), labels))
            losses[-1].backward()
            optimizer.step()
        return [*losses, *model.state_dict().values(), *(it.grad for it in model.parameters())]

    model = convolutional().to(memory_format=layout)
    x, labels = torch.randn(6, 3, 12, 12).to(memory_format=layout), torch.randint(5, [6])
    twin = copy.deepcopy(model)
    ours, report = compiled(model)
    for index, pair in enumerate(zip(train(model, ours), train(twin, twin), strict=True)):
        assert_alike(*pair, index)
    assert not report.passed and len(report.graphs) == 2, report


def small():
    return nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU6(), nn.Conv2d(8, 4, 1)).eval()


@torch.no_grad()
@pytest.mark.parametrize("freezing", [False, True])
def test_a_changed_weight_is_seen_unless_it_is_frozen(freezing):
    model, x = small(), torch.randn(2, 3, 9, 9)
    ours, report = compiled(model, freezing=freezing)
    before, kept = model(x), ours(x)
    model[0].weight.mul_(2)
    assert_alike(ours(x), before if freezing else model(x), "after the change")
    assert_alike(kept, before, "the first result is still the caller's")
    assert ("convolution + 1 native_batch_norm + 2 hardtanh" in str(report.graphs[0])) == freezing

    torch._dynamo.reset()
    assert_alike(compiled(model, freezing=freezing)[0](x), model(x), "compiled again")


@torch.no_grad()
def test_frozen_models_of_one_class_keep_their_own_weights_and_can_die():
    x, models = torch.randn(2, 3, 9, 9), [small(), small()]
    for model in models * 2:
        assert_alike(torch.compile(model, backend="polyop", options={"freezing": True})(x), model(x), "")
    weight = weakref.ref(model[0].weight)
    del model, models
    gc.collect()
    assert weight() is None


@torch.no_grad()
def test_each_size_gets_a_graph_in_a_bounded_cache(monkeypatch):
    monkeypatch.setattr(_segment, "MAX_GRAPHS", 2)
    model = nn.Sequential(small(), nn.Flatten(2), nn.Softmax(2))
    ours, report = compiled(model, dynamic=True, freezing=True)
    counts = []
    for size in [9, 11, 9, 13, 9, 11]:
        x = torch.randn(2, 3, size, size + 1)
        assert_alike(ours(x), model(x), size)
        counts.append(len(report.graphs))
    assert counts == [1, 2, 2, 3, 3, 4]


def test_training_takes_new_sizes():
    model = nn.Sequential(small(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 2)).train()
    ours, report = compiled(model)
    for batch in [3, 4, 5]:
        x = torch.randn(batch, 3, batch + 5, 8)
        found, wanted = (
            torch.autograd.grad(it(x).square().sum(), list(model.parameters())) for it in (ours, model)
        )
        torch.testing.assert_close(found, wanted, atol=1e-4, rtol=1e-4)
    assert not report.passed, report


def test_upsampling_stays_whole_at_any_size():
    model = nn.Sequential(nn.Upsample(scale_factor=2), nn.Upsample(scale_factor=1.5, mode="bilinear"))
    ours, report = compiled(model, dynamic=True)
    for size in [5, 6]:
        x = torch.randn(2, 3, size, size + 2, requires_grad=True)
        torch.testing.assert_close(
            *((it(x), torch.autograd.grad(it(x).square().sum(), x)) for it in (ours, model))
        )
    assert report.served["upsample_bilinear2d_backward"] == 1 and not report.passed, report


def test_what_polyop_lacks_runs_in_pytorch_between_its_graphs():
    def function(x, weight):
        y = functional.conv2d(x, weight).relu()
        y = functional.dropout(torch.fft.rfft(y).abs() + y.atan().mean(), 0.5)
        return functional.max_pool2d(y, 2), y.to(torch.int16) + 1

    def results(function):
        torch.manual_seed(1)
        pooled, integers = function(x, weight)
        return pooled, integers, *torch.autograd.grad(pooled.sum(), [x, weight])

    x, weight = torch.randn(2, 3, 8, 8, requires_grad=True), torch.randn(4, 3, 3, 3, requires_grad=True)
    ours, report = compiled(function)
    torch.testing.assert_close(results(ours), results(function), atol=1e-3, rtol=1e-4)
    reasons = {("atan", "polyop lacks it"), ("native_dropout", "it draws from PyTorch's random generator")}
    assert reasons | {("add", "polyop has no torch.int16")} <= report.passed.keys(), report
    assert report.served["convolution_backward"] == 1 and "passed atan" in str(report)


def test_views_stay_views_and_changed_inputs_are_changed():
    def function(x, counter):
        counter[1:].add_(1)
        y = x.sin() + counter
        return x[1], y.t(), y[:, 1:], y.clone(), x.expand(2, 2, 3)

    x, counter = torch.randn(2, 3), torch.zeros(3)
    found, wanted = compiled(function)[0](x, counter), function(x, torch.zeros(3))
    torch.testing.assert_close(found, wanted, check_stride=True)
    bases = [it.untyped_storage().data_ptr() for it in found]
    assert (
        bases[0] == bases[4] == x.data_ptr()
        and bases[1] == bases[2] != bases[3]
        and counter.tolist() == [0, 1, 1]
    )


def assigned(x):
    y = x * 2
    y[:, 1], y[..., ::2] = 3, x[..., 1::2]
    return y


INDICES = torch.tensor([[2, 0], [1, 1]])

RULES = {
    "views": lambda x: (
        x.transpose(1, -1).squeeze().unsqueeze(2).expand(-1, -1, 2, -1, -1)[:, 1:, :, ::2, -1].exp()
    ),
    "splits": lambda x: (
        sum(x.split(4, 3)[0].unbind(1)) * x.split([1, 2], 1)[0][:, 0, :, :4] + x.chunk(2, 0)[1].sum()
    ),
    "factories": lambda x: x + torch.arange(6) + torch.ones_like(x) * x.new_full([4, 1], 2) - torch.zeros(6),
    "casts": lambda x: (x.double() * 3).float() + (x > 0).to(torch.int32),
    "assignments": assigned,
    "joins": lambda x: torch.stack([x.flip(1, 3), 1 - x], -1).repeat(1, 2, 1, 1, 3),
    "masks": lambda x: torch.where(
        (x > 0) & ~(x > 1) | (x < -1), x.clamp_min(0.5), x.clamp_max(-0.5)
    ).masked_fill(x > 2, 0),
    "indices": lambda x: (
        (x.detach()[:, INDICES] + x.detach()[:, :, INDICES, INDICES].sum()).sum() * x
        + x.detach()[INDICES.clamp(0, 1), :, INDICES].sum()
    ),
    "whole reductions": lambda x: x * (x.max() - x.min()) + (x > 2).any() + (x > -9).all(),
    "decompositions": lambda x: functional.rms_norm(functional.pixel_unshuffle(x, 2), [3]).addcmul(
        x.std(), x.mean()
    ),
    "attention": lambda x: functional.scaled_dot_product_attention(x, x.cos(), x * 2, is_causal=True),
    "masked attention": lambda x: functional.scaled_dot_product_attention(
        x, x, x, x.detach()[..., :4] > -1, scale=0.3
    ),
    "shared heads": lambda x: functional.scaled_dot_product_attention(
        x, x[:, :1], x[:, 1:2], enable_gqa=True
    ),
    "norms": lambda x: (
        functional.instance_norm(x) * functional.group_norm(x, 1) * functional.layer_norm(x, [6])
    ),
    "pooling": lambda x: (
        functional.max_pool2d(x, 2) + functional.adaptive_avg_pool2d(x, [2, 3]) + functional.avg_pool2d(x, 2)
    ),
    "resampling": lambda x: (
        functional.interpolate(functional.pad(x, [1] * 4, "reflect"), scale_factor=2)
        + functional.interpolate(x, [12, 16], mode="bilinear")
    ),
    "losses": lambda x: functional.cross_entropy(x[0, 0], torch.arange(4)) + functional.mse_loss(x, x.sin()),
}


@pytest.mark.parametrize("name", RULES)
def test_operators_are_translated_forward_and_backward(name):
    x = torch.randn(2, 3, 4, 6, requires_grad=True)
    ours, report = compiled(RULES[name])
    found, wanted = ours(x), RULES[name](x)
    assert_alike(found, wanted, name)
    gradient = torch.randn_like(wanted)
    torch.testing.assert_close(
        *(torch.autograd.grad(it, x, gradient) for it in (found, wanted)), atol=1e-4, rtol=1e-4
    )
    assert report.served and not report.passed, report


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64])
def test_other_dtypes_are_pytorchs(dtype):
    model, x = convolutional().to(dtype), torch.randn(4, 3, 12, 12, dtype=dtype)
    ours, report = compiled(model)
    found, wanted = ours(x), model(x)
    assert_alike(found, wanted, dtype, 0.1 if dtype == torch.bfloat16 else 1e-10)
    found.sum().backward()
    assert not report.passed, report


def test_an_unknown_option_is_named():
    with pytest.raises(Exception, match="options has epilogue_fusion"):
        compiled(torch.relu, epilogue_fusion=True)[0](torch.ones(1))


def test_the_manuals_example_runs(capsys):
    page = (Path(__file__).parents[3] / "docs/pytorch.md").read_text(encoding="utf-8")
    exec(re.findall(r"```python\n(.*?)```", page, re.DOTALL)[0], {})
    assert "convolution + 1 native_batch_norm + 2 relu" in capsys.readouterr().out
