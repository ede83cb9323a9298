"""Runs source text as a notebook does: there is no file, and `linecache` holds the text."""

import importlib
import itertools
import linecache
import math
import os
import subprocess
import sys
import textwrap
import time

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


def kernel_giving(expression, names, parameters=""):
    """A kernel in a new cell, which stores `expression` in `x[0]`."""
    head = f"@vy.kernel(workgroup=1)\ndef k(x: vl.Array[vl.f32], {parameters}):"
    return run_cell(f"{head} x[0] = {expression}", names)["k"]


def result(kernel, *args):
    """What one thread leaves in `x[0]`, which starts as 300."""
    x = np.float32([300])
    kernel.interpret(x, *args, threads=1)
    return x.item()


def python(*arguments, **options):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)


class Modules:
    """Saves and imports the versions of a module's file, as someone at an editor does."""

    HEAD = "import numpy as np, vyre_mlir as vy\nfrom vyre_mlir import lang as vl\n"

    def __init__(self, folder):
        self.name = f"edited_{next(_numbers)}"
        self.path = folder / f"{self.name}.py"

    def save(self, text, **options):
        self.path.write_text(textwrap.dedent(text), **options)
        later = time.time() + 2 * next(_numbers)  # Python compares the times in whole seconds.
        os.utime(self.path, (later, later))
        importlib.invalidate_caches()

    def load(self, text, **options):
        self.save(text, **options)
        return importlib.import_module(self.name)
