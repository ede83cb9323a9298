"""Cuts a stage in two launches, so that a loop can be launched in a shape of its own.

The end of a launch orders more than a barrier does, so a cut is right anywhere outside loops. What
lives across it goes to scratch buffers, which needs a bound on the number of workgroups.
"""

from itertools import pairwise

from vyre_mlir.artifact.plan import Role
from vyre_mlir.dialect.mlir import ir
from vyre_mlir.lowering import build
from vyre_mlir.lowering.kernel import (
    binding_of,
    extents_of,
    most_groups,
    set_launch,
    stages_of,
    threads_of,
)
from vyre_mlir.lowering.optimize.editing import ancestors, from_word, statements, tidy, to_word
from vyre_mlir.lowering.optimize.effects import (
    ATOMICS,
    INDEX,
    LOOPS,
    MASK,
    STORES,
    SUBGROUP_OPS,
    WORDS,
    is_pure,
    is_unused,
)
from vyre_mlir.lowering.optimize.forward import idle_barriers
from vyre_mlir.lowering.optimize.geometry import ONCE, for_each_word, has_own_shape, total_threads
from vyre_mlir.lowering.optimize.idle import drop_idle_threads
from vyre_mlir.lowering.optimize.ranges import Facts
from vyre_mlir.lowering.optimize.variance import lane_dependent
from vyre_mlir.lowering.walk import (
    at_start,
    before,
    body,
    children,
    nested,
    producer,
    replace,
    setting,
    terminator,
    users,
)

MOST_SCRATCH_WORDS = 1 << 24
_MOST_THREADS, _MOST_BUFFERS = 1 << 20, 16


def obstacle_to_cutting(stage: ir.Operation) -> str | None:
    atomics, arrays = nested(stage, *ATOMICS), nested(stage, "vyre.shared")
    shared_words = sum(setting(op, "count") for op in arrays) * most_groups(stage)
    if total_threads(stage) > _MOST_THREADS or shared_words > MOST_SCRATCH_WORDS:
        return "too many workgroups may be at work"
    if any(setting(op, "axis") for op in nested(stage, "vyre.group")):
        return "the grid has several axes"
    if has_own_shape(stage) or nested(stage, *SUBGROUP_OPS):
        return "its lanes are tied to their workgroups"
    # Workgroups that differ only along y or z repeat each other, and would share their scratch.
    if any(arrays or not is_unused(op.result) for op in atomics):
        return "the order of its atomics shows"
    if len(nested(stage, "vyre.binding")) + len(arrays) > _MOST_BUFFERS:
        return "it has too many buffers"
    structured = nested(stage, "scf.if", "scf.for", "scf.while")
    if any(value.type == build.int_type(64) for op in structured for value in op.results):
        return "it keeps 64-bit values"
    return None


def stage_of(op: ir.Operation) -> ir.Operation:
    return [op, *ancestors(op)][-1].parent.operation


def scratch_name(stage: ir.Operation, purpose: str) -> str:
    """A name that no scratch buffer of the kernel has."""
    taken = {setting(op, "buffer") for op in nested(stage.parent, "vyre.binding")}
    return next(name for n in range(len(taken) + 1) if (name := f"{purpose}{n}") not in taken)


def scratch(stage: ir.Operation, name: str, words: int) -> ir.Value:
    with at_start(body(stage)):
        return build.binding(name, Role.SCRATCH, 4 * words)


def twin_stage(op: ir.Operation) -> ir.Operation:
    """Copy the stage of `op` to just in front of it, and give the copy of `op`."""
    stage = stage_of(op)
    twin = stage.clone(ir.InsertionPoint(stage)).operation
    twin.attributes["sym_name"] = build.attribute(f"piece{len(stages_of(stage.parent))}")
    return nested(twin)[nested(stage).index(op)]


def _path(op: ir.Operation) -> list[ir.Operation]:
    return [*reversed(ancestors(op)), op]


def _earlier(op: ir.Operation) -> list[ir.Operation]:
    """The ops that come before `op` in its block and in the blocks around it."""
    levels = [(step, children(step.block)) for step in _path(op)]
    return [other for step, ops in levels for other in ops[: ops.index(step)]]


def _onward(op: ir.Operation) -> list[ir.Operation]:
    ops = children(op.block)
    return ops[ops.index(op) : -1]


def _later(op: ir.Operation) -> list[ir.Operation]:
    """`op` and the ops after it, with the arms that its branches did not take; no terminators."""
    found = []
    for step, inner in pairwise(_path(op)):
        arms = [arm for region in step.regions for arm in region.blocks if arm != inner.block]
        found += [other for arm in arms for other in statements(arm)]
        found += _onward(step)[1:]
    return [*found, *_onward(op)]


