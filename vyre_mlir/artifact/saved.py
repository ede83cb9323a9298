"""A compiled kernel as a value and as a file: machine code, a plan, and the program behind them."""

import functools
from dataclasses import dataclass
from typing import NamedTuple, TypedDict

from vyre_mlir.artifact.envelope import seal, unseal
from vyre_mlir.artifact.migration import from_convention_1
from vyre_mlir.artifact.options import Options
from vyre_mlir.artifact.plan import Plan
from vyre_mlir.artifact.records import decode
from vyre_mlir.artifact.spirv import binaries
from vyre_mlir.artifact.target import Target
from vyre_mlir.errors import DeviceError, InputError

MAGIC = b"VYREKRNL"
# Raise this when a plan, a target or the host functions change. An artifact of another convention
# is compiled again from its program, unless `migration.py` can bring its plan up to date.
_CONVENTION = 6
_SPIRV_KINDS = ("vulkan",)


@functools.cache
def convention(number: int = _CONVENTION) -> str:
    """A text that two releases must share for one to run the code that the other compiled."""
    try:
        from iree._runtime_libs.version import VERSION
    except ImportError:
        raise DeviceError("IREE's runtime is missing", fix="install iree-base-runtime") from None
    return f"host {number}, IREE {VERSION}"


def holds_spirv(target: Target) -> bool:
    """Whether the code that is compiled for a target is SPIR-V."""
    return target.kind in _SPIRV_KINDS


def require_spirv(target: Target) -> None:
    if not holds_spirv(target):
        raise InputError(f"a kernel for {target.kind} has no SPIR-V", fix="choose a Vulkan target")


class Recipe(NamedTuple):
    """What any release needs to compile a kernel again. Programs are in the lossless encoding."""

    written: bytes  # As the user gave it.
    prepared: bytes  # Wrapped, with its calls inlined, and valid.
    options: Options


class _Header(TypedDict):
    convention: str
    options: Options
    kind: str


class _Code(TypedDict):
    target: Target
    plan: Plan


class Outdated(NamedTuple):
    """An artifact whose code this release cannot run."""

    source: Recipe
    kind: str
    convention: str


@dataclass(frozen=True)
class Artifact:
    """A kernel that this release can run."""

    source: Recipe
    target: Target
    plan: Plan
    module: bytes  # What IREE's compiler wrote.

    def to_bytes(self) -> bytes:
        written, prepared, options = self.source
        header = _Header(convention=convention(), options=options, kind=self.target.kind)
        blobs = [written, b"" if prepared == written else prepared, self.module]
        return seal(MAGIC, [header, _Code(target=self.target, plan=self.plan)], blobs)

    def spirv(self) -> list[bytes]:
        """The SPIR-V binaries inside IREE's module."""
        return [self.module[it] for it in binaries(self.module)] if holds_spirv(self.target) else []


def read_artifact(data: bytes, name: str = "the data") -> Artifact | Outdated:
    """Decode a saved kernel, without running any of its code. `name` is for messages."""
    try:
        records, blobs = unseal(MAGIC, data)
        if not isinstance(records, list) or len(records) != 2 or len(blobs) != 3:
            raise ValueError("it has the wrong number of parts")
        header = decode(_Header, records[0], "its header")
        written, prepared, module = blobs
        source = Recipe(written, prepared or written, header["options"])
        # Convention 1's SPIR-V asks too little of a driver, so only its CPU code is kept.
        if header["convention"] == convention(1) and header["kind"] == "cpu":
            from_convention_1(records[1])
        elif header["convention"] != convention():
            return Outdated(source, header["kind"], header["convention"])
        code = decode(_Code, records[1], "its code")
        code["plan"].check()
    except ValueError as error:
        raise InputError(
            f"{name} is not a usable kernel: {error}", fix="compile the program and save it again"
        ) from None
    return Artifact(source, code["target"], code["plan"], module)
