"""Translates the body of a kernel, and inlines the helpers that it calls."""

from __future__ import annotations

import ast
import inspect
from types import FunctionType, MethodType
from typing import Any, cast

from vyre_mlir import ir
from vyre_mlir.errors import CompileError
from vyre_mlir.frontend.annotations import annotation_of
from vyre_mlir.frontend.constants import plain
from vyre_mlir.frontend.emitter import Emitter, MutableVariable
from vyre_mlir.frontend.places import Place
from vyre_mlir.frontend.source import Source
from vyre_mlir.frontend.statements import StatementTranslator
from vyre_mlir.frontend.types import NumberKind, scalar_type
from vyre_mlir.frontend.values import (
    describe,
    type_of,
)

MAX_CALL_DEPTH = 32


class FunctionTranslator(StatementTranslator):
    """Translates the kernel's own body, or one call of a helper."""

    def __init__(self, out: Emitter, source: Source, caller: Place | None, depth: int = 0) -> None:
        super().__init__(out, source, caller)
        self._depth = depth
        self._result: Any = None  # The result, if only one `return` can be reached.
        self._result_variable: MutableVariable | None = None  # The result, if several can.
        self._returns_nothing = False  # Whether some path ends without a value.

    def run(self) -> Any:
        """Translates the body and returns its result. The arguments must already be in `names`."""
        tree = self.source.tree
        if isinstance(tree, ast.Lambda):
            return self.evaluate(tree.body)
        self._exits[0].running.set()
        self._returns_nothing |= self._block(tree.body)
        if self._result_variable is None:
            return self._result
        if self._returns_nothing:
            self.out.refuse(
                f"`{tree.name}` returns a value on some paths only", "end it with a `return`"
            )
        return self._result_variable.value

    def inline(
        self, function: FunctionType | MethodType, args: list[Any], kwargs: dict[str, Any]
    ) -> Any:
        out = self.out
        if isinstance(function, MethodType):
            args = [function.__self__, *args]
            function = cast("FunctionType", function.__func__)
        if self._depth == MAX_CALL_DEPTH:
            out.refuse(
                f"helpers are inlined, and these calls nest over {MAX_CALL_DEPTH} deep",
                "write the recursion as a loop",
            )
        try:
            source = out.source_of(function)
            bound = inspect.signature(function, follow_wrapped=False).bind(*args, **kwargs)
        except CompileError as error:
            out.refuse(f"cannot inline this call: {error.place}: {error.cause}", error.fix)
        except TypeError as error:
            out.refuse(str(error), f"match the parameters of `{function.__name__}`")
        bound.apply_defaults()
        callee = FunctionTranslator(out, source, out.place, self._depth + 1)
        for name, value in bound.arguments.items():
            callee.names[name] = out.hold(callee._annotated(name, plain(value)), name)
        return callee._annotated("return", callee.run())

    def _annotated(self, name: str, value: Any) -> Any:
        """Converts a helper's argument or result, if it is annotated with a number type."""
        annotation = annotation_of(self.source, name)
        target = scalar_type(annotation)
        if target is None or (
            annotation is int and type_of(value) in (NumberKind.INT, NumberKind.U32)
        ):
            return value
        return value if type(value) is annotation else self._as_declared(name, value, target)

    def _return(self, value: Any) -> None:
        out = self.out
        if self.caller is None:
            if value is not None:
                out.refuse("a kernel returns nothing", "store the result in an array parameter")
            out.emit(ir.Return())
            return
        if not self._run_time_nesting and not any(exits.this_trip.jumps for exits in self._exits):
            # No other `return` can be reached, so the result needs no variable. It can therefore
            # be something that no variable holds, such as an array or a string.
            self._result = value
            self._returns_nothing = value is None
        elif value is None:
            self._returns_nothing = True
        else:
            value_type = type_of(value)
            if value_type is None:
                out.refuse(f"cannot choose {describe(value)} at run time", "return a number")
            if self._result_variable is None:
                self._result_variable = out.mutable(self.source.function.__name__, value_type)
            self._result_variable.assign(value)
        for exits in self._exits:
            exits.leave()
