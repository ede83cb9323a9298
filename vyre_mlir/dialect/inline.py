"""The pass that inlines calls between the programs of a module."""

from vyre_mlir.dialect.exporter import export_program
from vyre_mlir.dialect.expression_ops import Call
from vyre_mlir.dialect.importer import build_program
from vyre_mlir.dialect.locations import describe
from vyre_mlir.dialect.mlir import ir
from vyre_mlir.dialect.modules import library_of, programs_in
from vyre_mlir.dialect.passes import named_pass
from vyre_mlir.errors import ValidationError, VyreError
from vyre_mlir.program import Registry, inline_calls


@named_pass("vyre-inline")
def inline(module: ir.Operation) -> None:
    """Replaces each `vyre.call` by the body of the module's program of that name.

        store(y, 0, call @square(x))   =>   var r = 0; r = x * x; store(y, 0, r)

    A callee's read-only buffers are its parameters and its output buffer is its result. The callees
    stay in the module. A call to a program that the module lacks, or a cycle of calls, is an error.
    """
    programs = programs_in(module)
    callers = [(op, calls) for op in programs if (calls := ir.get_ops_of_type(op, Call))]
    if not callers:
        return
    library = library_of(module)
    registry = Registry()
    for name, program in library.items():
        registry.register(name, program)
    for call in (call for _, calls in callers for call in calls):
        if call.callee.value not in library:
            raise ValidationError(
                f"the module has no program named {call.callee}",
                fix="add one with that `sym_name`",
                place=describe(call.location),
            )
    for op, calls in callers:
        try:
            inlined = inline_calls(export_program(op), registry)
        except VyreError as error:
            raise error.within(describe(calls[0].location)) from None
        # The kinds of the calls' results are known only after inlining, so all types are inferred
        # again.
        replacement = build_program(inlined, op.opview.fields()["sym_name"])
        replacement.location = op.location
        for name in op.attributes:
            replacement.attributes[name] = op.attributes[name]
        ir.InsertionPoint(op).insert(replacement)
        op.erase()
