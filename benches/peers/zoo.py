"""Checks stock models under `torch.compile(backend="polyop")` against eager PyTorch, with seeded weights.

For each it compares the frozen model's result, and then a training step's gradients and running statistics.
It fails if one is wrong, or if a convolution, product, norm, pooling, softmax or attention stays in PyTorch.
"""

import copy
import re
import sys
from collections.abc import Callable, Iterable
from typing import Any

import polyop.torch
import timm
import torch
import torchvision
import transformers
from torch import nn

LAYERS = re.compile(r"conv|mm|linear|norm|pool|softmax|attention")
TINY: dict[str, Any] = {
    "num_hidden_layers": 2,
    "hidden_size": 128,
    "num_attention_heads": 4,
    "intermediate_size": 256,
}

# A model, and the arguments of its call.
Stock = tuple[Any, dict[str, Any]]


class UNet(nn.Module):  # type: ignore[misc]
    """Two levels. The way up has a transposed convolution, and then bilinear upsampling."""

    def __init__(self) -> None:
        super().__init__()

        def block(inputs: int, outputs: int) -> Any:
            return nn.Sequential(nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU())

        self.down = nn.ModuleList([block(3, 16), block(16, 32), block(32, 64)])
        self.rise = nn.ModuleList(
            [nn.ConvTranspose2d(64, 32, 2, 2), nn.Upsample(scale_factor=2, mode="bilinear")]
        )
        self.up = nn.ModuleList([block(64, 32), block(48, 5)])

    def forward(self, x: Any) -> Any:
        skips = [self.down[0](x)]
        for block in self.down[1:]:
            skips.append(block(nn.functional.max_pool2d(skips[-1], 2)))
        x = skips.pop()
        for rise, block in zip(self.rise, self.up, strict=True):
            x = block(torch.cat([skips.pop(), rise(x)], 1))
        return x


def of_timm(name: str, size: int = 96) -> Callable[[], Stock]:
    return lambda: (timm.create_model(name), {"x": torch.randn(2, 3, size, size)})


def of_torchvision(name: str, argument: str = "x", **options: Any) -> Callable[[], Stock]:
    return lambda: (torchvision.models.get_model(name, **options), {argument: torch.randn(2, 3, 96, 96)})


def of_transformers(
    name: str, inputs: Callable[[], dict[str, Any]] = dict, **sizes: Any
) -> Callable[[], Stock]:
    def build() -> Stock:
        config = transformers.AutoConfig.for_model(name, use_cache=False, **sizes)
        tokens = "decoder_input_ids" if config.is_encoder_decoder else "input_ids"
        return transformers.AutoModel.from_config(config), {tokens: torch.randint(500, [2, 24]), **inputs()}

    return build


WHISPER = {"d_model": 64, "max_source_positions": 50} | {
    f"{side}_{name}": size
    for side in ("encoder", "decoder")
    for name, size in [("layers", 2), ("attention_heads", 4), ("ffn_dim", 128)]
}

MODELS: dict[str, Callable[[], Stock]] = {
    **{name: of_timm(name) for name in ["resnet18", "resnet50", "mobilenetv2_100", "mobilenetv3_large_100"]},
    **{name: of_timm(name) for name in ["efficientnet_b0", "densenet121", "convnext_tiny"]},
    **{name: of_timm(name, 224) for name in ["vit_tiny_patch16_224", "vit_small_patch16_224"]},
    "bert": of_transformers("bert", **TINY),
    "gpt2": of_transformers("gpt2", **TINY),
    "regnety_002": of_timm("regnety_002"),
    "mobilevit_xxs": of_timm("mobilevit_xxs", 128),
    "swin_tiny": of_timm("swin_tiny_patch4_window7_224", 224),
    "squeezenet1_1": of_torchvision("squeezenet1_1"),
    "shufflenet_v2": of_torchvision("shufflenet_v2_x0_5"),
    "alexnet": of_torchvision("alexnet"),
    "lraspp": of_torchvision("lraspp_mobilenet_v3_large", "input", weights_backbone=None),
    "unet": lambda: (UNet(), {"x": torch.randn(2, 3, 48, 48)}),
    "llama": of_transformers("llama", num_key_value_heads=2, **TINY),
    "whisper": of_transformers("whisper", lambda: {"input_features": torch.randn(2, 80, 100)}, **WHISPER),
    "t5": of_transformers(
        "t5", lambda: {"input_ids": torch.randint(500, [2, 30])}, d_model=64, d_ff=128, num_layers=2
    ),
}


def result_of(model: Any, arguments: dict[str, Any]) -> Any:
    # Dropout stays with PyTorch, so one seed gives both sides the same masks.
    torch.manual_seed(1)
    result = model(**arguments)
    return result if torch.is_tensor(result) else next(iter(result.values()))


def error(found: Iterable[Any], wanted: Iterable[Any]) -> float:
    """The relative error of all the tensors together."""
    ours, theirs = (
        torch.cat([torch.zeros(1), *(it.flatten().double() for it in all)]) for all in (found, wanted)
    )
    return float((ours - theirs).norm() / theirs.norm().clamp_min(1e-30))


def check(name: str) -> bool:
    torch._dynamo.reset()
    torch.manual_seed(0)
    (model, arguments), report = MODELS[name](), polyop.torch.Report()
    for label, parameter in model.named_parameters():
        if parameter.dim() == 1 and label.endswith(("weight", "gamma")):
            # A gamma of zero would hide its whole branch.
            nn.init.uniform_(parameter, 0.3, 0.7)
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            # Otherwise the statistics are so far off after one step that the frozen model gives nearly zero.
            module.momentum = 0.9
    twin, target = copy.deepcopy(model), None

    for module in (torch.compile(model.train(), backend="polyop", options={"report": report}), twin.train()):
        result = result_of(module, arguments)
        target = torch.randn_like(result) if target is None else target
        (result * target).sum().backward()
    # A compiled graph gives zeros where eager PyTorch gives no gradient at all.
    gradients = error(
        *([0 * it.data if it.grad is None else it.grad for it in side.parameters()] for side in (model, twin))
    )
    statistics = error(*([it for it in side.buffers() if it.is_floating_point()] for side in (model, twin)))

    with torch.no_grad():
        frozen = torch.compile(model.eval(), backend="polyop", options={"freezing": True, "report": report})
        inference = error([result_of(frozen, arguments)], [result_of(model, arguments)])

    left = sorted({operator for operator, _ in report.passed})
    # Rounding flips a few ReLUs and maxima, which moves gradients far more than results.
    is_right = (
        inference < 1e-4 and statistics < 1e-4 and gradients < 5e-2 and not any(map(LAYERS.search, left))
    )
    errors = f"result {inference:.0e}, gradients {gradients:.0e}, statistics {statistics:.0e}"
    verdict = "ok" if is_right else "WRONG"
    print(f"{name:22} {verdict:5} {errors}; left to PyTorch: {', '.join(left) or 'nothing'}", flush=True)
    return is_right


if __name__ == "__main__":
    transformers.logging.set_verbosity_error()
    sys.exit(0 if all([check(name) for name in sys.argv[1:] or MODELS]) else 1)
