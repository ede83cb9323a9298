"""The race checker, on each rule of its definition and against a brute-force reading of it."""

import itertools
import json
import random
import tracemalloc

import numpy as np
import pytest

from tests.reference.programs import GRID_BARRIER, LANE, ME, program, words
from vyre_mlir.ir import BufferDecl, DataType, Expr, Node, Origin
from vyre_mlir.reference import check_memory, find_races, races, run

U32 = DataType.U32
BARRIER = Node.barrier()


def by(invocation, statement):
    return Node.if_then(ME.eq(invocation), [statement])


def load(index=0):
    return Node.let_bind("x", Expr.load("out", index))


def store(value, index=0):
    return Node.store("out", index, value)


def add(value, index=0):
    return Node.let_bind("x", Expr.atomic_add("out", index, value))


def racy(*body, **options):
    """The buffers with races, in two workgroups of four invocations."""
    return {r.buffer for r in find_races(program(body, **options), {"out": bytes(32)}, 2)}


@pytest.mark.parametrize(
    ("first", "second", "is_race"),
    [
        (store(1), load(), True),
        (store(0), load(), False),
        (store(1), store(2), True),
        (store(0), store(2), True),
        (store(1), store(1), False),
        (add(1), add(2), False),
        (add(1), load(), True),
        (add(0), load(), False),
        (add(0), store(1), True),
        (add(1), store(0), True),
        (store(1, 9), load(9), False),
    ],
)
def test_unordered_accesses_race_when_the_order_could_matter(first, second, is_race):
    for one, other in ((first, second), (second, first)):
        assert bool(racy(by(0, one), by(1, other))) == is_race
        assert bool(racy(by(0, one), BARRIER, by(4, other))) == is_race
        assert not racy(by(0, one), BARRIER, by(1, other))
        assert not racy(by(0, one), GRID_BARRIER, by(4, other))
        assert not racy(by(0, one), by(0, other))


def test_each_workgroup_has_its_own_workgroup_memory():
    shared = [BufferDecl.workgroup("tile", 4, U32)]
    write, read = Node.store("tile", LANE, ME + 1), store(Expr.load("tile", 3 - LANE), ME)
    assert racy(write, BARRIER, read, shared=shared) == set()
    assert racy(write, read, shared=shared) == {"tile"}


def test_a_subgroup_operand_reads_the_elements_of_the_other_lanes():
    assert racy(Node.block([store(Expr.load("out", ME).subgroup_add() + 1, ME)])) == {"out"}


def test_an_asynchronous_copy_counts_as_loads_and_stores():
    def check(*tail):
        copy = [Node.async_load_ext("data", "out", 0, 8, "t"), Node.async_wait("t")]
        code = program([Node.if_then(ME.eq(0), copy), *tail], out=U32, data=U32)
        return [
            (r.buffer, r.element)
            for r in find_races(code, {"out": bytes(16), "data": words(5, 6, 7)})
        ]

    assert check(load(1)) == [("out", 1)]
    assert check(load(2)) == check(BARRIER, load(1)) == []
    assert check(by(3, Node.store("data", 1, 0))) == [("data", 1)]


def test_a_report_names_the_element_both_statements_and_the_stray_accesses():
    write = store(7, 5).with_origin(Origin("blur.py", 3, 8))
    read = load(ME - 1).with_origin(Origin("blur.py", 9, 4))
    stray = Node.block([store(1, ME + 8)])
    report = check_memory(program([by(1, write), read, stray]), {"out": bytes(32)})
    (race,) = report.races
    assert (race.buffer, race.element) == ("out", 5)
    assert race.first == races.RacingAccess("store", write, (0, 0, 0), (1, 0, 0))
    assert race.second == races.RacingAccess("load", read, (1, 0, 0), (2, 0, 0))
    assert report.out_of_bounds == (1, 8, 0)
    assert all(part in str(report) for part in ("blur.py:3:8", "blur.py:9:4", "grid barrier"))
    assert (
        "blur.py:9:4" in json.loads(json.dumps(report.to_dict()))["races"][0]["second"]["statement"]
    )


@pytest.mark.long
def test_a_long_run_needs_no_long_log():
    loop = Node.loop_for("i", 0, 1500, [store(Expr.load("out", ME) + 1, ME)])
    code, inputs = program([loop, by(1, load())], 1024), {"out": np.zeros(1024, np.uint32)}
    tracemalloc.start()
    found = find_races(code, inputs)  # Three million accesses, of 38 bytes each.
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert [race.element for race in found] == [0]
    assert peak < 60e6


def brute_force(accesses):
    """Whether any two of (invocation, epoch, action, operand) race, on one element."""
    value, seen = 0, []
    for invocation, epoch, action, operand in accesses:
        old, value = value, {load: value, store: operand, add: value + operand}[action]
        seen.append((invocation, epoch, action, value, value != old))
    for (i, epoch_i, a, x, changed_i), (j, epoch_j, b, y, changed_j) in itertools.combinations(
        seen, 2
    ):
        if i == j or (i // 4 == j // 4 and epoch_i != epoch_j) or a is b is add:
            continue
        if x != y if a is b is store else changed_i or changed_j:
            return True
    return False


@pytest.mark.parametrize("is_cramped", [False, True])
@pytest.mark.parametrize("count", [100, pytest.param(400, marks=pytest.mark.long)])
def test_the_checker_agrees_with_brute_force_however_often_it_trims_its_log(
    monkeypatch, is_cramped, count
):
    if is_cramped:
        monkeypatch.setattr(races, "_LOG_ROWS", 1)
        monkeypatch.setattr(run, "_BATCH_INVOCATIONS", 1)
    verdicts = []
    for seed in range(count):
        choose, body, accesses, epoch = random.Random(seed).choice, [], [], 0
        for _ in range(choose([3, 5, 8])):
            if choose([True, False, False]):
                body.append(BARRIER)
                epoch += 1
            who, action, operand = (
                choose([0, 0, 0, 1, 1, 2, 4]),
                choose([load, store, add]),
                choose([0, 0, 1]),
            )
            body.append(by(who, load() if action is load else action(operand)))
            accesses.append((who, epoch, action, operand))
        if is_cramped:  # Then the workgroups run in turn.
            accesses.sort(key=lambda access: access[0] // 4)
        verdicts.append(bool(racy(*body)))
        assert verdicts[-1] == brute_force(accesses), seed
    assert count / 4 < sum(verdicts) < 3 * count / 4
