"""Collects every op of the dialect, and loads the dialect into a context."""

import os
import threading

# Declaring an op adds it to the dialect.
from vyre_mlir.dialect import expression_ops, fault_ops, kernel_ops, matrix_ops, native_ops  # noqa: F401
from vyre_mlir.dialect.base import Vyre
from vyre_mlir.dialect.mlir import ir, register_model_dialects
from vyre_mlir.dialect.operator_ops import OPERATORS
from vyre_mlir.ir import BinaryOp, UnaryOp

_BY_NAME = {cls.OPERATION_NAME: op for op, cls in OPERATORS.items()}
BINARY_OPS = {name: op for name, op in _BY_NAME.items() if isinstance(op, BinaryOp)}
UNARY_OPS = {name: op for name, op in _BY_NAME.items() if isinstance(op, UnaryOp)}

# While the bindings load a dialect, they keep state on its class, so only one thread may load.
_LOADING = threading.Lock()
if hasattr(os, "register_at_fork"):
    # A forked child must not inherit the lock while another thread holds it.
    os.register_at_fork(
        before=_LOADING.acquire, after_in_parent=_LOADING.release, after_in_child=_LOADING.release
    )


def load_dialect(context: ir.Context) -> None:
    """Register the `vyre` dialect in a context, if it is not there yet.

    This turns the context's multithreading off: worker threads would deadlock on our verifiers.
    """
    with _LOADING, context, ir.Location.unknown():
        context.enable_multithreading(False)
        if not context.is_dialect_loaded(Vyre.name):
            Vyre.load()


def new_context() -> ir.Context:
    """A context that reads our dialect and those we import. Use it from one thread at a time."""
    context = ir.Context()
    register_model_dialects(context)
    load_dialect(context)
    return context


def irdl_definition() -> str:
    """The dialect as `mlir-opt --irdl-file` takes it."""
    with ir.Context():
        return str(Vyre._emit_module())
