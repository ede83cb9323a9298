"""Collects what a run prints, in memory that does not grow with the number of prints."""

from collections.abc import Sequence

import numpy as np

from vyre_mlir.ir import messages
from vyre_mlir.ir.messages import MAX_PRINTS, Number, Thread
from vyre_mlir.reference.native import numbers_at
from vyre_mlir.reference.values import Value


class PrintLog:
    """Keeps the prints that come first in thread order, and counts them all."""

    def __init__(self) -> None:
        self._total = 0
        self._kept: list[tuple[Thread, str, list[Number]]] = []
        # Once enough are kept, this is the last one's thread, as z, y and x.
        self._last: Thread | None = None

    def record(self, template: str, values: Sequence[Value], ids: Value) -> None:
        """Note a print by some invocations. `ids` has a row for each axis."""
        self._total += ids.shape[1]
        for position in np.lexsort(ids)[:MAX_PRINTS].tolist():
            x, y, z = ids[:, position].tolist()
            if self._last is not None and (z, y, x) >= self._last:
                break
            self._kept.append(((x, y, z), template, numbers_at(values, position)))
        if len(self._kept) >= 2 * MAX_PRINTS:
            self._kept = sorted(self._kept, key=lambda line: line[0][::-1])[:MAX_PRINTS]
            self._last = self._kept[-1][0][::-1]

    def show(self) -> None:
        lines = ((thread, messages.fill(text, values)) for thread, text, values in self._kept)
        if self._total:
            print(messages.printed(lines, self._total), end="")
