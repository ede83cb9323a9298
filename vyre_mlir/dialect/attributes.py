"""How the fields of Vyre's values are written as MLIR attributes, and read back."""

import dataclasses
import difflib
import enum
import itertools
from collections.abc import Callable, Container, Iterable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from vyre_mlir.dialect.mlir import ir
from vyre_mlir.errors import VyreError
from vyre_mlir.ir import OpaqueOp, shapes
from vyre_mlir.ir.enums import OPAQUE_BIT

MAX_PREDICATE_DEPTH = 32


class IllFormed(ValueError):
    """IR that breaks a rule of the dialect. The code that catches it adds the op and its place.

    `cause` continues a sentence whose subject is the op, and `fix` says what to do about it.
    """

    def __init__(self, cause: str, *, fix: str = "") -> None:
        super().__init__(str(VyreError(cause, fix=fix)))
        self.cause, self.fix = cause, fix
        LATEST_ILL_FORMED.set((str(self), cause, fix))


# MLIR calls our verifiers and passes on only the text of what they report. This keeps the latest
# report's text, cause and fix, so that the error made from that diagnostic can have its fields.
LATEST_ILL_FORMED: ContextVar[tuple[str, str, str] | None] = ContextVar("ill_formed", default=None)


@dataclass(frozen=True, slots=True)
class Form:
    """How one type of field is written as an attribute and read back.

    `meaning` describes the attribute for messages and the reference, and `constraint` is its IRDL
    constraint. `read` raises ValueError or TypeError for an attribute of any other form.
    """

    meaning: str
    constraint: Any
    write: Callable[[Any], ir.Attribute]
    read: Callable[[ir.Attribute], Any]


REQUIRED: Any = object()


@dataclass(frozen=True, slots=True)
class Setting:
    """An attribute of an op, omitted when it has its default. `field` is its name in the model."""

    name: str
    form: Form
    default: Any = REQUIRED
    field: str = ""

    @property
    def key(self) -> str:
        return self.field or self.name


def write_settings(settings: Iterable[Setting], fields: Mapping[str, Any]) -> dict[str, Any]:
    return {s.name: s.form.write(fields[s.key]) for s in settings if fields[s.key] != s.default}


def check_names(attributes: Any, settings: Iterable[Setting], notes: Container[str]) -> None:
    """Refuse an attribute that an op lacks, unless its name starts with that of a dialect."""
    if not len(attributes):
        return
    known = [setting.name for setting in settings]
    try:
        names = list(attributes)
    except (UnicodeDecodeError, RuntimeError, TypeError):
        raise IllFormed("has an attribute whose name is not UTF-8", fix="remove it") from None
    for name in names:
        bare = name.removeprefix("vyre.")
        if name in known or name in notes or ("." in name[1:] and bare not in known):
            continue
        absent = [each for each in known if each not in names]
        if close := difflib.get_close_matches(bare.lower(), absent, 1):
            fix = f"write `{close[0]}`"
        else:
            choices = f"use {', '.join(f'`{each}`' for each in known)}" if known else "remove it"
            fix = f"{choices}; an attribute of your own needs a prefix, such as `my.`"
        raise IllFormed(f"has no attribute `{name:.80}`", fix=fix)


def read_settings(settings: Iterable[Setting], op: ir.Operation) -> dict[str, Any]:
    attributes, fields = op.attributes, {}
    for setting in settings:
        if setting.name in attributes:
            attribute = attributes[setting.name]
            try:
                fields[setting.key] = setting.form.read(attribute)
            except (ValueError, TypeError):
                raise IllFormed(
                    f"cannot have `{setting.name} = {attribute!s:.80}`",
                    fix=f"give {setting.form.meaning}",
                ) from None
        elif setting.default is REQUIRED:
            raise IllFormed(f"lacks `{setting.name}`", fix=f"give {setting.form.meaning}")
        else:
            fields[setting.key] = setting.default
    return fields


def integer_attribute(value: int, type_: ir.Type | None = None) -> ir.Attribute:
    if value >= 2**63:  # The bindings take only what fits an int64_t.
        return ir.Attribute.parse(f"{value:d} : ui64")
    return ir.IntegerAttr.get(type_ or ir.IntegerType.get_signless(64), value)


def _text(attribute: ir.Attribute) -> str:
    return bytes(ir.StringAttr(attribute).value_bytes).decode()


def integer(low: int, high: int) -> Form:
    def read(attribute: ir.Attribute) -> int:
        # Parsing the printed number is exact at any width, and also rejects `true` and `false`.
        value = int(str(ir.IntegerAttr(attribute)).partition(" ")[0])
        if not low <= value <= high:
            raise ValueError(value)
        return value

    return Form(f"an integer from {low} to {high}", ir.IntegerAttr, integer_attribute, read)


def choice(members: Iterable[enum.Enum | str]) -> Form:
    by_name = {str(member): member for member in members}

    def read(attribute: ir.Attribute) -> enum.Enum | str:
        if (member := by_name.get(_text(attribute))) is None:
            raise ValueError(attribute)
        return member

    meaning = "one of " + ", ".join(f'"{name}"' for name in by_name)
    return Form(meaning, ir.StringAttr, lambda member: ir.StringAttr.get(str(member)), read)


