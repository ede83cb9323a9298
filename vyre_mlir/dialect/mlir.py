"""MLIR's Python bindings. Only this module knows which package provides them."""

from torch_mlir import ir, passmanager, rewrite
from torch_mlir.dialects import ext

__all__ = ["ext", "ir", "passmanager", "rewrite"]
