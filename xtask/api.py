"""Compares polyop's public interfaces with their snapshots in `api/`, or rewrites those."""

import argparse
import ast
import difflib
import html
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

# One macro makes every operator's module. This one is shown in full, the others by fields and methods.
SAMPLE = "native_batch_norm"

# Those of another crate, and the macros, whose bodies are no interface.
ONLY_NAMED = ("f16", "bf16", "operator", "ensure")


def plain(markup: str) -> str:
    markup = re.sub(r"<summary.*?</summary>|ⓘ", "", markup).replace('<div class="where">', " ")
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", markup)).split())


def rust_item(page: str, is_brief: bool) -> Iterator[str]:
    yield from map(plain, re.findall(r'<pre class="rust item-decl">(.*?)</pre>', page, re.DOTALL))
    for name, section in re.findall(r'<h2 id="([^"]+)"(.*?)(?=<h2 id="[^"]+" class=|$)', page, re.DOTALL):
        for level, markup in re.findall(r'<h([34]) class="code-header">(.*?)</h\1>', section, re.DOTALL):
            line = plain(markup)
            if name == "implementations":
                is_shown = not is_brief or line.startswith("pub fn")
            elif name == "synthetic-implementations":
                is_shown = not is_brief and bool(re.search(r"\b(Send|Sync) for", line))
            else:
                is_listed = name in ("trait-implementations", "foreign-impls")
                is_shown = is_listed and level == "3" and not is_brief and "Structural" not in line
            if is_shown:
                yield line


def rust(crate: str = "polyop") -> Iterator[str]:
    """From what `cargo doc` wrote, since that follows the facade's exports into the other crates."""
    folder = ROOT / "target/doc" / crate
    for path in sorted(folder.rglob("*.*.html")):
        page, modules = path.read_text("utf-8"), path.relative_to(folder).parts[:-1]
        name = path.name.split(".")[1]
        is_brief = modules[:1] == ("ops",) and SAMPLE not in modules and name != "NativeBatchNorm"
        if "Redirecting to" not in page:
            yield "::".join([crate, *modules, name])
            if name not in ONLY_NAMED:
                yield from (f"    {line}" for line in rust_item(page, is_brief))


def candle() -> Iterator[str]:
    return rust("polyop_candle")


def python_item(node: ast.stmt, indent: str) -> Iterator[str]:
    name = getattr(node, "name", None) or ast.unparse(getattr(node, "target", ast.Name("_")))
    if name.startswith("_") and not name.endswith("__"):
        return
    if isinstance(node, ast.FunctionDef):
        marks = "".join(f"@{ast.unparse(it)} " for it in node.decorator_list)
        returned = f" -> {ast.unparse(node.returns)}" if node.returns else ""
        yield f"{indent}{marks}def {name}({ast.unparse(node.args)}){returned}"
    elif isinstance(node, ast.ClassDef):
        yield f"{indent}class {name}({', '.join(map(ast.unparse, node.bases))})"
        for member in node.body:
            yield from python_item(member, indent + "    ")
    elif isinstance(node, ast.AnnAssign):
        yield f"{indent}{name}: {ast.unparse(node.annotation)}"


def python() -> Iterator[str]:
    """From the source and the stubs, which the tests compare with the native module."""
    package = ROOT / "bindings/python/polyop"
    for module, folder in [("polyop", package), ("polyop.torch", package / "torch")]:
        nodes = [
            it for path in sorted(folder.glob("_*.py*")) for it in ast.parse(path.read_text("utf-8")).body
        ]
        listed = [
            it.value for it in nodes if isinstance(it, ast.Assign) and "__all__" in ast.unparse(it.targets[0])
        ]
        yield module
        for name in ast.literal_eval(listed[0]):
            found = next((it for it in nodes if getattr(it, "name", None) == name), None)
            yield from python_item(found, "    ") if found else [f"    {name}"]
    yield "polyop.ops"
    for node in ast.parse((package / "ops.pyi").read_text("utf-8")).body:
        yield from python_item(node, "    ")


def c() -> Iterator[str]:
    header = (ROOT / "bindings/c/include/polyop.h").read_text("utf-8")
    lines = re.sub(r"/\*.*?\*/", "", header, flags=re.DOTALL).splitlines()
    yield from (line.rstrip() for line in lines if line.strip())


def cli() -> Iterator[str]:
    """The flags of each command, and the operators as the problem notation has them."""

    def output(*arguments: str) -> str:
        return subprocess.check_output([ROOT / "target/debug/polyop", *arguments], encoding="utf-8")

    commands = re.findall(r"^  (\w+) ", output("-h"), re.MULTILINE)
    for command in [[], *([it] for it in commands if it != "help")]:
        for line in output(*command, "-h").splitlines():
            if line.startswith("Usage:"):
                yield line
            elif flag := re.match(r" +([-<\[].*?)(  |$)", line):
                yield "    " + " ".join([flag[1], *re.findall(r"\[default: .*?\]", line)])
    yield from output("ops").splitlines()


def main() -> None:
    parts = {it.__name__: it for it in (rust, candle, python, c, cli)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--write", action="store_true")
    options = parser.parse_args()
    for name in options.parts:
        path, current = ROOT / f"api/{name}.txt", list(parts[name]())
        if options.write:
            path.write_text("".join(f"{line}\n" for line in current), "utf-8")
        if changes := list(
            difflib.unified_diff(path.read_text("utf-8").splitlines(), current, n=1, lineterm="")
        ):
            advice = "A line that goes may break programs. If none does, run `cargo xtask generate`."
            sys.exit("\n".join([*changes[2:], f"api/{name}.txt differs. {advice}"]))


main()