def row(*forms: Form) -> Form:
    """The form of a fixed-length array, with one item for each of `forms`."""

    def write(values: Iterable[Any]) -> ir.Attribute:
        return ir.ArrayAttr.get([f.write(value) for f, value in zip(forms, values, strict=True)])

    def read(attribute: ir.Attribute) -> tuple[Any, ...]:
        return tuple(f.read(item) for f, item in zip(forms, ir.ArrayAttr(attribute), strict=True))

    meanings = [form.meaning for form in forms]
    if len(forms) > 1 and len(set(meanings)) == 1:
        meaning = f"an array of {len(forms)} items, each {meanings[0]}"
    else:
        meaning = f"an array of {', then '.join(meanings)}"
    return Form(meaning, ir.ArrayAttr, write, read)


def many(form: Form) -> Form:
    """The form of an array of any length, whose items all have `form`."""
    return Form(
        f"an array, each item {form.meaning}",
        ir.ArrayAttr,
        lambda values: ir.ArrayAttr.get([form.write(value) for value in values]),
        lambda attribute: tuple(form.read(item) for item in ir.ArrayAttr(attribute)),
    )


def converted(form: Form, to: Callable[[Any], Any], back: Callable[[Any], Any]) -> Form:
    """Adapt `form` to another Python type: `to` runs before writing, and `back` after reading."""
    return dataclasses.replace(
        form, write=lambda value: form.write(to(value)), read=lambda it: back(form.read(it))
    )


def either(usual: Form, other: Form, other_class: type) -> Form:
    """The union of two forms with different attribute classes. `other` writes `other_class`."""
    return Form(
        f"{usual.meaning}, or {other.meaning}",
        usual.constraint | other.constraint,
        lambda value: (other if isinstance(value, other_class) else usual).write(value),
        lambda it: (other if isinstance(it, other.constraint) else usual).read(it),
    )


def _flag(attribute: ir.Attribute) -> bool:
    return isinstance(attribute, ir.UnitAttr) or bool(ir.BoolAttr(attribute).value)


def _sizes(attribute: ir.Attribute) -> tuple[int, ...]:
    sizes = tuple(ir.DenseI64ArrayAttr(attribute))
    if len(sizes) != 3 or not all(0 < size < 2**32 for size in sizes):
        raise ValueError(sizes)
    return sizes


U8, U32, U64 = (integer(0, 2**bits - 1) for bits in (8, 32, 64))
I64 = integer(-(2**63), 2**63 - 1)
TEXT = Form("a UTF-8 string", ir.StringAttr, ir.StringAttr.get, _text)
HEX = dataclasses.replace(converted(TEXT, bytes.hex, bytes.fromhex), meaning="bytes in hex digits")
FLAG = Form("the name alone", ir.UnitAttr, lambda _: ir.UnitAttr.get(), _flag)
SIZES = Form("`array<i64: x, y, z>`, each at least 1", Any, ir.DenseI64ArrayAttr.get, _sizes)
OPAQUE_ID = integer(OPAQUE_BIT, 2**32 - 1)
OPAQUE_OP = converted(OPAQUE_ID, lambda op: op.id, OpaqueOp)
AXIS = Setting("axis", integer(0, 2))


def _write_predicate(predicate: Any) -> ir.Attribute:
    name, forms = next((n, f) for n, (cls, *f) in _PREDICATES.items() if type(predicate) is cls)
    fields = [getattr(predicate, field.name) for field in dataclasses.fields(predicate)]
    return row(TEXT, *forms).write([name, *fields])


def _read_predicate(attribute: ir.Attribute) -> Any:
    items = list(ir.ArrayAttr(attribute))
    depth = max(itertools.accumulate((c == "[") - (c == "]") for c in str(attribute)))
    if not items or _text(items[0]) not in _PREDICATES or depth > MAX_PREDICATE_DEPTH:
        raise ValueError(attribute)
    cls, *forms = _PREDICATES[_text(items[0])]
    return cls(*row(TEXT, *forms).read(attribute)[1:])


PREDICATE = Form(
    'a name and its arguments, such as `["and", ["at_least", 4], ["multiple_of", 2]]`, '
    f"at most {MAX_PREDICATE_DEPTH} deep",
    ir.ArrayAttr,
    _write_predicate,
    _read_predicate,
)

_PREDICATES: dict[str, tuple[Any, ...]] = {
    "at_least": (shapes.AtLeast, U32),
    "at_most": (shapes.AtMost, U32),
    "exactly": (shapes.Exactly, U32),
    "multiple_of": (shapes.MultipleOf, U32),
    "mod_equals": (shapes.ModEquals, U32, U32),
    "affine_range": (shapes.AffineRange, I64, I64, I64, I64),
    "and": (shapes.And, PREDICATE, PREDICATE),
    "or": (shapes.Or, PREDICATE, PREDICATE),
    "not": (shapes.Not, PREDICATE),
}
