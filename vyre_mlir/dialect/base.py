"""The dialect itself, and the traits that tell upstream's passes what an op does to memory."""

from typing import Any

from vyre_mlir.dialect.mlir import ext, ir


class Vyre(ext.Dialect, name="vyre"):  # type: ignore[call-arg]
    pass


def _memory_trait(name: str, meaning: str, *kinds: Any, faults: bool = False) -> type:
    def get_effects(op: ir.Operation, effects: Any) -> None:
        for kind in kinds:
            effects.append(kind)
        # A fault ends the run, so it must stay even when the op's result is not used.
        if faults and op.opview.may_fault():
            effects.append(ir.MemoryEffect.Write)

    members = {"get_effects": staticmethod(get_effects), "meaning": meaning, "kinds": kinds}
    return type(name, (ir.MemoryEffectsOpInterface,), members)


_READ, _WRITE = ir.MemoryEffect.Read, ir.MemoryEffect.Write

Pure = ext.Pure
Allocates = _memory_trait("Allocates", "allocates", ir.MemoryEffect.Allocate)
Reads = _memory_trait("Reads", "reads", _READ)
Writes = _memory_trait("Writes", "writes", _WRITE)
Updates = _memory_trait("Updates", "reads and writes", _READ, _WRITE)
MayFault = _memory_trait("MayFault", "none, unless its types let it fault", faults=True)
ReadsOrFaults = _memory_trait("ReadsOrFaults", "reads, and may fault", _READ, faults=True)
