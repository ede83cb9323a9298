"""Rules for literals and operators, which pick a row of the integer or the float tables."""

from collections.abc import Sequence

from vyre_mlir.analysis.kinds import BOOL, F32, I32
from vyre_mlir.dialect.constants import bits_of
from vyre_mlir.dialect.mlir import ir
from vyre_mlir.dialect.ops import BINARY_OPS, UNARY_OPS
from vyre_mlir.ir import BinaryOp
from vyre_mlir.lowering import build
from vyre_mlir.lowering.convert import floats, integers
from vyre_mlir.lowering.convert.casts import as_float, truth
from vyre_mlir.lowering.convert.conversion import Conversion, lowers, refuse
from vyre_mlir.lowering.convert.formats import flushed_bits
from vyre_mlir.lowering.convert.mixed import as_kind, for_each_kind
from vyre_mlir.lowering.convert.values import choose, part_types
from vyre_mlir.lowering.walk import at_start, body, known, setting


@lowers("vyre.constant")
def _constant(conversion: Conversion, op: ir.Operation) -> ir.Value:
    """Build each distinct literal once for the stage, since literals are a third of all ops."""
    literal = op.attributes["value"]
    if literal not in conversion.literals:
        kind, bits = conversion.kind(op.result.type), bits_of(literal)
        with at_start(body(conversion.stage)):
            conversion.literals[literal] = (
                build.float_from_bits(flushed_bits(bits))
                if kind == F32
                else build.constant(bits, *part_types(kind))
            )
    return conversion.literals[literal]


def _checked_divisor(conversion: Conversion, a: ir.Value, b: ir.Value) -> ir.Value:
    """Fault if a signed division has no result, and return a divisor that is safe either way."""
    if known(b) not in (None, 0, integers.LARGEST):
        return b
    by_zero = build.equal(b, 0)
    overflows = build.and_(build.equal(a, integers.SIGN), build.equal(b, -1))
    conversion.fault(by_zero, "signed division of {signed} by zero", a, fix="test the divisor")
    conversion.fault(overflows, "signed division of -2147483648 by -1", fix="test for that pair")
    return build.select(build.or_(by_zero, overflows), 1, b)


@lowers(*(name for name, op in BINARY_OPS.items() if op in integers.UNSIGNED))
@for_each_kind
def _binary(conversion: Conversion, op: ir.Operation) -> ir.Value:
    operator = BINARY_OPS[op.name]
    left, right = conversion.operands(op)
    if left.kind.is_float:
        result = floats.BINARY[operator](as_float(conversion, left), as_float(conversion, right))
        return conversion.flush(result) if operator in floats.UNDERFLOWING else result
    a, b = left.value, right.value
    if left.kind != I32:
        return (integers.BOOLEAN if left.kind == BOOL else integers.UNSIGNED)[operator](a, b)
    if operator in (BinaryOp.DIV, BinaryOp.MOD):
        b = _checked_divisor(conversion, a, b)
    return integers.SIGNED[operator](a, b)


@lowers(*UNARY_OPS)
@for_each_kind
def _unary(conversion: Conversion, op: ir.Operation) -> ir.Value:
    operator = UNARY_OPS[op.name]
    (operand,) = conversion.operands(op)
    if not operand.kind.is_float:
        return integers.UNARY[operator](operand.value)
    result = floats.UNARY[operator](as_float(conversion, operand))
    return conversion.flush(result) if operator in floats.UNDERFLOWING else result


@lowers("vyre.fma")
@for_each_kind
def _fma(conversion: Conversion, op: ir.Operation) -> ir.Value:
    return conversion.flush(build.fma(*(as_float(conversion, x) for x in conversion.operands(op))))


@lowers("vyre.select")
def _select(conversion: Conversion, op: ir.Operation) -> Sequence[ir.Value]:
    condition, *arms = conversion.operands(op)
    kind = conversion.kind(op.result.type)
    return choose(truth(condition), *(as_kind(arm, kind) for arm in arms))


@lowers(
    *(name for name, op in BINARY_OPS.items() if op not in integers.UNSIGNED),
    *("vyre.opaque_binary", "vyre.opaque_unary"),
)
def _meaningless(_: Conversion, op: ir.Operation) -> None:
    refuse(f"Vyre gives `{op.name}` no meaning", fix="use a built-in operator or subgroup op")


@lowers("vyre.argument")
def _argument(_: Conversion, __: ir.Operation) -> None:
    """Build nothing, since the call that uses the argument is refused next."""


@lowers("vyre.call")
def _call(_: Conversion, op: ir.Operation) -> None:
    refuse(
        f"the call to {setting(op, 'callee')!r} was not inlined",
        fix="register a body for it, and "
        "bind its result with a Let if a subgroup op, an async copy or a Trap needs it",
    )
