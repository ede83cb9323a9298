"""A crash of MLIR's reader or of a pass is an error, by every way in."""

import os
import platform
import random
import re
import shlex
import subprocess
from pathlib import Path

import numpy as np
import pytest

import vyre_mlir as vy
from tests.isolation import bugs
from tests.runtime.kit import accumulate, check_accumulates, words
from vyre_mlir import lang as vl
from vyre_mlir.dialect import import_program, ir, new_context, run_pipeline
from vyre_mlir.dialect.text import bytecode_of, parse_module
from vyre_mlir.driver import schedules
from vyre_mlir.errors import InternalError
from vyre_mlir.support.isolation import isolated

pytestmark = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="the bugs need glibc")

SOUND = """// No vyre program.
func.func @f(%a: tensor<4x8xf32>, %b: tensor<8x4xf32>, %c: tensor<8xf32>) {
  %s = linalg.broadcast ins(%c : tensor<8xf32>) outs(%a : tensor<4x8xf32>) dimensions = [0]
  %t = linalg.transpose ins(%a : tensor<4x8xf32>) outs(%b : tensor<8x4xf32>) permutation = [1, 0]
  return
}
"""
FATAL = SOUND.replace("[1, 0]", "[1, 0)")


def long(*values):
    return [pytest.param(value, marks=pytest.mark.long) for value in values]


def command(*arguments, **environment):
    return subprocess.run(arguments, env=os.environ | environment, capture_output=True, text=True)


def test_text_that_crashes_the_reader_is_blamed_with_its_line(tmp_path):
    (path := tmp_path / "typo.mlir").write_text(FATAL)
    with pytest.raises(vy.InputError, match="reader crashed") as raised:
        vy.load(path)
    assert raised.value.place == f"{path}:4:3"
    assert vy.from_mlir(vy.to_mlir(accumulate())) == accumulate()


@pytest.mark.parametrize("tool", ["vyre-opt", *long("vyre-translate --to-wire", "vyre-mlir run")])
def test_a_command_gives_a_diagnostic_for_such_text(tool, tmp_path):
    (path := tmp_path / "typo.mlir").write_text(FATAL)
    done = command(*tool.split(), path)
    assert (done.returncode, done.stdout) == (1, "")
    assert re.fullmatch(rf"(error: )?{path}:4:3: (error: )?MLIR's reader crashed.*\n", done.stderr)


@pytest.mark.long
def test_mutated_text_and_bytecode_give_only_our_errors():
    with new_context():
        bytecode = bytecode_of(parse_module(SOUND).operation)
    rng, crashes, tokens = random.Random(0), 0, re.findall(r"\s+|[%@]?[\w.]+|.", SOUND)
    for _ in range(80):
        text, data = list(tokens), bytearray(bytecode)
        text[rng.randrange(len(text))] = rng.choice(tokens)
        data[rng.randrange(4, len(data))] = rng.randrange(256)
        for source in ("".join(text), data):
            with pytest.raises((vy.InputError, vy.ValidationError)) as raised:
                vy.from_mlir(source)
            crashes += "reader crashed" in raised.value.cause
    assert crashes


def reproduce(message, bug):
    """Run the command in the first line of the reproducer that an error names."""
    path = re.search(r"with (\S+) as the reproducer", message)[1]
    *arguments, _ = shlex.split(Path(path).read_text().partition("\n")[0].removeprefix("// "))
    assert command(*arguments, path).returncode == 0
    return command(*arguments, f"--load-pass-plugin={bugs.__file__}", path, BUG=bug)


SYMPTOMS = {
    "null_pointer": r"crashed \(Segmentation fault",
    "erased_op": "crashed",
    "abort": r"crashed \(Abort",
    "stack_overflow": "crashed",
    "endless_loop": "took more than 3 s",
    "exception": ".*KeyError.*'lost'",
}


@pytest.mark.parametrize("bug", ["null_pointer", *long(*list(SYMPTOMS)[1:])])
def test_a_bug_in_a_pass_names_it_and_leaves_a_reproducer_that_fails_too(
    bug, monkeypatch, own_worker
):
    isolated(bugs.plant, bug)
    with monkeypatch.context() as patch:
        patch.setenv("VYRE_COMPILE_TIMEOUT", "3" if bug == "endless_loop" else "")
        with pytest.raises(InternalError, match=f"pass {bugs.VICTIM} {SYMPTOMS[bug]}") as raised:
            vy.compile(accumulate(), "cpu")
        again = reproduce(raised.value.fix, bug)
    assert again.returncode == 1 and re.search(f"{bugs.VICTIM} {SYMPTOMS[bug]}", again.stderr)
    check_accumulates(vy.compile(accumulate(), "cpu", optimize=False))


@pytest.mark.long
def test_the_reproducer_of_a_plugins_crash_loads_the_plugin(tmp_path):
    (path := tmp_path / "sum.mlir").write_text(vy.to_mlir(accumulate()))
    flags = ["--load-pass-plugin", bugs.__file__, "--vyre-cpu-pipeline", "-o", tmp_path / "out"]
    done = command("vyre-opt", path, *flags, BUG="abort")
    assert done.returncode == 1 and not (tmp_path / "out").exists()
    assert done.stderr.startswith(f"error: the pass {bugs.VICTIM} crashed")
    assert reproduce(done.stderr, "abort").stderr.startswith(done.stderr.partition(".")[0])


def double(x: vl.Array[vl.u32]):
    x[vl.global_id()] *= 2


def as_a_graph():
    graph = vy.Graph()
    graph.launch(vy.kernel(double), graph.array("x", 4, np.uint32))
    graph.compile("cpu")


def as_a_pipeline():
    with new_context(), ir.Location.unknown():
        import_program(accumulate(), module := ir.Module.create())
        before = str(module)
        try:
            run_pipeline(module, "vyre-cpu-pipeline")
        finally:
            assert str(module) == before


WAYS_IN = {
    "many": lambda _: vy.compile_many([accumulate(4)], "cpu"),
    "python": lambda _: vy.kernel(double)(np.ones(4, np.uint32)),
    "graph": lambda _: as_a_graph(),
    "inspection": lambda kernel: kernel.ir(),
    "pipeline": lambda _: as_a_pipeline(),
}


@pytest.mark.long
@pytest.mark.parametrize("way", WAYS_IN)
def test_a_crash_in_a_pass_is_an_error_by_every_way_in(way, own_worker):
    kernel = vy.compile(accumulate(), "cpu", cache=False)
    isolated(bugs.plant, "null_pointer")
    with pytest.raises(InternalError, match=f"pass {bugs.VICTIM} crashed"):
        WAYS_IN[way](kernel)


@pytest.mark.long
def test_a_crash_fails_only_its_own_program_or_schedule(monkeypatch, own_worker):
    isolated(bugs.plant, "abort")
    error, kernel = vy.compile_many(
        [accumulate(2), accumulate()], "cpu", jobs=1, return_errors=True
    )
    assert isinstance(error, InternalError)
    isolated(bugs.plant, "abort")
    monkeypatch.setattr(schedules, "core_count", lambda: 1)
    tuning = kernel.tune({"x": words(64), "y": words(64)}, candidates=2)
    assert f"pass {bugs.VICTIM} crashed" in repr(vars(tuning))
    check_accumulates(kernel)
