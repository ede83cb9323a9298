"""Race-free kernels at the edge of what a pass may assume, each with the right values."""

import numpy as np
import pytest

import vyre_mlir as vy
from vyre_mlir import lang as vl

Words, Floats = vl.Array[vl.u32], vl.Array[vl.f32]
DATA = np.random.default_rng(5).integers(96, size=1024, dtype=np.uint32)


def zeros(count, dtype=np.uint32):
    return np.zeros(count, dtype)


def run(function, device, *arrays, grid=1):
    """The outputs and the optimiser's remarks, for a launch that `find_races` passes."""
    inputs = function.inputs(*arrays)
    assert vy.find_races(function.program, inputs, grid) == []
    kernel = vy.compile(function.program, device)
    return kernel.run(inputs, grid), "\n".join(kernel.remarks)


@vy.kernel(workgroup=32)
def choices_across_a_loop(x: Words, squares: Words, out: Floats):
    i = vl.global_id()
    if i < 96:
        scale, is_small = 0.5, False
        if i % 3 == 1:
            scale, is_small = vl.f32(x[i]), x[i + 1] < 48
        if i < 2:
            for j in range(512):
                squares[2 * j + i] = j * j
        out[i] = -scale if is_small else scale


def test_the_results_of_a_branch_outlive_a_loop_that_is_split_off(device):
    got, remarks = run(choices_across_a_loop, device, DATA, zeros(1024), zeros(96, "f4"), grid=3)
    chosen = np.where(DATA[1:97] < 48, -1.0, 1.0) * DATA[:96]
    assert got["out"].tolist() == np.where(np.arange(96) % 3 == 1, chosen, 0.5).tolist()
    assert got["squares"].tolist() == (np.arange(1024) // 2 * (np.arange(1024) // 2)).tolist()
    assert "spread over the grid" in remarks


@vy.kernel(workgroup=32)
def loops_in_both_arms(x: Words, out: Words):
    i = vl.global_id()
    if i < 8:
        folded = x[i]
        if i < 2:
            for j in range(1024):
                folded ^= x[j] << i
        elif i == 5:
            for j in range(1024):
                folded += x[j]
        else:
            folded = x[folded]
        out[i] = folded


def test_a_stage_can_be_cut_inside_nested_branches_that_have_results(device):
    got, remarks = run(loops_in_both_arms, device, DATA, zeros(8))
    want = DATA[DATA[:8]]
    want[:2] = [DATA[i] ^ np.bitwise_xor.reduce(DATA << i) for i in range(2)]
    want[5] = DATA[5] + DATA.sum()
    assert got["out"].tolist() == want.tolist()
    assert remarks.count("spread over the grid") == 2


@vy.kernel(workgroup=32)
def search_that_reads_a_tile(x: Words, out: Words, role: vl.Const[str] = "key"):
    i, tile = vl.global_id(), vl.shared(32, vl.u32)
    tile[vl.local_id()] = x[i] * vl.group_id()
    vl.barrier()
    if i < 96:
        total = 0
        if role != "condition" or tile[1] > 0:
            for j in range(tile[1] + 600 if role == "bound" else 1024):
                if (tile[j % 32] if role == "key" else x[j]) == i:
                    total += tile[j % 32] if role == "weight" else 1
        out[i] = total


@pytest.mark.parametrize("role", ["key", "weight", "bound", "condition"])
def test_workgroup_memory_is_not_the_same_in_every_workgroup(device, role):
    got, _ = run(search_that_reads_a_tile.specialize(role=role), device, DATA, zeros(96), grid=3)

    def total(i):
        tile = np.tile(DATA[i // 32 * 32 :][:32] * (i // 32), 32)
        return {
            "key": (tile == i).sum(),
            "weight": tile[i == DATA].sum(),
            "bound": (DATA[: tile[1] + 600] == i).sum(),
            "condition": (i == DATA).sum() * (tile[1] > 0),
        }[role]

    assert got["out"].tolist() == [total(i) for i in range(96)]


def weighted_search(keys, weights):
    """Each of 64 invocations sums `weights[key]` over the keys that equal its id."""
    i, key = vy.Expr.gid_x(), vy.Expr.var("key")
    add = vy.Node.assign("total", vy.Expr.var("total") + vy.Expr.load("weights", key))
    step = [
        vy.Node.let_bind("key", vy.Expr.load("keys", vy.Expr.var("j"))),
        vy.Node.if_then(key.eq(i), [add]),
    ]
    search = [
        vy.Node.let_bind("total", vy.Expr.u32(0)),
        vy.Node.loop_for("j", 0, len(keys), step),
        vy.Node.store("out", i, vy.Expr.var("total")),
    ]
    buffers = [
        vy.BufferDecl.read("keys", 0, vy.DataType.U32).with_count(len(keys)),
        vy.BufferDecl.read("weights", 1, vy.DataType.U32).with_count(len(weights)),
        vy.BufferDecl.output("out", 2, vy.DataType.U32).with_count(64),
    ]
    return vy.Program.wrapped(buffers, (64, 1, 1), [vy.Node.if_then(i.lt(64), search)])


def test_a_load_that_only_a_match_keeps_in_bounds_does_not_run_for_other_keys(device):
    keys, weights = np.where(DATA < 64, DATA, DATA << 23), DATA[:64]
    kernel = vy.compile(weighted_search(keys, weights), device)
    got = kernel.run({"keys": keys, "weights": weights}, 1)["out"]
    assert got.tolist() == (np.bincount(DATA)[:64] * weights).tolist()


@vy.kernel(workgroup=32)
def looks_before_the_barrier(out: Words, how: vl.Const[str] = "load"):
    own, tile = vl.local_id(), vl.shared(32, vl.u32)
    tile[own] = 0  # This changes nothing, so it does not race with the other threads' loads.
    early = 0
    if how == "load":
        early = tile[31 - own]
    elif how == "loop":
        for j in range(2):
            early += tile[(own + j + 1) % 32]
            vl.barrier()
    else:
        if vl.group_id() == 0:
            vl.barrier()
        early = tile[31 - own]
    vl.barrier()
    tile[own] = own + 1
    vl.barrier()
    out[vl.global_id()] = 100 * early + tile[(own + 1) % 32]


@pytest.mark.parametrize("how", ["load", "loop", "barrier in a branch"])
def test_workgroup_memory_starts_as_zeros_even_if_zeros_are_stored_first(device, how):
    function = looks_before_the_barrier.specialize(how=how)
    got, remarks = run(function, device, zeros(32 * 300), grid=300)
    assert got["out"].tolist() == [(i + 1) % 32 + 1 for i in range(32 * 300)]
    assert "written first" not in remarks
