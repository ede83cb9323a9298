"""The passes from the `vyre` dialect to kernel IR. Importing this package registers them."""

from vyre_mlir.lowering.convert import collectives, programs, returns, scopes, stages  # noqa: F401
