"""Finds the line of a text at which MLIR's reader crashes. This runs only in a worker."""

import bisect
import contextlib
import itertools
import os
import time

from vyre_mlir.dialect.mlir import ir
from vyre_mlir.dialect.ops import new_context
from vyre_mlir.support.serving import size_limit, time_limit

MAX_READING_MEMORY = 4 * 2**30
_SEARCH_SECONDS = 3


def fatal_place(text: bytes, allows_unregistered: bool) -> str | None:
    """`line:column` of the last line in the shortest beginning of `text` that crashes the reader.

    Each try takes a fork, which is safe here because a worker has no other threads.
    """
    lines, deadline = text.split(b"\n"), time.monotonic() + _SEARCH_SECONDS
    ends = list(itertools.accumulate(len(line) + 1 for line in lines))

    def crashes(end: int) -> bool:
        if time.monotonic() > deadline:
            raise TimeoutError
        if (trial := os.fork()) == 0:
            try:
                os.close(2)  # The first crash has printed all that there is to say.
                with time_limit(_SEARCH_SECONDS), size_limit("RLIMIT_DATA", MAX_READING_MEMORY):
                    ir.Module.parse(text[:end])
            finally:
                os._exit(0)
        return os.waitpid(trial, 0)[1] != 0

    with contextlib.suppress(OSError), new_context() as context:
        context.allow_unregistered_dialects = allows_unregistered
        if hasattr(os, "fork") and (number := bisect.bisect(ends, False, key=crashes)) < len(lines):
            return f"{number + 1}:{len(lines[number]) - len(lines[number].lstrip()) + 1}"
    return None
