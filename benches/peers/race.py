"""Times each line by every contender in turn, so that a busy minute slows them all alike."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterable
from math import inf
from pathlib import Path

from .contenders import CONTENDERS

Row = dict[str, float]

# OpenMP's threads spin for under a millisecond, which spans the gap between two calls. By default they
# would go on for ten, beside the next contender.
SPINS, PAUSE = 20_000, 0.002


def speed_up(row: Row) -> float:
    return min(time for name, time in row.items() if name != "polyop") / row["polyop"]


class Race:
    """A process of `module` for each contender. They end with this one."""

    def __init__(
        self, threads: int, seconds: float, names: Iterable[str] = CONTENDERS, module: str = "contenders"
    ) -> None:
        # With freed memory kept, PyTorch's outputs cost no page faults.
        settings = os.environ | {
            "OMP_NUM_THREADS": str(threads),
            "GOMP_SPINCOUNT": str(SPINS),
            "MALLOC_MMAP_MAX_": "0",
            "MALLOC_TRIM_THRESHOLD_": str(1 << 40),
        }
        # oneDNN may need a newer C++ runtime than the system's, and keeps one beside it.
        runtime = settings | {"LD_LIBRARY_PATH": str(Path(os.environ.get("DNNL_LIBRARY", "")).parent)}
        self.processes = {
            name: subprocess.Popen(
                [sys.executable, "-m", f"benches.peers.{module}", name, str(threads), str(seconds)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
                env=runtime if name == "oneDNN" else settings,
            )
            for name in names
            # ONNX Runtime can't be held to a lower level of vector instructions.
            if name != "ONNX Runtime" or not os.environ.get("POLYOP_ISA")
        }

    def run(self, lines: list[str], rows: list[Row]) -> None:
        """One round. Each line's row keeps each contender's best median, in microseconds."""
        for done, (line, row) in enumerate(zip(lines, rows, strict=True)):
            if sys.stderr.isatty():
                print(f"{done} of {len(lines)}", end="\r", file=sys.stderr)
            for name, process in self.processes.items():
                assert process.stdin and process.stdout
                print(line, file=process.stdin, flush=True)
                answer = process.stdout.readline()
                assert answer, f"{name} failed on {line}"
                if (microseconds := json.loads(answer)) is not None:
                    row[name] = min(microseconds, row.get(name, inf))
                    time.sleep(PAUSE)
