"""A progress bar for long work, on a terminal only."""

import sys
from collections.abc import Iterable
from typing import TypeVar

T = TypeVar("T")

_QUIET_SECONDS = 0.5  # Work that ends sooner shows no bar.


def with_progress(items: Iterable[T], label: str, total: int) -> Iterable[T]:
    if sys.stderr is None or not sys.stderr.isatty():
        return items
    try:
        from tqdm import tqdm
    except ImportError:  # An installation with only the runtime.
        return items
    shown: Iterable[T] = tqdm(items, label, total, leave=False, unit="kernel", delay=_QUIET_SECONDS)
    return shown
