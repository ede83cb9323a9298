"""The generator keeps its promises, and the shrinker makes a failure small."""

import pytest

from vyre_mlir import InputError, ir
from vyre_mlir.reference import find_races, interpret, run
from vyre_mlir.reference.compare import differences
from vyre_mlir.reference.generate import FAMILIES, generate
from vyre_mlir.reference.shrink import shrink


@pytest.fixture(scope="module")
def cases():
    return [generate(seed) for seed in range(420)]


def test_every_case_is_valid_and_free_of_faults_and_races(cases):
    assert [c.name for c in cases if find_races(c.program, c.inputs, c.grid)] == []
    assert {case.name.partition("-")[0] for case in cases} == set(FAMILIES)


def test_results_do_not_depend_on_how_workgroups_interleave(cases, monkeypatch):
    freeform = cases[:200:2]
    together = [interpret(case.program, case.inputs, case.grid) for case in freeform]
    monkeypatch.setattr(run, "_BATCH_LANES", 1)
    for case, expected in zip(freeform, together, strict=True):
        in_turn = interpret(case.program, case.inputs, case.grid)
        assert differences(case.program, expected, in_turn, 0) == []


def test_a_seed_always_gives_the_same_case(cases):
    for seed in range(30):
        again = generate(seed)
        assert again.program.parts() == cases[seed].program.parts()
        assert (again.inputs, again.grid) == (cases[seed].inputs, cases[seed].grid)


def test_the_cases_use_every_operator_that_has_a_meaning(cases):
    used = {getattr(item, "op", None) for c in cases for item in ir.walk(c.program.entry())}
    operators = {*ir.BinaryOp, *ir.UnaryOp, *ir.AtomicOp, *ir.SubgroupReduceOp}
    missing = {str(op) for op in operators - used}
    assert missing == {"shuffle", "ballot", "wave_reduce", "wave_broadcast"}


def test_an_unknown_family_is_refused():
    with pytest.raises(InputError, match="matmul"):
        generate(0, "cholesky")


def test_shrinking_keeps_the_failure_and_little_else(cases):
    def has_rotation(case):
        ops = [getattr(item, "op", None) for item in ir.walk(case.program.entry())]
        return ir.BinaryOp.ROTATE_RIGHT in ops

    case = next(c for c in cases if has_rotation(c) and c.program.stats().node_count > 25)
    small = shrink(case, has_rotation, attempts=1000)
    assert has_rotation(small)
    assert small.program.stats().node_count <= 4
    assert len(small.program.buffers()) <= 1
    interpret(small.program, small.inputs, small.grid)
