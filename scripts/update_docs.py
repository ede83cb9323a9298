"""Writes the op and pass references, and the output of the commands that the manual shows.

Usage: python scripts/update_docs.py
"""

import inspect
import os
import re
import subprocess
import sys
import tempfile
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from vyre_mlir.analysis import kinds
from vyre_mlir.dialect import base, kernel_ops
from vyre_mlir.dialect.attributes import REQUIRED, Setting
from vyre_mlir.dialect.base import Vyre
from vyre_mlir.dialect.mlir import ext
from vyre_mlir.dialect.operator_ops import OPERATORS, Binary
from vyre_mlir.dialect.passes import PASSES, PIPELINES, option_type, options_of
from vyre_mlir.dialect.source_op import Expression, SourceOp
from vyre_mlir.dialect.types import BUILTIN_ELEMENTS, KIND_SPELLINGS, spelling
from vyre_mlir.lowering import named_pipelines, pipeline  # noqa: F401  # These register passes.

DOCS = Path(__file__).parents[1] / "docs"
NOTICE = "<!-- Written by scripts/update_docs.py from the declarations. Edit those. -->"


def page(blocks: Iterable[str]) -> str:
    return "\n\n".join([NOTICE, *filter(None, blocks)]) + "\n"


def table(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(cell.replace('|', '&#124;') for cell in row)} |" for row in rows]
    return "\n".join([f"| {' | '.join(heads)} |", "|---" * len(heads) + "|", *lines])


def code(items: Iterable[object]) -> str:
    return ", ".join(f"`{item}`" for item in items)


def prose(declared: object) -> str:
    return inspect.cleandoc(declared.__doc__ or "")


def in_one_line(declared: object) -> str:
    return " ".join(prose(declared).split())


# The op reference


def effect_of(op: Any) -> str:
    traits = [trait.__name__ for trait in op._traits if trait in base.EFFECTS]
    return traits[0] if traits else "Unknown"


def field_text(field: Any) -> str:
    """An operand or a result, with its type if IRDL fixes that."""
    constraint = field.constraint
    scalars = {kernel_ops.Word: "i32", kernel_ops.Flag: "i1", kernel_ops.Float: "f32"}
    type_ = f"!{constraint.type_name}" if constraint in Vyre.types else scalars.get(constraint)
    count = {"single": "", "optional": "?", "variadic": "..."}[field.variadicity.name]
    return f"%{field.name}{count}" + (f": {type_}" if type_ else "")


def signature(op: Any) -> str:
    operands, _, results, regions = ext.partition_fields(op._fields)
    text = f"{op.OPERATION_NAME}({', '.join(map(field_text, operands))})"
    text += "".join(f" {{{region.name}}}" for region in regions)
    return text + "".join(f" -> {field_text(result)}" for result in results)


def default_text(setting: Setting) -> str:
    if setting.default is REQUIRED:
        return "required"
    absent = setting.default is None or setting.default is False
    return "absent" if absent else f"`{setting.default}`"


def op_entry(op: Any) -> Iterator[str]:
    yield f"### {op.OPERATION_NAME}"
    yield f"`{signature(op)}` · {effect_of(op)}"
    yield prose(op)
    if op.settings:
        rows = [(f"`{s.name}`", s.form.meaning, default_text(s)) for s in op.settings]
        yield table(["Attribute", "Value", "Default"], rows)


def operator_table(ops: Iterable[Any]) -> str:
    """Operators that differ only in name share a row."""
    rows: dict[tuple[str, ...], list[str]] = {}
    for op in ops:
        rule = kinds.operator_rule(op.fixed["op"])
        takes = code(map(spelling, rule.takes)) if rule else ""
        gives = code([spelling(rule.gives)]) if rule and rule.gives else ""
        rows.setdefault((takes, gives, effect_of(op), prose(op)), []).append(op._op_name)
    heads = ["Ops", "Take", "Give", "Effect", "Meaning"]
    return table(heads, [(code(names), *rest) for rest, names in rows.items()])


