"""Damaged graphs, packages, plans and functions: only our own errors may come out, and soon."""

import collections
import functools
import lzma
import random
import re
import signal
from pathlib import Path

import numpy as np
import pytest

import vyre_mlir as vy
from tests.containers.kit import accumulator, artifact_body, envelope_body, frame
from tests.export import subjects
from tests.fuzz.damage import ODD_VALUES, mutated_bytes, mutated_json
from vyre_mlir.artifact.envelope import seal, unseal
from vyre_mlir.artifact.saved import MAGIC, Artifact, read_artifact
from vyre_mlir.containers.opening import is_container
from vyre_mlir.errors import InternalError
from vyre_mlir.program import validate

MOST_SECONDS = 20  # This is the processor time for one input, which may have to be compiled.
SAMPLES = Path(__file__).parents[1] / "linalg" / "samples"

NUMBERS = ["0", "1", "2", "7", "-1", "65536", "2147483648", "4294967296", "9223372036854775807"]
TYPES = ["i1", "i4", "i8", "ui8", "i32", "si32", "i64", "index", "f16", "bf16", "f32", "f64"]
TYPES += ["f8E5M2", "complex<f32>", "vector<2xf32>"]
OPS = re.compile(r"\b(?:arith|math|tensor|linalg|stablehlo|torch\.aten)\.\w+")
WORDS = {re.compile(r"(?<![%a-wyz\d])\d+"): NUMBERS, re.compile(r"[fi](?:32|64)\b"): TYPES}

FUNCTIONS = [
    """func.func @f(%x: tensor<2x3xf32>, %w: tensor<3x4xf32>) -> tensor<2x4xf32> {
  %z = arith.constant dense<0.5> : tensor<2x4xf32>
  %y = linalg.matmul ins(%x, %w : tensor<2x3xf32>, tensor<3x4xf32>)
       outs(%z : tensor<2x4xf32>) -> tensor<2x4xf32>
  %e = math.exp %y : tensor<2x4xf32>
  %r = arith.maximumf %e, %z : tensor<2x4xf32>
  %s = linalg.softmax dimension(1) ins(%r : tensor<2x4xf32>)
       outs(%z : tensor<2x4xf32>) -> tensor<2x4xf32>
  return %s : tensor<2x4xf32>
}""",
    """func.func @f(%x: tensor<6xi32>, %n: index, %v: i32)
    -> (tensor<9xi32>, i32, tensor<2x3xi32>) {
  %c = arith.constant dense<[4, 5, 8]> : tensor<3xi32>
  %s = tensor.extract_slice %x[1] [3] [2] : tensor<6xi32> to tensor<3xi32>
  %d = arith.divsi %s, %c : tensor<3xi32>
  %i = tensor.insert_slice %d into %x[%n] [3] [1] : tensor<3xi32> into tensor<6xi32>
  %j = tensor.concat dim(0) %i, %s : (tensor<6xi32>, tensor<3xi32>) -> tensor<9xi32>
  %p = tensor.pad %s low[1] high[2] {
  ^bb0(%k: index):
    tensor.yield %v : i32
  } : tensor<3xi32> to tensor<6xi32>
  %e = tensor.extract %p[%n] : tensor<6xi32>
  %g = tensor.expand_shape %p [[0, 1]] output_shape [2, 3] : tensor<6xi32> into tensor<2x3xi32>
  return %j, %e, %g : tensor<9xi32>, i32, tensor<2x3xi32>
}""",
    """func.func @f(%x: tensor<4x6xf32>, %o: tensor<4xf32>) -> tensor<4xf32> {
  %r = linalg.generic {iterator_types = ["parallel", "reduction"],
       indexing_maps = [affine_map<(i, j) -> (i, j floordiv 2 + 1)>, affine_map<(i, j) -> (i, j)>,
                        affine_map<(i, j) -> (i)>]}
       ins(%x, %x : tensor<4x6xf32>, tensor<4x6xf32>) outs(%o : tensor<4xf32>) {
  ^bb0(%a: f32, %b: f32, %sum: f32):
    %j = linalg.index 1 : index
    %n = arith.index_cast %j : index to i64
    %m = arith.sitofp %n : i64 to f32
    %q = math.sqrt %a : f32
    %p = arith.mulf %q, %m : f32
    %t = arith.addf %sum, %p : f32
    linalg.yield %t : f32
  } -> tensor<4xf32>
  return %r : tensor<4xf32>
}""",
]


def open_container(data):
    if not is_container(data):  # Anything else is read as MLIR, which has a fuzzer of its own.
        vy.ProgramGraph.from_wire(data)
    graph = vy.import_graph(data, "cpu")
    repr(graph).encode()
    graph.run(**{name: np.ones(6, np.uint32) for name in graph.inputs})


@functools.cache
def graphs():
    return [accumulator(shape).to_wire() for shape in (["n"], [3, "m"], [6])]


def graph(rng):
    open_container(mutated_bytes(rng.choice(graphs()), rng))


artifact_json, envelope_json = functools.cache(artifact_body), functools.cache(envelope_body)


def artifact(rng):
    open_container(frame(b"VMK0", mutated_json(artifact_json(), rng)))


