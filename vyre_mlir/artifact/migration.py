"""Brings the plans in files that earlier releases saved up to the current convention."""

import contextlib
from typing import Any

from vyre_mlir.ir.messages import literal

_KINDS = {"{detail}": "u", "{signed}": "i"}


def _split_fault(message: str) -> dict[str, Any]:
    """The fields of a fault that convention 1 holds as one sentence: `place: cause. Fix: fix.`"""
    place, _, rest = message.partition(": ")
    cause, _, fix = rest.rpartition(". Fix: ")  # A Trap's tag, in the cause, can hold any text.
    # The last of these marks stands for the fault's one value. An earlier one is a user's text.
    mark = max(_KINDS, key=cause.rfind)
    texts = cause.rsplit(mark, 1)
    filled = {"template": "{}".join(map(literal, texts)), "kinds": _KINDS[mark] * (len(texts) - 1)}
    return {"cause": filled, "place": place, "fix": fix.removesuffix(".")}


def from_convention_1(code: Any) -> None:
    """Update the JSON of a target and a plan in place. Decoding refuses what is malformed."""
    with contextlib.suppress(AttributeError, LookupError, TypeError):
        code["plan"]["faults"] = list(map(_split_fault, code["plan"]["faults"]))
        for stage in code["plan"]["stages"]:
            stage.pop("needs_fused_fma", None)
