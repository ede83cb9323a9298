"""Real bugs for a pass to have. As a plugin of `vyre-opt`, this plants the one that BUG names."""

import ctypes
import itertools
import os

from vyre_mlir.dialect import ir, passes
from vyre_mlir.lowering import named_pipelines  # noqa: F401

VICTIM = "vyre-fold-guards"
M_PERTURB = -6


def erased_op(module):
    # Freed memory may stay intact. glibc spoils it on request, except for a few blocks of a size.
    ctypes.CDLL(None).mallopt(M_PERTURB, 0x5A)
    holder = ir.Module.parse("module { module {" + "module {}" * 100 + "} }")
    doomed = holder.body.operations[0]
    stale = [inner.regions[0].blocks[0] for inner in doomed.regions[0].blocks[0]]
    doomed.erase()
    print([block.owner.parent for block in stale])


def null_pointer(module):
    ctypes.string_at(0)


def abort(module):
    os.abort()


def stack_overflow(module):
    nested = ir.UnitAttr.get()
    for _ in range(300_000):
        nested = ir.ArrayAttr.get([nested])
    str(nested)


def endless_loop(module):
    print("looping", flush=True)
    sum(itertools.repeat(0))  # It never returns to the interpreter, nor lets another thread run.


def exception(module):
    raise KeyError("lost")


def plant(bug):
    planted = globals()[bug]
    planted.__module__ = passes.PASSES[VICTIM].__module__
    passes.PASSES[VICTIM] = planted


if __name__ == "<run_path>" and "BUG" in os.environ:
    plant(os.environ["BUG"])
