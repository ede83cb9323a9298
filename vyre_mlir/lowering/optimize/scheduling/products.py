"""Recognises a loop that is a matrix product of halves, which a GPU's matrix units can compute."""

import math
from typing import NamedTuple

from vyre_mlir.dialect.mlir import ir
from vyre_mlir.lowering.analysis.affine import atom
from vyre_mlir.lowering.analysis.dataflow import LOOPS
from vyre_mlir.lowering.analysis.effects import ATOMICS, INDEX, MASK, REPORT, is_pure
from vyre_mlir.lowering.analysis.polynomials import Polynomials, factors
from vyre_mlir.lowering.kernel import WIDENS, fast_math, target_of
from vyre_mlir.lowering.optimize.scheduling.options import Operand, Options
from vyre_mlir.lowering.optimize.scheduling.schedule import QUAD, Schedule
from vyre_mlir.lowering.walk import (
    body,
    definition,
    known,
    nested,
    producer,
    setting,
    yielded,
)

HALVES_PER_QUAD = 2 * QUAD
MATRIX_BYTES = 160  # The most workgroup memory that it takes, for each element of one matrix.
SUBGROUPS = (4, 2)  # Those of a workgroup, across and down.
FRAGMENTS = (2, 4)  # The matrices of totals that each of them holds, across and down.


class Factor(NamedTuple):
    """An operand that is one half, loaded and widened, and that depends on one of two axes."""

    operand: Operand
    axis: int
    fetch: ir.Operation


class Product(NamedTuple):
    """`for k: total += left[y, k] * right[k, x]`, where either factor may lie transposed."""

    loop: ir.Operation
    left: Factor
    right: Factor
    format: str


def matrix_schedule(stage: ir.Operation) -> Schedule:
    size = target_of(stage).matrix_size
    tile = SUBGROUPS[0] * FRAGMENTS[0]
    return Schedule(
        (size, size, 1), (tile, tile, 1), (QUAD, QUAD, 1), chunk=4 * size, uses_matrices=True
    )


def _factor(operand: Operand) -> Factor | None:
    fetches = [
        op for op in operand.ops if op.name == "vyre.fetch" and known(op.operands[INDEX]) is None
    ]
    axes = operand.axes - {2}  # The third axis counts the products of a batch.
    if len(fetches) != 1 or len(axes) != 1 or known(fetches[0].operands[MASK]) != 1:
        return None
    return Factor(operand, min(axes), fetches[0]) if operand.along in (None, min(axes)) else None


def find_product(stage: ir.Operation, options: Options) -> Product | None:
    """The stage's only loop, if it is such a product and the target may use matrix units for it."""
    loops, target = nested(stage, *LOOPS), target_of(stage)
    if not 0 < target.matrix_size**2 == math.prod(SUBGROUPS) * target.subgroup_size:
        return None  # A workgroup has a thread for each element of a matrix, in whole subgroups.
    if not fast_math(stage) or len(loops) != 1 or nested(stage, REPORT, *ATOMICS):
        return None
    (loop,) = loops
    if (
        loop.name != "scf.for"
        or loop.block != body(stage)
        or len(loop.results) != 1
        or not is_pure(loop)
    ):
        return None
    total, sum_op = body(loop).arguments[1], producer(yielded(body(loop))[0])
    if sum_op is None or sum_op.name != "arith.addf" or total not in sum_op.operands:
        return None
    term = producer(sum_op.operands[sum_op.operands[0] == total])
    operands = [it for it in options.operands(loop) if term and it.value in term.operands]
    found = sorted(filter(None, map(_factor, operands)), key=lambda factor: factor.axis)
    if term is None or term.name != "arith.mulf" or [factor.axis for factor in found] != [0, 1]:
        return None
    right, left = found
    kind, other = (setting(definition(it.operand.value), WIDENS) for it in found)
    is_supported = kind == other and kind in target.matrix_formats
    return Product(loop, left, right, kind) if is_supported else None


def lies_in_quads(product: Product, coordinates: list[ir.Value], multiple: tuple[int, ...]) -> bool:
    """Whether both factors can be copied in whole, aligned quads of eight consecutive halves."""
    forms, loop = Polynomials(), product.loop

    def is_aligned(factor: Factor) -> bool:
        shift, along = producer(factor.fetch.operands[INDEX]), factor.operand.along
        if shift is None or shift.name != "arith.shrui" or known(shift.operands[1]) != 2:
            return False
        moving = body(loop).arguments[0] if along is None else coordinates[along]
        others = forms(shift.operands[0]) - atom(moving) * 2  # It counts bytes.
        count = forms.trips_alignment(loop) if along is None else multiple[along]
        is_apart = not any(moving in factors(term) for term in others.weights)
        return is_apart and forms.alignment(others) >= 4 * QUAD and count >= HALVES_PER_QUAD

    return known(loop.operands[0]) == 0 and is_aligned(product.left) and is_aligned(product.right)
