"""The pass runner, and passes of a user's own."""

import contextlib
import subprocess
import sys

import pytest

import vyre_mlir as vy
from vyre_mlir.dialect import ir, load_dialect, named_pass, new_context, passes, run_pipeline
from vyre_mlir.dialect.passes import Pipeline
from vyre_mlir.dialect.pipeline_syntax import parse_pipeline
from vyre_mlir.dialect.text import parse_module
from vyre_mlir.lowering import named_pipelines  # noqa: F401

NESTED = "module { func.func private @f() } func.func private @g() func.func private @h()"


@pytest.fixture
def calls(monkeypatch):
    """The calls of a pass `probe`, which is registered for one test."""
    monkeypatch.setattr(passes, "PASSES", dict(passes.PASSES))
    seen = []

    @named_pass("probe", anchor="any")
    def probe(op, *, max_size: int = 0, label: str = "", loud: bool = False):
        seen.append((op.name, max_size, label, loud))

    return seen


def run(*steps):
    with new_context():
        run_pipeline(parse_module(NESTED), ",".join(steps))


def test_options_arrive_with_their_types(calls):
    run('probe{max-size=3 label="a, {b" loud}', "probe{loud=false label={x y}}")
    assert calls == [("builtin.module", 3, "a, {b", True), ("builtin.module", 0, "x y", False)]


def test_a_nested_pass_runs_on_each_direct_child_of_that_name(calls):
    run("func.func(probe{max-size=1}), builtin.module(any(probe{max-size=2}))")
    assert [call[:2] for call in calls] == [("func.func", 1), ("func.func", 1), ("func.func", 2)]


def test_a_pass_for_functions_is_nested_on_them_and_each_run_is_observed():
    seen = []

    def instrument(name, op):
        seen.append((name, op.name))
        return contextlib.nullcontext()

    with new_context():
        pipeline = Pipeline(parse_pipeline("cse, affine-loop-fusion, affine-loop-tile"))
        pipeline.run(parse_module(NESTED).operation, instrument)
    assert seen[0] == ("cse", "builtin.module")
    assert seen[-2:] == [("affine-loop-tile", "func.func")] * 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("vyre-canonicalise", "try vyre-canonicalize"),
        ("probe{size=1}", "no option 'size'. Fix: use max-size, label, loud"),
        ("probe{max-size=big}", "type int"),
        ("probe{loud=maybe}", "type bool"),
        ("cse{nothing=1}", "cse cannot take"),
        ("func.func(vyre-inline)", "does not run on func.func"),
        ("func.fun(cse)", "no op 'func.fun'"),
        ("vyre-vulkan-pipeline{target=x86-64}", "use vyre-cpu-pipeline"),
        ("cse,,cse", "column 11"),
        ("func.func(cse", "expected a comma or"),
        ("cse{a", "expected `}`"),
        ("a(" * 10_000, "32 levels"),
        (f"inline{{op-pipelines={'any(' * 100_000}cse{')' * 100_000}}}", "32 levels"),
    ],
    ids=lambda text: text[:30],
)
def test_a_wrong_pipeline_is_refused_before_any_pass_runs(calls, text, message):
    with pytest.raises(vy.InputError, match=message):
        run("probe", text)
    assert calls == []


def test_the_dialect_loads_into_a_context_of_ones_own_any_number_of_times():
    context = ir.Context()
    load_dialect(context)
    load_dialect(context)
    assert context.is_registered_operation("vyre.add")


def test_a_pipeline_may_be_written_from_the_module_down(calls):
    run("builtin.module(probe{max-size=1}, func.func(probe{max-size=2}))")
    assert [call[:2] for call in calls] == [("builtin.module", 1), *[("func.func", 2)] * 2]


def test_a_pass_that_breaks_the_ir_is_named_and_no_other_runs_after_it(calls):
    @named_pass("spoil")
    def spoil(module):
        del module.regions[0].blocks[0].operations[1].attributes["function_type"]

    with pytest.raises(vy.CompileError, match=r"\.py:.*pass spoil.*\n<input>:1:.*function_type"):
        run("spoil, probe")
    assert calls == []


def test_a_pass_of_the_compiler_cannot_be_replaced(calls):
    with pytest.raises(vy.InputError, match="already"):
        named_pass("vyre-inline")(lambda module: None)


SURVIVOR = """
import gc, sys
import vyre_mlir as vy
import vyre_mlir.lowering.named_pipelines
from vyre_mlir.dialect import import_program, ir, new_context, run_pipeline

program = vy.load(sys.argv[1])
caller = vy.Program.wrapped(
    program.buffers(), (4, 1, 1), [vy.Node.store("data", 0, vy.Expr.call("seven", []))]
)
out = vy.BufferDecl.output("out", 0, vy.DataType.U32).with_count(1)
seven = vy.Program.wrapped([out], (1, 1, 1), [vy.Node.store("out", 0, 7)])
kept = []
for pipeline in ("vyre-inline", "vyre-vulkan-pipeline", "vyre-cpu-pipeline", "vyre-to-kernel"):
    with new_context() as context:
        module = ir.Module.create(ir.Location.unknown())
    kept += [module, module.operation, context]
    for name, each in {"double": program, "caller": caller, "seven": seven}.items():
        kept.append(import_program(each, module, name))
    kept.append(vy.from_mlir(module, "double"))
    try:
        kept.append(run_pipeline(module, pipeline))
    except vy.VyreError as error:
        kept.append(error)
    del module, context
    gc.collect()
assert kept[6] == program and isinstance(kept[-1], vy.VyreError)
print(*kept)
"""


def test_all_that_the_interface_returned_outlives_passes_and_exit_is_silent(request):
    """In a process of its own, since a stale handle would crash it. One pipeline fails midway."""
    source = request.config.rootpath / "lit_tests" / "tools" / "Inputs" / "double.mlir"
    done = subprocess.run([sys.executable, "-c", SURVIVOR, source], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.count('"hal.executable"') == 2 * 2 * 3
