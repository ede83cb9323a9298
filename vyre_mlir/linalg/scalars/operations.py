"""The ops of the `arith` and `math` dialects, as a table."""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from vyre_mlir.dialect.mlir import ir
from vyre_mlir.dialect.predicates import FLOAT_PREDICATES, INTEGER_PREDICATES
from vyre_mlir.ir import Expr, Math, MathOp
from vyre_mlir.linalg.code import let, refuse
from vyre_mlir.linalg.scalars import conversions, elements, functions, integers, reals
from vyre_mlir.linalg.scalars.elements import Element, Scalar
from vyre_mlir.linalg.scalars.integers import Integer
from vyre_mlir.linalg.scalars.reals import Real, approximate, rounded, unrounded, with_literals

_NEAREST_EVEN = 0


def _compare_integers(predicate: str, a: Integer, b: Integer) -> Integer:
    if predicate in ("eq", "ne"):
        found = integers.equal(a, b)
    else:
        operands = (a, b) if predicate[1:] in ("lt", "ge") else (b, a)
        found = integers.less(*operands, signed=predicate[0] == "s")
    return integers.negation(found) if predicate.endswith("e") else found


def _test(test: Callable[[Expr], Expr]) -> Callable[[Real], Integer]:
    return lambda a: integers.boolean(test(a.exact()))


def _integer_power(a: Real, n: Integer) -> Real:
    format = reals.DOUBLE if a.format == reals.DOUBLE else "f32"
    if n.least == n.most:
        exponent = reals.literal(format, n.least)
    else:
        exponent = conversions.to_real(n, format, signed=True).value
    return approximate(lambda x: functions.whole_power(x, exponent, (n.low & 1).ne(0)))(a)


def _node(op: MathOp) -> Callable[..., Expr]:
    return lambda *operands: Math(op, operands)


def _by_signedness(signed: bool) -> dict[str, Callable[..., Scalar]]:
    s = "s" if signed else "u"
    return {
        f"arith.div{s}i": lambda a, b: integers.division(a, b, signed)[0],
        f"arith.rem{s}i": lambda a, b: integers.division(a, b, signed)[1],
        f"arith.ceildiv{s}i": partial(integers.rounded_quotient, up=True, signed=signed),
        f"arith.shr{s}i": partial(integers.shift_right, signed=signed),
        f"arith.max{s}i": partial(integers.extreme, greatest=True, signed=signed),
        f"arith.min{s}i": partial(integers.extreme, greatest=False, signed=signed),
    }


_VYRE_FUNCTIONS = "exp exp2 log log2 sin cos tan asin acos atan sinh cosh tanh"
_NATIVE_FUNCTIONS = "log1p expm1 log10 atan2 erf erfc"
_OWN_FUNCTIONS = functions.asinh, functions.acosh, functions.atanh, functions.cbrt

