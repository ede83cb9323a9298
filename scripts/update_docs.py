"""Writes the index of ops and passes, and the output of the commands that the manual shows.

Usage: python scripts/update_docs.py
"""

import os
import re
import subprocess
import sys
import tempfile
import textwrap
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from vyre_mlir.dialect.base import Vyre
from vyre_mlir.dialect.operator_ops import OPERATORS, Binary
from vyre_mlir.dialect.passes import PASSES, PIPELINES
from vyre_mlir.dialect.source_op import Expression, SourceOp
from vyre_mlir.dialect.types import BUILTIN_ELEMENTS, KIND_SPELLINGS
from vyre_mlir.lowering import named_pipelines, pipeline  # noqa: F401  # These register passes.
from vyre_mlir.tools.explaining import summary

DOCS = Path(__file__).parents[1] / "docs"

# The reference

INTRODUCTION = """\
<!-- Written by scripts/update_docs.py from the declarations. Edit those. -->

# Ops, types and passes

This page is an index. `vyre-opt --explain NAME` prints the whole entry for a name, such as
`vyre.load` or `vyre-coarsen`: an op's operands, attributes and effect, or a pass's options and an
example of what it does."""


def code(items: Iterable[object]) -> str:
    return ", ".join(f"`{item}`" for item in items)


def wrapped(text: str) -> str:
    return textwrap.fill(text, 120, break_on_hyphens=False)


def family_of(op: type) -> str:
    if op in OPERATORS.values():
        return "Binary operators" if issubclass(op, Binary) else "Unary operators"
    if issubclass(op, Expression):
        return "Expressions"
    return "Programs and statements" if issubclass(op, SourceOp) else "Kernel IR"


def op_index() -> Iterator[str]:
    families: dict[str, list[str]] = {}
    for op in Vyre.operations:
        families.setdefault(family_of(op), []).append(op._op_name)
    yield "## Ops"
    yield "Each name has the prefix `vyre.`."
    for title, names in families.items():
        yield wrapped(f"**{title}:** {code(names)}.")
    yield "## Types"
    elements = ", ".join(f"`{name}` as `{text}`" for name, text in BUILTIN_ELEMENTS.items())
    yield wrapped(
        f"A value is one of {code(KIND_SPELLINGS.values())}, or `tensor<Nxi8>`, which is the N raw "
        "bytes of an element that has no arithmetic. A buffer's element is one of MLIR's types "
        f"where MLIR has it: {elements}. The dialect adds "
        f"{code(f'!{type_.type_name}' for type_ in Vyre.types)}."
    )


def pass_index() -> Iterator[str]:
    groups = {
        "Pipelines": list(PIPELINES),
        "To kernel IR": pipeline.TO_KERNELS,
        "The optimiser": pipeline.OPTIMIZE,
        "To a device": [step for steps in pipeline.TO_TARGET.values() for step in steps],
        "To the `gpu` dialect": pipeline.gpu_pipeline("llvm"),
        "Others": sorted(PASSES),
    }
    waiting = {
        n: f for n, f in (PASSES | PIPELINES).items() if f.__module__.startswith("vyre_mlir")
    }
    yield "## Passes"
    yield "`vyre-opt --dump-pass-pipeline` shows the order in which a pipeline runs them."
    for title, steps in groups.items():
        names = (step.partition("{")[0] for step in steps)
        yield f"### {title}"
        yield "\n".join(f"- `{n}`: {summary(waiting.pop(n))}" for n in names if n in waiting)


# The commands on a page

BLOCK = re.compile(r"^```(?P<language>\w+)\n(?P<body>.*?)^```$", re.MULTILINE | re.DOTALL)
FILE_NAME = re.compile(r"(?://|#) (\w+\.\w+)\n")
COMMAND = re.compile(r"^\$ (?P<line>(?:.*\\\n)*.*)\n(?P<output>(?:(?!\$ ).*\n)*)", re.MULTILINE)


def with_real_output(name: str) -> str:
    """The page, with each `$ command` of its `console` blocks run again in an empty folder.

    A block that starts with a file's name in a comment is first saved as that file.
    """
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"

    def run(command: re.Match[str]) -> str:
        done = subprocess.run(
            ["bash", "-o", "pipefail", "-c", f"exec 2>&1; {command['line']}"],
            cwd=folder,
            env=os.environ | {"PATH": path},
            stdout=subprocess.PIPE,
            encoding="utf-8",
        )
        if bool(done.returncode) != ("error:" in command["output"]):
            raise SystemExit(f"{name}: `{command['line']}` gave {done.returncode}:\n{done.stdout}")
        lines = [f"$ {command['line']}", *done.stdout.rstrip().splitlines()]
        return "".join(f"{line.rstrip()}\n" for line in lines)

    def visit(block: re.Match[str]) -> str:
        if file := FILE_NAME.match(block["body"]):
            Path(folder, file[1]).write_text(block["body"], encoding="utf-8")
        if block["language"] != "console":
            return block[0]
        return f"```console\n{COMMAND.sub(run, block['body'])}```"

    with tempfile.TemporaryDirectory() as folder:
        return BLOCK.sub(visit, (DOCS / name).read_text(encoding="utf-8"))


PAGES: dict[str, Callable[[], str]] = {
    "reference.md": lambda: "\n\n".join([INTRODUCTION, *op_index(), *pass_index()]) + "\n",
    "mlir.md": lambda: with_real_output("mlir.md"),
    "walkthrough.md": lambda: with_real_output("walkthrough.md"),
}

if __name__ == "__main__":
    for name, make in PAGES.items():
        (DOCS / name).write_text(make(), encoding="utf-8")
