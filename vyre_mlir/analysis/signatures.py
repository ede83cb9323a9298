"""The typed parameters of an operation, against which Calls are checked."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from vyre_mlir.errors import InputError
from vyre_mlir.ir import DataType

_TYPES = {
    "U8": DataType.U8, "U16": DataType.U16, "U32": DataType.U32, "U64": DataType.U64,
    "I8": DataType.I8, "I16": DataType.I16, "I32": DataType.I32, "I64": DataType.I64,
    "F32": DataType.F32, "Bool": DataType.BOOL, "Bytes": DataType.BYTES,
    "Vec2U32": DataType.VEC2_U32, "Vec4U32": DataType.VEC4_U32,
}  # fmt: skip
_SPELLINGS = _TYPES | {str(each): each for each in _TYPES.values()}


class Parameter(NamedTuple):
    """A name and the spelling of a type, such as `u32` or `buffer<f32>`."""

    name: str
    type: str

    def takes_buffer(self) -> bool:
        return self.type.startswith("buffer<") and self.type.endswith(">")

    def data_type(self) -> DataType | None:
        """The type of the value or of the buffer's elements; None if it is misspelt."""
        return _SPELLINGS.get(self.type[len("buffer<") : -1] if self.takes_buffer() else self.type)


@dataclass(frozen=True, slots=True, init=False)
class Signature:
    """An operation's inputs and outputs, each given as a `(name, type)` pair."""

    inputs: tuple[Parameter, ...]
    outputs: tuple[Parameter, ...]

    def __init__(
        self, inputs: Iterable[tuple[str, str]] = (), outputs: Iterable[tuple[str, str]] = ()
    ) -> None:
        object.__setattr__(self, "inputs", tuple(map(_parameter, inputs)))
        object.__setattr__(self, "outputs", tuple(map(_parameter, outputs)))


class HasSignatures(Protocol):
    """What validation needs of a `Registry`."""

    def signatures(self) -> Mapping[str, Signature]: ...


def _parameter(pair: object) -> Parameter:
    match pair:
        case [str(name), str() | DataType() as type]:
            return Parameter(name, str(type))
    raise InputError(f"{pair!r} is not a parameter", fix="give a pair such as ('x', 'u32')")
