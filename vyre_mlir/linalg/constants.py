"""Reads constants from their text, since the bindings give the numbers of only some types."""

import functools
import math
import re
import struct

from vyre_mlir.dialect.mlir import ir
from vyre_mlir.linalg.code import refuse
from vyre_mlir.linalg.scalars.elements import Element
from vyre_mlir.linalg.scalars.reals import DOUBLE

_NAME = r'"(?:[^"\\]|\\.)*"|[\w$.-]+'
_RESOURCE = re.compile(rf'^ *({_NAME}): "0x([0-9A-F]*)",?$', re.MULTILINE)
_LITERAL = re.compile(r"0x[0-9A-F]+|true|false|-?[0-9][0-9.eE+-]*")
_ALIGNMENT_DIGITS = 8  # A resource starts with its alignment.
_FLOAT_CODES = {"f16": "<e", "f32": "<f", "f64": "<d", DOUBLE: "<d"}


def _packed(literal: str, element: Element) -> bytes:
    if element.format and not literal.startswith("0x"):
        if element.format != "bf16":
            return struct.pack(_FLOAT_CODES[element.format], float(literal))
        (word,) = struct.unpack("<I", struct.pack("<f", float(literal)))
        return struct.pack("<H", (word + 0x8000) >> 16)  # The text is close to a bf16.
    number = int({"true": "1", "false": "0"}.get(literal, literal), 0)
    return (number % (1 << element.bits)).to_bytes(element.size, "little")


def number_in(data: bytes, element: Element) -> float:
    if element.format == "bf16":
        return number_in(bytes(2) + data, Element(32, "f32"))
    if element.format:
        return float(struct.unpack(_FLOAT_CODES[element.format], data)[0])
    return int.from_bytes(data, "little") if element.bits > 1 else any(data)


class Constants:
    def __init__(self, module: ir.Operation) -> None:
        self._module = module

    @functools.cached_property
    def _resources(self) -> dict[str, str]:
        section = self._module.get_asm(assume_verified=True).rpartition("\n{-#\n")[2]
        return dict(_RESOURCE.findall(section))

    def contents(self, attribute: ir.Attribute, element: Element, shape: tuple[int, ...]) -> bytes:
        """The bytes of all the elements, or of one if it stands for them all."""
        text, count = str(attribute).rpartition(" : ")[0] or str(attribute), math.prod(shape)
        if named := re.fullmatch(rf"dense_resource<({_NAME})>", text):
            data = bytes.fromhex(self._resources.get(named[1], "")[_ALIGNMENT_DIGITS:])
        elif text.startswith('dense<"0x'):
            data = bytes.fromhex(text[len('dense<"0x') : -len('">')])
        elif text.startswith("dense<") or not shape:
            return b"".join(_packed(literal, element) for literal in _LITERAL.findall(text))
        else:
            refuse("this kind of constant cannot be imported", fix="write it as `dense<...>`")
        if len(data) != count * element.size:
            refuse(
                f"the constant has {len(data):,} bytes, and needs {count * element.size:,}",
                fix="export the model with its weights, and do not elide them",
            )
        return data
