"""Damaged pass pipelines give an InputError or a pipeline that prints as it parses."""

import contextlib
import random

import vyre_mlir as vy
from vyre_mlir.dialect import new_context
from vyre_mlir.dialect.passes import Pipeline
from vyre_mlir.dialect.pipeline_syntax import parse_options, parse_pipeline
from vyre_mlir.lowering import named_pipelines  # noqa: F401

PIPELINES = [
    "builtin.module(cse, func.func(canonicalize{top-down=false max-iterations=3}))",
    "vyre.program(vyre-canonicalize{keep-effects=1}), any(sccp), vyre-vectorize-lanes{width=8}",
    'vyre-vulkan-pipeline{target="lavapipe" fast-math}',
    """vyre-cpu-pipeline{optimize=0 target='{"kind": "cpu"}'}""",
    "inline{default-pipeline={cse,cse} op-pipelines=func.func(cse)}",
    "composite-fixed-point-pass{pipeline='cse'}, affine-loop-tile{tile-sizes=4,8}",
]
PIECES = [*"(){}[],= \"'\\\n\0-é\udc80", "cse", "any", "help", "target=", "9" * 5000, "a(" * 40]


def damaged(rng):
    text = rng.choice(PIPELINES)
    for _ in range(rng.choice([1, 1, 2, 4])):
        start = rng.randrange(len(text) + 1)
        borrowed = rng.choice(PIPELINES)[rng.randrange(60) :][: rng.randrange(30)]
        piece = rng.choice([rng.choice(PIECES), borrowed, ""])
        text = text[:start] + piece + text[start + rng.choice([0, 0, 1, 8]) :]
    return text


def test_damaged_pipelines_give_only_our_errors(capfd, tmp_path, monkeypatch, input_count, seed):
    monkeypatch.chdir(tmp_path)  # A target may name a file.
    rng, accepted = random.Random(seed), 0
    with new_context():
        for _ in range(input_count):
            text = damaged(rng)
            with contextlib.suppress(vy.InputError):
                parse_options(text)
            with contextlib.suppress(vy.InputError):
                steps = parse_pipeline(text)
                assert parse_pipeline(",".join(map(str, steps))) == steps
                Pipeline(steps)
                accepted += 1
    capfd.readouterr()  # LLVM explains a bad option of its own passes on standard error.
    assert input_count / 50 < accepted < input_count / 2
