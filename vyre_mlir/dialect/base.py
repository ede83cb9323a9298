"""The dialect, the bases of its ops and types, and the traits that say what an op does."""

from collections.abc import Callable
from enum import Flag, auto
from typing import Any

from vyre_mlir.dialect.attributes import REQUIRED, IllFormed, check_names, read_settings
from vyre_mlir.dialect.mlir import ext, ir

Fields = dict[str, Any]


class SideEffect(Flag):
    """What an op does besides computing its results. It follows from the op's traits."""

    NONE = 0
    READ = auto()  # It reads memory that may change.
    WRITE = auto()  # It changes memory, or ends the run with a fault.
    CONVERGE = auto()  # Every thread of the workgroup must reach it together.
    UNKNOWN = auto()  # It may do anything else, on any buffer.
    EVERY = READ | WRITE | CONVERGE | UNKNOWN


class Vyre(ext.Dialect, name="vyre"):  # type: ignore[call-arg]
    pass


class Type(ext.Type, dialect=Vyre):  # type: ignore[call-arg]
    """A type of the dialect. Its annotations are its parameters."""

    def __init_subclass__(cls, *, name: str) -> None:
        super().__init_subclass__(name=name)


class Op(ext.Operation, dialect=Vyre):  # type: ignore[call-arg]
    """An op of the dialect. One declaration gives its IRDL, accessors, verifier and reference.

    The bindings take each annotation for an operand, a result or a region, so other members give
    their types in comments. `settings` lists the op's attributes. `fixed` holds the fields of the
    program's node that follow from the op's name, such as the operator of `vyre.add`. `notes`
    names the attributes that one pass may leave on it for another.
    """

    settings = ()  # type: Any
    notes = ()  # type: Any
    fixed = {}  # type: Fields  # noqa: RUF012

    def __init_subclass__(cls, **keywords: Any) -> None:
        required = [s for s in vars(cls).get("settings", ()) if s.default is REQUIRED]
        # The bindings give each attribute an accessor, and one called `name` would hide the op's.
        cls.__annotations__ |= {s.name: s.form.constraint for s in required if s.name != "name"}
        super().__init_subclass__(**keywords)

    @classmethod
    def declared_effects(cls) -> SideEffect:
        """The most that such an op can do. One that declares no effects has them all."""
        declared = (EFFECTS[trait] for trait in cls._traits if trait in EFFECTS)
        return next(declared, SideEffect.EVERY)

    def fields(self) -> Fields:
        """The op's attributes, and what its name implies, as Python values."""
        return {**self.fixed, **read_settings(self.settings, self)} if self.settings else self.fixed

    def check_rules(self) -> None:
        """Raise `IllFormed` if the op breaks a rule that IRDL cannot state."""
        self.fields()

    # This hook runs before IRDL's checks, which would only say that a misspelt attribute is absent.
    def verify_invariants(self) -> bool:
        return self._passes(lambda: check_names(self.attributes, self.settings, self.notes))

    # This one runs after IRDL has counted operands and results.
    def verify_region_invariants(self) -> bool:
        return self._passes(self.check_rules)

    def _passes(self, check: Callable[[], None]) -> bool:
        try:
            check()
        except IllFormed as problem:
            self.location.emit_error(f"'{self.operation.name}' op {problem}")
            return False
        return True


def _memory_trait(
    name: str, meaning: str, *kinds: Any, faults: bool = False, asks: bool = False
) -> type:
    def get_effects(op: ir.Operation, effects: Any) -> None:
        for kind in () if asks and op.opview.is_pure() else kinds:
            effects.append(kind)
        # A fault ends the run, so it must stay even when the op's result is not used.
        if faults and op.opview.may_fault():
            effects.append(ir.MemoryEffect.Write)

    members = {"get_effects": staticmethod(get_effects), "__doc__": meaning}
    return type(name, (ir.MemoryEffectsOpInterface,), members)


_READ, _WRITE = ir.MemoryEffect.Read, ir.MemoryEffect.Write

Pure = ext.Pure
Allocates = _memory_trait(
    "Allocates", "Removed if unused, but never merged.", ir.MemoryEffect.Allocate
)
Reads = _memory_trait("Reads", "Removed if unused, and merged if no write comes between.", _READ)
Writes = _memory_trait("Writes", "Never merged, moved or removed.", _WRITE)
Updates = _memory_trait("Updates", "Both Reads and Writes.", _READ, _WRITE)
Converges = _memory_trait(
    "Converges", "As Updates, and all threads of the workgroup reach it together.", _READ, _WRITE
)
MayFault = _memory_trait(
    "MayFault", "As Writes if its types let it fault, and otherwise no effect.", faults=True
)
UpdatesUnlessPure = _memory_trait(
    "UpdatesUnlessPure", "As Updates, unless its extension is `cse_safe`.", _READ, _WRITE, asks=True
)
ReadsOrFaults = _memory_trait("ReadsOrFaults", "Both Reads and MayFault.", _READ, faults=True)

EFFECTS = {
    Pure: SideEffect.NONE,
    Allocates: SideEffect.NONE,
    Reads: SideEffect.READ,
    Writes: SideEffect.WRITE,
    Updates: SideEffect.READ | SideEffect.WRITE,
    UpdatesUnlessPure: SideEffect.READ | SideEffect.WRITE,
    Converges: SideEffect.READ | SideEffect.WRITE | SideEffect.CONVERGE,
    MayFault: SideEffect.WRITE,
    ReadsOrFaults: SideEffect.READ | SideEffect.WRITE,
}
