"""Real bugs for a pass to have. As a plugin of `vyre-opt`, this plants the one that BUG names."""

import ctypes
import itertools
import os

from vyre_mlir.dialect import ir, passes
from vyre_mlir.lowering import named_pipelines  # noqa: F401

VICTIM = "vyre-fold-guards"


def erased_op(module):
    inside = module.regions[0].blocks[0].operations
    stale = inside[0].regions[0].blocks[0]
    inside[0].erase()
    filling = [bytes([255]) * size for size in range(8, 2000, 8) for _ in range(50)]
    filling += [ir.StringAttr.get("\x7f" * size) for size in range(2000)]
    print(stale.owner.parent, len(filling))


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
