"""The pass runner, and its parser under a fuzzer. VYRE_FUZZ_INPUTS sets how many inputs it gets."""

import contextlib
import os
import random

import pytest

import vyre_mlir as vy
from vyre_mlir.dialect import ir, load_dialect, named_pass, new_context, passes, run_passes
from vyre_mlir.dialect.passes import Pipeline
from vyre_mlir.dialect.pipeline_syntax import parse_options, parse_pipeline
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


def run(*names, **keywords):
    with new_context():
        run_passes(parse_module(NESTED), names, **keywords)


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

    run("cse", "affine-loop-fusion", "affine-loop-tile", instrument=instrument)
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
        ("cse,,cse", "column 5"),
        ("func.func(cse", "expected a comma or"),
        ("cse{a", "expected `}`"),
        ("a(" * 10_000, "32 levels"),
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


def test_fuzzed_pipelines_give_only_our_errors_and_print_as_they_parse(capfd):
    seeds = [
        "builtin.module(cse, func.func(canonicalize{top-down=false max-iterations=3}))",
        'vyre-vulkan-pipeline{target="a b" fast-math}, any(vyre-canonicalize{keep-effects=1})',
        "inline{default-pipeline={cse,cse}},composite-fixed-point-pass{pipeline='cse'}",
    ]
    pieces = [*"(){},= \"'\\\n\0-é\udc80", "cse", "any", "help", "9" * 5000]
    rng, accepted = random.Random(0), 0
    count = int(os.environ.get("VYRE_FUZZ_INPUTS", 4000))
    with new_context():
        for _ in range(count):
            text = rng.choice(seeds)
            for _ in range(rng.randint(1, 4)):
                start = rng.randrange(len(text) + 1)
                piece = rng.choice([rng.choice(pieces), text[rng.randrange(99) :][:20], ""])
                text = text[:start] + piece + text[start + rng.choice([0, 0, 1, 8]) :]
            with contextlib.suppress(vy.InputError):
                parse_options(text)
            with contextlib.suppress(vy.InputError):
                steps = parse_pipeline(text)
                assert parse_pipeline(",".join(map(str, steps))) == steps
                Pipeline(steps)
                accepted += 1
    capfd.readouterr()  # LLVM explains a bad option of its own passes on standard error.
    assert 0 < accepted < count
