"""What the host does to run a kernel: the part of the compiler's result that is not code."""

from dataclasses import dataclass
from enum import StrEnum

from vyre_mlir.errors import KernelFault

# A kernel that can fault has a status buffer of this many words, zeroed before a run. The first
# fault leaves its number (its place in `Plan.faults`, plus 1) in word 0 and a detail in word 1.
STATUS_WORDS = 4
UNBOUNDED = 2**32 - 1
# The most invocations along an axis. The gap below 2³² lets a launch round up without ids wrapping.
MAX_LANES = 2**32 - 2**24
# Every binding starts at a multiple of this many bytes and is at least as long. On Vulkan it is
# also padded to a multiple, and on the CPU to a whole word.
ALIGNMENT = 16


class Role(StrEnum):
    """Who provides a buffer."""

    INPUT = "input"  # The caller, with at least `bytes` bytes. The kernel may also write it.
    OUTPUT = "output"  # The runtime, with exactly `bytes` bytes of zeros.
    SCRATCH = "scratch"  # The runtime, with exactly `bytes` bytes of anything.
    SPILL = (
        "spill"  # Like SCRATCH, but with `bytes` bytes for each workgroup of the program's grid.
    )
    STATUS = "status"
    PARAMETERS = "parameters"  # The runtime, with the stage's parameters past the push constants.


@dataclass(frozen=True)
class Binding:
    """A storage buffer. Its name is the user's for an input or output, and ours for the rest."""

    name: str
    role: Role
    bytes: int


# The one buffer of a stage that needs none, since IREE's Vulkan runtime cannot load it without.
PLACEHOLDER = Binding("placeholder", Role.SCRATCH, 4)


@dataclass(frozen=True)
class Extent:
    """How a stage's number of workgroups on an axis follows from the program's."""

    multiply: int = 1
    divide: int = 1
    least: int = 1
    most: int = UNBOUNDED
    times: int = 1

    def of(self, grid: int) -> int:
        scaled = -(-grid * self.multiply // self.divide)
        return max(self.least, min(self.most, scaled)) * self.times


class Quantity(StrEnum):
    """Where the value of a parameter comes from."""

    OFFSET = "offset"  # The id of this dispatch's first workgroup on an axis; always a constant.
    GRID = "grid"
    LAUNCHED = "launched"
    BYTES = "bytes"  # The exact size of a buffer, without padding.


@dataclass(frozen=True)
class Parameter:
    """A word that the host passes: `subject` is an axis, or for BYTES an input's name."""

    source: Quantity
    subject: int | str


@dataclass(frozen=True)
class Stage:
    """One launch. A stage sees all that the stages before it wrote."""

    entry: str
    threads: int
    extents: tuple[Extent, Extent, Extent]
    bindings: tuple[Binding, ...]
    constants: tuple[Parameter, ...]
    overflow: tuple[Parameter, ...] = ()  # The contents of the PARAMETERS buffer.
    needs_fused_fma: bool = False
    section: int = 0  # How many collectives the host performs before it.


@dataclass(frozen=True)
class Fault:
    """One way in which a run can fault, as the fields of the `KernelFault` that reports it.

    The last `{detail}` or `{signed}` in `cause` stands for the detail word, read as unsigned or as
    signed. An earlier one is part of a name or tag that the user chose.
    """

    cause: str
    place: str = ""
    fix: str = ""

    def error(self, detail: int) -> KernelFault:
        values = {"{detail}": detail, "{signed}": detail - (detail >> 31 << 32)}
        mark = max(values, key=self.cause.rfind)
        cause = str(values[mark]).join(self.cause.rsplit(mark, 1))
        return KernelFault(cause, fix=self.fix, place=self.place)


@dataclass(frozen=True)
class Plan:
    """The stages in their order, and what the host must know about them all."""

    stages: tuple[Stage, ...]
    faults: tuple[Fault, ...] = ()
    remarks: tuple[str, ...] = ()
    # Outputs that need no zeroing when the grid has at least this many workgroups along x.
    overwritten: tuple[tuple[str, int], ...] = ()


def load_function(executable: str) -> str:
    """The host function that loads a kernel's code onto the device."""
    return f"{executable}_load"


def dispatch_function(executable: str, stage: Stage) -> str:
    """The host function that records one dispatch of a stage."""
    return f"{executable}_{stage.entry}"
