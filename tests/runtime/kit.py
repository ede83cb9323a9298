"""The few programs that the runtime's tests share, so that each is compiled once a device."""

import functools
import os
import subprocess
import sys
import textwrap

import numpy as np

import vyre_mlir as vy
from vyre_mlir.ir import BufferDecl, DataType, Expr, Node

U32, GID = DataType.U32, Expr.gid_x()
AWKWARD_NAMES = ["q\"uo'te", "back\\slash", "new\nline", "%0 {detail}", "../up", "größe=名", "file"]


def program(buffers, *entry, size=64):
    return vy.Program.wrapped(buffers, [size, 1, 1], entry)


def accumulate(times=3):
    """y += times * x"""
    buffers = [BufferDecl.read("x", 0, U32), BufferDecl.read_write("y", 1, U32)]
    total = Expr.load("x", GID).mul(times).add(Expr.load("y", GID))
    return program(buffers, Node.store("y", GID, total))


def square():
    """Takes 8 words, and returns their squares in an output."""
    buffers = [BufferDecl.read("x", 0, U32), BufferDecl.output("out", 1, U32)]
    x = Expr.load("x", GID)
    return program([it.with_count(8) for it in buffers], Node.store("out", GID, x.mul(x)))


def trap(tag="too big"):
    """Faults if the first word is over 9."""
    x = Expr.load("x", 0)
    return program([BufferDecl.read_write("x", 0, U32)], Node.if_then(x.gt(9), [Node.trap(x, tag)]))


def affine():
    """y = x * k[0] + k[2] from a uniform buffer. It faults if k[0] is 0."""
    buffers = [
        BufferDecl.read("x", 0, U32),
        BufferDecl.read_write("y", 1, U32),
        BufferDecl.uniform("k", 2, U32).with_count(3),
    ]
    value = Expr.load("x", GID) * Expr.load("k", 0) + Expr.load("k", 2)
    check = Node.if_then(Expr.load("k", 0).eq(0), [Node.trap(Expr.load("k", 2), "a. Fix: b")])
    return program(buffers, check, Node.store("y", GID, value))


def awkward():
    """Adds 1 to the first word of its first buffer, 2 to that of the second, and so on."""
    buffers = [
        BufferDecl.read_write(it, n, U32).with_count(1) for n, it in enumerate(AWKWARD_NAMES)
    ]
    stores = (Node.store(it, 0, Expr.load(it, 0).add(n)) for n, it in enumerate(AWKWARD_NAMES, 1))
    return program(buffers, *stores, size=1)


@functools.cache
def compiled(make, device="cpu"):
    return vy.compile(make(), device)


def saved(make, device, folder):
    path = folder / f"{make.__name__}-{device}.vyk"
    compiled(make, device).save(path)
    return path


def words(count):
    return np.arange(count, dtype=np.uint32)


def check_accumulates(kernel, count=100, times=3):
    x = words(count)
    assert np.array_equal(kernel.run({"x": x, "y": x})["y"], (times + 1) * x)


def start_python(script, *arguments, **environment):
    """Another interpreter, in which `np`, `vy` and this module's names are at hand."""
    preamble = f"import os, sys, numpy as np, vyre_mlir as vy\nfrom {__name__} import *\n"
    return subprocess.Popen(
        [sys.executable, "-c", preamble + textwrap.dedent(script), *map(str, arguments)],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)} | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process):
    """What it printed. It must end well, and with nothing on stderr."""
    try:
        output, errors = process.communicate(timeout=240)
    finally:
        process.kill()
    assert (process.returncode, errors) == (0, ""), f"status {process.returncode}: {errors}"
    return output


def run_python(script, *arguments, **environment):
    return finish(start_python(script, *arguments, **environment))


def fake_compiler(folder, commands):
    """A stand-in for IREE's compiler, to name in VYRE_IREE_COMPILE."""
    path = folder / "fake-compiler"
    path.write_text(f"#!/bin/sh\n{commands}\n")
    path.chmod(0o755)
    return str(path)
