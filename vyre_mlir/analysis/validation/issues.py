"""What the validator reports, and the table of its rules."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from vyre_mlir import ir
from vyre_mlir.errors import InputError, ValidationError
from vyre_mlir.ir.limits import FormError, LimitError

_SHOWN = 10

# For each phase and code: the cause, which the validator fills in with what it saw, and the fix.
_RULES_BY_PHASE = {
    "program": {
        "V070": ("buffer {!r} is {} but is used {} times", "change its uses or its linear type"),
        "V083": ("the count {} of buffer {!r} breaks {}", "change the count or the predicate"),
        "V105": ("{}", "build the program with `Program.wrapped`"),
        "V106": ("the workgroup size is 0 on axis {}", "use 1 for an unused axis"),
        "V107": ("buffer {!r} is declared twice", "rename one of them"),
        "V108": ("buffer {!r} reuses binding {}", "give each buffer a binding of its own"),
        "V109": ("workgroup buffer {!r} has a count of 0", "give it a size"),
        "V110": ("output buffer {!r} has {} elements", "use a scalar or vector element"),
        "V130": ("output buffer {!r} has no size", "declare it with `with_count`"),
    },
    "node": {
        "V008": ("{!r} hides a variable of an outer scope", "rename it, or use an Assign"),
        "V011": ("{!r} is a loop variable, which cannot change", "copy it with a Let"),
        "V031": ("the extension {}", "correct the extension"),
        "V032": ("{!r} is already bound in this list", "rename it, or use an Assign"),
        "V036": ("index {} is outside the {} elements of {!r}", "use an index in range"),
        "V045": ("{!r} holds {} but the value is {}", "cast the value"),
        "V046": ("the collective {}", "allow collectives, on storage buffers of one type"),
        "V112": ("statements follow this Return", "remove them, or put the Return under an If"),
        "V117": ("the copy has an empty tag", "name it, and wait on that name"),
        "V119": ("buffer {!r} is {}, so it cannot be assigned", "use a Store to a writable buffer"),
        "V120": ("{!r} is not declared", "bind it with a Let first"),
        "V121": ("buffer {!r} holds {} but the value is {}", "cast the value"),
        "V122": ("the index is {}", "cast it to u32"),
        "V123": ("the condition is {}", "compare it to get a bool"),
        "V124": ("the loop starts at a value of type {}", "cast it to u32"),
        "V125": ("the loop ends at a value of type {}", "cast it to u32"),
        "V126": ("the offset {} is not a multiple of 4", "align the three counts"),
        "V127": ("buffer {!r} is not declared", "declare it"),
        "V128": ("the wait has an empty tag", "give the tag of the copy"),
    },
    "expression": {
        "V012": ("there is no cast from {} to {}", "go through u32 or f32"),
        "V016": ("operation {!r} has no signature here", "pass a registry that holds it"),
        "V020": ("{!r} takes {} arguments but is given {}", "match its signature"),
        "V021": ("parameter {!r} has the unknown type {!r}", "spell it like u32 or buffer<u32>"),
        "V022": ("{}", "declare one output, and pass each argument in its parameter's type"),
        "V023": ("{} cannot be cast to bytes", "store the value in a buffer instead"),
        "V029": ("the arms of the select are {} and {}", "cast one of them"),
        "V030": ("the extension {}", "correct the extension"),
        "V034": ("the back end cannot cast to {}", "choose a type that it supports"),
        "V041": ("subgroup operations are not enabled", "set `supports_subgroup_ops`"),
        "V047": ("a subgroup cannot {} values of type f32", "reduce integers"),
        "V051": ("a reference to buffer {!r} is not a value", "load from it, or pass it to a Call"),
        "V052": ("buffer {!r} is not declared", "declare it"),
        "V053": ("parameter {!r} takes a buffer", "pass `Expr.buffer_ref(name)`"),
        "V054": ("parameter {!r} takes a buffer of {}, not of {}", "pass one of that type"),
        "V066": ("variable {!r} is not in scope", "bind it with a Let here or further out"),
        "V067": ("buffer {!r} is not declared", "declare it"),
        "V068": ("there is no axis {}", "use 0, 1 or 2"),
    },
    "type": {
        "V028": ("an operand of fma is {}", "cast it to f32"),
        "V035": ("the cast from {} to {} drops high bits", "mask the value if that is meant"),
        "V044": ("the divisor of {} is the constant zero", "divide by something else"),
        "V084": ("{} has no 64-bit form, and gets {} and {}", "work on 32-bit halves"),
        "V085": ("{} gets {} and {}", "cast both to u32"),
        "V086": ("{} gets {} and {}", "cast i32 operands to u32"),
        "V087": ("an operand of {} is {}", "cast it to a number"),
        "V088": ("{} mixes {} and {}", "cast one to the type of the other"),
        "V089": ("an operand of {} is {}", "cast it to u32 or i32"),
        "V090": ("{} mixes {} and {}", "cast one to the type of the other"),
        "V091": ("the left operand of {} is {}", "cast it to u32 or i32"),
        "V092": ("the right operand of {} is {}", "cast it to u32 or i32"),
        "V093": ("{} mixes {} and {}", "cast one to the type of the other"),
        "V094": ("an operand of {} is {}", "cast it to u32"),
        "V095": ("an operand of {} is {}", "compare it to get a bool"),
        "V096": ("{} compares {} with {}", "cast one to the type of the other"),
        "V097": ("{} has no meaning as a binary operator", "use the `Expr.subgroup_*` builders"),
        "V098": ("the operand of {} is {}", "subtract it from zero instead"),
        "V099": ("the operand of {} is {}", "cast it to u32 or f32"),
        "V100": ("the operand of {} is {}", "compare it to get a bool"),
        "V101": ("the operand of {} is {}", "cast it to u32, i32 or u64"),
        "V102": ("the operand of {} is {}", "cast it to f32"),
        "V103": ("the operand of {} is {}", "cast it to u32 or i32"),
        "V104": ("{} is not known to take {}", "use a built-in operator or an extension"),
    },
    "memory": {
        "V009": ("buffer {!r} is {}, so it takes no atomics", "declare it read-write"),
        "V010": ("only some invocations may reach this barrier", "move it out of the If or Loop"),
        "V013": ("buffer {!r} holds bytes", "use u32 elements, or `with_bytes_extraction`"),
        "V014": ("an atomic updates buffer {!r} of {}", "use u32 elements"),
        "V025": ("an atomic updates workgroup buffer {!r}", "use a read-write buffer"),
        "V027": ("the index of the atomic is {}", "cast it to u32"),
        "V042": ("an atomic cannot synchronise the grid", "use seq_cst, and a grid barrier"),
        "V043": ("a relaxed barrier orders nothing", "use seq_cst"),
        "V055": (
            "some invocations may return while others loop back to a barrier",
            "end the body with a barrier, or return under a uniform condition",
        ),
        "V057": ("the value of the atomic is {}", "cast it to u32"),
        "V058": ("the expected value of the atomic is {}", "cast it to u32"),
        "V059": ("compare_exchange has no expected value", "give it one"),
        "V060": ("atomic {} takes no expected value", "remove it"),
        "V061": ("buffer {!r} is not declared", "declare it"),
        "V063": ("buffer {!r} is {}, so it cannot be stored to", "declare it read-write"),
        "V064": ("buffer {!r} is not declared", "declare it"),
        "V065": ("buffer {!r} is not declared", "declare it"),
    },
    "composition": {
        "V115": ("self-exclusive region {!r} occurs more than once", "run the copies separately"),
        "V116": ("buffer {!r} has both atomic and plain accesses", "put a barrier between them"),
    },
    "native": {
        "N001": ("an Update cannot {} elements of {}", "use numbers, and no bitwise float"),
        "N002": ("buffer {!r} cannot hold the counts of threads", "use a uniform buffer of u32"),
        "N003": ("the local array {!r} has the name of another array", "rename it"),
        "N004": ("{} cannot use the local array {!r}", "use Load and Store"),
        "N005": ("the local arrays take {:,} bytes, over the limit of {:,}", "make them smaller"),
    },
    "limits": {
        "V018": ("statements nest more than {} deep", "flatten them"),
        "V019": ("there are more than {:,} statements", "write repetition as a loop"),
        "V033": ("an expression nests more than {} deep", "split it with Let statements"),
    },
}  # fmt: skip
# Upstream's limits: a program that breaks only these rules still has a meaning, and can run. They
# do not bind one that has native nodes, which upstream never sees.
LIMITS = frozenset({"V010", "V018", "V019", "V033", "V036", "V044", "V055", "V112", "V116"})
RULES = {
    code: (phase, cause, fix)
    for phase, rules in _RULES_BY_PHASE.items()
    for code, (cause, fix) in rules.items()
}


@dataclass(frozen=True, slots=True)
class Issue:
    """One broken rule. `path` leads to the statement, as in `entry[0].body[2].then[1]`."""

    code: str
    phase: str
    cause: str
    fix: str
    path: str = ""
    statement: ir.Node | None = None
    origin: ir.Origin | None = None

    @staticmethod
    def of(code: str, *seen: object, path: str = "", statement: ir.Node | None = None) -> Issue:
        phase, cause, fix = RULES[code]
        origin = statement.origin if statement else None
        return Issue(code, phase, cause.format(*seen), fix, path, statement, origin)

    @staticmethod
    def of_refusal(error: InputError) -> Issue:
        """The one issue of a program that `check_limits` refuses, and that cannot be examined."""
        origin = error.origin if isinstance(error, FormError) else None
        if isinstance(error, LimitError):
            return Issue(error.code, RULES[error.code][0], error.cause, error.fix, origin=origin)
        return Issue("V129", "program", error.cause, error.fix, origin=origin)

    @property
    def message(self) -> str:
        """Upstream's name for `cause`."""
        return self.cause

    def summary(self) -> str:
        """The code, the cause and the statement with its place, but not the fix."""
        if self.statement is None:
            return f"{self.code}: {self.cause}" + (f", at {self.origin}" if self.origin else "")
        statement = ir.format_statement(self.statement)
        return f"{self.code}: {self.cause}, in `{statement}` at {self.origin or self.path}"

    def __str__(self) -> str:
        return str(ValidationError(self.summary(), fix=self.fix))


@dataclass(frozen=True, slots=True)
class Report:
    """The validator's findings, in program order. A program is valid if there are no errors."""

    errors: list[Issue]
    warnings: list[Issue]


def raise_if_any(errors: Sequence[Issue]) -> None:
    """Raise one `ValidationError` for all the errors. Of several, each line has its own fix."""
    if len(errors) == 1:
        cause = f"the program is invalid: {errors[0].summary()}"
        raise ValidationError(cause, errors, fix=errors[0].fix)
    if errors:
        lines = ["the program is invalid:", *map(str, errors[:_SHOWN])]
        if len(errors) > _SHOWN:
            lines.append(f"... and {len(errors) - _SHOWN:,} more")
        raise ValidationError("\n  ".join(lines), errors)
