"""A child process that converts MLIR bytecode on its standard input to text, within limits."""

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
        # Short bytecode can expand to endless text. The output is a file, so a size limit stops
        # that.
        resource.setrlimit(resource.RLIMIT_FSIZE, (MAX_MLIR_BYTES, MAX_MLIR_BYTES))
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    with new_context() as context:
        # The parent decides whether to allow them when it parses the text.
        context.allow_unregistered_dialects = True
        module = ir.Module.parse(sys.stdin.buffer.read())
        # Printing to "-" stays in C++, whereas a Python stream would be called for every piece.
        module.operation.print(enable_debug_info=True, file="-")


if __name__ == "__main__":
    main()
