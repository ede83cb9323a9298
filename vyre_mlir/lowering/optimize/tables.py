"""Computes the costly terms of a serial loop ahead of it, all at once, into a table."""

import dataclasses

from vyre_mlir.dialect.mlir import ir
from vyre_mlir.lowering import build
from vyre_mlir.lowering.kernel import binding_of, target_of
from vyre_mlir.lowering.optimize.cutting import (
    MOST_SCRATCH_WORDS,
    scratch,
    scratch_name,
    settle,
    stage_of,
    twin_stage,
)
from vyre_mlir.lowering.optimize.domains import Domain, first_thread_can_stand_in
from vyre_mlir.lowering.optimize.editing import (
    HEADER,
    ancestors,
    erase_unused,
    from_word,
    statements,
    to_word,
)
from vyre_mlir.lowering.optimize.effects import (
    COSTLY,
    LOADS,
    LOOPS,
    STORES,
    WORDS,
    cost,
)
from vyre_mlir.lowering.optimize.geometry import full_device, gather_ids
from vyre_mlir.lowering.optimize.relay import may_relay
from vyre_mlir.lowering.optimize.variance import dependents, lane_dependent
from vyre_mlir.lowering.walk import before, body, definition, nested, producer, replace

# Each table's stage, reduced to what it computes, with the name of the table.
Tables = dict[tuple[object, ...], str]


def _terms(loop: ir.Operation) -> list[ir.Operation]:
    """The costly ops of a loop that no earlier iteration affects."""
    stored = {op.operands[WORDS] for op in nested(loop, *STORES)}
    changing = [op.result for op in nested(loop, "vyre.read") if op.operands[WORDS] in stored]
    serial = dependents([*list(body(loop).arguments)[1:], *changing])
    counted = dependents([body(loop).arguments[0]])

    def search(block: ir.Block) -> list[ir.Operation]:
        found = []
        for op in statements(block):
            if op.name == "scf.if" and op.operands[0] not in serial:
                found += [
                    term for region in op.regions for arm in region.blocks for term in search(arm)
                ]
            elif len(op.results) == 1 and op.result in counted and op.result not in serial:
                found += [op] if cost(op) >= COSTLY and not nested(op, *STORES) else []
        return found

    return search(body(loop))


def _domain_of(term: ir.Operation, domain: Domain) -> Domain | None:
    """Who must compute a term, if a table of it pays and fits."""
    stage = stage_of(term)
    has_inner_loops = any(len(nested(op, *LOOPS)) > 1 for op in ancestors(term) if op.name in LOOPS)
    is_common = term.result not in lane_dependent(stage)
    if domain.lanes > 1 and is_common and first_thread_can_stand_in(term, [gather_ids(stage).lane]):
        domain = dataclasses.replace(domain, lanes=1)
    elif domain.threads >= full_device(stage):
        return None
    elif may_relay(stage, domain.threads) and not has_inner_loops:
        return None  # Helpers will compute it, with no launch in between.
    room = min(MOST_SCRATCH_WORDS, target_of(stage).max_binding_bytes // 4)
    return domain if domain.trips and domain.trips * domain.threads <= room else None


def next_term(loop: ir.Operation, domain: Domain) -> tuple[ir.Operation, Domain] | None:
    """An inner loop first, which other loops may share; then the term that feeds no other."""
    terms = _terms(loop)
    ordered = [op for op in terms if op.name in LOOPS] + terms[::-1]
    return next(((op, part) for op in ordered if (part := _domain_of(op, domain))), None)


def _signature(stage: ir.Operation) -> tuple[object, ...] | None:
    """What a table's stage computes, if that depends only on buffers that no stage writes."""

    def buffers(root: ir.Operation, *names: str) -> set[object]:
        makers = (definition(op.operands[WORDS]) for op in nested(root, *names))
        return {binding_of(op) for op in makers if op.name == "vyre.binding"}

    if not buffers(stage, *LOADS).isdisjoint(buffers(stage.parent, *STORES)):
        return None
    numbers: dict[ir.Value, int] = {}

    def attributes(op: ir.Operation) -> str:
        return str([(name, op.attributes[name]) for name in op.attributes if name != "sym_name"])

    def operand(value: ir.Value) -> object:
        op = producer(value)
        if op and op.name in HEADER:
            return op.name, attributes(op), *map(operand, op.operands)
        return numbers.setdefault(value, len(numbers))

    def describe(op: ir.Operation) -> object:
        arguments = [a for region in op.regions for block in region.blocks for a in block.arguments]
        inputs = list(op.operands)[op.name == "vyre.write" :]
        return op.name, attributes(op), *map(operand, (*inputs, *arguments, *op.results))

    return tuple(describe(op) for op in nested(stage) if op.name not in HEADER)


def tabulate(loop: ir.Operation, term: ir.Operation, domain: Domain, tables: Tables) -> None:
    """Replace a term by a load from a table that a new stage fills, or that an earlier one did.

    Nothing with an effect may come before the loop in its stage.
    """
    stage, twin = stage_of(loop), twin_stage(term)
    filler, twin_loop = stage_of(twin), ancestors(twin)[ancestors(term).index(loop)]
    name, words = scratch_name(stage, "table"), domain.threads * (domain.trips or 0)
    for op in nested(filler, "vyre.sync", *STORES):
        op.erase()
    table = scratch(filler, name, words)
    with ir.InsertionPoint.after(twin), twin.location:
        build.write(table, domain.number(twin_loop), to_word(twin.result))
    domain.launch(twin_loop)
    settle(filler)
    if (signature := _signature(filler)) in tables:
        name = tables[signature]
        filler.erase()
    elif signature:
        tables[signature] = name
    table = scratch(stage, name, words)
    with before(term):
        replace(term, [from_word(build.fetch(table, domain.number(loop)), term.result.type)])
    erase_unused(body(loop))  # What fed the term must not be taken for a term itself.
