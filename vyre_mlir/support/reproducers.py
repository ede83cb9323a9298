"""Explains a failure of the compiler, and saves the input that shows it."""

import contextlib
import os
import re
import shlex
import signal
from collections.abc import Sequence
from typing import NamedTuple

from blake3 import blake3

from vyre_mlir.errors import InputError, InternalError
from vyre_mlir.support.files import write_file
from vyre_mlir.support.folders import cache_folder
from vyre_mlir.support.mlir_syntax import STRING

_DEFAULT_TIMEOUT = 300.0

_RESOURCE = """
{-#
  external_resources: {
    mlir_reproducer: {
      pipeline: "%s",
      disable_threading: true,
      verify_each: %s
    }
  }
#-}
"""
_RESOURCE_FIELDS = rb'[{,]\s*mlir_reproducer\s*:\s*\{((?:%s|[^"}])*+)\}' % STRING
_ESCAPES = {b"n": b"\n", b"t": b"\t", b'"': b'"', b"\\": b"\\"}


def compile_timeout() -> float:
    """The seconds that one pass, or IREE's compiler, may take."""
    text = os.environ.get("VYRE_COMPILE_TIMEOUT")
    with contextlib.suppress(ValueError):
        if 0 < (seconds := float(text or _DEFAULT_TIMEOUT)) < 1e6:
            return seconds
    raise InputError(f"VYRE_COMPILE_TIMEOUT is {text!r}", fix="set it to a number of seconds")


def describe_timeout(seconds: float | None = None) -> str:
    if seconds and seconds < compile_timeout():
        return f"took more than {seconds:.0f} s"
    return f"took more than {compile_timeout():g} s, the limit set by VYRE_COMPILE_TIMEOUT"


def describe_crash(status: int) -> str:
    return f"crashed ({signal.strsignal(-status) if status < 0 else f'status {status}'})"


def _save(command: Sequence[str], text: str, path: str | None) -> str:
    """Write `text` under a comment with the command that runs it: by default, beside the cache."""
    heading = re.sub(r"[\r\n]", " ", f"{shlex.join(command)} FILE")
    source = f"// {heading}\n{text}".encode(errors="replace")
    if path is None:
        (folder := cache_folder() / "reproducers").mkdir(parents=True, exist_ok=True)
        path = str(folder / f"{blake3(source).hexdigest(8)}.mlir")
    write_file(path, source)
    return path


def _advice(verb: str, command: Sequence[str], text: str, way_round: str, path: str | None) -> str:
    try:
        fix = f"{verb} it with {_save(command, text, path)} as the reproducer"
    except (OSError, InputError):
        means = f"make {path} writable" if path else "point VYRE_CACHE_DIR at a writable folder"
        fix = f"{means} to get a reproducer, and {verb} it"
    return f"{way_round}, and {fix}" if way_round else fix


def reproducible_error(
    cause: str, command: Sequence[str], text: str, way_round: str = ""
) -> InternalError:
    """An error that names a file of `text`, on which `command` fails."""
    return InternalError(cause, fix=_advice("report", command, text, way_round, None))


class Reproducing(NamedTuple):
    """How to write a reproducer of passes. It has MLIR's own format: IR, and then a pipeline."""

    flags: tuple[str, ...] = ()  # What else `vyre-opt` needs in order to run it.
    way_round: str = ""  # What the user can try meanwhile.
    verify_each: bool = True
    path: str | None = None
    is_local: bool = False  # It holds only the pass that failed, and that pass's input.

    def _parts(self, text: str, pipeline: str) -> tuple[list[str], str]:
        escaped = re.sub(r'[\0-\x1f"\\]', lambda it: f"\\{ord(it[0]):02X}", pipeline)
        resource = _RESOURCE % (escaped, str(self.verify_each).lower())
        return ["vyre-opt", "--run-reproducer", *self.flags], f"{text.rstrip()}\n{resource}"

    def save(self, text: str, pipeline: str) -> str:
        """Write the reproducer, and return its path."""
        return _save(*self._parts(text, pipeline), self.path)

    def error(self, cause: str, text: str, pipeline: str, home: str = "") -> InternalError:
        """An error that names the reproducer. `home` is where a user has defined the pass."""
        verb = "debug" if home else "report"
        fix = _advice(verb, *self._parts(text, pipeline), self.way_round, self.path)
        return InternalError(cause, fix=fix, place=home)


def read_reproducer(data: bytes, file: str) -> tuple[str, bool]:
    """The pipeline in a reproducer, and whether to verify after each of its passes."""
    found = re.search(_RESOURCE_FIELDS, data)
    fields = dict(re.findall(rb"(\w+)\s*:\s*(%s|\w+)" % STRING, found[1])) if found else {}
    if not fields.get(b"pipeline", b"").startswith(b'"'):
        raise InputError(
            f"{file} holds no `mlir_reproducer` with a pipeline",
            fix="give the text that --mlir-generate-reproducer writes, or name the passes",
        )
    pipeline = re.sub(
        rb'\\([0-9A-Fa-f]{2}|[nt"\\])',
        lambda it: _ESCAPES.get(it[1]) or bytes.fromhex(it[1].decode()),
        fields[b"pipeline"][1:-1],
    )
    return pipeline.decode(errors="replace"), fields.get(b"verify_each") != b"false"
