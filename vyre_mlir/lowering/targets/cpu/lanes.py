"""Lane loops, and the memory through which values pass from one to the next."""

from vyre_mlir.dialect.mlir import ir
from vyre_mlir.errors import CompileError
from vyre_mlir.lowering import build
from vyre_mlir.lowering.walk import at_start, body, known

LANE_LOOP = "vyre.lane_loop"  # Marks an `scf.for` from 0 whose iterations may run in any order.


def lane_loop(count: int) -> ir.Operation:
    """An empty lane loop at the insertion point."""
    bounds = build.alike(0, count, 1)
    marks = {"unsignedCmp": ir.UnitAttr.get(), LANE_LOOP: ir.UnitAttr.get()}
    loop = build.create("scf.for", bounds, attributes=marks, regions=1)
    with ir.InsertionPoint(loop.regions[0].blocks.append(build.int_type())):
        build.create("scf.yield")
    return loop


def lane_count(loop: ir.Operation) -> int:
    count = known(loop.operands[1])
    if count is None:
        raise CompileError(
            "the number of lanes is not known", fix="make it a constant", place=str(loop.location)
        )
    return count


class Slot:
    """Workgroup memory that holds one value for each lane."""

    def __init__(self, stage: ir.Operation, type: ir.Type, lanes: int) -> None:
        if not isinstance(type, ir.IntegerType | ir.FloatType):
            raise CompileError(
                f"the CPU cannot keep a {type} across a barrier",
                fix="use scalars in kernel IR for the CPU",
                place=str(stage.location),
            )
        self.type, self.bits = type, build.int_type(type.width)
        with at_start(body(stage)):
            self.words = [build.shared(lanes, dirty=True) for _ in range(0, type.width, 32)]

    def save(self, lane: ir.Value, value: ir.Value) -> None:
        if self.type != self.bits:
            value = build.convert("bitcast", value, self.bits)
        for n, words in enumerate(self.words):
            build.write(words, lane, _resize(build.shr(value, 32) if n else value, 32))

    def load(self, lane: build.Term) -> ir.Value:
        value, *high = (_resize(build.read(words, lane), self.bits.width) for words in self.words)
        if high:
            value = build.or_(value, build.shl(high[0], 32))
        return value if self.type == self.bits else build.convert("bitcast", value, self.type)


def _resize(value: ir.Value, width: int) -> ir.Value:
    if value.type.width == width:
        return value
    cast = "extui" if value.type.width < width else "trunci"
    return build.convert(cast, value, build.int_type(width))
