"""Programs that go wrong on a driver that does not do what its self-test found.

Random programs seldom meet these faults, and a tolerance would hide most of them. Every operation
here has one right result, so they are compared to the bit.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from vyre_mlir.ir import BufferDecl, DataType, Expr, Node
from vyre_mlir.program import Program
from vyre_mlir.reference.generate.draft import EDGE_FLOATS, EDGE_WORDS, Sample
from vyre_mlir.reference.values import F32, U32, Value

_COUNT, _WORKGROUP, _LEAST_NORMAL = 1024, 64, 2.0**-126
_ELEMENTS = {"f": DataType.F32, "u": DataType.U32}
_ID = Expr.gid_x()
_A, _B, _C = (Expr.load(name, _ID) for name in "abc")


def _sample(
    name: str,
    operands: Sequence[Value],
    results: Mapping[DataType, Sequence[Expr]],
    before: Sequence[Node] = (),
) -> Sample:
    """Each invocation loads one element of each operand, and stores every result."""
    count, inputs = len(operands[0]), dict(zip("abc", operands, strict=False))
    buffers = [
        BufferDecl.read(buffer, slot, _ELEMENTS[data.dtype.kind]).with_count(count)
        for slot, (buffer, data) in enumerate(inputs.items())
    ]
    stores = []
    for element, values in results.items():
        out = BufferDecl.read_write(f"out{len(buffers)}", len(buffers), element)
        buffers.append(out.with_count(count * len(values)))
        inputs[out.name] = np.zeros(count * len(values) * element.min_bytes(), np.uint8)
        stores += [Node.store(out.name, _ID + n * count, it) for n, it in enumerate(values)]
    body = [*before, Node.if_then(_ID.lt(count), stores)]
    program = Program.wrapped(buffers, (_WORKGROUP, 1, 1), body)
    data = {buffer: array.tobytes() for buffer, array in inputs.items()}
    return Sample(f"driver::{name}", program, data, (-(-count // _WORKGROUP), 1, 1))


def _every_pair(numbers: Sequence[float], dtype: np.dtype[Any]) -> list[Value]:
    return list(np.array(list(itertools.product(numbers, repeat=2)), dtype).T)


def _beside(numbers: Value, random: np.random.Generator) -> Value:
    """Floats that are at most two steps away from the given ones."""
    steps = random.integers(-2, 3, len(numbers)).astype(U32)
    moved: Value = numbers.astype(F32).view(U32) + steps
    return moved.view(F32)


def _floats(random: np.random.Generator) -> Iterator[Sample]:
    a, b = random.uniform(-2, 2, (2, _COUNT)).astype(F32)
    scales = (2.0 ** random.integers(-30, 30, _COUNT)).astype(F32)
    inverse, odd = _beside(2.0**-24 / a, random), _beside(np.ones(_COUNT), random)
    triples = (a, b, -a * b), (a, b, scales), (a, inverse, odd)
    fused = [Expr.fma(_A, _B, _C), _A * _B + _C]
    yield _sample("fusing", list(np.concatenate(triples, axis=1)), {DataType.F32: fused})

    rounded = [_A + _B, _A - _B, _A * _B, _A.div(_B), _A.div(3.0), _A.abs().sqrt()]
    yield _sample("rounding", [a, b * scales], {DataType.F32: rounded})

    tiny = _beside(_LEAST_NORMAL * 2.0**20 / a, random)
    near = [_A * _B, _A * _B * 1e30, Expr.fma(_A, _B, 0.0), Expr.fma(_A, -_B, 2 * _LEAST_NORMAL)]
    product, total = Expr.var("product"), Expr.var("total")
    steps = [Node.assign("product", product * _B), Node.assign("total", Expr.fma(_A, _B, total))]
    lets = [Node.let_bind("product", _A), Node.let_bind("total", 0.0)]
    loop = [*lets, Node.loop_for("k", 0, _ID % 3, steps)]
    yield _sample("underflow", [a * 2.0**-20, tiny], {DataType.F32: [*near, product, total]}, loop)

    edges = _every_pair(EDGE_FLOATS, F32)
    chains = [(_A * _B) * 1e30, (_A - _B) * 1e30, _A * _B + _B, Expr.fma(_A, _B, _A), -_A]
    tests = [_A.lt(_B), _A.eq(_B), _A.ne(_B), _A.abs().ge(0.0), _A.abs().ge(_B)]
    flags = [Expr.cast(DataType.U32, test) for test in tests]
    yield _sample("special_values", edges, {DataType.F32: rounded + chains, DataType.U32: flags})

    root, square = Expr.f32(1 + 2.0**-12), 1 + 2.0**-11
    folds = [_A + 0.0, _A - 0.0, Expr.f32(0.0) - _A, _A * 0.0, Expr.fma(root, root, _A)]
    yield _sample("constants", [np.array([*EDGE_FLOATS, -square], F32)], {DataType.F32: folds})


def _unchecked(value: Expr) -> Expr:
    """The validator allows no arithmetic on U64, but it takes a WrappingSub to give a U32."""
    return value.wrapping_sub(value.wrapping_sub(value))


def _integers(random: np.random.Generator) -> Iterator[Sample]:
    # Each word lies at or beside a tie between two floats.
    words = (random.integers(2**24, size=_COUNT) << 8 | random.integers(127, 130, _COUNT)).astype(
        U32
    )
    pairs = np.concatenate([[words, np.roll(words, 1) % 3], _every_pair(EDGE_WORDS, U32)], axis=1)
    a, b = (_unchecked(Expr.cast(DataType.U64, word)) for word in (_A, _B))
    wide, other = a << _unchecked(Expr.u64(32)) | b, b * a + b
    numbers = [_A, Expr.cast(DataType.I32, _A), wide, wide >> b]
    converted = [Expr.cast(DataType.F32, number) for number in numbers]
    yield _sample("conversions", list(pairs), {DataType.F32: converted})

    values = [wide + other, wide - other, wide * other, wide.div(other), wide % other, wide << b]
    yield _sample(
        "wide_integers", list(pairs), {DataType.U64: [Expr.cast(DataType.U64, it) for it in values]}
    )

    # A driver may keep `n` in a float register, because the invocations count to different ends.
    n, indices = Expr.var("n"), np.arange(4 * _WORKGROUP, dtype=U32)
    count = [Node.let_bind("n", 0), Node.loop_for("k", 0, _A % 4, [Node.assign("n", n + 1)])]
    doubled = [n + n, n & 0x7FFF_FFFF, n * 3 + n * 3, (n << 2) >> 1, (n | 2**31) ^ 2**31]
    zeros = [Expr.cast(DataType.U32, word.eq(0)) for word in doubled] + [(n + n).min(1)]
    yield _sample("small_words", [indices], {DataType.U32: zeros}, count)

    lanes = [Expr.subgroup_shuffle(_A, (_A + 5) % 32), Expr.subgroup_ballot((_A % 3).eq(0))]
    lets = [Node.let_bind(f"v{n}", it) for n, it in enumerate([*lanes, Expr.subgroup_add(_A)])]
    yield _sample("lanes", [indices], {DataType.U32: [Expr.var(it.name) for it in lets]}, lets)


def hazards() -> list[Sample]:
    random = np.random.default_rng(0)
    return [*_floats(random), *_integers(random)]


def long_loop() -> tuple[Sample, dict[str, bytes]]:
    """A loop that is longer than some drivers allow, with its outputs.

    The interpreter would take seconds to run it, so they come from the formula for its sum.
    """
    trips, total = np.array([3, 2**16, 2**17 + 1], U32), Expr.var("total")
    add = Node.assign("total", total + Expr.var("k"))
    loop = [Node.let_bind("total", 0), Node.loop_for("k", 0, _A, [add])]
    sums = np.array([n * (n - 1) // 2 % 2**32 for n in trips.tolist()], U32)
    return _sample("long_loop", [trips], {DataType.U32: [total]}, loop), {"out1": sums.tobytes()}
