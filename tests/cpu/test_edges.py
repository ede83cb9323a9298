"""The CPU works in the caller's own memory, so it must not touch any byte outside a buffer."""

import ctypes
import mmap

import numpy as np
import pytest

import vyre_mlir as vy
from vyre_mlir import BufferDecl, DataType, Expr, Node, Program
from vyre_mlir.artifact.processors import host_target
from vyre_mlir.artifact.profiles import find_target

ID = Expr.gid_x()
CANARY = 0xA5


def fenced(data, at_the_end):
    """Returns a page between two guard pages, and a copy of `data` at one end of that page."""
    size = mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, 3 * size), np.uint8)
    for fence in (pages[:size], pages[-size:]):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(fence.ctypes.data), size, 0) == 0
    page = pages[size:-size]
    page[:] = CANARY
    start = (size - data.nbytes) // 16 * 16 if at_the_end else 0  # Only aligned memory is shared.
    copy = page[start : start + data.nbytes].view(data.dtype)
    copy[:] = data
    return page, copy


def stray_accesses(element, threads):
    """Each kind of access, from before a buffer's start to past its end."""
    places = [ID, ID + 1, ID - 3, ID * 2, ID // 16, 40 - ID, Expr.u32(8)]
    total = sum((Expr.cast(DataType.U32, Expr.load("x", at)) for at in places), Expr.u32(1))
    return Program.wrapped(
        [BufferDecl.read("x", 0, element), BufferDecl.read_write("y", 1, element)],
        (threads, 1, 1),
        [Node.store("y", ID - 2, Expr.cast(element, total & 127))],
    )


@pytest.mark.parametrize(
    "level",
    ["host", *(pytest.param(level, marks=pytest.mark.long) for level in ("x86-64", "x86-64-v3"))],
)
@pytest.mark.parametrize("threads", [1, 100])
def test_shared_arrays_are_not_read_or_written_past_their_ends(level, threads):
    target = host_target() if level == "host" else find_target(level)
    if reason := host_target().lack(target):
        pytest.skip(reason)
    program, grid = stray_accesses(DataType.U32, threads), 200 // threads
    kernel = vy.compile(program, "cpu", target=target, cache=False)
    for count in (1, 2, 3, 4, 8, 15, 16, 20, 36, 100):
        data = np.arange(count, dtype=np.uint32) + 1
        expected = vy.interpret(program, {"x": data, "y": data}, grid)["y"]
        for at_the_end in (False, True):
            (_, x), (page, y) = fenced(data, at_the_end), fenced(data, at_the_end)
            kernel.launch({"x": vy.Array.from_dlpack(x), "y": vy.Array.from_dlpack(y)}, grid)
            kernel.device.synchronize()
            assert y.tolist() == expected.tolist()
            y.view(np.uint8)[:] = CANARY
            assert set(page.tolist()) == {CANARY}


def test_buffers_of_a_few_bytes_are_exact():
    program = stray_accesses(DataType.U8, 64)
    kernel = vy.compile(program, "cpu", cache=False)
    for count in range(10):
        data = np.arange(count, dtype=np.uint8) + 1
        expected = vy.interpret(program, {"x": data, "y": data}, 1)["y"]
        (_, x), (page, y) = fenced(data, True), fenced(data, True)
        before = page.copy()
        assert kernel.run({"x": x, "y": y}, 1)["y"].tolist() == expected.tolist()
        assert np.array_equal(page, before)