def type_tables() -> Iterator[str]:
    yield (
        f"A value is one of {code(KIND_SPELLINGS.values())}, or `tensor<Nxi8>`: the N raw bytes\n"
        "of an element that has no arithmetic, until it is cast."
    )
    yield "A buffer's element is one of MLIR's types where MLIR has it:"
    yield table(["Vyre", "MLIR"], [(f"`{e}`", f"`{text}`") for e, text in BUILTIN_ELEMENTS.items()])
    yield "The dialect adds these:"
    rows = []
    for type_ in Vyre.types:
        parameters = ", ".join(field.name for field in type_._fields)
        name = f"!{type_.type_name}" + (parameters and f"<{parameters}>")
        rows.append((f"`{name}`", in_one_line(type_)))
    yield table(["Type", "Meaning"], rows)


def op_reference() -> Iterator[str]:
    def entries(chosen: Callable[[type], bool]) -> Iterator[str]:
        for op in Vyre.operations:
            if chosen(op) and op not in OPERATORS.values():
                yield from op_entry(op)

    yield "# Ops and types"
    yield (
        "Every op is written in MLIR's generic form, as in [this example](mlir.md#the-dialect).\n"
        "The names of operands and regions are the op's accessors in Python."
    )
    yield "## Types"
    yield from type_tables()
    yield "## Effects"
    yield "An op's effect tells upstream's passes what they may do with it."
    rows = [(effect.__name__, in_one_line(effect)) for effect in base.EFFECTS]
    yield table(["Effect", "Meaning"], [*rows, ("Unknown", "Left alone, as Updates is.")])
    yield "## Programs and statements"
    yield from entries(lambda op: issubclass(op, SourceOp) and not issubclass(op, Expression))
    yield "## Expressions"
    yield from entries(lambda op: issubclass(op, Expression))
    yield "## Operators"
    yield "Unless the table says otherwise, the result has the type of the operands."
    for title, binary in (("Binary: `(%lhs, %rhs)`", True), ("Unary: `(%operand)`", False)):
        yield f"### {title}"
        yield operator_table(op for op in OPERATORS.values() if issubclass(op, Binary) == binary)
    yield "## Kernel IR"
    yield prose(kernel_ops)
    yield from entries(lambda op: not issubclass(op, SourceOp))


# The pass reference


def pass_entry(name: str, function: Callable[..., Any]) -> Iterator[str]:
    yield f"### {name}"
    yield prose(function)
    rows = [
        (f"`{option}`", option_type(declared).__name__, f"`{declared.default}`".lower())
        for option, declared in options_of(function).items()
    ]
    if rows:
        yield table(["Option", "Type", "Default"], rows)


def pass_reference() -> Iterator[str]:
    yield "# Passes"
    yield (
        "Each runs alone as `vyre-opt --NAME`, or `--NAME='option=value other=value'`.\n"
        "A pass that several targets use is described once.\n"
        "[The architecture](architecture.md#the-pipeline) says what IR each group expects."
    )
    yield "## Pipelines"
    for name, function in PIPELINES.items():
        yield from pass_entry(name, function)
    groups = {
        "To kernel IR": pipeline.TO_KERNELS,
        "The optimiser": pipeline.OPTIMIZE,
        "To Vulkan": pipeline.TO_TARGET["vulkan"],
        "To the CPU": pipeline.TO_TARGET["cpu"],
        "To the `gpu` dialect": (
            "vyre-adapt-target",
            *pipeline.KEEP_INTERFACES,
            *pipeline.TO_GPU["llvm"],
        ),
    }
    waiting = {name: f for name, f in PASSES.items() if f.__module__.startswith("vyre_mlir.")}
    for title, steps in groups.items():
        yield f"## {title}"
        order = textwrap.fill(", ".join(steps), 100, break_on_hyphens=False)
        yield f"```text\n{order}\n```"
        for name in (step.partition("{")[0] for step in steps):
            if name in waiting:
                yield from pass_entry(name, waiting.pop(name))
    yield "## Other passes"
    for name in sorted(waiting):
        yield from pass_entry(name, waiting[name])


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
    "ops.md": lambda: page(op_reference()),
    "passes.md": lambda: page(pass_reference()),
    "mlir.md": lambda: with_real_output("mlir.md"),
    "walkthrough.md": lambda: with_real_output("walkthrough.md"),
}

if __name__ == "__main__":
    for name, make in PAGES.items():
        (DOCS / name).write_text(make(), encoding="utf-8")
