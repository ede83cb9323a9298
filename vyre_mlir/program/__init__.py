"""`Program`, the registry of operations, and the preparation that precedes every run."""

from typing import TYPE_CHECKING

from vyre_mlir.analysis import Parameter, Signature
from vyre_mlir.analysis.regions import (
    SELF_EXCLUSIVE_REGION_SUFFIX,
    duplicate_self_exclusive_regions,
    mark_self_exclusive_region,
    self_exclusive_region_key,
)
from vyre_mlir.program.accuracy import tolerance
from vyre_mlir.program.composition import (
    reparent_program_children,
    tag_program,
    wrap_anonymous_region,
    wrap_child_region,
    wrap_region,
)
from vyre_mlir.program.inlining import InlineError, inline_calls
from vyre_mlir.program.preparation import prepare
from vyre_mlir.program.program import Program
from vyre_mlir.program.provenance import Provenance
from vyre_mlir.program.registry import Operation, Registry
from vyre_mlir.program.validation import validate

if TYPE_CHECKING:
    from vyre_mlir.program.bindings import Bindings
else:

    def __getattr__(name: str) -> object:
        """Import `Bindings` on first use, because it needs NumPy and hashing a program does not."""
        if name != "Bindings":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from vyre_mlir.program.bindings import Bindings

        return Bindings


__all__ = [
    "SELF_EXCLUSIVE_REGION_SUFFIX",
    "Bindings",
    "InlineError",
    "Operation",
    "Parameter",
    "Program",
    "Provenance",
    "Registry",
    "Signature",
    "duplicate_self_exclusive_regions",
    "inline_calls",
    "mark_self_exclusive_region",
    "prepare",
    "reparent_program_children",
    "self_exclusive_region_key",
    "tag_program",
    "tolerance",
    "validate",
    "wrap_anonymous_region",
    "wrap_child_region",
    "wrap_region",
]
