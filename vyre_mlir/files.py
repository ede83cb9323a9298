"""Reading and writing users' files: a clear error, and never half a file."""

import os
from pathlib import Path

from vyre_mlir.errors import InputError

PathLike = str | os.PathLike[str]


def read_file(path: PathLike) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise InputError(
            f"cannot read {path}: {error.strerror}. Fix: give the path of a readable file."
        ) from None


def write_file(path: PathLike, data: bytes) -> None:
    """Replace the file in one step, so that a failure leaves the old one as it was."""
    destination = Path(path)
    try:
        if destination.exists() and not destination.is_file():
            destination.write_bytes(data)  # A pipe or /dev/null must not be replaced.
            return
        destination = destination.resolve()
        draft = destination.with_name(f".{os.urandom(16).hex()}.part")
        try:
            draft.write_bytes(data)
            draft.replace(destination)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(
            f"cannot write {path}: {error.strerror}. "
            "Fix: choose a file in a writable folder with free space."
        ) from None
