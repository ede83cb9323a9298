"""Moves bytes between NumPy and a device."""

import contextlib
import functools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from vyre_mlir.artifact.processors import core_count
from vyre_mlir.program.arrays import Bytes
from vyre_mlir.runtime.launch.recording import Recording
from vyre_mlir.runtime.memory import Block, Place

# Larger transfers go in pieces of this size: that bounds the pinned memory, and the bus carries
# one piece while the host copies the next.
PIECE = 32 << 20
_LEAST_PER_THREAD = 2 << 20
_MOST_THREADS = 8


@functools.cache
def _threads(process: int) -> ThreadPoolExecutor:
    """One pool a process, since a forked child lacks its parent's threads."""
    return ThreadPoolExecutor(_MOST_THREADS, "vyre-copy")


def _copy(target: Bytes, source: Bytes) -> None:
    """One core copies far slower than the bus, and slower still into pages never yet touched."""
    shares = len(source) // _LEAST_PER_THREAD
    if shares > 1 and (shares := min(shares, core_count(), _MOST_THREADS)) > 1:
        parts = (np.array_split(side, shares) for side in (target, source))
        with contextlib.suppress(RuntimeError):  # No thread can start once Python is exiting.
            list(_threads(os.getpid()).map(np.copyto, *parts))
            return
    target[:] = source


def _fill(block: Block, data: Bytes) -> None:
    target = np.frombuffer(block.view(), np.uint8)
    _copy(target[: len(data)], data)
    target[len(data) :] = 0


def _stage(recording: Recording, block: Block, data: Bytes, start: int) -> None:
    # Each unfinished upload pins memory, so the host must not run far ahead of the device.
    recording.pool.queue.limit_backlog(PIECE // max(1, len(data)))
    staging = recording.pool.take(len(data), Place.HOST)
    _fill(staging, data)
    recording.copy(staging, block, staging.span, to=start)


def upload(recording: Recording, block: Block, data: Bytes) -> None:
    """Put `data` in the block before anything that follows the recording's next barrier."""
    if block.mapped is not None:
        _fill(block, data)
    elif len(data) <= PIECE:
        _stage(recording, block, data, 0)
    else:
        for start in range(0, len(data), PIECE):
            piece = Recording(recording.pool)
            _stage(piece, block, data[start : start + PIECE], start)
            piece.submit()


def _request(recording: Recording, block: Block, start: int, size: int) -> Block:
    staging = recording.pool.take(size, Place.HOST)
    recording.copy(block, staging, size, start)
    return staging


def _download_in_pieces(block: Block, result: Bytes) -> None:
    def request(start: int) -> tuple[Block, int]:
        recording = Recording(block.pool)
        staging = _request(recording, block, start, min(PIECE, block.size - start))
        return staging, recording.submit()

    coming = request(0)
    for start in range(0, block.size, PIECE):
        staging, ticket = coming
        if start + PIECE < block.size:
            coming = request(start + PIECE)
        block.pool.queue.wait(ticket)
        _copy(result[start : start + PIECE], np.asarray(staging))


def download(recording: Recording, block: Block, out: Bytes | None = None) -> Callable[[], Bytes]:
    """A function that gives a copy of the block, once the recording has run to its end."""
    source = block
    if block.mapped is None and block.size <= PIECE:
        source = _request(recording, block, 0, block.size)

    def finish() -> Bytes:
        result = np.empty(block.size, np.uint8) if out is None else out
        if source.mapped is None:
            _download_in_pieces(block, result)
        else:
            _copy(result, np.asarray(source))
        return result

    return finish


def read(block: Block, out: Bytes | None = None) -> Bytes:
    """A copy of the block, as it stands after all work so far."""
    recording = Recording(block.pool)
    finish = download(recording, block, out)
    recording.submit(wait=True)
    return finish()
