"""Whether the iterations of a loop depend on each other through memory."""

from vyre_mlir.artifact.versions import WORD
from vyre_mlir.dialect.mlir import ir
from vyre_mlir.lowering.analysis.dataflow import CONTROL_FLOW, dependents
from vyre_mlir.lowering.analysis.effects import (
    ATOMICS,
    INDEX,
    accesses_to,
    accumulation_kind,
    observable_buffers,
    unknown_ops,
)
from vyre_mlir.lowering.analysis.elements import stored_element
from vyre_mlir.lowering.analysis.polynomials import Polynomials, factors
from vyre_mlir.lowering.analysis.ranges import Facts
from vyre_mlir.lowering.walk import blocks, body, nested, results_of, stage_of


def iterations_are_independent(loop: ir.Operation) -> bool:
    """Whether no iteration of a loop that counts by one depends on another through memory.

    Each buffer that the loop changes must either be accumulated into, or be accessed at a single
    index that is different in every iteration. That may be the index of a byte or a half.
    """
    if unknown_ops(loop):
        return False
    buffers = [words for words in observable_buffers(loop) if not accumulation_kind(words, loop)]
    if not buffers:
        return True
    forms, counter = Polynomials(), body(loop).arguments[0]
    inner = (block for op in nested(loop, *CONTROL_FLOW) for block in blocks(op))
    arguments = [value for block in inner for value in block.arguments]
    changing = dependents([*arguments, *results_of(loop, "vyre.read", *ATOMICS)])
    facts = Facts(stage_of(loop))
    _, most_trips = facts.at(loop).trips(loop)

    def has_a_place_for_each_iteration(words: ir.Value) -> bool:
        accesses = accesses_to(words, loop)
        places, size = [op.operands[INDEX] for op in accesses], 1
        if any(op.name in ATOMICS for op in accesses):
            if not (element := stored_element(accesses, facts)):
                return False
            places, size = [element[0]], element[1]
        index, *others = map(forms, places)
        if any(it != index for it in others):
            return False
        stride, rest = index.weight(counter), index.weights.keys() - {counter}
        # An element whose offset would wrap is out of bounds.
        wraps_onto_itself = (stride & -stride) // size * most_trips > WORD
        is_rest_fixed = all(changing.isdisjoint(factors(term)) for term in rest)
        return stride & -stride >= size and not wraps_onto_itself and is_rest_fixed

    return all(map(has_a_place_for_each_iteration, buffers))
