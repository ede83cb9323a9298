"""The registry of our passes, and a runner that mixes them with upstream's.

MLIR's pass manager cannot name a Python pass, so nesting is done here and it runs one pass at a time.
"""

import contextlib
import difflib
import functools
import inspect
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, TypeVar

from vyre_mlir.dialect.locations import describe_errors
from vyre_mlir.dialect.mlir import ir, passmanager
from vyre_mlir.dialect.pipeline_syntax import Nest, Pass, Step, parse_options, parse_pipeline
from vyre_mlir.errors import CompileError, InputError

Function = TypeVar("Function", bound=Callable[..., Any])
Instrument = Callable[[str, ir.Operation], AbstractContextManager[object]]

MODULE, ANY_OP = "builtin.module", "any"

# A pass takes the top module, then its options by keyword. Its docstring is its reference page.
PASSES: dict[str, Callable[..., None]] = {}
# A pipeline takes options likewise, and gives the passes that it stands for.
PIPELINES: dict[str, Callable[..., Sequence[str]]] = {}
_ANCHORS: dict[str, str] = {}

_BOOLEANS = {None: True, "true": True, "1": True, "false": False, "0": False}


def named_pass(name: str, *, anchor: str = MODULE) -> Callable[[Function], Function]:
    """Register a function as the pass `name`. With `anchor="any"` it may be nested on any op."""

    def register(function: Function) -> Function:
        PASSES[name], _ANCHORS[name] = function, anchor
        return function

    return register


def named_pipeline(name: str) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        PIPELINES[name] = function
        return function

    return register


def options_of(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    """The options of a pass or pipeline, by their names on the command line."""
    parameters = inspect.signature(function, eval_str=True).parameters.values()
    return {p.name.replace("_", "-"): p for p in parameters if p.kind is p.KEYWORD_ONLY}


def _with_options(function: Callable[..., Any], step: Pass) -> Callable[..., Any]:
    declared, values = options_of(function), {}
    for name, text in parse_options(step.options).items():
        if name not in declared:
            known = f"use {', '.join(declared)}" if declared else "give it none"
            raise InputError(f"{step.name} has no option {name!r}. Fix: {known}.")
        type_ = declared[name].annotation
        type_ = type_ if type_ in (bool, int, float) else str
        try:
            values[declared[name].name] = _BOOLEANS[text] if type_ is bool else type_(text or "")
        except (KeyError, ValueError):
            raise InputError(
                f"{step.name} cannot have {name}={text}. Fix: give it a value of type "
                f"{type_.__name__}."
            ) from None
    for name, parameter in declared.items():
        if parameter.default is parameter.empty and parameter.name not in values:
            raise InputError(f"{step.name} needs its option. Fix: add {{{name}=...}}.")
    return functools.partial(function, **values)


@dataclass(frozen=True, slots=True)
class _Ready:
    """A pass with its options checked."""

    name: str
    run: Callable[[ir.Operation], None]


@dataclass(frozen=True, slots=True)
class _Nested:
    anchor: str
    steps: list["_Ready | _Nested"]


def _upstream(step: Pass, anchor: str, implicit: bool) -> _Ready | _Nested:
    try:
        manager = passmanager.PassManager.parse(f"{anchor}({step})")
    except (ValueError, TypeError) as error:
        if wanted := re.search(r"restricted to '(.+?)'", str(error)):
            if implicit:
                return _Nested(wanted[1], [_upstream(step, wanted[1], False)])
            problem = f"{step.name} does not run on {anchor}. Fix: nest it in `{wanted[1]}(...)`."
        elif "does not refer to a registered pass" in str(error):
            close = difflib.get_close_matches(step.name, [*PASSES, *PIPELINES], 1)
            advice = f"try {close[0]}" if close else "see `vyre-opt --list-passes`"
            problem = f"there is no pass {step.name!r}. Fix: {advice}."
        else:
            problem = f"{step.name} cannot take {step.options!r}. Fix: check its options."
        raise InputError(problem) from None
    manager.enable_verifier(False)
    return _Ready(step.name, manager.run)


def _resolve(steps: Iterable[Step], anchor: str, implicit: bool) -> list[_Ready | _Nested]:
    found: list[_Ready | _Nested] = []
    for step in steps:
        if isinstance(step, Nest):
            found.append(_Nested(step.anchor, _resolve(step.steps, step.anchor, False)))
        elif step.name in PIPELINES:
            found += _resolve(_parse_all(_with_options(PIPELINES[step.name], step)()), anchor, True)
        elif step.name not in PASSES:
            found.append(_upstream(step, anchor, implicit))
        elif _ANCHORS[step.name] in (anchor, ANY_OP):
            found.append(_Ready(step.name, _with_options(PASSES[step.name], step)))
        else:
            raise InputError(
                f"{step.name} does not run on {anchor}. Fix: nest it in `{_ANCHORS[step.name]}(...)`."
            )
    return found


def _parse_all(texts: Iterable[str]) -> list[Step]:
    return [step for text in texts for step in parse_pipeline(text)]


def _unobserved(name: str, op: ir.Operation) -> AbstractContextManager[object]:
    return contextlib.nullcontext()


class Pipeline:
    """Passes of ours and of upstream MLIR, checked and ready to run in the current context.

    With `implicit`, a pass that runs only on some op is nested on that op, as a flag would be.
    """

    def __init__(self, steps: Iterable[Step], anchor: str = MODULE, *, implicit: bool = True):
        self._steps = _resolve(steps, anchor, implicit)

    def run(self, op: ir.Operation, instrument: Instrument = _unobserved) -> None:
        """Run each pass inside the context that `instrument(name, op)` gives."""
        with op.context, op.location:
            _run(self._steps, op, instrument)


def _run(steps: Sequence[_Ready | _Nested], op: ir.Operation, instrument: Instrument) -> None:
    for step in steps:
        if isinstance(step, _Nested):
            blocks = [block for region in op.regions for block in region.blocks]
            for child in [each.operation for block in blocks for each in block.operations]:
                isolated = child.has_trait(ir.IsIsolatedFromAboveTrait)
                if child.name == step.anchor or (step.anchor == ANY_OP and isolated):
                    _run(step.steps, child, instrument)
            continue
        try:
            with instrument(step.name, op):
                step.run(op)
        except ir.MLIRError as error:
            problem = describe_errors(error.error_diagnostics)
            raise CompileError(problem or f"{step.name} failed, and gave no reason.") from None


def run_passes(
    module: ir.Operation, names: Iterable[str], instrument: Instrument = _unobserved
) -> None:
    """Run passes in order on a module. Each name may have options, or be a nested pipeline."""
    module = module.operation
    with module.context:
        Pipeline(_parse_all(names), module.name).run(module, instrument)
