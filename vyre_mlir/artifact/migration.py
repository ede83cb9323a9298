"""Brings the plans in files that earlier releases saved up to the current convention."""

import contextlib
from typing import Any


def _split_fault(message: str) -> dict[str, str]:
    """The fields of a fault that convention 1 holds as one sentence: `place: cause. Fix: fix.`"""
    place, _, rest = message.partition(": ")
    cause, _, fix = rest.rpartition(". Fix: ")  # A Trap's tag, in the cause, can hold any text.
    return {"cause": cause, "place": place, "fix": fix.removesuffix(".")}


def from_convention_1(code: Any) -> None:
    """Update the JSON of a target and a plan in place. Decoding refuses what is malformed."""
    with contextlib.suppress(AttributeError, LookupError, TypeError):
        code["plan"]["faults"] = list(map(_split_fault, code["plan"]["faults"]))
