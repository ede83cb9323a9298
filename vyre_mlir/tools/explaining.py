"""What `vyre-opt --explain` says of a pass, an op or a type. It all comes from the declarations."""

import difflib
import inspect
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from vyre_mlir.analysis import kinds
from vyre_mlir.dialect import base, kernel_ops
from vyre_mlir.dialect.attributes import REQUIRED, Setting
from vyre_mlir.dialect.base import Vyre
from vyre_mlir.dialect.mlir import ext
from vyre_mlir.dialect.operator_ops import OPERATORS
from vyre_mlir.dialect.passes import PASSES, PIPELINES, option_type, options_of
from vyre_mlir.dialect.types import spelling
from vyre_mlir.errors import InputError

_SCALARS = {kernel_ops.Word: "i32", kernel_ops.Flag: "i1", kernel_ops.Float: "f32"}
_COUNTS = {"single": "", "optional": "?", "variadic": "..."}


def explain(name: str) -> str:
    """The reference entry for a name. A type may be named without its `!`."""
    entries = {
        **{each: _pass_entry(each, function) for each, function in (PASSES | PIPELINES).items()},
        **{f"!{type_.type_name}": _type_entry(type_) for type_ in Vyre.types},
        **{op.OPERATION_NAME: _op_entry(op) for op in Vyre.operations},
    }
    if entry := entries.get(name) or entries.get(f"!{name}"):
        return "\n\n".join(filter(None, entry)) + "\n"
    close = difflib.get_close_matches(name, entries, 1)
    raise InputError(
        f"this package has no pass, op or type {name!r}",
        fix=f"try {close[0]}" if close else "see docs/reference.md for the names",
    )


def summary(declared: object) -> str:
    """The first paragraph of a docstring, on one line."""
    return _prose(declared).partition("\n\n")[0].replace("\n", " ")


def _prose(declared: object) -> str:
    return inspect.cleandoc(declared.__doc__ or "")


def _section(title: str, rows: Iterable[str]) -> str:
    text = "".join(f"\n  {row}" for row in rows)
    return text and f"{title}:{text}"


def _pass_entry(name: str, function: Callable[..., object]) -> Iterator[str]:
    yield f"--{name}"
    yield _prose(function)
    yield _section("Options", (_option_text(*each) for each in options_of(function).items()))


def _option_text(name: str, option: inspect.Parameter) -> str:
    text, default = f"{name}=<{option_type(option).__name__}>", option.default
    if default is option.empty:
        return f"{text} (required)"
    shown = str(default).lower() if isinstance(default, bool) else default
    return text if default == "" else f"{text} (by default {shown})"


def _type_entry(type_: Any) -> Iterator[str]:
    parameters = ", ".join(field.name for field in type_._fields)
    yield f"!{type_.type_name}" + (parameters and f"<{parameters}>")
    yield _prose(type_)


def _op_entry(op: Any) -> Iterator[str]:
    operands, _, results, regions = ext.partition_fields(op._fields)
    yield (
        f"{op.OPERATION_NAME}({', '.join(map(_field_text, operands))})"
        + "".join(f" {{{region.name}}}" for region in regions)
        + "".join(f" -> {_field_text(result)}" for result in results)
    )
    yield _prose(op)
    if op in OPERATORS.values() and (rule := kinds.operator_rule(op.fixed["op"])):
        gives = spelling(rule.gives) if rule.gives else "the type of its operands"
        yield f"It takes {', '.join(map(spelling, rule.takes))}, and gives {gives}."
    yield _section("Attributes", map(_setting_text, op.settings))
    effects = [f"{it.__name__}. {summary(it)}" for it in op._traits if it in base.EFFECTS]
    yield _section("Effect", effects or ["Unknown, so upstream's passes leave it alone."])


def _field_text(field: Any) -> str:
    """An operand or a result, with its type if IRDL fixes that."""
    constraint = field.constraint
    type_ = f"!{constraint.type_name}" if constraint in Vyre.types else _SCALARS.get(constraint)
    return f"%{field.name}{_COUNTS[field.variadicity.name]}" + (f": {type_}" if type_ else "")


def _setting_text(setting: Setting) -> str:
    text = f"{setting.name}: {setting.form.meaning}"
    if setting.default is REQUIRED:
        return f"{text} (required)"
    is_absent = setting.default is None or setting.default is False
    return f"{text} (optional)" if is_absent else f"{text} (by default {setting.default})"
