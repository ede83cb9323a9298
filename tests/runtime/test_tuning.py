"""Tuning keeps the schedule that is clearly fastest and right, here and in later processes."""

import dataclasses
import json
import pickle

import numpy as np
import pytest

import vyre_mlir as vy
from tests.runtime.kit import accumulate, check_accumulates, run_python, words
from vyre_mlir import lang as vl
from vyre_mlir.driver import remote, schedules
from vyre_mlir.driver.loading import kernel_from_bytes
from vyre_mlir.program import prepare
from vyre_mlir.runtime.launch import tuning
from vyre_mlir.runtime.launch.launcher import Launcher
from vyre_mlir.runtime.launch.timing import Benchmark
from vyre_mlir.tools.cli import main

INPUTS = {"x": words(100), "y": words(100)}


@pytest.fixture
def seconds(monkeypatch, cache_folder):
    """The time that each choice is said to take, for a test to fill in.

    Choice 1 has code of its own, 2 has the default's, 3 computes something else, 4 does not
    compile, and 5 has the code of 1.
    """
    lower, times = remote.lower, {}

    def lower_choice(prepared, target, options, processes):
        choice, options = options.choice, dataclasses.replace(options, choice=0)
        if choice == 4:
            raise vy.CompileError("too many registers", fix="use fewer")
        is_wrong = choice == 3 and prepared == prepare(accumulate())
        lowered = prepare(accumulate(4)) if is_wrong else prepared
        text, plan = lower(lowered, target, options, processes)
        if choice in (1, 5):
            unused = (("unused", 1),)
            plan = dataclasses.replace(plan, overwritten=unused, remarks=(f"choice {choice}",))
        return text, plan

    def benchmark(launcher, *_):
        time = times[launcher._artifact.source.options.choice]
        return Benchmark("cpu", time, time, time, 1, 1)

    monkeypatch.setattr(remote, "lower", lower_choice)
    monkeypatch.setattr(schedules, "core_count", lambda: 1)
    monkeypatch.setattr(Launcher, "benchmark", benchmark)
    return times


def choice_of(kernel):
    return kernel.artifact.source.options.choice


def test_tuning_times_real_schedules_and_changes_no_array(device, cache_folder):
    kernel = vy.compile(accumulate(), device)
    arrays = {"x": words(100), "y": vy.Array(words(100), device)}
    result = kernel.tune(arrays, candidates=2)
    assert result.benchmark.seconds > 0 and result.speedup >= 1 and result.cached
    assert all(np.array_equal(array, words(100)) for array in arrays.values())
    check_accumulates(kernel)


def test_the_fastest_right_schedule_wins_and_reaches_other_processes(seconds):
    seconds.update({0: 2.0, 1: 1.0, 3: 0.1})
    kernel = vy.compile(accumulate(), "cpu")
    result = kernel.tune(INPUTS)
    assert [(it.choice, it.problem) for it in result.candidates] == [
        (0, ""),
        (1, ""),
        (3, "its 'y' differs from the default's"),
        (4, "too many registers"),
    ]
    assert (result.winner, result.speedup, choice_of(kernel)) == (1, 2.0, 1)
    assert str(result).endswith("choice 1, 2.00 times as fast as the default (cached)")
    check_accumulates(kernel)
    assert choice_of(pickle.loads(pickle.dumps(kernel))) == 1
    assert choice_of(vy.compile(accumulate(), "cpu", fast_math=True)) == 0
    script = """
        kernel = vy.compile(accumulate(), "cpu")
        check_accumulates(kernel)
        print(*kernel.remarks, "vyre_mlir.support.workers" in sys.modules)
    """
    assert run_python(script) == "choice 1 False\n"


def test_tuning_again_returns_to_the_default_if_the_gain_is_small(seconds):
    for time, winner in [(0.9, 1), (0.97, 0)]:
        seconds.update({0: 1.0, 1: time})
        assert vy.compile(accumulate(), "cpu").tune(INPUTS, candidates=2).winner == winner
        later = vy.compile(accumulate(), "cpu")
        assert choice_of(later) == winner and ("choice 1" in later.remarks) == bool(winner)


def test_a_loaded_or_uncached_kernel_is_tuned_without_the_cache(seconds, cache_folder):
    seconds.update({0: 2.0, 1: 1.0})
    uncached = vy.compile(accumulate(), "cpu", cache=False)
    for kernel in (kernel_from_bytes(uncached.to_bytes(), "cpu"), uncached):
        assert not kernel.tune(INPUTS, candidates=2).cached
        assert choice_of(kernel_from_bytes(kernel.to_bytes(), "cpu")) == 1
    assert not list(cache_folder.rglob("*.entry"))


def test_calls_of_a_python_kernel_switch_to_the_winner(seconds, device, monkeypatch):
    @vy.kernel
    def add(y: vl.Array[vl.u32], n: vl.u32):
        y[vl.global_id()] += n

    seconds.update({0: 2.0, 1: 1.0})
    y, recorded, dispatch = vy.Array(words(8), device), [], Launcher.dispatch
    add(y, 1)
    assert add.tune(y, 100).winner == 1

    def noting(launcher, *rest):
        recorded.append(launcher._artifact.source.options.choice)
        dispatch(launcher, *rest)

    monkeypatch.setattr(Launcher, "dispatch", noting)
    add(y, 1)
    add(y, 2)
    assert recorded == [1] and np.array_equal(y, words(8) + 4)
    assert choice_of(add.compile(device)) == 1


def test_the_command_tunes_and_caches(seconds, tmp_path, capsys):
    seconds.update({0: 2.0, 1: 1.0})
    program, data = tmp_path / "program.vir", tmp_path / "data.npz"
    program.write_bytes(accumulate().to_wire())
    np.savez(data, **INPUTS)
    command = ["bench", str(program), "-i", str(data), "-d", "cpu", "--tune"]
    assert main([*command, "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["seconds"], report["tuning"]["winner"]) == (1.0, 1)
    assert choice_of(vy.compile(vy.load(program), "cpu")) == 1
    assert main(command) == 0 and "winner     choice 1" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("found", "exactly", "roughly"),
    [
        ([-np.nan, 0.0, 100.0], True, True),
        ([np.nan, -0.0, 100.0], False, True),
        ([np.nan, 0.01, 100.01], False, True),
        ([np.nan, 0.0, 102.0], False, False),
        ([0.0, 0.0, 100.0], False, False),
    ],
)
def test_floats_must_agree_to_the_bit_unless_math_is_fast(found, exactly, roughly):
    pair = np.float32([np.nan, 0.0, 100.0]), np.float32(found)
    assert (tuning._are_same(*pair, False), tuning._are_same(*pair, True)) == (exactly, roughly)


def test_bad_arguments_are_refused_before_anything_compiles(monkeypatch):
    kernel = vy.compile(accumulate(), "cpu")
    monkeypatch.setattr(schedules, "compile_all", None)
    with pytest.raises(vy.InputError, match="no data for 'y'"):
        kernel.tune({"x": words(1)})
    with pytest.raises(vy.InputError, match="`candidates` is 0"):
        kernel.tune(INPUTS, candidates=0)
