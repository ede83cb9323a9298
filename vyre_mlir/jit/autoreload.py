"""Lets IPython's `%autoreload` update kernels in place, as it updates functions and classes."""

import functools
import sys


def register(kind: type) -> None:
    """Adds the rule for objects of a class, if the extension is loaded."""
    rules = getattr(sys.modules.get("IPython.extensions.autoreload"), "UPDATE_RULES", None)
    if rules is not None and _rule(kind) not in rules:
        rules.append(_rule(kind))


@functools.cache
def _rule(kind: type) -> object:
    def applies(old: object, new: object) -> bool:
        return isinstance(old, kind) and isinstance(new, kind)

    def update(old: object, new: object) -> None:
        old.__class__, old.__dict__ = type(new), dict(vars(new))

    return applies, update
