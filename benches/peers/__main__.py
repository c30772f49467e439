"""Times every contender in turn, and writes the table and the chart of `docs/performance.md`."""

import argparse
import json
import os
import platform
import re
import subprocess
import sys
from importlib.metadata import version
from math import inf
from pathlib import Path
from statistics import geometric_mean

import torch

from .chart import chart
from .contenders import CONTENDERS
from .layer import label

ROOT = Path(__file__).parents[2]

# Too small for the kernel to matter, so they show what a call from Python costs.
TINY = [
    "max_pool2d self=f32:1x4x4x4 kernel_size=2,2",
    "native_batch_norm input=f32:1x4x4x4 weight=f32:4 bias=f32:4 running_mean=f32:4 running_var=f32:4"
    " training=false momentum=0.1 eps=1e-5",
]


def measure(lines: list[str], threads: int, rounds: int) -> list[dict[str, float]]:
    """For each line, each contender's best median."""
    # With freed memory kept, PyTorch's outputs cost no page faults.
    settings = {
        "OMP_NUM_THREADS": str(threads),
        "MALLOC_MMAP_MAX_": "0",
        "MALLOC_TRIM_THRESHOLD_": str(1 << 40),
    }
    rows: list[dict[str, float]] = [{} for _ in lines]
    for name in [*CONTENDERS] * rounds:
        print(f"timing {name}", file=sys.stderr)
        command = [sys.executable, "-m", "benches.peers.contenders", name, str(threads)]
        # oneDNN may need a newer C++ runtime than the system's, and keeps one beside it.
        runtime = (
            {"LD_LIBRARY_PATH": str(Path(os.environ["DNNL_LIBRARY"]).parent)} if name == "oneDNN" else {}
        )
        times = subprocess.check_output(
            command, input="\n".join(lines), text=True, env=os.environ | settings | runtime
        )
        for row, time in zip(rows, json.loads(times), strict=True):
            if time is not None:
                row[name] = min(time, row.get(name, inf))
    return rows


def speed_up(row: dict[str, float]) -> float:
    return min(time for name, time in row.items() if name != "polyop") / row["polyop"]


def table(lines: list[str], rows: list[dict[str, float]]) -> str:
    cells = [["µs", *CONTENDERS, "speed-up"], ["---", *["--:"] * (len(CONTENDERS) + 1)]]
    for line, row in zip(lines, rows, strict=True):
        times = [f"{row[name]:.{int(row[name] < 100)}f}" if name in row else "–" for name in CONTENDERS]
        cells.append([label(line), *times, f"{speed_up(row):.2f}"])
    return "\n".join(f"| {' | '.join(row)} |" for row in cells)


def processor() -> str:
    about = Path("/proc/cpuinfo")
    name = re.search(r"model name\s*: (.*)", about.read_text()) if about.exists() else None
    return f"{name[1] if name else platform.processor()}, {torch.backends.cpu.get_cpu_capability()}"


def main() -> None:
    parser = argparse.ArgumentParser(prog="cargo xtask bench --peers", description=__doc__)
    parser.add_argument("--threads", type=int, help="by default one for each core; leaves the docs alone")
    parser.add_argument("--match", default="", help="only lines with this text; leaves the docs alone")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    threads = options.threads or os.cpu_count() or 1

    workloads = (ROOT / "benches/workloads.txt").read_text(encoding="utf-8").splitlines()
    lines = [line for line in workloads if line and not line.startswith("#") and options.match in line]
    if not lines:
        parser.error("no line matches")
    *rows, pooling, normalization = measure(lines + TINY, threads, options.rounds)
    ratios = [speed_up(row) for row in rows]

    hardware = processor()
    onednn = Path(os.environ["DNNL_LIBRARY"]).resolve().name.partition(".so.")[2]
    report = (
        f"{hardware}, threads: {threads}. oneDNN {onednn},"
        f" PyTorch {version('torch')}, ONNX Runtime {version('onnxruntime')}.\n"
        f"Over the fastest peer of each layer: **{geometric_mean(ratios):.2f}×** in geometric mean,"
        f" and {min(ratios):.2f}× at worst.\n\n{table(lines, rows)}\n\n"
        f"A call from Python on a tiny tensor:\n\n{table(TINY, [pooling, normalization])}\n"
    )
    print(report)
    if not options.match and not options.threads:
        page = ROOT / "docs/performance.md"
        marked = re.compile(r"(<!-- measured -->\n).*(<!-- end -->)", re.DOTALL)
        page.write_text(marked.sub(lambda it: it[1] + report + it[2], page.read_text("utf-8")), "utf-8")
        bars = list(zip(map(label, lines), ratios, strict=True))
        page.with_suffix(".svg").write_text(
            chart(f"polyop's speed-up: {hardware}, threads: {threads}", bars), "utf-8"
        )


main()
