"""Times stock models under `torch.compile` beside four engines, and writes their table and their chart."""

import argparse
import os
from importlib.metadata import version
from pathlib import Path
from statistics import geometric_mean

from .chart import chart
from .engines import ENGINES
from .race import Race, Row, speed_up
from .report import PAGE, ROOT, markdown, processor, read, rewrite

PACKAGES = {"PyTorch": "torch", "ONNX Runtime": "onnxruntime", "OpenVINO": "openvino"}
MODES = {"infer": "inference", "train": "training"}


def label(line: str) -> str:
    mode, name, sizes = line.split()
    return f"{name}, {sizes.replace('x', '×')}, {MODES[mode]}"


def summary(timed: dict[str, Row]) -> str:
    parts = []
    for mode, word in MODES.items():
        if ratios := [speed_up(row) for line, row in timed.items() if line.startswith(mode)]:
            parts.append(f"**{geometric_mean(ratios):.2f}×** in {word} ({min(ratios):.2f}× at worst)")
    return f"Over the fastest other engine, the geometric mean of polyop's speed is {' and '.join(parts)}.\n"


def table(timed: dict[str, Row]) -> str:
    def cells(line: str, row: Row) -> list[str]:
        times = [f"{row[name] / 1000:.1f}" if name in row else "–" for name in ENGINES]
        return [label(line), *times, f"{speed_up(row):.2f}"]

    return markdown(["ms", *ENGINES, "speed-up"], [cells(*it) for it in timed.items()])


def main() -> None:
    parser = argparse.ArgumentParser(prog="cargo xtask bench --compiled", description=__doc__)
    parser.add_argument("--file", type=Path, help="other models; leaves the docs alone")
    parser.add_argument("--match", default="", help="only lines with this text; leaves the docs alone")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    lines = [line for line in read(options.file or ROOT / "benches/models.txt") if options.match in line]
    if not lines:
        parser.error("no line matches")
    threads = os.cpu_count() or 1
    race = Race(threads, 0.5, ENGINES, "engines")
    timed: dict[str, Row] = {line: {} for line in lines}
    for line, row in timed.items():
        race.run([line] * options.rounds, [row] * options.rounds)

    hardware = f"{processor()}, threads: {threads}"
    peers = ", ".join(f"{name} {version(package)}" for name, package in PACKAGES.items())
    print(report := f"{hardware}. {peers}.\n{summary(timed)}\n{table(timed)}")
    if not (options.file or options.match):
        bars = [(label(line), speed_up(row)) for line, row in timed.items()]
        PAGE.with_name("models.svg").write_text(chart(f"Whole models in f32: {hardware}", bars), "utf-8")
        rewrite("compiled", report)
        rewrite("compiled", f"{summary(timed)}That was measured on {hardware}.\n", ROOT / "README.md")


main()