def move_shared_to_scratch(stage: ir.Operation) -> None:
    threads = threads_of(stage)
    for array in nested(stage, "vyre.shared"):
        facts, accesses = Facts(stage), users(array.result)
        reach = [
            facts.at(op).assuming(op.operands[MASK]).range(op.operands[INDEX]) for op in accesses
        ]
        count = max(min(setting(array, "count"), 1 + max((h for _, h in reach), default=0)), 1)
        words = scratch(stage, scratch_name(stage, "shared"), count * most_groups(stage))
        holders = [_path(op)[0] for op in accesses]

        def clear(index: ir.Value, exists: ir.Value, array: ir.Value = array.result) -> None:
            build.write(array, index, 0, exists)

        with before(next((op for op in children(body(stage)) if op in holders), array)):
            if "dirty" not in array.attributes:
                for_each_word(count, threads, clear)
                build.sync()
        for op in users(array.result):
            with before(op):
                op.operands[INDEX] = build.add(build.mul(build.group(), count), op.operands[INDEX])
        replace(array, [words])


class _Spills:
    """One scratch buffer that takes values from a stage to the next."""

    def __init__(self, stage: ir.Operation) -> None:
        self._name, self._varying = scratch_name(stage, "spill"), lane_dependent(stage)
        self._threads, self._groups = threads_of(stage), most_groups(stage)
        self._words = 0
        self._bindings: list[ir.Operation] = []

    def _place(self, is_varying: bool) -> tuple[ir.Value, ir.Value]:
        words, index = build.binding(self._name, Role.SCRATCH, 0), build.group()
        self._bindings.append(producer(words))
        if is_varying:
            index = build.add(build.mul(index, self._threads), build.lane())
        return words, build.add(index, self._words)

    def carry(self, made: ir.Value, needed: ir.Value) -> None:
        is_varying = needed in self._varying
        with ir.InsertionPoint.after(made.owner), made.location:
            build.write(*self._place(is_varying), to_word(made))
        with before(producer(needed)):
            word = build.fetch(*self._place(is_varying))
            needed.replace_all_uses_with(from_word(word, needed.type))
        self._words += self._groups * (self._threads if is_varying else 1)
        for op in self._bindings:
            op.attributes["bytes"] = build.attribute(4 * self._words)


def _drop_from(point: ir.Operation) -> None:
    """Erase `point` and all that comes after it."""
    for branch in ancestors(point):
        for arm in (block for region in branch.regions for block in region.blocks):
            end = terminator(arm)
            with at_start(arm):
                for position, value in enumerate(end.operands):
                    end.operands[position] = build.constant(0, value.type)
    for op in reversed(_later(point)):
        op.erase()


def cut_before(op: ir.Operation) -> ir.Operation | None:
    """Move all that comes before `op` to a new stage, unless it is cheap to compute it again."""
    stage = stage_of(op)
    if all(is_pure(other) and not nested(other, *LOOPS) for other in _earlier(op)):
        return None
    spills, point = _Spills(stage), twin_stage(op)
    for here, there in reversed(list(zip(_earlier(op), _earlier(point), strict=True))):
        if len(here.regions) or not is_pure(here):
            for needed, made in zip(here.results, there.results, strict=True):
                if not is_unused(needed):
                    spills.carry(made, needed)
        if all(map(is_unused, here.results)):
            here.erase()
    first = stage_of(point)
    _drop_from(point)
    return first


def isolate(loop: ir.Operation) -> tuple[ir.Operation, ir.Operation | None]:
    """Make `loop` the only effect of a stage. Give the loop there, and the stage that follows."""
    cut_before(loop)
    stage = stage_of(loop)
    following = children(loop.block)[children(loop.block).index(loop) + 1]
    if all(is_pure(op) for op in _later(following)):
        return loop, None
    first = cut_before(following)
    assert first is not None
    return next(op for op in reversed(nested(first, "scf.for")) if not _in_loop(op)), stage


def _in_loop(op: ir.Operation) -> bool:
    return any(outer.name in LOOPS for outer in ancestors(op))


def next_barrier(op: ir.Operation) -> ir.Operation | None:
    return next((other for other in _later(op) if other.name == "vyre.sync"), None)


def settle(stage: ir.Operation) -> None:
    """Clean up a piece of a stage that has been cut."""
    for barrier in idle_barriers(stage):
        barrier.erase()
    tidy(stage)
    stored = {op.operands[WORDS] for op in nested(stage, *STORES)}
    for op in nested(stage, "vyre.read"):
        if op.operands[WORDS] not in stored:
            with before(op):
                replace(op, [build.fetch(*op.operands)])
    if not stored and len(stages_of(stage.parent)) > 1:
        stage.erase()
        return
    targets = [binding_of(producer(op.operands[WORDS])) for op in nested(stage, *ATOMICS)]
    if all(binding.role is Role.SCRATCH for binding in targets):
        set_launch(stage, threads_of(stage), (extents_of(stage)[0], ONCE, ONCE))
    drop_idle_threads(stage)
