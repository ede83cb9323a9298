"""Finds the memory that need not start as zeros."""

from itertools import pairwise

from vyre_mlir.artifact.plan import Extent, Role
from vyre_mlir.dialect.mlir import ir
from vyre_mlir.dialect.passes import named_pass
from vyre_mlir.lowering.kernel import (
    append_to,
    binding_of,
    extents_of,
    kernels,
    remark,
    stages_of,
    threads_of,
)
from vyre_mlir.lowering.optimize.affine import Affine, atom
from vyre_mlir.lowering.optimize.editing import ancestors, tidy
from vyre_mlir.lowering.optimize.effects import ACCESSES, INDEX, MASK, WORDS, is_shared
from vyre_mlir.lowering.optimize.geometry import gather_ids
from vyre_mlir.lowering.optimize.ranges import Facts
from vyre_mlir.lowering.walk import body, definition, nested, setting

_PASS = "vyre-skip-clearing"


def _fills(store: ir.Operation, thread: Affine, count: int, facts: Facts) -> bool:
    """Whether each of the first `count` threads is sure to write the word of its own number."""
    if store.name != "vyre.write" or facts.forms(store.operands[INDEX]) != thread:
        return False
    facts, path = facts.knowing(thread, (0, count - 1)), [store, *ancestors(store)]
    return facts.decide(store.operands[MASK]) is True and all(
        outer.name == "scf.if" and facts.decide(outer.operands[0]) is (inner.block == body(outer))
        for inner, outer in pairwise(path)
    )


def _skip_in(stage: ir.Operation, touched: set[str]) -> None:
    threads, ids, accesses = threads_of(stage), gather_ids(stage), nested(stage, *ACCESSES)
    facts = Facts(stage)
    for words in dict.fromkeys(op.operands[WORDS] for op in accesses):
        buffer, own = definition(words), [op for op in accesses if op.operands[WORDS] == words]
        if is_shared(words):
            count = setting(buffer, "count")
            if count <= threads and _fills(own[0], atom(ids.lane), count, facts):
                buffer.attributes["dirty"] = ir.UnitAttr.get()
                remark(stage, _PASS, f"{count:,} words of workgroup memory are written first")
            continue
        binding = binding_of(buffer)
        count, odd_bytes = divmod(binding.bytes, 4)
        if (
            binding.role is Role.OUTPUT
            and binding.name not in touched
            and not odd_bytes
            and extents_of(stage)[0] == Extent()
            and all(op.name == "vyre.write" for op in own)
            and any(_fills(op, ids.flat(threads), count, facts) for op in own)
        ):
            append_to(stage.parent, "vyre.overwritten", [binding.name, -(-count // threads)])
            remark(stage, _PASS, f"every word of {binding.name!r} is written")
        touched.add(binding.name)
    tidy(stage)


@named_pass(_PASS)
def skip_clearing(module: ir.Operation) -> None:
    """Marks the outputs and the workgroup memory in which every word is written before it is read.

    It is right when each thread writes the word of its own number, under conditions that hold for
    every word. An output is still cleared if the grid is too small to cover it.
    """
    for kernel in kernels(module):
        touched: set[str] = set()
        for stage in stages_of(kernel):
            _skip_in(stage, touched)
