"""The `vyre` MLIR dialect, and the functions for using it in an MLIR context of your own."""

from vyre_mlir.dialect import canonicalize, inline  # noqa: F401  # These register their passes.
from vyre_mlir.dialect.importer import import_program
from vyre_mlir.dialect.mlir import ir, rewrite
from vyre_mlir.dialect.modules import from_mlir, to_mlir
from vyre_mlir.dialect.ops import load_dialect, new_context
from vyre_mlir.dialect.passes import named_pass
from vyre_mlir.dialect.running import run_pipeline

__all__ = [
    "from_mlir",
    "import_program",
    "ir",
    "load_dialect",
    "named_pass",
    "new_context",
    "rewrite",
    "run_pipeline",
    "to_mlir",
]
