"""The dialect itself, and the traits that tell upstream's passes what an op does to memory."""

from typing import Any

from vyre_mlir.dialect.mlir import ext, ir


class Vyre(ext.Dialect, name="vyre"):  # type: ignore[call-arg]
    pass


def _memory_trait(name: str, *kinds: Any) -> type:
    def get_effects(op: ir.Operation, effects: Any) -> None:
        for kind in kinds:
            # An allocation that names its result can be erased when nothing uses it.
            effects.append(kind, op.results[0] if kind == ir.MemoryEffect.Allocate else None)

    return type(name, (ir.MemoryEffectsOpInterface,), {"get_effects": staticmethod(get_effects)})


Pure = ext.Pure
Allocates = _memory_trait("Allocates", ir.MemoryEffect.Allocate)
Reads = _memory_trait("Reads", ir.MemoryEffect.Read)
Writes = _memory_trait("Writes", ir.MemoryEffect.Write)
Updates = _memory_trait("Updates", ir.MemoryEffect.Read, ir.MemoryEffect.Write)
