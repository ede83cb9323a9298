"""A schedule in a stage's text is either obeyed or refused, and moves nothing that must stay."""

import re

import pytest

import vyre_mlir as vy
from vyre_mlir.dialect import new_context
from vyre_mlir.dialect.mlir import ir
from vyre_mlir.dialect.passes import run_passes
from vyre_mlir.dialect.text import parse_module
from vyre_mlir.lowering import pipeline

MECHANISMS = pipeline.OPTIMIZE[pipeline.OPTIMIZE.index("vyre-share-loops") :]
HEADER = """
    %true = arith.constant true
    %c0 = arith.constant 0 : i32
    %c1 = arith.constant 1 : i32
    %c100 = arith.constant 100 : i32
    %id = "vyre.group"() {axis = 0} : () -> i32
    %lane = "vyre.lane"() : () -> i32
    %x = "vyre.binding"() {buffer = "x", role = "input", bytes = 4096} : () -> !vyre.words
    %y = "vyre.binding"() {buffer = "y", role = "output", bytes = 4096} : () -> !vyre.words
"""
SYNC = '"vyre.sync"() : () -> ()\n'


def write(index, word):
    return f'"vyre.write"(%y, {index}, %true, {word}) : (!vyre.words, i32, i1, i32) -> ()\n'


def loop(inside):
    return f"scf.for unsigned %k = %c0 to %c100 step %c1 : i32 {{\n{inside}}}\n"


def optimized(attributes, code, passes=MECHANISMS):
    stage = f"func.func @stage() attributes {{{attributes}}} {{{HEADER}{code} return }}"
    with new_context(), ir.Location.unknown():
        module = parse_module(f"module {{ module attributes {{vyre.kernel}} {{ {stage} }} }}")
        run_passes(module.operation, passes)
        return module.operation.get_asm()


def scheduled(fields, code, threads=1, extent="{}"):
    attributes = f"vyre.threads = {threads}, vyre.x = {extent}, vyre.schedule = {{{fields}}}"
    return optimized(attributes, code)


STORE = write("%id", "%id")
LAUNCHED = '%n = "vyre.launched"() {axis = 0} : () -> i32\n' + write("%id", "%n")
WAIT = f"scf.while : () -> () {{ {write('%lane', '%id')}{SYNC} scf.condition(%true) }}"
WAIT += " do { scf.yield }\n"


@pytest.mark.parametrize(
    ("fields", "code", "threads", "cause"),
    [
        ("tile = [4], multiple = [4]", STORE, 1, "assumes sizes"),
        ("sharers = 4, is_one_chunk = true", loop(write("%k", "%id")), 1, "assumes sizes"),
        ("tile = [4096, 4096]", STORE, 1, "copies of the code"),
        ("tile = [2]", LAUNCHED, 1, "rely on its launch"),
        ("threads = [16], tile = [4]", "vector.print %id : i32\n", 64, "rely on its launch"),
        ("threads = [16], tile = [4]", WAIT, 64, "needs a thread for each invocation"),
    ],
    ids=["a multiple", "one chunk", "a huge tile", "the launch", "an unknown op", "a while"],
)
def test_a_schedule_that_could_change_the_results_is_refused(fields, code, threads, cause):
    with pytest.raises(vy.VyreError, match=cause):
        scheduled(fields, code, threads)


def test_a_count_that_is_known_to_be_round_needs_no_requirement():
    text = scheduled("tile = [4], multiple = [4]", STORE, extent="{least = 64, most = 64}")
    assert "vector<4xi32>" in text


def test_the_only_lane_of_a_workgroup_stays_zero():
    assert "%true, %c0_i32)" in scheduled("threads = [64]", write("%id", "%lane"))


def test_no_more_invocations_run_than_the_extent_allows():
    assert re.search(r"minui %\w+, %c50_i32", scheduled("threads = [64]", STORE, 1, "{most = 50}"))


def test_a_run_is_not_moved_back_from_an_edge_that_may_come_before_its_end():
    code = "%at = arith.muli %id, %c100 : i32\n%to = arith.addi %at, %k : i32\n"
    code = loop(code + write("%to", "%k"))
    assert "minui" not in scheduled("threads = [8], tile = [4]", code)
    assert "minui" in scheduled("threads = [8], tile = [4]", code, 1, "{least = 9, most = 9}")


def test_every_sharer_reports_a_fault_that_comes_before_a_shared_loop():
    code = """
        %status = "vyre.binding"() {buffer = "s", role = "status", bytes = 160} : () -> !vyre.words
        %fails = arith.cmpi eq, %id, %c100 : i32
        "vyre.report"(%status, %c1, %fails) : (!vyre.words, i32, i1) -> ()
    """
    text = scheduled("sharers = 64", code + loop(write("%k", "%id")))
    (mask,) = re.findall(r'"vyre.report"\(%\w+, %\w+, (%\w+)\)', text)
    assert re.search(rf"{mask} = arith.cmpi eq, %\w+, %c100_i32", text)


def _prefetches(first, second):
    read = '%word = "vyre.read"(%x, %at, %true) : (!vyre.words, i32, i1) -> i32\n'
    code = loop(first + read + second + write("%k", "%word")).rstrip() + " {vyre.load_ahead}\n"
    return "loads one iteration ahead" in optimized("vyre.threads = 64", code, ["vyre-prefetch"])


def test_a_read_is_not_moved_ahead_of_a_barrier_that_it_follows():
    index = "%at = arith.addi %k, %lane : i32\n"
    assert _prefetches(index, SYNC)
    assert not _prefetches(index + SYNC, "")
    assert not _prefetches(index, f"scf.if %true {{ {SYNC} }}\n")


def test_an_unknown_op_is_not_moved_with_the_load_that_it_leads_to():
    clock = '%now = llvm.inline_asm has_side_effects "", "=r" : () -> i32\n'
    fetch = '%w = "vyre.fetch"(%x, %at, %true) : (!vyre.words, i32, i1) -> i32\n'
    index = "%at = arith.addi %k, %now : i32\n"
    assert not _prefetches(clock + index + fetch + write("%k", "%w"), "")
