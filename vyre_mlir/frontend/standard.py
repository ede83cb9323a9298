"""The functions of Python's built-ins, `math` and NumPy that a kernel may call."""

from __future__ import annotations

import ast
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from vyre_mlir.frontend import maths
from vyre_mlir.frontend.constants import plain
from vyre_mlir.frontend.emitter import Emitter
from vyre_mlir.frontend.intrinsics import items_of
from vyre_mlir.frontend.operators import binary, fold, integer, truth
from vyre_mlir.frontend.types import NumberKind
from vyre_mlir.frontend.values import (
    ArrayRef,
    Intrinsic,
    Range,
    Value,
    describe,
    is_constant,
)


def _len(out: Emitter, array: Any) -> Any:
    if isinstance(array, ArrayRef):
        return array.shape[0]
    if not isinstance(array, tuple):
        out.refuse(f"{describe(array)} has no length", "pass an array or a tuple")
    return len(array)


def _range(out: Emitter, first: Any, stop: Any = None, step: Any = 1, /) -> Range:
    bounds = (0, first, step) if stop is None else (first, stop, step)
    if step == 0:
        out.refuse("the step of a range is zero", "give a positive or a negative step")
    checked = [integer(out, each, "a bound of `range`") for each in bounds]
    held = [
        out.hold(new) if isinstance(old, Value) else old
        for old, new in zip(bounds, checked, strict=True)
    ]
    return Range(*held)


def _int(out: Emitter, x: Any) -> Value:
    kind = out.kind(x)
    return out.convert(x, NumberKind.I32 if kind is NumberKind.F32 else max(kind, NumberKind.INT))


def _to_whole(rounding: Intrinsic) -> Callable[[Emitter, Any], Value]:
    """Builds `round`, `math.floor` or `math.ceil`, which return an integer for any number."""
    return lambda out, x: _int(out, rounding.build(out, x) if out.kind(x) is NumberKind.F32 else x)


def _variadic(combine: Callable[[Emitter, Any, Any], Any]) -> Callable[..., Any]:
    """Builds `min` or `max`, which take either several arguments or one sequence."""

    def build(out: Emitter, first: Any, *rest: Any) -> Any:
        items = (first, *rest) if rest else items_of(out, first)
        if not items:
            out.refuse("there is nothing to choose from", "give at least one number")
        return functools.reduce(functools.partial(combine, out), items)

    return build


def _of_truths(op: ast.operator, if_empty: bool) -> Callable[[Emitter, Any], Any]:
    """Builds `any` or `all`, by combining the truth values of all the items with `op`."""

    def build(out: Emitter, items: Any) -> Any:
        truths = (truth(out, item) for item in items_of(out, items))
        return functools.reduce(functools.partial(binary, out, op), truths, if_empty)

    return build


def _power(out: Emitter, x: Any, y: Any) -> Any:
    return binary(out, ast.Pow(), x, y)


def _log10(out: Emitter, x: Any) -> Any:
    return binary(out, ast.Mult(), maths.log2.build(out, x), math.log10(2))


def _sum(out: Emitter, items: Any, start: Any = None) -> Any:
    terms = items_of(out, items) if start is None else (start, *items_of(out, items))
    return functools.reduce(functools.partial(binary, out, ast.Add()), terms or (0,))


def _divmod(out: Emitter, x: Any, y: Any) -> tuple[Any, Any]:
    x, y = out.hold((x, y))
    return binary(out, ast.FloorDiv(), x, y), binary(out, ast.Mod(), x, y)


def _reversed(out: Emitter, items: Any) -> Any:
    if isinstance(items, Range) and items.step == 1:
        last, before = (binary(out, ast.Sub(), each, 1) for each in (items.stop, items.start))
        return Range(out.hold(last), out.hold(before), -1)
    return items[::-1] if isinstance(items, range) else items_of(out, items)[::-1]


def _enumerate(out: Emitter, items: Any, start: Any = 0) -> Any:
    return tuple(fold(out, enumerate, items_of(out, items), start))


def _zip(out: Emitter, *sequences: Any, strict: Any = False) -> Any:
    return fold(out, tuple, zip(*(items_of(out, each) for each in sequences), strict=strict))


def _namesakes() -> Iterator[tuple[Any, Callable[..., Any]]]:
    """Pairs each function of `math` and NumPy with the builder of its namesake in `maths.py`."""
    in_numpy = {"asin": "arcsin", "acos": "arccos", "atan": "arctan"}
    for name, ours in vars(maths).items():
        if isinstance(ours, Intrinsic) and ours is not maths.select:
            theirs = getattr(math, name, None), getattr(np, in_numpy.get(name, name), None)
            yield from ((function, ours.build) for function in theirs if function)


# Python's own function is called if all the arguments are constants, so `math.sqrt(2)` is a
# constant too. The builder beside it is for run-time arguments.
_FOLDING: dict[Any, Callable[..., Any]] = {
    **dict(_namesakes()),
    len: _len,
    range: _range,
    int: _int,
    float: lambda out, x: out.convert(x, NumberKind.F32),
    bool: truth,
    abs: maths.absolute,
    divmod: _divmod,
    round: _to_whole(maths.rint),
    math.floor: _to_whole(maths.floor),
    math.ceil: _to_whole(maths.ceil),
    math.trunc: _int,
    math.fabs: lambda out, x: maths.absolute(out, out.convert(x, NumberKind.F32)),
    math.pow: lambda out, x, y: _power(out, out.convert(x, NumberKind.F32), y),
    math.log10: _log10,
    np.log10: _log10,
    np.abs: maths.absolute,
    np.minimum: maths.minimum,
    np.maximum: maths.maximum,
    np.clip: maths.clamp.build,
}

# These builders are used for constants too, because they enforce the limits on unrolling and on
# the size of a constant. Python's own `sum(range(10**12))` would hang the translation.
_BOUNDED: dict[Any, Callable[..., Any]] = {
    min: _variadic(maths.minimum),
    max: _variadic(maths.maximum),
    sum: _sum,
    any: _of_truths(ast.BitOr(), False),
    all: _of_truths(ast.BitAnd(), True),
    pow: _power,
    np.where: maths.select.build,
    reversed: _reversed,
    enumerate: _enumerate,
    zip: _zip,
    tuple: items_of,
}
_CONSTANT_ONLY = (ord, math.atan2, math.hypot, math.gcd, math.isqrt)

_INTRINSICS = {
    id(function): Intrinsic(build, function.__name__)
    for function, build in (_FOLDING | _BOUNDED).items()
}
_FOLDS = {id(function) for function in (*_FOLDING, *_CONSTANT_ONLY)}


def standard_function(function: Any, arguments: tuple[Any, ...]) -> Intrinsic | None:
    """Returns the intrinsic that translates this call, or None if there is none for `function`."""
    if id(function) in _FOLDS and is_constant(arguments):
        return Intrinsic(
            lambda out, *args, **kwargs: plain(fold(out, function, *args, **kwargs)),
            function.__name__,
        )
    return _INTRINSICS.get(id(function))
