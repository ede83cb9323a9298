"""Times the interpreter and the race checker on GELU over a million elements.

    python benchmarks/interpreter.py [--corpus DIR]

The program is upstream's if a corpus is given, here or in VYRE_CORPUS, and otherwise our own. The
exit status is 1 if the output is wrong.
"""

import argparse
import base64
import os
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

import vyre_mlir as vy
from vyre_mlir.tools.corpus import read_records

COUNT = 2**20
REPEATS = 5


def own_gelu() -> vy.Program:
    index, x = vy.Expr.gid_x(), vy.Expr.var("x")
    curve = (0.7978846 * (x + 0.044715 * x * x * x)).tanh()
    body = [
        vy.Node.let_bind("x", vy.Expr.load("input", index)),
        vy.Node.store("output", index, 0.5 * x * (1.0 + curve)),
    ]
    buffers = [
        vy.BufferDecl.read("input", 0, vy.DataType.F32),
        vy.BufferDecl.output("output", 1, vy.DataType.F32).with_count(COUNT),
    ]
    return vy.Program.wrapped(buffers, (64, 1, 1), body)


def upstream_gelu(corpus: Path) -> vy.Program:
    record = next(each for each in read_records(corpus, "scale") if each["id"] == "gelu")
    program = vy.Program.from_wire(base64.b64decode(record["wire"]))
    return program.with_rewritten_buffers(
        [replace(buffer, count=COUNT, output_byte_range=None) for buffer in program.buffers()]
    )


def report(name: str, run: Callable[[], object]) -> None:
    times = []
    for _ in range(REPEATS):
        wall, processor = time.perf_counter(), time.process_time()
        run()
        times.append((time.perf_counter() - wall, time.process_time() - processor))
    wall, processor = np.median(times, axis=0)
    print(f"{name:12}{1e3 * wall:8.0f} ms{1e3 * processor:8.0f} ms of CPU")


def main() -> int:
    parser = argparse.ArgumentParser(description="Time the interpreter on GELU.")
    parser.add_argument("--corpus", type=Path, default=os.environ.get("VYRE_CORPUS"))
    corpus = parser.parse_args().corpus
    program = upstream_gelu(corpus) if corpus else own_gelu()
    inputs = {"input": np.random.default_rng(0).uniform(-4, 4, COUNT).astype(np.float32)}

    x = inputs["input"].astype(np.float64)
    expected = 0.5 * x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))
    error = np.abs(vy.interpret(program, inputs)["output"] - expected).max()
    if not error < 1e-6 or vy.find_races(program, inputs):
        print(f"wrong: an error of {error:.1e} against binary64, or a race", file=sys.stderr)
        return 1

    print(f"{'Upstream' if corpus else 'Our own'} gelu, {COUNT:,} elements, median of {REPEATS}")
    report("interpret", lambda: vy.interpret(program, inputs))
    report("find_races", lambda: vy.find_races(program, inputs))
    return 0


if __name__ == "__main__":
    sys.exit(main())
