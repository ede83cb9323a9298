"""The text of a pass pipeline, as `mlir-opt` reads it: `builtin.module(a, func.func(b{x=1}))`."""

import re
from dataclasses import dataclass

from vyre_mlir.errors import InputError

MAX_PIPELINE_DEPTH = 32

_NAME = re.compile(r"\s*([A-Za-z0-9_.$-]+)\s*")
_SPACE = re.compile(r"\s*")
_CLOSERS = {"{": "}", '"': '"', "'": "'"}


@dataclass(frozen=True, slots=True)
class Pass:
    name: str
    options: str = ""

    def __str__(self) -> str:
        return f"{self.name}{{{self.options}}}" if self.options else self.name


@dataclass(frozen=True, slots=True)
class Nest:
    """Steps to run on each child op named `anchor`, or with "any" on each isolated child op."""

    anchor: str
    steps: tuple["Pass | Nest", ...]

    def __str__(self) -> str:
        return f"{self.anchor}({','.join(map(str, self.steps))})"


PipelineStep = Pass | Nest


def is_name(text: str) -> bool:
    return _NAME.fullmatch(text) is not None


def parse_pipeline(text: str) -> tuple[PipelineStep, ...]:
    steps, end = _steps(text, 0, 0)
    if end < len(text):
        raise _unexpected(text, end, "a comma")
    return steps


def quoted(value: str) -> str:
    """Quote a string as the value of an option. The syntax has no escape sequences."""
    for quote in "\"'":
        if quote not in value:
            return f"{quote}{value}{quote}"
    raise InputError(f"an option cannot hold both kinds of quote, as {value} does", fix="rename it")


def parse_options(text: str) -> dict[str, str | None]:
    """`a=1 b="x y" c` as a mapping; an option without a value maps to None."""
    options: dict[str, str | None] = {}
    position = _skip_space(text, 0)
    while position < len(text):
        name = _NAME.match(text, position)
        if name is None:
            raise _unexpected(text, position, "an option's name")
        value, position = None, name.end(1)
        if text.startswith("=", position):
            start = position = position + 1
            if text[start : start + 1] in _CLOSERS:
                position = _skip_group(text, start)
                value = text[start + 1 : position - 1]
            else:
                while position < len(text) and not text[position].isspace():
                    position += 1
                value = text[start:position]
        options[name[1]] = value
        position = _skip_space(text, position)
    return options


def _steps(text: str, position: int, depth: int) -> tuple[tuple[PipelineStep, ...], int]:
    if depth > MAX_PIPELINE_DEPTH:
        raise _unexpected(text, position, f"at most {MAX_PIPELINE_DEPTH} levels of nesting")
    position = _skip_space(text, position)
    if text[position : position + 1] in ("", ")"):
        return (), position
    steps: list[PipelineStep] = []
    while True:
        name = _NAME.match(text, position)
        if name is None:
            raise _unexpected(text, position, "the name of a pass or an op")
        start = position = name.end()
        if text.startswith("(", start):
            inside, position = _steps(text, start + 1, depth + 1)
            if not text.startswith(")", position):
                raise _unexpected(text, position, "a comma or `)`")
            steps.append(Nest(name[1], inside))
            position += 1
        elif text.startswith("{", start):
            position = _skip_group(text, start)
            steps.append(Pass(name[1], text[start + 1 : position - 1].strip()))
        else:
            steps.append(Pass(name[1]))
        position = _skip_space(text, position)
        if not text.startswith(",", position):
            return tuple(steps), position
        position += 1


def _skip_space(text: str, position: int) -> int:
    space = _SPACE.match(text, position)
    return space.end() if space else position


def _skip_group(text: str, start: int) -> int:
    """The position after the braces or quotes that open at `start`."""
    awaited = [_CLOSERS[text[start]]]
    for position in range(start + 1, len(text)):
        if text[position] == awaited[-1]:
            awaited.pop()
            if not awaited:
                return position + 1
        elif awaited[-1] == "}" and text[position] in _CLOSERS:
            awaited.append(_CLOSERS[text[position]])
    raise _unexpected(text, len(text), f"`{awaited[-1]}`")


def _unexpected(text: str, position: int, expected: str) -> InputError:
    found = repr(text[position : position + 20]) if position < len(text) else "the end"
    return InputError(
        f"column {position + 1} of {text[:200]!r}: expected {expected}, found {found}",
        fix="write it like `builtin.module(cse, func.func(canonicalize{top-down=false}))`",
    )
