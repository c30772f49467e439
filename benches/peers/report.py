"""Reads lists of problems, and puts measurements into `docs/performance.md` and the README."""

import platform
import re
from pathlib import Path

import torch

ROOT = Path(__file__).parents[2]
PAGE = ROOT / "docs/performance.md"


def read(path: Path) -> list[str]:
    return [line for line in path.read_text("utf-8").splitlines() if line and not line.startswith("#")]


def markdown(header: list[str], rows: list[list[str]]) -> str:
    cells = [header, ["---", *["--:"] * (len(header) - 1)], *rows]
    return "".join(f"| {' | '.join(row)} |\n" for row in cells)


def processor() -> str:
    about = Path("/proc/cpuinfo")
    name = re.search(r"model name\s*: (.*)", about.read_text()) if about.exists() else None
    return f"{name[1] if name else platform.processor()}, {torch.backends.cpu.get_cpu_capability()}"


def rewrite(section: str, report: str, page: Path = PAGE) -> None:
    """Replaces what stands between a section's two comments."""
    marked = re.compile(rf"(<!-- {section} -->\n).*?(<!-- end -->)", re.DOTALL)
    page.write_text(marked.sub(lambda it: it[1] + report + it[2], page.read_text("utf-8")), "utf-8")
