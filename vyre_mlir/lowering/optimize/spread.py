"""Spreads over the whole device a long loop that few threads run."""

import dataclasses
from collections import defaultdict

from vyre_mlir.dialect.mlir import ir
from vyre_mlir.dialect.passes import named_pass
from vyre_mlir.lowering import build
from vyre_mlir.lowering.kernel import kernels, remark, stages_of
from vyre_mlir.lowering.optimize.affine import WORD, Forms
from vyre_mlir.lowering.optimize.cutting import (
    cut_before,
    isolate,
    move_shared_to_scratch,
    next_barrier,
    obstacle_to_cutting,
    settle,
    stage_of,
)
from vyre_mlir.lowering.optimize.domains import Domain
from vyre_mlir.lowering.optimize.editing import ancestors, is_inside
from vyre_mlir.lowering.optimize.effects import (
    ACCESSES,
    ATOMICS,
    COLLECTIVE,
    INDEX,
    STORES,
    WORDS,
    accumulation_kind,
    block_cost,
    counts_by_one,
)
from vyre_mlir.lowering.optimize.geometry import WARP, full_device, total_threads
from vyre_mlir.lowering.optimize.ranges import Facts
from vyre_mlir.lowering.optimize.reductions import carry_in_memory, find_key, reduction_kinds
from vyre_mlir.lowering.optimize.tables import Tables, next_term, tabulate
from vyre_mlir.lowering.optimize.variance import lane_data
from vyre_mlir.lowering.walk import body, nested, setting

_PASS = "vyre-spread-loops"
_SEEN = "vyre.seen"
# A launch costs about as much as this many instructions of one thread.
_WORTH_A_LAUNCH, _FEWEST_TRIPS = 2048, 64
_MOST_STAGES, _MOST_TABLES = 16, 3


def _is_long(loop: ir.Operation) -> bool:
    stage = stage_of(loop)
    if not counts_by_one(loop) or nested(loop, *COLLECTIVE) or not nested(loop, *ACCESSES):
        return False
    if any(outer.name != "scf.if" for outer in ancestors(loop)):
        return False
    trips = Facts(stage).at(loop).trips(loop)[1]
    if trips < _FEWEST_TRIPS or trips * block_cost(body(loop)) < _WORTH_A_LAUNCH:
        return False
    # A length that each lane reads for itself, such as a vertex's degree, is usually short.
    return lane_data(stage).isdisjoint(list(loop.operands)[:2])


def _iterations_are_apart(loop: ir.Operation) -> bool:
    """Whether each buffer that the loop changes is only accumulated into, or is accessed at one
    index that no two iterations share."""
    forms, counter = Forms(), body(loop).arguments[0]
    trips = Facts(stage_of(loop)).at(loop).trips(loop)[1]
    for words in {op.operands[WORDS] for op in nested(loop, *STORES)}:
        if accumulation_kind(words, loop):
            continue
        accesses = [op for op in nested(loop, *ACCESSES) if op.operands[WORDS] == words]
        index, *others = (forms(op.operands[INDEX]) for op in accesses)
        stride = index.weight(counter)
        if (
            not stride
            or (stride & -stride) * trips > WORD
            or any(other != index for other in others)
            or any(value != counter and is_inside(value, loop) for value in index.weights)
            or any(op.name in ATOMICS for op in accesses)
        ):
            return False
    return True


class _Spreader:
    """Works through the long loops of one stage, and of the stages that are cut from it."""

    def __init__(self, stage: ir.Operation, tables: Tables) -> None:
        self._tables, self._origin = tables, stage
        self._pending = [stage]
        self.notes: list[str] = []

    def run(self) -> None:
        while self._pending and len(stages_of(self._origin.parent)) < _MOST_STAGES:
            loops = nested(self._pending[-1], "scf.for")
            loop = next((op for op in loops if _SEEN not in op.attributes and _is_long(op)), None)
            if loop is None:
                self._pending.pop()
                continue
            loop.attributes[_SEEN] = ir.UnitAttr.get()
            domain, kinds = Domain.of(loop), reduction_kinds(loop)
            is_few = domain.threads < full_device(self._origin)
            if is_few and kinds is not None and _iterations_are_apart(loop):
                self._spread(loop, domain, kinds)
            elif domain.trips:
                self._feed(loop, domain, is_few)
            elif is_few:
                self.notes.append("a loop stays serial: each iteration needs the one before")

    def _spread(self, loop: ir.Operation, domain: Domain, kinds: list[str]) -> None:
        key = find_key(loop, kinds[0], domain) if len(kinds) == 1 else None
        move_shared_to_scratch(stage_of(loop))
        if kinds:
            carry_in_memory(loop, kinds, domain, key)
        loop, following = isolate(loop)
        (dataclasses.replace(domain, groups=1, lanes=1) if key else domain).launch(loop)
        self._pending[-1:] = [following] if following else []
        what = "search for each thread's key" if key else "reduction" if kinds else "loop"
        self.notes.append(f"a {what} that {domain.threads:,} threads ran is spread over the grid")

    def _feed(self, loop: ir.Operation, domain: Domain, is_few: bool) -> None:
        """A serial loop keeps its order, but not its costly terms, nor its crowded workgroup."""
        stage, count = stage_of(loop), 0
        while count < _MOST_TABLES and next_term(loop, domain):
            move_shared_to_scratch(stage)
            cut_before(loop)
            if found := next_term(loop, domain):
                tabulate(loop, *found, self._tables)
            count += 1
        if count:
            self.notes.append(f"{count} costly terms of a serial loop are computed ahead of it")
        elif is_few:
            self.notes.append("a loop stays serial: each iteration needs the one before")
        if is_few and (count or domain.lanes > WARP) and next_barrier(loop):
            move_shared_to_scratch(stage)
            cut_before(loop)
            if (barrier := next_barrier(loop)) and (first := cut_before(barrier)):
                self._pending.append(first)


def _spread_stage(stage: ir.Operation, tables: Tables) -> None:
    if not any(map(_is_long, nested(stage, "scf.for"))):
        return
    if obstacle := obstacle_to_cutting(stage):
        if total_threads(stage) < full_device(stage):
            remark(stage, _PASS, f"a long loop stays where it is, because {obstacle}")
        return
    kernel, name = stage.parent.operation, setting(stage, "sym_name")
    others = [other for other in stages_of(kernel) if other != stage]

    def pieces() -> list[ir.Operation]:
        return [piece for piece in stages_of(kernel) if piece not in others]

    spreader = _Spreader(stage, tables)
    spreader.run()
    for note in spreader.notes:
        remark(stage, _PASS, note)
    for piece in pieces():
        for loop in nested(piece, "scf.for"):
            if _SEEN in loop.attributes:
                del loop.attributes[_SEEN]
        if not nested(piece, "vyre.shared"):
            settle(piece)
    for number, piece in enumerate(left := pieces()):
        piece.attributes["sym_name"] = build.attribute(f"{name}_{number}" if left[1:] else name)


@named_pass(_PASS)
def spread_loops(module: ir.Operation) -> None:
    """Gives a long loop that few threads run a launch of its own, with a thread an iteration.

    It is right when no iteration reads what another writes, and the loop carries nothing but
    integer reductions, which may be reordered. Any other loop, a float sum for one, keeps its
    order: only the costly terms that wait for no earlier iteration are computed ahead of it.
    """
    for kernel in kernels(module):
        # A collective may change any buffer between two sections, so they share no table.
        tables: dict[int | None, Tables] = defaultdict(dict)
        for stage in stages_of(kernel):
            _spread_stage(stage, tables[setting(stage, "vyre.section")])
