"""A kernel's parameters once all their types are known, and the buffers that carry its scalars."""

from __future__ import annotations

import struct
from collections.abc import Mapping, Sequence
from typing import Any

from vyre_mlir.analysis.grid import Grid
from vyre_mlir.errors import InputError
from vyre_mlir.frontend.generics import Dtypes, type_arguments
from vyre_mlir.frontend.parameters import Array
from vyre_mlir.frontend.signature import KernelSignature
from vyre_mlir.frontend.types import NumberKind, Scalar, f32, f64, i64, u64
from vyre_mlir.program.bindings import WORDS

# Each of these types has a Uniform buffer of its own, since Vyre cannot make a float of a word.
TYPED_BUFFERS = {each: f"scalars.{each.name}" for each in (f32, f64, i64, u64)}
UNIFORM_BUFFERS = (WORDS, *TYPED_BUFFERS.values())


class Packing:
    """The types of the arrays and scalars, by position, and where each scalar goes.

    The WORDS buffer holds the bools and the integers of up to 32 bits in order, then the shape of
    each array that has several axes, and last the number of threads on each of the launch's three
    axes. The other scalars are in `TYPED_BUFFERS`. A `float` is an f32, unless the kernel
    `has_doubles`.
    """

    def __init__(
        self, signature: KernelSignature, dtypes: Dtypes, has_doubles: bool = False
    ) -> None:
        self._signature, self._dtypes = signature, dtypes
        self.types = type_arguments(signature, dtypes)
        chosen = {at: self.types[variable] for at, variable in signature.variables.items()}
        if has_doubles:
            chosen |= dict.fromkeys(signature.python_floats, f64)
        self.arrays = {
            at: Array(chosen.get(at, each.element), each.axes)
            for at, each in signature.arrays.items()
        }
        self.scalars: dict[int, Scalar] = {
            at: chosen.get(at, each) for at, each in signature.scalars.items()
        }
        self.words: list[int] = []
        self.typed: dict[Scalar, list[int]] = {}  # The scalars that each typed buffer holds.
        for at, each in self.scalars.items():
            held = f32 if each.kind is NumberKind.F32 else each
            (self.typed.setdefault(held, []) if held in TYPED_BUFFERS else self.words).append(at)
        self._shaped = [signature.names[at] for at, each in self.arrays.items() if each.axes > 1]
        codes = [_struct_code(self.scalars[at]) for at in self.words]
        codes += ["I" for each in self.arrays.values() if each.axes > 1 for _ in range(each.axes)]
        self.first_thread_count = len(codes)  # Its position among the words.
        self._pack_words = struct.Struct("<" + "".join(codes) + "3I").pack
        self._pack_typed = [
            (TYPED_BUFFERS[held], struct.Struct("<" + _struct_code(held) * len(ats)).pack, ats)
            for held, ats in self.typed.items()
        ]

    def with_doubles(self) -> Packing:
        return Packing(self._signature, self._dtypes, has_doubles=True)

    def words_of(self, arguments: Sequence[Any], arrays: Mapping[str, Any]) -> list[Any]:
        """The words that come before the threads' counts. The shapes are taken from `arrays`."""
        words = [arguments[at] for at in self.words] if self.words else []
        for name in self._shaped:
            words += arrays[name].shape
        return words

    def pack(self, arguments: Sequence[Any], words: list[Any], threads: Grid) -> dict[str, bytes]:
        """Returns the contents of the Uniform buffers."""
        try:
            packed = {WORDS: self._pack_words(*words, *threads)}
            for name, pack, places in self._pack_typed:
                packed[name] = pack(*[arguments[at] for at in places])
        except (struct.error, ArithmeticError, TypeError, ValueError):
            raise self._packing_error(arguments) from None
        return packed

    def _packing_error(self, arguments: Sequence[Any]) -> InputError:
        """Finds the argument that `pack` could not pack, and returns the error that names it."""
        signature = self._signature
        for at, scalar in self.scalars.items():
            name, value = signature.names[at], arguments[at]
            try:
                struct.pack("<" + _struct_code(scalar), value)
            except (struct.error, ArithmeticError, TypeError, ValueError):
                shown = f"{value!r:.40}" if isinstance(value, int | float) else type(value).__name__
                return signature.error(
                    f"`{name}` is a scalar {scalar.name}, which cannot hold {shown}",
                    "pass one number of that type and within its range",
                )
        return signature.error("an axis has over 2**32 - 1 elements or threads", "split the array")


def _struct_code(scalar: Scalar) -> str:
    """The format of a scalar's word. The kernel widens an integer, and rounds a narrow float."""
    if scalar.kind is NumberKind.F32:
        return "f"
    if scalar.itemsize == 8:
        return {"i": "q", "u": "Q", "f": "d"}[scalar.dtype.kind]
    return f"{scalar.dtype.char}{4 - scalar.itemsize}x"
