"""What a kernel reads from outside itself: globals, closures, and their attributes and items.

These become constants in the program. Each is remembered, so that a launch can tell when one has
changed, as happens whenever a notebook's cell is run again.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from types import BuiltinFunctionType, ModuleType
from typing import Any

from vyre_mlir.frontend.types import Scalar
from vyre_mlir.frontend.values import Intrinsic, identity, plain

# In a module, as with `vl.sqrt` or `math.exp`, these are the language itself and need no watching.
_VOCABULARY = (ModuleType, Intrinsic, BuiltinFunctionType, Scalar)


class Surroundings:
    def __init__(self) -> None:
        self._readings: dict[Hashable, tuple[Callable[..., Any], Any, Any, Any]] = {}

    def read(self, get: Callable[[Any, Any], Any], owner: Any, key: Any) -> Any:
        """`get(owner, key)` as a constant."""
        found = get(owner, key)
        value = plain(found)
        if not (isinstance(owner, ModuleType) and isinstance(found, _VOCABULARY)):
            self._readings[id(owner), identity(key)] = get, owner, key, value
        return value

    def changed(self) -> bool:
        for get, owner, key, value in self._readings.values():
            try:
                now = get(owner, key)
            except (AttributeError, LookupError, ValueError):
                continue  # It has been deleted, which leaves nothing newer to use.
            if now is not value and identity(plain(now)) != identity(value):
                return True
        return False
