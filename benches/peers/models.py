"""Real models on polyop, beside PyTorch and ONNX Runtime. It downloads about 1 GB of weights.

Without arguments it checks the results, and rewrites the table of `docs/performance.md`. Each contender is a
function that runs in a process of its own, and prints its seconds and its result as JSON.
"""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import nullcontext
from importlib.metadata import version
from statistics import median
from typing import Any

import torch

from .report import ROOT, processor, rewrite

LLAMA, PROMPT = "HuggingFaceTB/SmolLM2-135M-Instruct", "Once upon a time, in a village by the sea,"
ROUNDS = 3

Timed = tuple[float, Any]


def timed(step: Callable[[], Any], count: int) -> tuple[float, list[Any]]:
    """The median seconds of a step, and what each gave."""
    times, results = [], []
    for _ in range(count):
        start = time.perf_counter()
        results.append(step())
        times.append(time.perf_counter() - start)
    return median(times), results


def program(name: str, *arguments: str) -> Any:
    return json.loads(subprocess.check_output([ROOT / "target/release" / name, *arguments, "--json"]))


def resnet(depth: int) -> Any:
    import timm

    return timm.create_model(f"resnet{depth}.a1_in1k", pretrained=True)


def pixels() -> torch.Tensor:
    """Smooth blobs, as height × width × 3 bytes."""
    coarse = torch.rand(1, 3, 14, 14, generator=torch.Generator().manual_seed(0))
    return (255 * torch.nn.functional.interpolate(coarse, 224, mode="bilinear"))[0].permute(1, 2, 0).byte()


def image() -> torch.Tensor:
    normalized = (pixels() / 255 - torch.tensor([0.485, 0.456, 0.406])) / torch.tensor([0.229, 0.224, 0.225])
    return normalized.permute(2, 0, 1)[None].contiguous()


def classify_polyop(device: str = "cpu") -> Timed:
    from PIL import Image

    with tempfile.TemporaryDirectory() as folder:
        Image.fromarray(pixels().numpy()).save(path := f"{folder}/blobs.png")
        done = program("classify", path, "--device", device, "--runs", "100" if device == "cpu" else "1")
    return done["seconds"], done["logits"]


def classify_pytorch() -> Timed:
    """The faster of the two layouts."""
    ways = []
    for layout in (torch.contiguous_format, torch.channels_last):
        model, x = resnet(50).eval().to(memory_format=layout), image().to(memory_format=layout)
        with torch.inference_mode():
            ways.append(timed(lambda: model(x)[0].tolist(), 50))  # noqa: B023
    return min(ways)[0], ways[0][1][0]


def classify_onnx_runtime() -> Timed:
    import onnxruntime

    options, x = onnxruntime.SessionOptions(), image()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads = torch.get_num_threads()
    with tempfile.TemporaryDirectory() as folder:
        torch.onnx.export(
            resnet(50).eval(), (x,), path := f"{folder}/resnet.onnx", input_names=["x"], dynamo=False
        )
        session = onnxruntime.InferenceSession(path, options)
    seconds, logits = timed(lambda: session.run(None, {"x": x.numpy()})[0][0].tolist(), 100)
    return seconds, logits[0]


def decode_polyop() -> Timed:
    done = program("generate", PROMPT)
    return done["seconds"], done["tokens"]


def decode_pytorch() -> Timed:
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model = AutoModelForCausalLM.from_pretrained(LLAMA, dtype=torch.float32)
    state = {"input_ids": AutoTokenizer.from_pretrained(LLAMA)(PROMPT, return_tensors="pt").input_ids}

    def step() -> int:
        out = model(**state, use_cache=True)
        state.update(input_ids=out.logits[:, -1:].argmax(-1), past_key_values=out.past_key_values)
        return int(state["input_ids"])

    with torch.inference_mode():
        return timed(step, 32)


def train_pytorch(context: Callable[[], Any] = nullcontext, backend: str | None = None) -> Timed:
    torch.manual_seed(0)
    model, x, labels = resnet(18).train(), torch.randn(16, 3, 224, 224), torch.randint(1000, [16])
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)
    model = torch.compile(model, backend=backend) if backend else model

    def step() -> float:
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(x), labels)
        loss.backward()
        optimizer.step()
        return float(loss.detach())

    with context():
        return timed(step, 20)


def train_polyop() -> Timed:
    return train_pytorch(backend="polyop")


def bridge_pytorch() -> Timed:
    return train_pytorch()


def bridge_polyop() -> Timed:
    import polyop.torch

    return train_pytorch(polyop.torch.enabled)


def contend(name: str) -> Any:
    print(f"timing {name}", file=sys.stderr)
    return json.loads(subprocess.check_output([sys.executable, "-m", __spec__.name, name], cwd=ROOT))


def row(label: str, job: str, peers: list[str], tolerance: float) -> str:
    """Times in turn, and checks that polyop's result is PyTorch's."""
    names = ["pytorch", *peers, "polyop"]
    rounds = [{name: contend(f"{job}_{name}") for name in names} for _ in range(ROUNDS)]
    best = {name: min(it[name][0] for it in rounds) for name in names}
    ours, theirs = (torch.tensor(rounds[0][name][1], dtype=torch.float64) for name in ("polyop", "pytorch"))
    error = (ours - theirs).abs().max().item()
    assert error <= tolerance, f"{label} is off by {error}: {ours} against {theirs}"
    times = [
        f"{1e3 * best[name]:.1f}" if name in best else "–" for name in ("pytorch", "onnx_runtime", "polyop")
    ]
    speed_up = min(best[name] for name in names[:-1]) / best["polyop"]
    return f"| {label} | {' | '.join(times)} | {speed_up:.2f} | {error:.1g} |\n"


def main() -> None:
    report = (
        f"{processor()}, threads: {torch.get_num_threads()}. PyTorch {version('torch')},"
        f" ONNX Runtime {version('onnxruntime')}, Transformers {version('transformers')}.\n\n"
        "| ms, in f32 | PyTorch | ONNX Runtime | polyop | speed-up | largest difference |\n"
        "| --- | --: | --: | --: | --: | --: |\n"
        + row("ResNet-50 from Rust, one image: logits", "classify", ["onnx_runtime"], 1e-3)
        + row("SmolLM2-135M from Rust, one token: 32 tokens", "decode", [], 0)
        + row("ResNet-18 under `torch.compile`, a step on 16 images: 20 losses", "train", [], 0.02)
        + row("the same with the bridge", "bridge", [], 0.02)
    )
    print(report)
    rewrite("models", report)


if __name__ == "__main__":
    if len(sys.argv) > 1:
        print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
    else:
        main()