# These take only their operands.
_PLAIN: dict[str, Callable[..., Scalar]] = {
    "arith.addi": integers.add,
    "arith.subi": integers.subtract,
    "arith.muli": integers.multiply,
    "arith.andi": partial(integers.bitwise, Expr.bitand),
    "arith.ori": partial(integers.bitwise, Expr.bitor),
    "arith.xori": partial(integers.bitwise, Expr.bitxor),
    "arith.shli": integers.shift_left,
    "arith.floordivsi": partial(integers.rounded_quotient, up=False, signed=True),
    **_by_signedness(True),
    **_by_signedness(False),
    "math.absi": integers.absolute,
    "math.ctpop": integers.count_ones,
    "math.ctlz": integers.leading_zeros,
    "math.cttz": integers.trailing_zeros,
    "arith.select": elements.select,
    "arith.addf": rounded(operator.add),
    "arith.subf": rounded(operator.sub),
    "arith.mulf": rounded(operator.mul),
    "arith.divf": rounded(reals.divide),
    "math.sqrt": rounded(Expr.sqrt),
    "math.fma": reals.fused,
    "arith.negf": unrounded(Expr.negate),
    "arith.remf": unrounded(_node(MathOp.FMOD)),
    "arith.maximumf": unrounded(reals.maximum),
    "arith.minimumf": unrounded(reals.minimum),
    "arith.maxnumf": unrounded(Expr.max),
    "arith.minnumf": unrounded(Expr.min),
    "math.clampf": unrounded(lambda x, low, high: reals.maximum(let(reals.minimum(x, high)), low)),
    "math.copysign": unrounded(reals.copy_sign),
    "math.absf": unrounded(Expr.abs),
    "math.floor": unrounded(Expr.floor),
    "math.ceil": unrounded(Expr.ceil),
    "math.trunc": unrounded(Expr.trunc),
    "math.round": unrounded(Expr.round),
    "math.roundeven": with_literals(unrounded, functions.round_even),
    "math.isnan": _test(Expr.is_nan),
    "math.isinf": _test(Expr.is_inf),
    "math.isfinite": _test(Expr.is_finite),
    "math.rsqrt": approximate(Expr.inverse_sqrt),
    "math.powf": approximate(functions.power),
    "math.fpowi": _integer_power,
    **{f"math.{name}": approximate(getattr(Expr, name)) for name in _VYRE_FUNCTIONS.split()},
    **{f"math.{name}": approximate(_node(MathOp(name))) for name in _NATIVE_FUNCTIONS.split()},
    **{f"math.{own.__name__}": with_literals(approximate, own) for own in _OWN_FUNCTIONS},
}

# These take their operand and the type of their result.
_CASTS: dict[str, Callable[[Any, Element], Scalar]] = {
    "arith.extsi": lambda a, to: integers.resized(a, to.bits, signed=True),
    "arith.extui": lambda a, to: integers.resized(a, to.bits, signed=False),
    "arith.trunci": lambda a, to: integers.resized(a, to.bits, signed=True),
    "arith.index_cast": lambda a, to: integers.resized(a, to.bits, signed=True),
    "arith.index_castui": lambda a, to: integers.resized(a, to.bits, signed=False),
    "arith.extf": lambda a, to: reals.converted(a, to.format),
    "arith.truncf": lambda a, to: reals.converted(a, to.format),
    "arith.convertf": lambda a, to: reals.converted(a, to.format),
    "arith.sitofp": lambda a, to: conversions.to_real(a, to.format, signed=True),
    "arith.uitofp": lambda a, to: conversions.to_real(a, to.format, signed=False),
    "arith.fptosi": lambda a, to: conversions.to_integer(a, to.bits, signed=True),
    "arith.fptoui": lambda a, to: conversions.to_integer(a, to.bits, signed=False),
}

# These take the number of their predicate, and then their operands.
_COMPARISONS: dict[str, Callable[[int, Any, Any], Scalar]] = {
    "arith.cmpi": lambda number, a, b: _compare_integers(INTEGER_PREDICATES[number], a, b),
    "arith.cmpf": lambda number, a, b: integers.boolean(
        reals.compare(FLOAT_PREDICATES[number], a, b)
    ),
}

ELEMENT_WISE = frozenset([*_PLAIN, *_CASTS, *_COMPARISONS])


def apply(op: ir.Operation, operands: Sequence[Scalar], result: Element) -> Scalar:
    """The result of an op of `ELEMENT_WISE`, for one element of each operand."""
    if "roundingmode" in op.attributes and op.attributes["roundingmode"].value != _NEAREST_EVEN:
        refuse(f"{op.name} can only round to nearest even", fix="remove its rounding mode")
    if op.name in _CASTS:
        return _CASTS[op.name](operands[0], result)
    if op.name in _COMPARISONS:
        return _COMPARISONS[op.name](op.attributes["predicate"].value, *operands)
    return _PLAIN[op.name](*operands)
