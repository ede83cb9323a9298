"""Reads a kernel's parameters from its annotations, and packs scalar arguments into buffers."""

from __future__ import annotations

import copy
import inspect
import struct
from collections.abc import Mapping, Sequence
from typing import Any

from vyre_mlir.analysis.grid import Grid
from vyre_mlir.errors import InputError
from vyre_mlir.frontend.annotations import annotation_of
from vyre_mlir.frontend.parameters import Array, Const
from vyre_mlir.frontend.places import Place
from vyre_mlir.frontend.source import Source
from vyre_mlir.frontend.types import NumberKind, Scalar, scalar_type
from vyre_mlir.program.bindings import WORDS

# Vyre has no bit cast from a word to a float, so integers and floats need separate Uniform buffers.
FLOATS = "scalars.f32"
_STRUCT_CODES = {NumberKind.BOOL: "?3x", NumberKind.U32: "I", NumberKind.I32: "i"}


class KernelSignature:
    """A kernel's parameters, sorted into arrays, scalars and constants, and keyed by position.

    The WORDS buffer holds the integer and bool scalars in order, then the shape of each array that
    has several axes, and last the number of threads on each of the launch's three axes. The FLOATS
    buffer holds the float scalars.
    """

    def __init__(self, source: Source) -> None:
        self.name = source.function.__name__
        self._python = inspect.signature(source.function, follow_wrapped=False)
        self.names = tuple(self._python.parameters)
        self.arrays: dict[int, Array] = {}
        self.scalars: dict[int, Scalar] = {}
        self.constants: list[int] = []
        self._read_annotations(source)
        self.floats = [at for at, each in self.scalars.items() if each.kind is NumberKind.F32]
        self.words = [at for at, each in self.scalars.items() if each.kind is not NumberKind.F32]
        self.shaped = [at for at, each in self.arrays.items() if each.axes > 1]
        codes = [_STRUCT_CODES[self.scalars[at].kind] for at in self.words]
        codes += ["I" for at in self.shaped for _ in range(self.arrays[at].axes)]
        self.first_thread_count = len(codes)  # Its position among the words.
        self._pack_words = struct.Struct("<" + "".join(codes) + "3I").pack
        self._pack_floats = struct.Struct("<" + "f" * len(self.floats)).pack
        parameters = self._python.parameters.values()
        self._defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
        self._positional = sum(p.kind is not p.KEYWORD_ONLY for p in parameters)

    def _read_annotations(self, source: Source) -> None:
        declared = source.tree.args
        for extra in declared.vararg, declared.kwarg:
            if extra is not None:
                raise Place(source, extra).error("a kernel's parameters are fixed", "name each one")
        for at, node in enumerate(declared.posonlyargs + declared.args + declared.kwonlyargs):
            annotation = annotation_of(source, node.arg)
            scalar = scalar_type(annotation)
            if isinstance(annotation, Array):
                self.arrays[at] = annotation
            elif annotation is Const:
                self.constants.append(at)
            elif scalar is not None and (
                scalar.dtype.itemsize == 4 or scalar.kind is NumberKind.BOOL
            ):
                self.scalars[at] = scalar
            else:
                raise Place(source, node).error(
                    f"`{node.arg}` has no type that a kernel can take",
                    "annotate it `vl.Array[vl.f32]`, `vl.f32`, `vl.i32`, `vl.u32`, `bool` or "
                    "`vl.Const`",
                )

    def error(self, cause: str, fix: str) -> InputError:
        """An error in a call of this kernel."""
        return InputError(cause, fix=fix, place=self.name)

    def bind(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Sequence[Any]:
        """Returns one argument for each parameter, in order, with the defaults filled in."""
        if not kwargs and len(args) == len(self.names) == self._positional:
            return args
        rest = self.names[len(args) :]
        given = self._defaults | kwargs
        if len(args) <= self._positional and given.keys() >= set(rest) >= kwargs.keys():
            return [*args, *(given[name] for name in rest)]
        try:
            self._python.bind_partial(*args, **kwargs)
            problem = f"`{next(name for name in rest if name not in given)}` is missing"
        except TypeError as error:
            problem = str(error)
        raise self.error(problem, f"pass {', '.join(self.names)}")

    def with_constants(self, values: dict[str, Any]) -> KernelSignature:
        """Returns a copy in which `values` are the defaults of those `Const` parameters."""
        names = [self.names[at] for at in self.constants]
        if strays := values.keys() - names:
            raise InputError(
                f"{self.name} has no `Const` parameter `{min(strays)}`",
                fix=f"name {' or '.join(names) or 'none'}",
            )
        changed = copy.copy(self)
        changed._defaults = self._defaults | values
        return changed

    def default_of(self, at: int) -> Any:
        name = self.names[at]
        if name not in self._defaults:
            raise InputError(
                f"{self.name} has a program for each value of `{name}`",
                fix=f"write `{self.name}.specialize({name}=...)`, or give `{name}` a default",
            )
        return self._defaults[name]

    def words_of(self, arguments: Sequence[Any], arrays: Mapping[str, Any]) -> list[Any]:
        """The words that come before the threads' counts. The shapes are taken from `arrays`."""
        words = [arguments[at] for at in self.words] if self.words else []
        for at in self.shaped:
            words += arrays[self.names[at]].shape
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
        for at, scalar in self.scalars.items():
            value = arguments[at]
            try:
                struct.pack("<" + _STRUCT_CODES.get(scalar.kind, "f"), value)
            except (struct.error, ArithmeticError, TypeError, ValueError):
                shown = f"{value!r:.40}" if isinstance(value, int | float) else type(value).__name__
                return self.error(
                    f"`{self.names[at]}` is a scalar {scalar.element}, which cannot hold {shown}",
                    "pass one number of that type and within its range",
                )
        return self.error("an axis has over 2**32 - 1 elements or threads", "split the array")
