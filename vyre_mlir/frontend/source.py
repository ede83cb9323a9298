"""Finding a function's source, and pointing at a place in it."""

from __future__ import annotations

import ast
import functools
import inspect
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from types import CellType, CodeType, FunctionType

from vyre_mlir.errors import CompileError
from vyre_mlir.ir import Origin

_CALLERS_SHOWN = 4


@dataclass(frozen=True, eq=False)
class Source:
    """A function with its syntax tree and the lines of the file or notebook cell it stands in."""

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
            problem = "shares its line with another lambda. Fix: give each a line of its own."
        elif lines:
            problem = (
                "is not a plain `def` at that line. "
                "Fix: remove `async`, or import the file again if it has changed."
            )
        else:
            problem = (
                "has no source, as with exec() or standard input. "
                "Fix: define it in a file, a notebook cell or `python -c`."
            )
        raise CompileError(f"{code.co_filename}:{code.co_firstlineno}: `{code.co_name}` {problem}")

    def cells(self) -> dict[str, CellType]:
        """The variables of enclosing functions that this one uses, if they have a value yet."""
        names, cells = self.function.__code__.co_freevars, self.function.__closure__ or ()
        return {name: cell for name, cell in zip(names, cells, strict=True) if _is_set(cell)}


def _is_set(cell: CellType) -> bool:
    try:
        _ = cell.cell_contents
    except ValueError:
        return False
    return True


@dataclass(frozen=True, slots=True)
class Place:
    """A piece of syntax, and the call through which it was inlined."""

    source: Source
    node: ast.stmt | ast.expr | ast.arg
    caller: Place | None = None

    def origin(self) -> Origin:
        file = self.source.function.__code__.co_filename
        return Origin(file, self.node.lineno, self._column(self.node.col_offset) + 1)

    def error(self, cause: str, fix: str) -> CompileError:
        line = self._line().rstrip()
        start = self._column(self.node.col_offset)
        on_one_line = self.node.end_lineno == self.node.lineno
        end = self._column(self.node.end_col_offset or 0) if on_one_line else len(line)
        indent = len(line) - len(line.lstrip())
        lines = [
            f"{self.origin()}: {cause}. Fix: {fix}.",
            "    " + line[indent:],
            "    " + " " * (start - indent) + "^" * (end - start),
        ]
        caller = self.caller
        for _ in range(_CALLERS_SHOWN):
            if caller is not None:
                lines.append(f"called from {caller.origin()}")
                caller = caller.caller
        return CompileError("\n".join(lines))

    def _line(self) -> str:
        return self.source.lines[self.node.lineno - 1]

    def _column(self, utf8_offset: int) -> int:
        line = self._line()
        return utf8_offset if line.isascii() else len(line.encode()[:utf8_offset].decode())


@functools.lru_cache(maxsize=256)
def assigned_names(tree: ast.AST) -> tuple[str, ...]:
    """The variables that a function or a loop assigns, in order."""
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
    """The functions in a file, by the name and first line that their code objects record."""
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
    """The text of `python -c`, if `code` came from it: exec() uses the same file name."""
    if code.co_filename != "<string>" or sys.argv[:1] != ["-c"]:
        return []
    try:
        text = sys.orig_argv[-len(sys.argv)]
        command = compile(text, "<string>", "exec", dont_inherit=True)
    except (IndexError, SyntaxError):
        return []
    return [line + "\n" for line in text.split("\n")] if code in _nested(command) else []


def _nested(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from _nested(constant)
