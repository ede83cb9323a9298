"""A program that prints the MLIR bytecode on its standard input as text, within limits."""

import contextlib
import signal
import sys

from vyre_mlir.dialect.mlir import ir
from vyre_mlir.dialect.ops import new_context
from vyre_mlir.dialect.text import MAX_MLIR_BYTES

MAX_MEMORY = 4 * 2**30


def main() -> None:
    with contextlib.suppress(ImportError, ValueError, OSError):  # Not every system has the limits.
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY, MAX_MEMORY))
        # A few bytes can stand for endless text. The output is a file, so this ends the printing.
        resource.setrlimit(resource.RLIMIT_FSIZE, (MAX_MLIR_BYTES, MAX_MLIR_BYTES))
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    with new_context() as context:
        context.allow_unregistered_dialects = True  # Whoever reads the text decides on these.
        module = ir.Module.parse(sys.stdin.buffer.read())
        module.operation.print(
            enable_debug_info=True, file="-"
        )  # Unlike a stream, this stays in C++.


if __name__ == "__main__":
    main()
