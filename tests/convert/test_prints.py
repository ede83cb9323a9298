"""A device prints what the interpreter prints, whatever the optimiser does with the threads."""

import numpy as np
import pytest

import vyre_mlir as vy
from tests.convert.kit import GID, LID, barrier, cast, load, loop, program, store, var, when
from vyre_mlir.ir import DataType, Expr
from vyre_mlir.ir.messages import MAX_PRINTS
from vyre_mlir.ir.native import Print

U32, I32, F32 = DataType.U32, DataType.I32, DataType.F32
X = load("x", GID)
VALUES = (GID, cast(I32, X) - Expr.i32(9), cast(F32, X) / 8.0, X.gt(40))

# Each program's statements, its workgroup and its grid.
PROGRAMS = {
    "coarsened": ([store("y", GID, X), when((X % 7).eq(0), Print("{} {} {} {}\n", VALUES))], 64, 5),
    "no ids": ([Print("{{same}}\n")], (2, 2, 1), (2, 1, 3)),
    "three axes": ([Print("{} {} {}\n", (GID, Expr.gid_y(), Expr.gid_z()))], (3, 2, 2), (2, 2, 2)),
    "long loop": (
        [when(GID.eq(70), loop("k", 0, 600, [Print("{} ", (load("x", var("k")),))]))],
        64,
        2,
    ),
    "predicated": (
        [
            when(LID.lt(3), Print("sum {}\n", (Expr.u32(1).subgroup_add(),))),
            barrier,
            when(LID.lt(2), Print("after\n")),
        ],
        64,
        2,
    ),
}
INPUTS = {"x": np.arange(600, dtype=np.uint32), "y": np.zeros(600, np.uint32)}


@pytest.mark.long
@pytest.mark.parametrize("optimize", [True, False], ids=["optimized", "plain"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_prints_come_once_each_and_in_thread_order(device, optimize, name, capsys):
    entry, size, grid = PROGRAMS[name]
    subject = program(*entry, size=size, read={"x": U32}, change={"y": U32})
    vy.interpret(subject, INPUTS, grid)
    expected = capsys.readouterr().out
    vy.compile(subject, device, optimize=optimize).run(INPUTS, grid)
    assert capsys.readouterr().out == expected != ""


def test_prints_past_the_end_of_the_log_are_only_counted(device, capsys):
    vy.compile(program(Print("{}\n", (GID % 2,)), size=256), device).run({}, 2000)
    *shown, last = capsys.readouterr().out.splitlines()
    assert len(shown) == MAX_PRINTS and set(shown) == {"0", "1"}
    assert last == f"... and {256 * 2000 - MAX_PRINTS:,} more prints"
