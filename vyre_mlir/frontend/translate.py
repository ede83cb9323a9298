"""From a Python function to a validated program."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from vyre_mlir import ir
from vyre_mlir.errors import CompileError
from vyre_mlir.frontend.declarations import declare, drop_unread
from vyre_mlir.frontend.emitter import Emitter, depth
from vyre_mlir.frontend.signature import FLOATS, WORDS, Signature
from vyre_mlir.frontend.source import Place, Source
from vyre_mlir.frontend.statements import Function
from vyre_mlir.frontend.surroundings import Surroundings
from vyre_mlir.frontend.synchronization import isolate_atomics, place_barriers
from vyre_mlir.frontend.types import Kind
from vyre_mlir.frontend.values import Form, Memory, Value
from vyre_mlir.ir import Access, BufferDecl, DataType, Expr, Node
from vyre_mlir.program import Program, validate

WIRE_LEVELS = 64
_MAX_ATTEMPTS = 16
_FLATTEN = "split the code into shorter statements, and replace long `elif` chains with a table"


@dataclass(frozen=True)
class Definition:
    """A kernel as its author wrote it."""

    source: Source
    signature: Signature
    workgroup: tuple[int, int, int]
    max_trips: int
    fast_math: bool

    def translate(
        self, constants: Mapping[int, Any], aliases: Mapping[int, int]
    ) -> tuple[Program, Surroundings]:
        """The program for these `Const` arguments, by position, and what it took from outside.

        `aliases` maps an array parameter to an earlier one that is given the very same array.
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
        program = Program.wrapped(self._buffers(out, aliases), self.workgroup, [entry])
        for issue in validate(program, supports_subgroup_ops=True).errors:
            place = out.places.get(issue.origin, out.place)
            raise place.error(f"{issue.message.rstrip('.')} ({issue.code})", issue.fix.rstrip("."))
        return program, out.surroundings

    def _emit(self, constants: Mapping[int, Any], aliases: Mapping[int, int]) -> Emitter:
        """Translate until no variable's kind widens. An attempt that widened proves nothing."""
        whole = Place(self.source, self.source.tree)
        forms: list[Form] = []
        for _ in range(_MAX_ATTEMPTS):
            out = Emitter(whole, self.workgroup, self.max_trips, forms)
            function = Function(out, self.source, None)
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
        signature, names = self.signature, self.signature.names
        arguments: dict[int, Any] = {}
        for slot, at in enumerate(signature.floats):
            arguments[at] = out.define(names[at], Expr.load(FLOATS, slot), Kind.F32)
        words = (Expr.load(WORDS, slot) for slot in itertools.count())
        for at in signature.words:
            kind = signature.scalars[at].kind
            word = next(words)
            arguments[at] = out.define(names[at], word.ne(0) if kind is Kind.BOOL else word, kind)
        for at, array in signature.arrays.items():
            buffer = names[aliases.get(at, at)]
            out.fresh(names[at])  # A variable named as a buffer would be valid, but confusing.
            size = Value(Expr.buf_len(buffer), Kind.INT)
            shape: tuple[Value, ...] = (size,)
            if array.axes > 1:
                shape = tuple(
                    out.define("extent", next(words), Kind.INT) for _ in range(array.axes)
                )
            arguments[at] = Memory(buffer, array.element, shape, size)
        return arguments

    def _buffers(self, out: Emitter, aliases: Mapping[int, int]) -> list[BufferDecl]:
        signature = self.signature
        buffers: list[BufferDecl] = []
        for at, array in signature.arrays.items():
            if at not in aliases:
                name = signature.names[at]
                access = Access.READ_WRITE if name in out.written else Access.READ_ONLY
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
        return buffers + out.shared

    def _check_nesting(self, out: Emitter, body: Sequence[Node], level: int) -> None:
        """The wire counts statements, expressions and the type in a Cast against one limit."""
        for node in body:
            if level + max(map(depth, ir.operands(node)), default=0) + 1 > WIRE_LEVELS:
                raise out.places[node.origin].error(
                    f"this is nested past the {WIRE_LEVELS} levels that Vyre's wire format holds",
                    _FLATTEN,
                )
            for inner in ir.bodies(node):
                self._check_nesting(out, inner, level + 1)
