"""Moves bytes between NumPy and a device."""

import contextlib
import functools
import os
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from vyre_mlir.artifact.plan import MAX_PUSHED_BYTES
from vyre_mlir.program.arrays import Bytes
from vyre_mlir.runtime.backends.interface import Placement
from vyre_mlir.runtime.launch.memory import Storage
from vyre_mlir.runtime.launch.recording import Recording
from vyre_mlir.support.cores import core_count

if TYPE_CHECKING:  # It is slow to import, and only a large transfer needs it.
    from concurrent.futures import ThreadPoolExecutor

# Larger transfers go in pieces of this size: that bounds the pinned memory, and the bus carries
# one piece while the host copies the next.
PIECE = 32 << 20
_LEAST_PER_THREAD = 2 << 20
_MOST_THREADS = 8


@functools.cache
def _threads(process: int) -> "ThreadPoolExecutor":
    """Each process has its own threads, since a forked child lacks those of its parent."""
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(_MOST_THREADS, "vyre-copy")


def _copy(target: Bytes, source: Bytes) -> None:
    """Copy with several threads. One is far slower than the bus, above all into new pages."""
    shares = len(source) // _LEAST_PER_THREAD
    if shares > 1 and (shares := min(shares, core_count(), _MOST_THREADS)) > 1:
        parts = (np.array_split(side, shares) for side in (target, source))
        with contextlib.suppress(RuntimeError):  # No thread can start once Python is exiting.
            list(_threads(os.getpid()).map(np.copyto, *parts))
            return
    target[:] = source


def _fill(storage: Storage, data: Bytes) -> None:
    target = np.frombuffer(storage.view(), np.uint8)
    with storage.pool.queue.native_calls:
        _copy(target[: len(data)], data)
    target[len(data) :] = 0


def _copy_from_host(recording: Recording, storage: Storage, data: Bytes, start: int) -> None:
    # Each unfinished upload pins memory, so the host must not run far ahead of the device.
    recording.pool.queue.limit_backlog(PIECE // max(1, len(data)))
    staging = recording.pool.take(len(data), Placement.HOST)
    _fill(staging, data)
    recording.copy(staging, storage, staging.padded_size, to=start)


def upload(recording: Recording, storage: Storage, data: Bytes) -> None:
    """Put `data` in `storage`, in time for the commands after the recording's next barrier."""
    if storage.mapped is not None:
        _fill(storage, data)
    elif len(data) <= PIECE:
        _copy_from_host(recording, storage, data, 0)
    else:
        for start in range(0, len(data), PIECE):
            piece = Recording(recording.pool)
            _copy_from_host(piece, storage, data[start : start + PIECE], start)
            piece.submit()
    recording.will_write(storage, data[:MAX_PUSHED_BYTES].tobytes())


def _copy_to_host(recording: Recording, storage: Storage, start: int, size: int) -> Storage:
    staging = recording.pool.take(size, Placement.HOST)
    recording.copy(storage, staging, size, start)
    return staging


def _download_in_pieces(storage: Storage, result: Bytes) -> None:
    def request(start: int) -> tuple[Storage, int]:
        recording = Recording(storage.pool)
        staging = _copy_to_host(recording, storage, start, min(PIECE, storage.size - start))
        return staging, recording.submit()

    coming = request(0)
    for start in range(0, storage.size, PIECE):
        staging, ticket = coming
        if start + PIECE < storage.size:
            coming = request(start + PIECE)
        storage.pool.queue.wait(ticket)
        with storage.pool.queue.native_calls:
            _copy(result[start : start + PIECE], np.asarray(staging))


def download(
    recording: Recording, storage: Storage, out: Bytes | None = None
) -> Callable[[], Bytes]:
    """Returns a function that gives a copy of `storage`, once the recording has finished."""
    source = storage
    if storage.mapped is None and storage.size <= PIECE:
        source = _copy_to_host(recording, storage, 0, storage.size)

    def finish() -> Bytes:
        result = np.empty(storage.size, np.uint8) if out is None else out
        if source.mapped is None:
            _download_in_pieces(storage, result)
        else:
            with storage.pool.queue.native_calls:
                _copy(result, np.asarray(source))
        return result

    return finish


def read(storage: Storage, out: Bytes | None = None) -> Bytes:
    """A copy of `storage`, as it stands after all submissions so far."""
    recording = Recording(storage.pool)
    finish = download(recording, storage, out)
    recording.submit(wait=True)
    return finish()


def read_head(storage: Storage) -> bytes:
    """The bytes from which push constants may be taken, as they stand after all submissions so far.

    The host remembers what it uploaded or last read, so this waits for the device only if a
    command may have written the memory since.
    """
    if storage.mapped is not None:
        return storage.mapped[:MAX_PUSHED_BYTES].tobytes()
    if (head := storage.known_head) is not None and not storage.is_exposed:
        return head
    with storage.pool.queue.lock:  # No other thread may submit a write before the result is noted.
        recording = Recording(storage.pool)
        staging = _copy_to_host(recording, storage, 0, min(storage.size, MAX_PUSHED_BYTES))
        recording.submit(wait=True)
        head = np.asarray(staging).tobytes()
        if storage.whole is None:  # Nothing would tell a part that its whole has been written.
            storage.known_head = head
    return head
