"""How values pass through `scf` ops."""

from collections.abc import Iterator, Sequence

from vyre_mlir.dialect.mlir import ir
from vyre_mlir.lowering.walk import body, nested, terminator

LOOPS = ("scf.for", "scf.while")


def _rows(op: ir.Operation) -> Iterator[Sequence[ir.Value]]:
    yielded = [list(terminator(region.blocks[0]).operands) for region in op.regions]
    if op.name == "scf.if":
        yield from zip(op.results, *yielded, strict=True)
    elif op.name == "scf.for":
        for values in (op.results, list(body(op).arguments)[1:]):
            yield from zip(values, list(op.operands)[3:], yielded[0], strict=True)
    else:
        yield from zip(body(op).arguments, op.operands, yielded[1], strict=True)
        for values in (op.results, body(op, 1).arguments):
            yield from zip(values, yielded[0][1:], strict=True)


def float_joins(stage: ir.Operation) -> dict[ir.Value, Sequence[ir.Value]]:
    """Each float that an `scf` op passes on, with the values that it may be."""
    ops = [op for op in nested(stage, "scf.if", *LOOPS) if op.results or op.name == "scf.while"]
    return {row[0]: row[1:] for op in ops for row in _rows(op) if is_float(row[0])}


def is_float(value: ir.Value) -> bool:
    return isinstance(value.type, ir.F32Type)