def envelope(rng):
    body = mutated_json(envelope_json(), rng)
    open_container(rng.choice([frame(b"VME0", body)] * 3 + [mutated_bytes(packed()[0], rng)]))


@functools.cache
def packed():
    whole = frame(b"VME0", envelope_json())
    return whole, lzma.compress(whole, lzma.FORMAT_ALONE, preset=0)


def package(rng):
    open_container(mutated_bytes(packed()[1], rng))


@functools.cache
def kernels():
    """Kernels for Vulkan with stages, faults and versions, each with the inputs of one launch."""
    rows = subjects.rows(4, 8)
    cases = [
        subjects.reversing(8),
        (subjects.trapping(), {"x": subjects.numbers(4)}),
        (subjects.scaled_rows.program, rows),
    ]
    return [(vy.compile(it, target="vulkan-baseline"), inputs) for it, inputs in cases]


saved = functools.cache(vy.Kernel.to_bytes)


def stored_plan(rng):
    kernel, inputs = rng.choice(kernels())
    (header, code), blobs = unseal(MAGIC, saved(kernel))
    code["plan"]["stages"] = mutated_json(code["plan"]["stages"], rng)
    found = read_artifact(seal(MAGIC, [header, code], blobs))
    assert isinstance(found, Artifact)
    plan = vy.Kernel(found, "cpu").launch_plan()
    plan.to_dict()
    plan.resolve(inputs)


@functools.cache
def plans():
    return [(kernel.launch_plan(), inputs) for kernel, inputs in kernels()]


def launch(rng):
    """What a host gives to a plan: sizes or data, a grid, and the status that it read back."""
    plan, inputs = rng.choice(plans())
    odd = [*ODD_VALUES, 4, 32, bytes(rng.randrange(40)), rng.randbytes(32), np.ones(8, "u8")]
    if rng.random() < 0.3:
        status = rng.randrange(4).to_bytes(4, "little") + rng.randbytes(156)
        plan.raise_fault(rng.choice([status[: rng.randrange(160)], status, rng.choice(odd)]))
        return
    changed = {**inputs, rng.choice([*inputs, *inputs, "other", 0]): rng.choice(odd)}
    grid = rng.choice([None, None, rng.choice(odd), [rng.choice(odd)] * rng.randrange(5)])
    plan.resolve(rng.choice([inputs, changed, changed, rng.choice(odd)]), grid)


@functools.cache
def functions():
    return FUNCTIONS * 8 + [path.read_text() for path in sorted(SAMPLES.glob("*.mlir"))]


def damaged_function(rng):
    """Changing every use of a number or a type at once often leaves MLIR that still verifies."""
    text = rng.choice(functions())
    if rng.random() < 0.2:
        return mutated_bytes(text.encode(), rng)
    for _ in range(rng.choice([1, 1, 2])):
        pattern, words = rng.choice([*WORDS.items(), (OPS, OPS.findall(text))])
        if found := list(pattern.finditer(text)):
            old, new = rng.choice(found), rng.choice(words)
            if rng.random() < 0.6:
                text = pattern.sub(
                    lambda it, old=old, new=new: new if it[0] == old[0] else it[0], text
                )
            else:
                text = text[: old.start()] + new + text[old.end() :]
    return text


def function(rng):
    for program in vy.import_graph(damaged_function(rng)).programs.values():
        assert not validate(program).errors


def outcome_of(reader, number):
    signal.setitimer(signal.ITIMER_PROF, MOST_SECONDS)
    try:
        reader(random.Random(number))
    except vy.VyreError as error:
        # An upstream pass may crash on a function, and its name is then in the message.
        if isinstance(error, InternalError) and "the pass " not in error.cause:
            raise
        return "refused"
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    return "read"


@pytest.fixture
def time_limit():
    before = signal.signal(signal.SIGPROF, lambda *_: pytest.fail("an input took too long"))
    yield
    signal.signal(signal.SIGPROF, before)


# Each reader, with the part of the inputs that it gets. The slow ones get fewer.
SHARES = {
    graph: 1,
    artifact: 1,
    envelope: 1,
    package: 1,
    launch: 1,
    stored_plan: 0.2,
    function: 0.05,
}


@pytest.mark.parametrize("reader", SHARES, ids=lambda it: it.__name__)
def test_only_our_own_errors_come_out(reader, input_count, seed, time_limit):
    count, outcomes = round(input_count * SHARES[reader]), collections.Counter()
    for number in range(seed * count, (seed + 1) * count):
        try:
            outcomes[outcome_of(reader, number)] += 1
        except BaseException as error:
            error.add_note(f"on input {number}")
            raise
    assert outcomes.keys() == {"read", "refused"}


def test_a_status_may_be_an_array_of_words_but_not_a_part_of_a_fault():
    plan, status = plans()[1][0], np.zeros(40, np.uint32)
    plan.raise_fault(status[:1])
    status[0] = 1
    with pytest.raises(vy.KernelFault, match="eight"):
        plan.raise_fault(status)
    for part in status[:1], b"":
        with pytest.raises(vy.InputError, match="all of the status buffer"):
            plan.raise_fault(part)
