"""Lowers ops on values whose kind depends on the path taken, by building code for each kind.

Few programs have such a value. They exist because the validator lets one variable hold a loaded
Bool, which is a U32 at run time, and then a real Bool, or a U32 and then the BitAnd of two I32.
"""

import itertools
from collections.abc import Callable, Sequence
from functools import reduce, wraps

from vyre_mlir.analysis.kinds import F32, F64, Kind
from vyre_mlir.dialect.mlir import ir
from vyre_mlir.errors import CompileError
from vyre_mlir.ir.messages import literal
from vyre_mlir.lowering import build
from vyre_mlir.lowering.convert import formats
from vyre_mlir.lowering.convert.conversion import Conversion, Rule, refuse
from vyre_mlir.lowering.convert.values import Datum, Mixed, cases, choose, mix, zeros


def as_kind(datum: Datum, kind: Kind) -> Sequence[ir.Value]:
    """Convert a value to the `kind` of the variable or Select that it flows into."""
    if datum.kind == kind:
        return datum.parts
    if isinstance(kind, Mixed) and datum.kind in kind.options:
        return mix(datum, kind)
    if (datum.kind, kind) == (F32, F64):
        return [formats.to_f64(datum.value)]
    if (datum.kind, kind) != (F64, F32):
        refuse(f"a value of kind {datum.kind} stands for one of {kind}", fix="cast it")
    return [formats.from_f64(datum.value)]


def by_kind(
    conversion: Conversion, data: Sequence[Datum], kind: Kind, use: Callable[..., Datum]
) -> list[ir.Value]:
    """Call `use` for each combination of kinds that `data` may have, and select the result.

    A combination that does not compile becomes a fault at run time.
    """
    result = zeros(kind)
    for choice in itertools.product(*map(cases, data)):
        flags, chosen = zip(*choice, strict=True)
        flag = reduce(build.and_, flags)
        with conversion.only_where(flag):
            try:
                parts = as_kind(use(*chosen), kind)
            except CompileError:
                names = " and ".join(str(datum.kind) for datum in chosen)
                conversion.fault(
                    True, literal(f"this cannot take {names}"), fix="cast on every path"
                )
            else:
                result = choose(flag, parts, result)
    return result


def for_each_kind(rule: Rule) -> Rule:
    """Extend the rule of a pure operator to operands of Mixed kind."""

    @wraps(rule)
    def lifted(conversion: Conversion, op: ir.Operation) -> ir.Value | Sequence[ir.Value] | None:
        data = conversion.operands(op)
        if not any(isinstance(datum.kind, Mixed) for datum in data):
            return rule(conversion, op)

        def apply(*chosen: Datum) -> Datum:
            kind = op.opview.infer([datum.kind for datum in chosen], op.opview.fields())
            if kind is None:
                refuse("the op cannot take operands of these kinds", fix="cast them")
            conversion.values.update(zip(op.operands, chosen, strict=True))
            return Datum.of(kind, rule(conversion, op))

        parts = by_kind(conversion, data, conversion.kind(op.result.type), apply)
        conversion.values.update(zip(op.operands, data, strict=True))
        return parts

    return lifted
