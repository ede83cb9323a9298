"""Typed Python functions to Vyre programs."""

from vyre_mlir.frontend.signature import Signature
from vyre_mlir.frontend.source import Source
from vyre_mlir.frontend.translate import Definition

__all__ = ["Definition", "Signature", "Source"]
