"""Tracks the Python state that a kernel reads: globals, closures, and their attributes and items.

These values become constants in the program. Each read is recorded, so that a launch can tell when
the program is out of date, as it often is after a notebook cell has run again.
"""

from __future__ import annotations

import builtins
import operator
from collections.abc import Callable, Hashable
from types import BuiltinFunctionType, ModuleType
from typing import Any

from vyre_mlir.frontend.constants import identity, plain
from vyre_mlir.frontend.source import Source
from vyre_mlir.frontend.types import Scalar
from vyre_mlir.frontend.values import Intrinsic

# A module's attributes of these types, such as `vl.sqrt` and `math.exp`, are part of the language.
# They are not recorded, which keeps the check at each launch short.
_VOCABULARY = (ModuleType, Intrinsic, BuiltinFunctionType, Scalar)


class Surroundings:
    def __init__(self) -> None:
        self._readings: dict[Hashable, tuple[Callable[..., Any], Any, Any, Any]] = {}

    def read(self, get: Callable[[Any, Any], Any], owner: Any, key: Any) -> Any:
        """Returns `get(owner, key)` as a constant, and records the read."""
        found = get(owner, key)
        value = plain(found)
        if not (isinstance(owner, ModuleType) and isinstance(found, _VOCABULARY)):
            self._readings[id(owner), identity(key)] = get, owner, key, value
        return value

    def name(self, source: Source, name: str) -> Any:
        """Looks a name up in a function's closure, globals and built-ins, or raises NameError."""
        cells, module = source.cells(), source.function.__globals__
        if name in cells:
            return self.read(getattr, cells[name], "cell_contents")
        if name in module:
            return self.read(operator.getitem, module, name)
        if name in vars(builtins):
            return vars(builtins)[name]
        raise NameError(name)

    def call(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Calls a pure function of Python's on constants."""
        return function(*args, **kwargs)

    def changed(self) -> bool:
        """Repeats every recorded read, and returns whether any gives a different value."""
        for get, owner, key, value in self._readings.values():
            try:
                now = get(owner, key)
            except (AttributeError, LookupError, ValueError):
                continue  # The value was deleted, so the recorded one is still the latest.
            if now is not value and identity(plain(now)) != identity(value):
                return True
        return False
