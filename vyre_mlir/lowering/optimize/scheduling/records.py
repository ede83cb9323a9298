"""Guesses the length of a short last axis that the code indexes only by constants.

In `pixels[i, 0]` to `pixels[i, 3]`, a row is very likely a *record* of exactly four fields. With
that length as a constant, its accesses can be merged.
"""

from collections import defaultdict

from vyre_mlir.dialect.mlir import ir
from vyre_mlir.lowering import build
from vyre_mlir.lowering.analysis.effects import ACCESSES, INDEX, LOADS, REPORT, WORDS
from vyre_mlir.lowering.analysis.formulas import Formulas, Site
from vyre_mlir.lowering.analysis.polynomials import Polynomials, factors
from vyre_mlir.lowering.optimize.scheduling.alignment import element_index
from vyre_mlir.lowering.optimize.scheduling.schedule import QUAD
from vyre_mlir.lowering.walk import before, definition, nested

_MOST_FIELDS = 16


def record_lengths(stage: ir.Operation) -> dict[ir.Value, int]:
    """The likely value of each size of the launch that is the length of a record."""
    forms, site = Polynomials(), Site(Formulas(stage), over_threads=False)
    indices = defaultdict(list)
    for op in nested(stage, *ACCESSES):
        if op.name != REPORT:
            index, per_quad = element_index(op.operands[INDEX])
            indices[op.operands[WORDS], per_quad > QUAD and op.name in LOADS].append(forms(index))
    lengths, narrow = {}, []
    for (_, is_narrow_input), found in indices.items():
        terms = [(factors(term), weight) for form in found for term, weight in form.weights.items()]
        if not any(site.of(it) is None for values, _ in terms for it in values):
            continue
        size = min(abs(weight) for _, weight in terms)  # Halves are addressed by their bytes.
        fields = {form.offset / size for form in found}
        common = [it for it in terms[0][0] if all(it in values for values, _ in terms)]
        sizes = [it for it in common if site.of(it) is not None]
        if (
            len(sizes) == 1
            and 1 < len(fields) <= _MOST_FIELDS
            and fields == set(range(len(fields)))
        ):
            lengths[sizes[0]] = len(fields)
            narrow += sizes * is_narrow_input
    # Images that are read together have the same channels, even if the code skips one's last.
    return lengths | dict.fromkeys(narrow, max(map(lengths.__getitem__, narrow), default=0))


def assume_records(stage: ir.Operation) -> None:
    """Make a stage a version for launches in which its records have their likely lengths."""
    formulas, lengths = Formulas(stage), record_lengths(stage)
    site = Site(formulas, over_threads=False)
    for size, length in lengths.items():
        formula = site.of(size)
        assert formula is not None
        formulas.require(formulas.by("equal", formula, length))
    for size, length in lengths.items():
        with before(definition(size)):
            size.replace_all_uses_with(build.constant(length))
    formulas.store()
