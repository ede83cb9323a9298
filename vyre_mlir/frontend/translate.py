"""The front end's driver, which takes a Python function to a validated program."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from vyre_mlir import ir
from vyre_mlir.analysis.effects import Effects, effects_of
from vyre_mlir.errors import CompileError
from vyre_mlir.frontend.declarations import declare, drop_unread
from vyre_mlir.frontend.emitter import Emitter, depth
from vyre_mlir.frontend.functions import FunctionTranslator
from vyre_mlir.frontend.places import Place
from vyre_mlir.frontend.signature import FLOATS, WORDS, KernelSignature
from vyre_mlir.frontend.source import Source
from vyre_mlir.frontend.surroundings import Surroundings
from vyre_mlir.frontend.synchronization import isolate_atomics, place_barriers
from vyre_mlir.frontend.types import NumberKind
from vyre_mlir.frontend.values import ArrayRef, Value, ValueType
from vyre_mlir.ir import Access, BufferDecl, DataType, Expr, Node
from vyre_mlir.program import Program, validate

WIRE_LEVELS = 64
_MAX_ATTEMPTS = 16
_FLATTEN = "split the code into shorter statements, and replace long `elif` chains with a table"


@dataclass(frozen=True)
class Definition:
    """A kernel as its author wrote it: the function, and the options of its decorator."""

    source: Source
    signature: KernelSignature
    workgroup: tuple[int, int, int]
    max_trips: int
    fast_math: bool

    def translate(
        self, constants: Mapping[int, Any], aliases: Mapping[int, int]
    ) -> tuple[Program, Surroundings]:
        """Returns the program, and a record of the Python state that went into it.

        `constants` holds the `Const` arguments by position. `aliases` maps the position of an array
        parameter to that of an earlier one to which the same array is passed.
        """
        try:
            out = self._emit(constants, aliases)
            body = drop_unread(out.prologue + out.statements)
            self._check_nesting(out, body, level=2)
        except RecursionError:
            whole = Place(self.source, self.source.tree)
            raise whole.error("the kernel is nested too deeply", _FLATTEN) from None
        body = declare(isolate_atomics(place_barriers(body, out.places)), out.kinds)
        self._check_nesting(out, body, level=2)
        entry = ir.Region(self.signature.name, None, body, origin=out.origin())
        buffers = self._buffers(effects_of(body), aliases) + out.shared
        program = Program.wrapped(buffers, self.workgroup, [entry])
        for issue in validate(program, supports_subgroup_ops=True).errors:
            place = out.places.get(issue.origin, out.place)
            raise place.error(f"{issue.message} ({issue.code})", issue.fix)
        return program, out.surroundings

    def _emit(self, constants: Mapping[int, Any], aliases: Mapping[int, int]) -> Emitter:
        """Translates the function repeatedly, until no variable's kind has to be widened.

        An error in an attempt that widened a variable is ignored, because the kind that was too
        narrow may have caused it.
        """
        whole = Place(self.source, self.source.tree)
        value_types: list[ValueType] = []
        for _ in range(_MAX_ATTEMPTS):
            out = Emitter(whole, self.workgroup, self.max_trips, value_types)
            function = FunctionTranslator(out, self.source, None)
            arguments = self._arguments(out, aliases) | dict(constants)
            function.names = {name: arguments[at] for at, name in enumerate(self.signature.names)}
            try:
                function.run()
            except CompileError:
                if not out.widened or out.exhausted:
                    raise
            if not out.widened:
                return out
        raise whole.error(
            "the types of the loop variables take too long to settle",
            "start each with a value of its final type, such as `0.0`",
        )

    def _arguments(self, out: Emitter, aliases: Mapping[int, int]) -> dict[int, Any]:
        """Loads the scalars and shapes, and returns what each parameter stands for, by position."""
        signature, names = self.signature, self.signature.names
        arguments: dict[int, Any] = {}
        for slot, at in enumerate(signature.floats):
            arguments[at] = out.define(names[at], Expr.load(FLOATS, slot), NumberKind.F32)
        words = (Expr.load(WORDS, slot) for slot in itertools.count())
        for at in signature.words:
            kind = signature.scalars[at].kind
            word = next(words)
            arguments[at] = out.define(
                names[at], word.ne(0) if kind is NumberKind.BOOL else word, kind
            )
        for at, array in signature.arrays.items():
            buffer = names[aliases.get(at, at)]
            # Reserve the name. A variable with a buffer's name would be valid, but confusing.
            out.fresh(names[at])
            size = Value(Expr.buf_len(buffer), NumberKind.INT)
            shape: tuple[Value, ...] = (size,)
            if array.axes > 1:
                shape = tuple(
                    out.define("extent", next(words), NumberKind.INT) for _ in range(array.axes)
                )
            arguments[at] = ArrayRef(buffer, array.element, shape, size)
        return arguments

    def _buffers(self, effects: Effects, aliases: Mapping[int, int]) -> list[BufferDecl]:
        """Declares a storage buffer for each distinct array, and the scalars' Uniform buffers."""
        signature = self.signature
        buffers: list[BufferDecl] = []
        for at, array in signature.arrays.items():
            if at not in aliases:
                name = signature.names[at]
                access = Access.READ_WRITE if effects.may_write(name) else Access.READ_ONLY
                buffers.append(
                    BufferDecl.storage(name, len(buffers), access, array.element.element)
                )
        words = len(signature.words) + sum(signature.arrays[at].axes for at in signature.shaped)
        for name, element, count in (
            (WORDS, DataType.U32, words),
            (FLOATS, DataType.F32, len(signature.floats)),
        ):
            if count:
                buffers.append(BufferDecl.uniform(name, len(buffers), element).with_count(count))
        return buffers

    def _check_nesting(self, out: Emitter, body: Sequence[Node], level: int) -> None:
        """Refuses code that is nested too deeply for the wire format.

        Statements, expressions and the type inside a Cast all count against the same limit.
        """
        for node in body:
            if level + max(map(depth, ir.operands(node)), default=0) + 1 > WIRE_LEVELS:
                raise out.places[node.origin].error(
                    f"this is nested past the {WIRE_LEVELS} levels that Vyre's wire format holds",
                    _FLATTEN,
                )
            for inner in ir.bodies(node):
                self._check_nesting(out, inner, level + 1)
