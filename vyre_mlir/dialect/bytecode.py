"""A program that prints the MLIR bytecode on its standard input as text, within a cap on memory."""

import contextlib
import sys

from vyre_mlir.dialect.mlir import ir
from vyre_mlir.dialect.ops import new_context

MAX_MEMORY = 4 * 2**30


def main() -> None:
    with contextlib.suppress(ImportError, ValueError, OSError):  # Not every system has the limits.
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY, MAX_MEMORY))
    with new_context() as context:
        context.allow_unregistered_dialects = True  # Whoever reads the text decides on these.
        module = ir.Module.parse(sys.stdin.buffer.read())
        module.operation.print(enable_debug_info=True, file=sys.stdout.buffer, binary=True)


if __name__ == "__main__":
    main()
