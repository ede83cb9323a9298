"""Brings a small scratch buffer into workgroup memory, for a stage that works on it at length."""

from vyre_mlir.artifact.plan import Role
from vyre_mlir.dialect.mlir import ir
from vyre_mlir.dialect.passes import named_pass
from vyre_mlir.lowering import build
from vyre_mlir.lowering.kernel import binding_of, most_groups, remark, stages, threads_of
from vyre_mlir.lowering.optimize.editing import tidy
from vyre_mlir.lowering.optimize.effects import ACCESSES, WORDS
from vyre_mlir.lowering.optimize.geometry import for_each_word, runs_on_gpu
from vyre_mlir.lowering.walk import before, body, nested, terminator, users

_PASS = "vyre-cache-scratch"
_MOST_WORDS, _FEWEST_BARRIERS = 2048, 3


def _cache(stage: ir.Operation, binding: ir.Operation, count: int) -> None:
    def move(source: ir.Value, target: ir.Value) -> None:
        def word(index: ir.Value, exists: ir.Value) -> None:
            build.write(target, index, build.read(source, index, exists), exists)

        for_each_word(count, threads_of(stage), word)

    accesses = [op for op in users(binding.result) if op.name in ACCESSES]
    with ir.InsertionPoint.after(binding), binding.location:
        near = build.shared(count, dirty=True)
        move(binding.result, near)
        build.sync()
    for op in accesses:
        op.operands[WORDS] = near
    with before(terminator(body(stage))):
        build.sync()
        move(near, binding.result)


@named_pass(_PASS)
def cache_scratch(module: ir.Operation) -> None:
    """Keeps a small scratch buffer in workgroup memory, in a stage that has several barriers.

    It is right when the stage has one workgroup, which copies the buffer in and, at the end, out.
    """
    for stage in filter(runs_on_gpu, stages(module)):
        is_alone = all(most_groups(stage, axis) == 1 for axis in range(3))
        if not is_alone or nested(stage, "vyre.shared"):
            continue
        room = _MOST_WORDS if len(nested(stage, "vyre.sync")) >= _FEWEST_BARRIERS else 0
        for op in nested(stage, "vyre.binding"):
            binding, uses = binding_of(op), {user.name for user in users(op.result)}
            count = binding.bytes // 4
            if (
                binding.role is Role.SCRATCH
                and uses == {"vyre.read", "vyre.write"}
                and count <= room
            ):
                _cache(stage, op, count)
                room -= count
                remark(stage, _PASS, f"{count:,} words of scratch stay in workgroup memory")
        if nested(stage, "vyre.shared"):
            tidy(stage)
