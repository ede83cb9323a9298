"""The buffer in which kernels record what they print."""

import functools
from collections.abc import Sequence

import numpy as np

from vyre_mlir.artifact.plan import LOG_HEADER, LOG_WORDS, Message, log_record_words
from vyre_mlir.errors import KernelFault
from vyre_mlir.ir import messages
from vyre_mlir.runtime.backends.commands import Barrier, Command, Copy
from vyre_mlir.runtime.backends.interface import Placement
from vyre_mlir.runtime.launch.memory import Pool


class Log:
    """A device's log. Whoever prints holds the queue's lock until it has read the text."""

    def __init__(self, pool: Pool) -> None:
        # Every print is an atomic update, so the log lies in the device's own memory.
        self.storage = self._on_host = pool.take(4 * LOG_WORDS)
        self.download: list[Command] = []  # What must follow a launch before `text` is called.
        if self.storage.mapped is None:
            self._on_host = pool.take(self.storage.size, Placement.HOST)
            copy = Copy(self.storage.handle, self._on_host.handle, 0, 0, self.storage.size)
            self.download = [Barrier(), copy]

    def text(self, prints: Sequence[Message]) -> str:
        """The output of the launch that has just ended."""
        words, size = np.asarray(self._on_host).view(np.uint32), log_record_words(prints)
        total = int(words[0])
        count = min(total, (LOG_WORDS - 1) // size)
        records = words[1 : 1 + count * size].reshape(count, size)
        # Formatting is slow, so only the records that will be shown are formatted.
        first = np.lexsort(records[:, 1:LOG_HEADER].T)[: messages.MAX_PRINTS]
        lines = []
        for number, x, y, z, *values in records[first].tolist():
            if number >= len(prints):
                raise KernelFault(f"the kernel has no print {number}", fix="compile it again")
            lines.append(((x, y, z), prints[number].text(values)))
        return messages.printed(lines, total)


log_of = functools.cache(Log)
