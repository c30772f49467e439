"""Records the distinct problems of ten models, by running them under the bridge with `POLYOP_TRACE`."""

import os
import re
import subprocess
import sys

import torch

MODELS = [
    "resnet50",
    "mobilenetv3_large_100",
    "vgg11",
    "efficientnet_b0",
    "regnety_008",
    "convnext_tiny",
    "vit_small_patch16_224",
    "swin_tiny_patch4_window7_224",
    "poolformer_s12",
    "inception_v3",
]
TRAINING_BATCH = 4

# The operators that the peers have too.
LAYER = re.compile(
    r"(convolution|addmm|b?mm|linear|native_\w+_norm|(max|avg)_pool2d|_(log_)?softmax|scaled_dot_product"
    r"|relu|threshold|silu|gelu|sigmoid|hardswish|hardsigmoid|(add|sub|mul|cat) )"
)

# A trace names the results too, which the contenders allocate for themselves.
FORWARD_RESULTS = "indices|mean|rstd|save_mean|save_invstd"


def run(training: bool) -> None:
    """Every second model is channels-last."""
    import polyop.torch
    import timm

    for index, name in enumerate(MODELS):
        layout = torch.channels_last if index % 2 else torch.contiguous_format
        model = timm.create_model(name).train(training).to(memory_format=layout)
        x = torch.randn(TRAINING_BATCH if training else 1, *model.default_cfg["input_size"])
        with polyop.torch.enabled(everything=True), torch.set_grad_enabled(training):
            logits = model(x.to(memory_format=layout))
            if training:
                torch.nn.functional.cross_entropy(logits, torch.zeros(len(x), dtype=torch.int64)).backward()


def problems() -> list[str]:
    lines = []
    for mode in ("inference", "training"):
        command, traced = [sys.executable, "-m", __spec__.name, mode], os.environ | {"POLYOP_TRACE": "1"}
        trace = subprocess.run(command, env=traced, stderr=subprocess.PIPE, text=True, check=True).stderr
        for line in re.findall(r"^(.*) # device=", trace, re.MULTILINE):
            if not LAYER.match(line) or re.search(r"scalar| other=[^f]", line):
                continue
            # An engine's weights are constants, and no contender works in place.
            if mode == "inference" and line.startswith(("convolution ", "addmm ", "mm ")):
                line = re.sub(r" (weight|mat2)=\S+", r"\g<0>:constant", line)
            results = (
                "grad_input|grad_weight|grad_bias" if "_backward" in line.split()[0] else FORWARD_RESULTS
            )
            lines.append(re.sub(rf" (out|{results})=\S+|:in_place", "", line))
    return list(dict.fromkeys(lines))


if __name__ == "__main__":
    run(sys.argv[1] == "training")
