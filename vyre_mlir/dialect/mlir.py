"""MLIR's Python bindings. Only this module knows which package provides them."""

import sys
import types

from torch_mlir import ir, passmanager, rewrite
from torch_mlir.dialects import ext

__all__ = ["ext", "ir", "passmanager", "register_model_dialects", "rewrite"]

# To wrap an op or a type, the bindings try to import a module named after its dialect. They cache
# only a successful import, and searching the disk again for each op makes every pass three times
# slower. So each dialect that has no such module gets an empty one.
for _dialect in ("vyre", "hal"):
    _name = f"{ext.__package__}.{_dialect}"
    sys.modules.setdefault(_name, types.ModuleType(_name))


def register_model_dialects(context: ir.Context) -> None:
    """Let a context read StableHLO, CHLO and the torch dialect, and run the passes on them."""
    from torch_mlir._mlir_libs import _stablehlo, _torchMlir

    _stablehlo.register_dialect(context)
    _torchMlir.register_dialect(context)
    _stablehlo.register_stablehlo_passes()
    # The bindings cannot load CHLO by name, but a pass that depends on it does so.
    loading = "builtin.module(func.func(convert-torch-to-stablehlo))"
    empty = ir.Module.create(ir.Location.unknown(context))
    passmanager.PassManager.parse(loading, context).run(empty.operation)
