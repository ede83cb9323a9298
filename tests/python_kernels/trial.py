"""Runs one case as a kernel, and compares what happens with the judge's verdict."""

import contextlib
import copy
import io
import linecache
import re
import runpy
import signal
import tempfile
import traceback
from pathlib import Path
from typing import NamedTuple

import vyre_mlir as vy
from tests.python_kernels.judge import judge
from tests.python_kernels.library import TooLong
from vyre_mlir import lang as vl
from vyre_mlir.errors import InternalError
from vyre_mlir.runtime.device import find_device

SECONDS_ALLOWED = 120


class Outcome(NamedTuple):
    """`kind` is "agreed", "both raised", "undecided", "refused" or "failed"."""

    kind: str
    reason: str = ""  # Outcomes with one reason are counted together.
    details: str = ""


def launch(case, device):
    """Returns the arguments as the kernel leaves them, and what it prints."""
    arguments, output = copy.deepcopy(case.arguments), io.StringIO()
    options = {"threads": case.threads} if case.passes_threads else {}
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(output):
        path = Path(folder, f"seed{case.seed}.py")
        path.write_text(case.source)
        try:
            kernel = runpy.run_path(str(path))["kernel"]
            if device == "interpreter":
                kernel.interpret(**arguments, **options)
            else:
                kernel(**arguments, **options, device=device)
        finally:
            linecache.cache.pop(str(path), None)
    return arguments, output.getvalue()


def run(case, device):
    """The outcome of a case. A hang ends the process."""
    verdict = judge(case, vl.Random, is_wide=case.is_wide)
    if too_long := [doubt for doubt in verdict.doubts if isinstance(doubt, TooLong)]:
        return Outcome("undecided", str(too_long[0]))
    signal.alarm(SECONDS_ALLOWED)
    try:
        result = launch(case, device)
    except Exception as error:
        result = error
    finally:
        signal.alarm(0)
    outcome = _compare(verdict, result)
    if outcome.kind == "failed" and verdict.circumstances.met_wide_constant and not case.is_wide:
        # The manual leaves open whether that constant became a run-time number.
        verdict = judge(case, vl.Random, is_wide=True)
        outcome = _compare(verdict, result)
    is_excused = verdict.circumstances.met_subnormal_double and _flushes_doubles(device)
    if outcome.kind == "failed" and is_excused:
        return Outcome("undecided", "a subnormal double, on Vulkan in software")
    return outcome


def _flushes_doubles(device):
    return device.startswith("vulkan") and not find_device(device).is_gpu


def _compare(verdict, result):
    if isinstance(result, Exception):
        return _outcome_of_error(verdict, result)
    arguments, printed = result
    if verdict.errors:
        error = verdict.errors[0]
        return Outcome("failed", f"no error for {type(error).__name__}", repr(error))
    if verdict.doubts:
        return Outcome("undecided", str(verdict.doubts[0]))
    wrong = [
        f"{name}{list(position)} is {actual}, and should be {' or '.join(allowed)}"
        for name, array in verdict.arrays.items()
        for position, allowed, actual in array.differences(arguments[name])
    ]
    if wrong:
        return Outcome("failed", "a wrong result", "\n".join(wrong[:5]))
    if printed != verdict.printed:
        return Outcome("failed", "a wrong text", f"{printed!r} should be {verdict.printed!r}")
    return Outcome("agreed")


def _outcome_of_error(verdict, error):
    is_ours = isinstance(error, vy.CompileError | vy.KernelFault)
    if not is_ours or isinstance(error, InternalError):
        return Outcome("failed", type(error).__name__, "".join(traceback.format_exception(error)))
    if verdict.errors:
        [expected, *others] = verdict.errors
        is_only_cause = not others and not verdict.doubts and isinstance(error, vy.KernelFault)
        if (
            is_only_cause
            and isinstance(expected, AssertionError)
            and str(expected) not in str(error)
        ):
            return Outcome("failed", "a wrong message", f"{error} should say {expected}")
        return Outcome("both raised", type(expected).__name__)
    if isinstance(error, vy.CompileError):
        return Outcome("refused", _without_particulars(error.cause), str(error))
    if verdict.doubts:
        return Outcome("undecided", str(verdict.doubts[0]))
    return Outcome("failed", f"a needless fault: {_without_particulars(error.cause)}", str(error))


def _without_particulars(cause):
    cause = re.sub(r"`\w+`", "`name`", cause.splitlines()[0])
    return re.sub(r"(?<![\w.])-?\d[\d,.e+]*(?<![,.])", "N", cause)
