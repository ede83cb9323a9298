"""Finds the source text and the syntax tree of a Python function."""

from __future__ import annotations

import ast
import functools
import inspect
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from types import CellType, CodeType, FunctionType

from vyre_mlir.errors import CompileError


@dataclass(frozen=True, eq=False)
class Source:
    """A function, its syntax tree, and the lines of the file or notebook cell that defines it."""

    function: FunctionType
    tree: ast.FunctionDef | ast.Lambda
    lines: list[str]

    @staticmethod
    def of(function: FunctionType) -> Source:
        code = function.__code__
        try:
            lines, _ = inspect.findsource(function)
        except OSError:
            lines = _command_lines(code)
        found = _definitions("".join(lines)).get((code.co_name, code.co_firstlineno), [])
        if len(found) == 1:
            return Source(function, found[0], lines)
        if found:
            cause, fix = "shares its line with another lambda", "give each a line of its own"
        elif lines:
            cause = "is not a plain `def` at that line"
            fix = "remove `async`, or import the file again if it has changed"
        else:
            cause = "has no source, as with exec() or standard input"
            fix = "define it in a file, a notebook cell or `python -c`"
        place = f"{code.co_filename}:{code.co_firstlineno}"
        raise CompileError(f"`{code.co_name}` {cause}", fix=fix, place=place)

    def cells(self) -> dict[str, CellType]:
        """The function's closure cells by name, leaving out those that are still empty."""
        names, cells = self.function.__code__.co_freevars, self.function.__closure__ or ()
        return {name: cell for name, cell in zip(names, cells, strict=True) if _is_set(cell)}


def _is_set(cell: CellType) -> bool:
    try:
        _ = cell.cell_contents
    except ValueError:
        return False
    return True


@functools.lru_cache(maxsize=256)
def assigned_names(tree: ast.AST) -> tuple[str, ...]:
    """The names that a function or a loop assigns, in source order.

    A comprehension's targets are left out, because they have a scope of their own.
    """
    names: dict[str, None] = {}
    pending = [tree]
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names[node.id] = None
        elif not isinstance(node, ast.comprehension):
            pending += reversed(list(ast.iter_child_nodes(node)))
    return tuple(names)


@functools.lru_cache(maxsize=16)
def _definitions(text: str) -> dict[tuple[str, int], list[ast.FunctionDef | ast.Lambda]]:
    """The functions in a file, keyed by the name and first line that a code object records."""
    found: dict[tuple[str, int], list[ast.FunctionDef | ast.Lambda]] = {}
    try:
        tree = ast.parse(text)
    except (SyntaxError, ValueError, RecursionError):
        return found
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef):
            first = min([node.lineno, *(each.lineno for each in node.decorator_list)])
            found.setdefault((node.name, first), []).append(node)
        elif isinstance(node, ast.Lambda):
            found.setdefault(("<lambda>", node.lineno), []).append(node)
    return found


def _command_lines(code: CodeType) -> list[str]:
    """The lines of the `python -c` command, if that command defines `code`.

    Code from exec() has the same file name, so the command is compiled and searched to make sure.
    """
    if code.co_filename != "<string>" or sys.argv[:1] != ["-c"]:
        return []
    try:
        text = sys.orig_argv[-len(sys.argv)]
        command = compile(text, "<string>", "exec", dont_inherit=True)
    except (IndexError, SyntaxError):
        return []
    return [line + "\n" for line in text.split("\n")] if code in _nested_code(command) else []


def _nested_code(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from _nested_code(constant)
