"""Fixes what the host hands to each stage: its buffers and its parameters."""

from vyre_mlir.artifact.plan import PLACEHOLDER, UNBOUNDED, Binding, Parameter, Quantity, Role
from vyre_mlir.dialect.mlir import ir
from vyre_mlir.dialect.passes import named_pass
from vyre_mlir.lowering import build
from vyre_mlir.lowering.kernel import binding_of, extents_of, stages, target_of
from vyre_mlir.lowering.walk import at_start, body, definition, nested, rewrite_each, setting

_OVERFLOW = Binding("parameters", Role.PARAMETERS, 0)


class _Parameters:
    """Hands out a stage's push constants, and then words of the overflow buffer."""

    def __init__(self, stage: ir.Operation) -> None:
        self.limit = target_of(stage).max_parameters
        self.extents = extents_of(stage)
        self.order: list[Parameter] = []

    def get(self, source: Quantity, subject: int | str) -> ir.Value:
        parameter = Parameter(source, subject)
        if parameter not in self.order:
            self.order.append(parameter)
        slot = self.order.index(parameter)
        if slot < self.limit:
            return build.emit("vyre.parameter", build.int_type(), slot=slot)
        overflow = build.binding(_OVERFLOW.name, _OVERFLOW.role, _OVERFLOW.bytes)
        return build.fetch(overflow, slot - self.limit)

    def group(self, op: ir.Operation) -> ir.Value:
        axis = setting(op, "axis")
        if self.extents[axis].of(UNBOUNDED) == 1:
            return build.constant(0)
        return build.add(build.group(axis), self.get(Quantity.OFFSET, axis))

    def launched(self, op: ir.Operation) -> ir.Value:
        axis = setting(op, "axis")
        extent = self.extents[axis]
        if extent.least == extent.most:
            return build.constant(extent.of(1))
        return self.get(Quantity.LAUNCHED, axis)

    def grid(self, op: ir.Operation) -> ir.Value:
        return self.get(Quantity.GRID, setting(op, "axis"))

    def extent(self, op: ir.Operation) -> ir.Value:
        binding, unit = binding_of(definition(op.operands[0])), setting(op, "unit")
        if binding.role is not Role.INPUT:
            return build.constant(binding.bytes // unit)
        size = self.get(Quantity.BYTES, binding.name)
        if unit.bit_count() == 1:
            return build.shr(size, unit.bit_length() - 1)
        return build.div(size, unit)


def _number_bindings(stage: ir.Operation) -> list[Binding]:
    """Leave one `vyre.binding` for each buffer in use, at the top of the stage, with its slot."""
    slots: dict[Binding, ir.Value] = {}
    for op in nested(stage, "vyre.binding"):
        binding = binding_of(op)
        if any(True for _ in op.result.uses):
            if binding not in slots:
                with at_start(body(stage)):
                    words = build.binding(binding.name, binding.role, binding.bytes)
                definition(words).attributes["slot"] = build.attribute(len(slots))
                slots[binding] = words
            op.result.replace_all_uses_with(slots[binding])
        op.erase()
    return list(slots)


def _bind(stage: ir.Operation) -> None:
    parameters = _Parameters(stage)
    # Offsets go first: they differ between dispatches, so they must be push constants.
    rewrite_each(stage, {"vyre.group": parameters.group})
    rules = {
        "vyre.launched": parameters.launched,
        "vyre.grid": parameters.grid,
        "vyre.extent": parameters.extent,
    }
    rewrite_each(stage, rules)
    used = _number_bindings(stage) or [PLACEHOLDER]
    bindings = [(item.name, item.role, item.bytes) for item in used]
    stage.attributes["vyre.bindings"] = build.attribute(bindings)
    listed = [(item.source, item.subject) for item in parameters.order]
    stage.attributes["vyre.constants"] = build.attribute(listed[: parameters.limit])
    if overflow := listed[parameters.limit :]:
        stage.attributes["vyre.overflow"] = build.attribute(overflow)


@named_pass("vyre-bind-parameters")
def bind_parameters(module: ir.Operation) -> None:
    """Turns lengths and workgroup counts into push constants, and numbers each stage's buffers.

    Afterwards `vyre.group` is the device's own id, to which an offset has been added, so that a
    grid past the device's limit can run as several dispatches.
    """
    for stage in stages(module):
        _bind(stage)
