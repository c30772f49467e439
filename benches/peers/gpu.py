"""Times the problems of a file on one of polyop's GPUs, beside PyTorch on CUDA, or on the CPU without it."""

import argparse
import time
from collections.abc import Callable
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

import polyop
import torch

from .layer import Layer, first_result, label
from .report import markdown, read

PEER = "cuda" if torch.cuda.is_available() else "cpu"

# A sample queues calls for about so long, and then waits for them.
SAMPLE_SECONDS, SAMPLES = 0.02, 5


def microseconds(call: Callable[[], object], wait: Callable[[], None]) -> float:
    def seconds_each(calls: int) -> float:
        wait()
        start = time.perf_counter()
        for _ in range(calls):
            call()
        wait()
        return (time.perf_counter() - start) / calls

    calls = max(1, int(SAMPLE_SECONDS / seconds_each(1)))
    return median(seconds_each(calls) for _ in range(SAMPLES)) * 1e6


def race(line: str, device: str) -> tuple[float, float]:
    """The times of PyTorch and of polyop, whose first results must agree."""
    layer = Layer(line)
    tensors = {name: it for name, it in layer.arguments.items() if torch.is_tensor(it)}
    ours = {name: polyop.tensor(it, device) for name, it in tensors.items()}
    layer.arguments |= {name: it.to(PEER) for name, it in tensors.items()}
    operator: Any = getattr(polyop.ops, layer.name)
    ordered, named = layer.call(layer.arguments | ours)
    out, theirs = operator(*ordered, **named), layer.in_pytorch()

    found, expected = torch.from_dlpack(first_result(out).to("cpu")), first_result(theirs()).cpu()
    error = (found.float() - expected.float()).norm() / expected.float().norm()
    assert error <= max(1e-4, 2 * torch.finfo(expected.dtype).eps), f"{line} is off by {error}"
    return (
        microseconds(theirs, torch.cuda.synchronize if PEER == "cuda" else lambda: None),
        microseconds(lambda: operator(*ordered, **named, out=out), lambda: polyop.synchronize(device)),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device")
    parser.add_argument("file", type=Path)
    options = parser.parse_args()
    # polyop's f32 is exact by default, and cuDNN's is not.
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True

    peer = torch.cuda.get_device_name() if PEER == "cuda" else "the CPU"
    print(f"polyop on {options.device}, beside PyTorch {torch.__version__} on {peer}\n")
    print(markdown(["µs", "PyTorch", "polyop", "speed-up"], []), end="")
    ratios = []
    for line in read(options.file):
        theirs, ours = race(line, options.device)
        ratios.append(theirs / ours)
        print(f"| {label(line)} | {theirs:.1f} | {ours:.1f} | {ratios[-1]:.2f} |", flush=True)
    print(f"\n{geometric_mean(ratios):.2f}× in geometric mean, and {min(ratios):.2f}× at worst")


if __name__ == "__main__":
    main()
