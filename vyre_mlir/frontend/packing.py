"""A kernel's parameters once all their types are known, and the buffers that carry its scalars."""

from __future__ import annotations

import struct
from collections.abc import Mapping, Sequence
from typing import Any

from vyre_mlir.analysis.grid import Grid
from vyre_mlir.errors import InputError
from vyre_mlir.frontend.generics import Dtypes, type_arguments
from vyre_mlir.frontend.parameters import Array
from vyre_mlir.frontend.signature import FLOATS, KernelSignature
from vyre_mlir.frontend.types import NumberKind, Scalar
from vyre_mlir.program.bindings import WORDS


class Packing:
    """The types of the arrays and scalars, by position, and where each scalar goes.

    The WORDS buffer holds the integer and bool scalars in order, then the shape of each array that
    has several axes, and last the number of threads on each of the launch's three axes. The FLOATS
    buffer holds the float scalars.
    """

    def __init__(self, signature: KernelSignature, dtypes: Dtypes) -> None:
        self._signature = signature
        self.types = type_arguments(signature, dtypes)
        chosen = {at: self.types[variable] for at, variable in signature.variables.items()}
        self.arrays = {
            at: Array(chosen.get(at, each.element), each.axes)
            for at, each in signature.arrays.items()
        }
        self.scalars: dict[int, Scalar] = {
            at: chosen.get(at, each) for at, each in signature.scalars.items()
        }
        self.floats = [at for at, each in self.scalars.items() if each.kind is NumberKind.F32]
        self.words = [at for at, each in self.scalars.items() if each.kind is not NumberKind.F32]
        self._shaped = [signature.names[at] for at, each in self.arrays.items() if each.axes > 1]
        codes = [_struct_code(self.scalars[at]) for at in self.words]
        codes += ["I" for each in self.arrays.values() if each.axes > 1 for _ in range(each.axes)]
        self.first_thread_count = len(codes)  # Its position among the words.
        self._pack_words = struct.Struct("<" + "".join(codes) + "3I").pack
        self._pack_floats = struct.Struct("<" + "f" * len(self.floats)).pack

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
            if self.floats:
                packed[FLOATS] = self._pack_floats(*[arguments[at] for at in self.floats])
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
                    f"`{name}` is a scalar {scalar.element}, which cannot hold {shown}",
                    "pass one number of that type and within its range",
                )
        return signature.error("an axis has over 2**32 - 1 elements or threads", "split the array")


def _struct_code(scalar: Scalar) -> str:
    """The format of a scalar's word. The kernel widens an integer, and rounds a narrow float."""
    if scalar.kind is NumberKind.F32:
        return "f"
    return f"{scalar.dtype.char}{4 - scalar.itemsize}x"
