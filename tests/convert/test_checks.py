"""A checked Index or a Fail raises what the interpreter raises, and only where it does."""

import numpy as np
import pytest

import vyre_mlir as vy
from tests.convert.kit import (
    GID,
    LID,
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
from vyre_mlir.artifact.plan import Role
from vyre_mlir.ir import DataType, Expr, Node
from vyre_mlir.ir.native import Fail, Index, Remark
from vyre_mlir.ir.traversal import map_bodies
from vyre_mlir.reference.compare import differences

U8, U32, I32, F32 = DataType.U8, DataType.U32, DataType.I32, DataType.F32
Y, Z = Expr.gid_y(), Expr.gid_z()
BOTH_WAYS = pytest.mark.parametrize("optimize", [True, False], ids=["optimized", "plain"])


def at(array, index):
    return Index(array, (index,), (Expr.buf_len(array),))


def get(array, index):
    return load(array, at(array, index))


def size(position):
    return load("sizes", position)


def placed(*nodes):
    """Each statement on a line of its own, together with all that it contains."""

    def on(line, node):
        inner = map_bodies(node, lambda nodes: tuple(on(line, each) for each in nodes))
        return inner.with_origin(vy.Origin("k.py", line, 1))

    return [on(line, node) for line, node in enumerate(nodes, 1)]


def ramp(count):
    return np.arange(1, count + 1, dtype=np.uint32)


def outcome(run):
    try:
        return run()
    except vy.KernelFault as fault:
        return str(fault)


def check(subject, device, optimize, grid, *runs):
    """Each run is its inputs, and a part of its error or None. At most one thread may fault."""
    kernel = vy.compile(subject, device, optimize=optimize)
    for inputs, error in runs:
        expected = outcome(lambda: vy.interpret(subject, inputs, grid))  # noqa: B023
        found = outcome(lambda: kernel.run(inputs, grid))  # noqa: B023
        if error is None:
            assert differences(subject, expected, found, 0) == []
        else:
            assert error in found
            assert found == expected
    return kernel


@BOTH_WAYS
def test_only_a_thread_that_passes_the_guard_can_fault(device, optimize):
    """The grid is larger than the threads, so spare ones and the optimiser's own stand by."""
    entry = placed(
        when(GID.ge(size(0)), return_),
        let("v", get("x", GID)),
        store("y", at("y", GID), var("v") + get("y", GID)),
    )
    subject = program(*entry, size=256, read={"sizes": U32, "x": U32}, change={"y": U32})

    def inputs(threads, x, y):
        return {"sizes": np.uint32([threads]), "x": ramp(x), "y": ramp(y)}

    runs = []
    for n in (1, 1023, 1024, 1025, 2048):
        last = f"index {n} is out of range for `{{}}`, whose length is {n}, in thread {n}."
        runs += [(inputs(n, n, n), None), (inputs(n, n + 5, n + 9), None)]
        runs += [(inputs(n + 1, n, n), "k.py:2:1: " + last.format("x"))]
        runs += [(inputs(n + 1, n + 1, n), "k.py:3:1: " + last.format("y"))]
    check(subject, device, optimize, 9, *runs)


@pytest.mark.long
@BOTH_WAYS
def test_a_loop_reports_its_first_trip_that_faults(device, optimize):
    trips = Expr.select(GID.eq(size(1)), size(2), size(0))
    term = get("x", get("order", var("k")))
    entry = placed(
        let("sum", 0),
        loop("k", 0, trips, [assign("sum", var("sum") * 3 + term)]),
        loop("k", 0, size(3), [assign("sum", var("sum") * 3 + get("x", var("k")))]),
        store("y", GID, var("sum")),
    )
    subject = program(*entry, read={"sizes": U32, "x": U32, "order": U32}, change={"y": U32})

    def inputs(longest, order):
        sizes = np.uint32([30, 127, longest, 50])
        return {"sizes": sizes, "x": ramp(50), "order": np.uint32(order), "y": words(128)}

    check(
        subject,
        device,
        optimize,
        2,
        (inputs(40, range(40)), None),
        (inputs(41, range(40)), "index 40 is out of range for `order`"),
        (inputs(90, range(35)), "index 35 is out of range for `order`"),
        (inputs(40, [*range(39), 50]), "index 50 is out of range for `x`"),
        (inputs(90, [*range(33), 77, 66]), "index 77 is out of range for `x`"),
    )


def test_a_test_of_the_ends_of_loops_misses_no_fault_between_them(device):
    j, k = var("j"), var("k")
    sizes = [let(name, size(at)) for at, name in enumerate(("stride", "first", "length", "rows"))]
    index = j * var("stride") + var("first") - k
    term = load("x", Index("x", (index,), (var("length"),)))
    inner = loop("k", 0, j + 1, [assign("sum", var("sum") * 3 + term)])
    outer = loop("j", 0, var("rows"), [inner])
    entry = placed(*sizes, let("sum", 0), outer, store("y", GID, var("sum")))
    subject = program(*entry, size=1, read={"sizes": U32, "x": U32}, change={"y": U32})

    def inputs(*sizes):
        return {"sizes": np.uint32(sizes), "x": ramp(50), "y": words(1)}

    kernel = check(
        subject,
        device,
        True,
        1,
        (inputs(10, 9, 50, 5), None),
        (inputs(10, 0, 50, 5), None),
        (inputs(10, 9, 50, 0), None),
        (inputs(20, 9, 90, 5), None),
        (inputs(10, 10, 50, 5), "index 50 is"),
        (inputs(0, 3, 50, 5), "index 4294967295 is"),
        (inputs(2**30, 9, 50, 5), "index 1073741833 is"),
        (inputs(10, 2**32 - 1, 50, 5), "index 4294967295 is"),
    )
    is_hoisted = any("checked once" in line for line in kernel.remarks)
    assert is_hoisted == kernel.target.is_simt


@BOTH_WAYS
def test_a_check_counts_only_under_its_predicate_and_after_a_barrier(device, optimize):
    def tile(index):
        return Index("tile", (index,), (Expr.u32(64),))

    divergent = when(
        LID.lt(size(0)),
        let("v", get("x", LID)),
        store("tile", tile(LID), var("v") + LID.subgroup_add()),
    )
    after = store("y", GID, load("tile", tile(LID + size(1))))
    subject = program(
        *placed(divergent, barrier, after),
        read={"sizes": U32, "x": U32},
        change={"y": U32},
        shared={"tile": (64, U32)},
    )

    def inputs(*sizes):
        return {"sizes": np.uint32(sizes), "x": ramp(40), "y": words(64)}

    check(
        subject,
        device,
        optimize,
        1,
        (inputs(40, 0), None),
        (inputs(41, 0), "`x`, whose length is 40, in thread 40"),
        (inputs(40, 1), "`tile`, whose length is 64, in thread 63"),
    )


@BOTH_WAYS
def test_each_axis_is_checked_by_value(device, optimize):
    is_odd_one = GID.eq(size(3)).and_(Y.eq(size(4))).and_(Z.eq(size(5)))
    shifts = (Expr.select(is_odd_one, load("shifts", axis), 0) for axis in range(3))
    z, y, x = (each + shift for each, shift in zip((Z, Y, GID), shifts, strict=True))
    place = Index("a{", (z, cast(I32, y), x), (size(0), size(1), size(2)))
    subject = program(
        *placed(store("a", place, cast(U8, GID + 8 * Y + 64 * Z))),
        size=(4, 2, 2),
        read={"sizes": U32, "shifts": U32},
        change={"a": U8},
    )

    def inputs(thread, shifts, shape=(4, 6, 8)):
        shifts = np.int32(shifts).view(np.uint32)
        return {"sizes": np.uint32([*shape, *thread]), "shifts": shifts, "a": bytes(192)}

    check(
        subject,
        device,
        optimize,
        (2, 3, 2),
        (inputs((0, 0, 0), (0, 0, 0)), None),
        (inputs((7, 0, 0), (0, 0, 1)), "(0, 0, 8) is out of range for `a{`, whose shape is (4,"),
        (inputs((7, 5, 0), (0, 1, 0)), "(4, 6, 8), in thread (7, 5)."),
        (inputs((7, 5, 3), (1, 0, 0)), "in thread (7, 5, 3)."),
        (inputs((1, 0, 0), (0, -2, 0), (4, 2**32 - 1, 8)), "(0, -2, 1) is out"),
        # A shape that is larger than its buffer reaches no memory beyond it.
        (inputs((0, 0, 0), (0, 0, 0), (4, 1000, 2**16)), None),
    )


def test_an_index_that_is_out_of_range_on_one_axis_touches_no_memory(device):
    place = Index("a", (Expr.u32(1), GID), (Expr.u32(3), Expr.u32(4)), checked=False)
    subject = program(
        store("y", GID, load("a", place)), store("a", place, 0), size=8, change={"a": U32, "y": U32}
    )
    kernel = check(subject, device, True, 1, ({"a": ramp(12), "y": ramp(8)}, None))
    assert not kernel.artifact.plan.faults


@BOTH_WAYS
def test_a_failure_shows_its_values(device, optimize):
    values = (GID, cast(I32, GID) - Expr.i32(100), cast(F32, GID) / 4.0, GID.gt(3))
    fail = Fail("{{x}} is {}, {}, {:.3f} and {}", values, fix="mend it", deferred=False)
    subject = program(when(GID.eq(size(0)), *placed(fail)), read={"sizes": U32})
    runs = [(128, None), (127, "{x} is 127, 27, 31.750 and True"), (1, "-99, 0.250 and False")]
    kernel = check(subject, device, optimize, 2, *(({"sizes": np.uint32([n])}, e) for n, e in runs))
    assert [fault.deferred for fault in kernel.artifact.plan.faults] == [False]


@pytest.mark.long
@BOTH_WAYS
def test_a_spread_loop_keeps_its_faults_and_those_around_it(device, optimize):
    entry = [
        let("sum", get("x", size(0))),
        loop("k", 0, size(1), [assign("sum", var("sum") + get("x", var("k")))]),
        store("y", at("y", size(2)), var("sum")),
    ]
    subject = program(
        when(GID.eq(0), *placed(*entry)), read={"sizes": U32, "x": U32}, change={"y": U32}
    )

    def inputs(*sizes):
        return {"sizes": np.uint32(sizes), "x": ramp(700), "y": words(1)}

    kernel = check(
        subject,
        device,
        optimize,
        1,
        (inputs(0, 700, 0), None),
        (inputs(700, 701, 1), "k.py:1:1: index 700"),
        (inputs(0, 701, 1), "index 700"),
        (inputs(0, 700, 1), "k.py:3:1: index 1"),
    )
    assert any("spread over the grid" in line for line in kernel.artifact.plan.remarks) == optimize


def test_a_fault_ends_a_search_that_its_zeros_would_keep_going(device):
    search = when(var("going"), assign("going", get("x", var("k")).eq(0)))
    entry = [
        let("going", Expr.bool(True)),
        loop("j", 0, 2**32 - 1, [when(var("going"), loop("k", 0, 2**32 - 1, [search]))]),
    ]
    subject = program(*placed(*entry), size=1, read={"x": U32})
    check(subject, device, True, 1, ({"x": ramp(5)}, None), ({"x": words(5)}, "index 5 is"))


def test_a_check_that_ranges_prove_leaves_no_status_buffer():
    fill = loop("k", 0, Expr.buf_len("x"), [store("x", at("x", var("k")), 1)])
    stages = vy.compile(program(fill, size=1, change={"x": U32}), "cpu").artifact.plan.stages
    assert {binding.role for stage in stages for binding in stage.bindings} == {Role.INPUT}


@BOTH_WAYS
def test_a_remark_is_listed_with_its_place(optimize):
    subject = program(*placed(Node.store("x", 0, 1), Remark('a "{note}"')), change={"x": U32})
    assert (
        'k.py:2:1: a "{note}"'
        in vy.compile(subject, "cpu", optimize=optimize).artifact.plan.remarks
    )
