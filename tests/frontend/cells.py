"""Runs source text as a notebook does: there is no file, and `linecache` holds the text."""

import itertools
import linecache
import math
import textwrap

import numpy as np

import vyre_mlir as vy
from vyre_mlir import lang as vl

_numbers = itertools.count(1)
PARAMETERS = "x: vl.Array[vl.f32], y: vl.Array[vl.f32], w: vl.Array[vl.u32], n: int"


def run_cell(source, names=None):
    names = {"math": math, "np": np, "vl": vl, "vy": vy} if names is None else names
    source, file = textwrap.dedent(source), f"<cell-{next(_numbers)}>"
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    exec(compile(source, file, "exec"), names)
    return names


def kernel_of(body, options="workgroup=64"):
    """A kernel that takes PARAMETERS. `body` starts on line 4, where `i` is the thread's id."""
    head = f"@vy.kernel({options})\ndef k({PARAMETERS}):\n    i = vl.global_id()\n"
    return run_cell(head + textwrap.indent(body, "    ") + "\n")["k"]


def arguments(n=3):
    return np.arange(64, dtype=np.float32), np.zeros(64, np.float32), np.zeros(64, np.uint32), n
