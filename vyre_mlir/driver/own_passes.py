"""Reads the argument `passes=`, and runs the user's Python passes in the user's own process."""

import contextlib
import dataclasses
import functools
import itertools
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, TypeAlias

from vyre_mlir.artifact.options import POINTS, LivePass, Options, OwnPass, Point
from vyre_mlir.errors import CompileError, InputError, VyreError
from vyre_mlir.support.files import PathLike, read_file

PassLike: TypeAlias = PathLike | Callable[[Any], object]
# The tuple is the form in which a compiled kernel holds them.
Passes: TypeAlias = Mapping[str, PassLike | Sequence[PassLike]] | tuple[OwnPass, ...] | None

_REGISTRY = "vyre_mlir.dialect.passes"  # Until it is imported, the user has registered no pass.


def _storable(text: str) -> str:
    return text.encode(errors="replace").decode()


def _own_pass(point: Point, given: object) -> OwnPass:
    if isinstance(given, str) and "transform.named_sequence" in given:
        return OwnPass(point, "script", "<script>", _storable(given))
    if isinstance(given, os.PathLike) or (isinstance(given, str) and given.endswith(".mlir")):
        text = read_file(given).decode("utf-8-sig", "replace")
        return OwnPass(point, "script", _storable(str(given)), text)
    if isinstance(given, str):
        return OwnPass(point, "pipeline", text=_storable(given))
    if not callable(given):
        raise InputError(
            f"passes[{point!r}] holds a {type(given).__name__}",
            fix="give the text of a pipeline, a function, or the path of a transform script",
        )
    for name, function in sys.modules[_REGISTRY].PASSES.items() if _REGISTRY in sys.modules else ():
        if function is given:  # By its name, it is nested on the op that it was registered for.
            return OwnPass(point, "pipeline", text=name)
    name = getattr(getattr(given, "func", given), "__name__", type(given).__name__)
    return OwnPass(point, "function", _storable(name)).calling(given)


def own_passes(passes: Passes) -> tuple[OwnPass, ...]:
    """The passes in the order in which they run. A script's file is read now."""
    if passes is None or (
        isinstance(passes, tuple) and all(isinstance(p, OwnPass) for p in passes)
    ):
        return passes or ()
    points = ", ".join(map(repr, POINTS))
    if not isinstance(passes, Mapping):
        raise InputError(
            f"`passes` is a {type(passes).__name__}, which does not say where they run",
            fix=f'pass a dict such as {{"kernel": "cse"}}, with keys among {points}',
        )
    if strays := [point for point in passes if point not in POINTS]:
        raise InputError(f"the pipeline has no point {strays[0]!r}", fix=f"name one of {points}")
    listed = {point: it if isinstance(it, list | tuple) else [it] for point, it in passes.items()}
    return tuple(_own_pass(point, each) for point in POINTS for each in listed.get(point, ()))


def _needs_this_process(own: OwnPass) -> bool:
    if own.kind != "pipeline" or _REGISTRY not in sys.modules:
        return isinstance(own, LivePass)
    from vyre_mlir.dialect.passes import is_users
    from vyre_mlir.dialect.pipeline_syntax import parse_pipeline

    return any(map(is_users, parse_pipeline(own.text)))


def _run_here(own: OwnPass, module: Any) -> None:
    from vyre_mlir.dialect.blame import bug_in, files_of, home_of
    from vyre_mlir.dialect.passes import PASSES, users_pass
    from vyre_mlir.dialect.running import run_pipeline, verify_after

    functions = (
        [own.function] if isinstance(own, LivePass) else filter(None, map(users_pass, PASSES))
    )
    try:
        if isinstance(own, LivePass):
            own.function(module)
            verify_after(own.name, module, home_of(own.function))
        else:
            run_pipeline(module, own.text)
    except VyreError:
        raise
    except Exception as error:
        files = [file for function in functions for file in files_of(function)]
        unplaced = CompileError(f"{own} raised {error!r}", fix="let a pass take just the module")
        raise bug_in(str(own), error, files) or unplaced from error


@dataclasses.dataclass
class _Call:
    """The passes of the compilation that this thread waits for, and the error of any."""

    passes: Sequence[OwnPass]
    error: VyreError | None = None


_current: ContextVar[_Call] = ContextVar("own_passes")


def _answer(number: int, data: bytes, allows_unregistered: bool) -> bytes:
    from vyre_mlir.dialect import ir, new_context
    from vyre_mlir.dialect.text import bytecode_of

    call = _current.get()
    with new_context() as context, ir.Location.unknown():
        context.allow_unregistered_dialects = allows_unregistered
        module = ir.Module.parse(data)
        try:
            _run_here(call.passes[number], module.operation)
        except VyreError as error:
            call.error = error
            raise
        return bytecode_of(module.operation)


def _ask(number: int, module: Any) -> None:
    """In a worker, have the user's process run a pass on a copy of the module."""
    from vyre_mlir.dialect import ir
    from vyre_mlir.dialect.running import exchange
    from vyre_mlir.dialect.text import bytecode_of
    from vyre_mlir.support.serving import in_caller

    allows_unregistered = module.context.allow_unregistered_dialects
    result = ir.Module.parse(in_caller(_answer, number, bytecode_of(module), allows_unregistered))
    exchange(module, result.operation)


@contextlib.contextmanager
def calling_back(options: Options) -> Iterator[Options]:
    """The options to send to the compiler, in which each Python pass is a call back to here."""
    from vyre_mlir.support.isolation import is_isolating

    def sent(number: int, own: OwnPass) -> OwnPass:
        if not _needs_this_process(own):
            return own
        if is_isolating():
            return own.calling(functools.partial(_ask, number))
        return own.calling(functools.partial(_run_here, own))

    token = _current.set(call := _Call(options.passes))
    try:
        yield dataclasses.replace(options, passes=tuple(map(sent, itertools.count(), call.passes)))
    except VyreError:
        if call.error:  # The worker's copy of it has lost the exception that was its cause.
            raise call.error from call.error.__cause__
        raise
    finally:
        _current.reset(token)
