"""The passes from the `vyre` dialect to kernel IR. Importing this package registers them."""

from vyre_mlir.lowering.convert import collectives, emulation, programs, returns, scopes, stages

__all__ = ["collectives", "emulation", "programs", "returns", "scopes", "stages"]
