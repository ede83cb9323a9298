"""Explains a failure of the compiler, and saves the input that shows it."""

import contextlib
import os
import shlex
import signal
from collections.abc import Sequence

from blake3 import blake3

from vyre_mlir.errors import InputError, InternalError
from vyre_mlir.support.files import write_file
from vyre_mlir.support.folders import cache_folder

_DEFAULT_TIMEOUT = 300.0


def compile_timeout() -> float:
    """The seconds that one pass, or IREE's compiler, may take."""
    text = os.environ.get("VYRE_COMPILE_TIMEOUT")
    with contextlib.suppress(ValueError):
        if 0 < (seconds := float(text or _DEFAULT_TIMEOUT)) < 1e6:
            return seconds
    raise InputError(f"VYRE_COMPILE_TIMEOUT is {text!r}", fix="set it to a number of seconds")


def describe_timeout() -> str:
    return f"took more than {compile_timeout():g} s, the limit set by VYRE_COMPILE_TIMEOUT"


def describe_crash(status: int) -> str:
    return f"crashed ({signal.strsignal(-status) if status < 0 else f'status {status}'})"


def reproducible_error(
    cause: str, command: Sequence[str], text: str, way_round: str = ""
) -> InternalError:
    """Save `text` under a comment with the command that fails on it, and name that file."""
    heading = f"{shlex.join(command)} FILE".replace("\n", " ")
    source = f"// {heading}\n{text}".encode(errors="replace")
    path = cache_folder() / "reproducers" / f"{blake3(source).hexdigest(8)}.mlir"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_file(path, source)
        fix = f"report it with {path} as the reproducer"
    except (OSError, InputError):
        fix = "point VYRE_CACHE_DIR at a writable folder to get a reproducer, and report it"
    return InternalError(cause, fix=f"{way_round}, and {fix}" if way_round else fix)
