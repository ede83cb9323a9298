"""Return, early exit and the limits on nesting."""

import numpy as np
import pytest

import vyre_mlir as vy
from tests.convert.kit import (
    GID,
    agree,
    assign,
    barrier,
    cast,
    let,
    load,
    loop,
    program,
    return_,
    store,
    var,
    when,
    words,
)
from vyre_mlir import lang as vl
from vyre_mlir.ir import DataType, Expr, Node

U32 = DataType.U32
OUT = {"out": U32}


def test_endless_loops_stop_at_a_cleared_flag_or_a_return(device):
    def count_to(limit, stop):
        return [assign("n", var("n") + 1), when(var("n").gt(limit), stop)]

    flagged = when(var("go"), *count_to(GID, assign("go", Expr.bool(False))))
    never = when(var("never"), assign("n", var("n") * 3 + 1))
    subject = program(
        let("n", 0),
        let("go", Expr.bool(True)),
        let("never", GID.gt(1000)),
        Node.forever([flagged]),
        Node.forever([never]),
        loop(
            "a", 0, 2**32 - 1, [Node.forever([store("out", GID, var("n")), *count_to(99, return_)])]
        ),
        change=OUT,
    )
    assert (agree(subject, device, {"out": words(64)})["out"] == 99).all()


@vy.kernel
def find_roots(roots: vl.Array[vl.u32]):
    i = vl.global_id()
    for outer in range(2**32 - 1):
        for k in range(2**32 - 1):
            if k * k < i:
                continue
            roots[i] += k
            break
        if outer == 2:
            break


def test_break_in_python_ends_loops_that_would_otherwise_take_years(device):
    roots = words(256)
    find_roots(roots, device=device)
    assert (roots == 3 * np.ceil(np.sqrt(np.arange(256)))).all()


@pytest.mark.long
def test_a_long_chain_of_returns_keeps_every_variable(device):
    steps = [let("x0", GID), let("sum", 0), let("byte0", load("bytes", 0))]
    for n in range(1, 41):
        steps += [
            let(f"x{n}", var(f"x{n - 1}") * 3 + cast(U32, var(f"byte{n - 1}"))),
            let(f"byte{n}", load("bytes", n)),
            assign(f"x{n - 1}", var(f"x{n - 1}") + 1),
            store("out", GID, var(f"x{n}") + var(f"x{n // 2}")),
            when(GID.eq(n), return_),
        ]
    subject = program(*steps, barrier, read={"bytes": DataType.U8}, change=OUT)
    agree(subject, device, {"bytes": np.arange(41, dtype=np.uint8), "out": words(64)})


@pytest.mark.long
def test_return_works_from_the_deepest_nest_that_the_validator_allows(device):
    body = [when(GID.lt(load("out", GID)), return_)]
    for depth in range(62):
        inner = loop(f"k{depth}", 0, 1, body) if depth % 2 else when(GID.ne(depth), *body)
        body = [inner, assign("n", var("n") + 1)]
    subject = program(let("n", 0), *body, store("out", GID, var("n")), change=OUT)
    agree(subject, device, {"out": np.uint32([0, 99] * 32)})


def test_ids_on_three_axes_cover_the_grid_once(device):
    place = Expr.gid_x() + 6 * (Expr.gid_y() + 10 * Expr.gid_z())
    local = Expr.local_x() + 10 * Expr.local_y() + 100 * Expr.local_z()
    value = local + 1000 * Expr.subgroup_local_id() + 100_000 * Expr.workgroup_z()
    subject = program(let("old", Expr.atomic_add("out", place, value)), size=(3, 5, 4), change=OUT)
    agree(subject, device, {"out": words(6 * 10 * 12)}, grid=(2, 2, 3))


@pytest.mark.parametrize("optimize", [False, True])
def test_a_last_loop_that_turns_out_to_do_nothing_is_harmless(device, optimize):
    """Without `vyre-anchor-loops`, loading these programs crashes NVIDIA's driver."""
    never, trips = ((var("j") + GID) * 4).eq(1), load("out", GID)
    storing = loop("j", 0, trips, [when(never, store("out", var("j"), 7))])
    counting = loop("j", 0, trips, [when(never, assign("n", var("n") + 1))])
    for ending in [storing], [let("n", 0), counting, when(var("n").gt(0), store("out", 0, 7))]:
        given = np.arange(64, dtype=np.uint32)
        result = agree(program(*ending, change=OUT), device, {"out": given}, optimize=optimize)
        assert result["out"].tolist() == list(range(64))


def test_a_loop_may_write_nothing_but_workgroup_memory(device):
    filling = loop("j", 0, load("out", GID), [store("tile", GID, var("j"))])
    subject = program(filling, change=OUT, shared={"tile": (64, U32)})
    agree(subject, device, {"out": np.arange(64, dtype=np.uint32)}, optimize=False)
