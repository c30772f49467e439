"""Times layers beside the peers, and writes the tables and the chart of `docs/performance.md`."""

import argparse
import os
from collections import defaultdict
from importlib.metadata import version
from pathlib import Path
from statistics import geometric_mean

from . import record
from .chart import chart
from .contenders import CONTENDERS
from .layer import label
from .race import Race, Row, speed_up
from .report import PAGE, ROOT, markdown, processor, read, rewrite

# Too small for the kernel to matter, so they show what a call from Python costs.
TINY = [
    "max_pool2d self=f32:1x4x4x4 kernel_size=2,2",
    "native_batch_norm input=f32:1x4x4x4 weight=f32:4 bias=f32:4 running_mean=f32:4 running_var=f32:4"
    " training=false momentum=0.1 eps=1e-5",
]

# Awkward problems whose lines are too long to keep in a file.
LONG_LISTS = ["cat tensors=" + "+".join(["f32:1x16"] * count) for count in (1000, 10_000)]

# Of the recorded problems, those under this speed-up are timed again, and so many are listed.
DOUBTFUL, LISTED = 0.8, 10

# A layer is of the first family that has a part of its operator's name.
FAMILIES = {
    "batch normalization": ["batch_norm"],
    "pooling": ["pool"],
    "other normalizations": ["_norm", "lrn"],
    "softmax": ["softmax"],
    "matrix products": ["linear", "mm"],
    "convolution": ["conv"],
}


def table(timed: list[tuple[str, Row]]) -> str:
    def cells(line: str, row: Row) -> list[str]:
        times = [f"{row[name]:.{int(row[name] < 100)}f}" if name in row else "–" for name in CONTENDERS]
        return [label(line), *times, f"{speed_up(row):.2f}"]

    return markdown(["µs", *CONTENDERS, "speed-up"], [cells(*it) for it in timed])


def summary(mean: float, worst: float, count: int) -> str:
    return (
        f"Over the fastest peer of each of {count} layers: **{mean:.2f}×** in geometric mean,"
        f" and {worst:.2f}× at worst.\n\n"
    )


def workloads(race: Race, lines: list[str], tiny: list[str], rounds: int) -> tuple[str, list[float]]:
    rows: list[Row] = [{} for _ in lines + tiny]
    for _ in range(rounds):
        race.run(lines + tiny, rows)
    timed, ratios = list(zip(lines + tiny, rows, strict=True)), list(map(speed_up, rows[: len(lines)]))
    report = summary(geometric_mean(ratios), min(ratios), len(lines)) + table(timed[: len(lines)])
    if tiny:
        report += f"\nA call from Python on a tiny tensor:\n\n{table(timed[len(lines) :])}"
    return report, ratios


def by_family(lines: list[str], ratios: list[float]) -> str:
    found = defaultdict(list)
    for line, ratio in zip(lines, ratios, strict=True):
        matching = (
            family for family, parts in FAMILIES.items() if any(it in line.split()[0] for it in parts)
        )
        found[next(matching, "others")].append(ratio)
    rows = [
        [name, str(len(its)), f"{geometric_mean(its):.2f}", f"{min(its):.2f}"] for name, its in found.items()
    ]
    return markdown(["family", "layers", "geometric mean", "worst"], rows)


def recorded(race: Race, lines: list[str], rounds: int) -> str:
    """Means are of the first round, which treats every line alike."""
    timed: list[tuple[str, Row]] = [(line, {}) for line in lines]
    race.run(lines, [row for _, row in timed])
    first = {line: speed_up(row) for line, row in timed}
    for _ in range(2 * rounds):
        doubtful = [it for it in timed if speed_up(it[1]) < DOUBTFUL]
        race.run([line for line, _ in doubtful], [row for _, row in doubtful])
    timed.sort(key=lambda it: speed_up(it[1]))
    everything = "".join(f"{line} # speed-up {speed_up(row):.2f} {row}\n" for line, row in timed)
    (ROOT / "target/recorded.txt").write_text(everything, "utf-8")

    kinds = defaultdict(list)
    for line, row in timed:
        kinds[label(line).split()[0]].append((first[line], speed_up(row)))
        if row["polyop"] > 100:
            kinds["all that take over 100 µs"].append((first[line], speed_up(row)))
    by_kind = [
        [kind, str(len(its)), f"{geometric_mean(it[0] for it in its):.2f}", f"{its[0][1]:.2f}"]
        for kind, its in sorted(kinds.items(), key=lambda it: -len(it[1]))
    ]
    return (
        summary(geometric_mean(first.values()), speed_up(timed[0][1]), len(lines))
        + markdown(["operator", "layers", "geometric mean", "worst"], by_kind)
        + f"\nThe slowest:\n\n{table(timed[:LISTED])}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="cargo xtask bench --peers", description=__doc__)
    parser.add_argument("--recorded", action="store_true", help="ten models' problems, and awkward ones")
    parser.add_argument("--between", action="store_true", help="the operators between the layers")
    parser.add_argument("--file", type=Path, help="other problems; leaves the docs alone")
    parser.add_argument("--threads", type=int, help="by default one for each core; leaves the docs alone")
    parser.add_argument("--match", default="", help="only lines with this text; leaves the docs alone")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    threads = options.threads or os.cpu_count() or 1
    writes = not (options.file or options.threads or options.match or os.environ.get("POLYOP_ISA"))

    section = "recorded" if options.recorded else "between" if options.between else "measured"
    files = {"recorded": "awkward.txt", "between": "between.txt", "measured": "workloads.txt"}
    lines = read(options.file or ROOT / "benches" / files[section])
    lines += LONG_LISTS + record.problems() if options.recorded and not options.file else []
    if not (lines := [line for line in lines if options.match in line]):
        parser.error("no line matches")
    hardware = f"{processor()}, threads: {threads}"
    onednn = Path(os.environ["DNNL_LIBRARY"]).resolve().name.partition(".so.")[2]
    peers = f"oneDNN {onednn}, PyTorch {version('torch')}, ONNX Runtime {version('onnxruntime')}"

    if options.recorded:
        report = recorded(Race(threads, 0.005), lines, options.rounds)
    elif options.between:
        report, _ = workloads(Race(threads, 0.05), lines, [], options.rounds)
    else:
        report, ratios = workloads(Race(threads, 0.05), lines, TINY, options.rounds)
        if writes:
            bars = list(zip(map(label, lines), ratios, strict=True))
            PAGE.with_suffix(".svg").write_text(chart(f"polyop's speed-up: {hardware}", bars), "utf-8")
            families = f"These were measured on {hardware}.\n\n{by_family(lines, ratios)}"
            rewrite("families", families, ROOT / "README.md")
    print(report := f"{hardware}. {peers}.\n{report}")
    if writes:
        rewrite(section, report)


main()
