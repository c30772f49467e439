"""Writes a wheel's metadata for a package that was copied in, so that PyTorch finds its back end."""

import sys
import tomllib
from pathlib import Path

folder = Path(sys.argv[1])
groups = tomllib.loads(Path("pyproject.toml").read_text("utf-8"))["project"]["entry-points"]
files = {
    "METADATA": f"Metadata-Version: 2.1\nName: polyop\nVersion: {folder.stem.partition('-')[2]}\n",
    "entry_points.txt": "".join(
        f"[{group}]\n" + "".join(f"{name} = {target}\n" for name, target in points.items())
        for group, points in groups.items()
    ),
}
files["RECORD"] = "".join(f"{folder.name}/{name},,\n" for name in [*files, "RECORD"])
folder.mkdir(exist_ok=True)
for name, text in files.items():
    (folder / name).write_text(text, "utf-8")
