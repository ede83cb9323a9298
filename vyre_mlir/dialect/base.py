"""The dialect, the bases of its ops and types, and the traits that say what an op does."""

from typing import Any

from vyre_mlir.dialect.attributes import REQUIRED, IllFormed, read_settings
from vyre_mlir.dialect.mlir import ext, ir

Fields = dict[str, Any]


class Vyre(ext.Dialect, name="vyre"):  # type: ignore[call-arg]
    pass


class Type(ext.Type, dialect=Vyre):  # type: ignore[call-arg]
    """A type of the dialect. Its annotations are its parameters."""

    def __init_subclass__(cls, *, name: str) -> None:
        super().__init_subclass__(name=name)


class Op(ext.Operation, dialect=Vyre):  # type: ignore[call-arg]
    """An op of the dialect. One declaration gives its IRDL, accessors, verifier and reference.

    Each annotation declares an operand, a result or a region, so the other members carry their
    types in comments. `settings` are the attributes, and `fixed` the fields that the name implies.
    """

    settings = ()  # type: Any
    fixed = {}  # type: Fields  # noqa: RUF012

    def __init_subclass__(cls, **keywords: Any) -> None:
        required = [s for s in vars(cls).get("settings", ()) if s.default is REQUIRED]
        # An attribute gets an accessor, and that of `name` would hide the op's own name.
        cls.__annotations__ |= {s.name: s.form.constraint for s in required if s.name != "name"}
        super().__init_subclass__(**keywords)

    def fields(self) -> Fields:
        """The op's attributes, and what its name implies, as Python values."""
        return {**self.fixed, **read_settings(self.settings, self)} if self.settings else self.fixed

    def check_rules(self) -> None:
        """Raise `IllFormed` if the op breaks a rule that IRDL cannot state."""
        self.fields()

    # Unlike `verify_invariants`, this hook runs after IRDL has counted operands and results.
    def verify_region_invariants(self) -> bool:
        try:
            self.check_rules()
        except IllFormed as problem:
            self.location.emit_error(f"'{self.operation.name}' op {problem}")
            return False
        return True


def _memory_trait(name: str, meaning: str, *kinds: Any, faults: bool = False) -> type:
    def get_effects(op: ir.Operation, effects: Any) -> None:
        for kind in kinds:
            effects.append(kind)
        # A fault ends the run, so it must stay even when the op's result is not used.
        if faults and op.opview.may_fault():
            effects.append(ir.MemoryEffect.Write)

    members = {"get_effects": staticmethod(get_effects), "__doc__": meaning}
    return type(name, (ir.MemoryEffectsOpInterface,), members)


_READ, _WRITE = ir.MemoryEffect.Read, ir.MemoryEffect.Write

Pure = ext.Pure
Allocates = _memory_trait("Allocates", "Never merged; removed if unused.", ir.MemoryEffect.Allocate)
Reads = _memory_trait("Reads", "Merged where no write stands between; removed if unused.", _READ)
Writes = _memory_trait("Writes", "Never merged, moved or removed.", _WRITE)
Updates = _memory_trait("Updates", "Both Reads and Writes.", _READ, _WRITE)
MayFault = _memory_trait("MayFault", "None, or Writes if its types let it fault.", faults=True)
ReadsOrFaults = _memory_trait("ReadsOrFaults", "Both Reads and MayFault.", _READ, faults=True)

EFFECTS = (Pure, Allocates, Reads, Writes, Updates, MayFault, ReadsOrFaults)
