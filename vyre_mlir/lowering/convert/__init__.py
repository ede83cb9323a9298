"""The passes from the `vyre` dialect to kernel IR. Importing this package registers them."""

from vyre_mlir.lowering.convert import (
    collectives,
    emulation,
    loop_limit,
    programs,
    returns,
    scopes,
    stages,
)

__all__ = ["collectives", "emulation", "loop_limit", "programs", "returns", "scopes", "stages"]
