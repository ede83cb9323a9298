"""Leaves bounds checks to the host, which can make them once for a whole launch."""

from functools import reduce

from vyre_mlir.dialect.mlir import ir
from vyre_mlir.dialect.passes import named_pass
from vyre_mlir.lowering import build
from vyre_mlir.lowering.analysis.dataflow import LOOPS, implied_by
from vyre_mlir.lowering.analysis.effects import ACCESSES, MASK, REPORT, is_pure, unknown_ops
from vyre_mlir.lowering.analysis.formulas import Formulas, Site
from vyre_mlir.lowering.editing import rename
from vyre_mlir.lowering.kernel import (
    BY_SHAPE,
    SELDOM_RUN,
    most_groups,
    new_version,
    remark,
    stages,
    version_of,
)
from vyre_mlir.lowering.optimize.checks import Check, compared
from vyre_mlir.lowering.optimize.guards import fold_stage
from vyre_mlir.lowering.walk import (
    before,
    blocks,
    body,
    children,
    known,
    nested,
    producer,
    setting,
    statements,
)

_PASS = "vyre-prove-checks"


class _Prover:
    """Removes from a stage the checks that intervals can decide, and requires them of the host."""

    def __init__(self, stage: ir.Operation) -> None:
        self.formulas = Formulas(stage)
        self._checked = {
            compared(flag)
            for op in nested(stage, REPORT)
            for flag, _ in implied_by(op.operands[MASK], False)
        }

    def _prove(self, check: Check, site: Site) -> bool:
        if not site.is_decidable(check[0]) or (holds := site.holds(*check)) is None:
            return False
        self.formulas.require(self.formulas.term("and", site.reached, holds))
        return True

    def _unproved(self, access: ir.Operation, checks: list[Check], site: Site) -> list[Check]:
        """A predicate, or the guard of a padded load, may well be false, so it is not required."""
        by_shape = [it for it in checks if (op := producer(it[0])) and BY_SHAPE in op.attributes]
        others = [it for it in checks if it not in by_shape]
        left = [
            it
            for it in others
            if not (
                (access.name == REPORT or compared(it[0]) in self._checked)
                and self._prove(it, site)
            )
        ]
        narrowed = site.assuming(left)
        return left + [it for it in by_shape if not self._prove(it, narrowed)]

    def run(self, block: ir.Block, site: Site) -> None:
        for op in children(block):
            if _only_fails(op):
                passes = implied_by(op.operands[0], False)
                if all(site.is_decidable(flag) for flag, _ in passes):
                    for check in passes:
                        self._prove(check, site)
                    with before(op):
                        op.operands[0] = build.constant(False)
                continue
            for region, inner in enumerate(blocks(op)):
                self.run(inner, site.inside(op, region))
            if op.name not in ACCESSES:
                continue
            checks = implied_by(op.operands[MASK], op.name != REPORT)
            left = self._unproved(op, checks, site)
            if len(left) == len(checks):
                continue
            with before(op):
                flags = (flag if truth else build.not_(flag) for flag, truth in left)
                passes = reduce(build.and_, flags, build.constant(True))
                op.operands[MASK] = build.not_(passes) if op.name == REPORT else passes
                if op.name == REPORT:
                    _fold_selects(
                        op, {f: build.constant(t) for f, t in checks if (f, t) not in left}
                    )


def _only_fails(op: ir.Operation) -> bool:
    """Whether an op is a branch that does nothing but fault, as an assertion is."""
    if op.name != "scf.if" or len(blocks(op)) > 1:
        return False
    effects = [each for each in statements(body(op)) if not is_pure(each)]
    return len(effects) == 1 and effects[0].name == REPORT and known(effects[0].operands[MASK]) == 1


def _fold_selects(report: ir.Operation, proved: dict[ir.Value, ir.Value]) -> None:
    """The code after a check may pick a stand-in where it fails, as for a division by zero."""
    ops = children(report.block)
    for op in ops[ops.index(report) :]:
        for select in nested(op, "arith.select"):
            rename(select, proved)


def _is_worth_a_version(stage: ir.Operation) -> bool:
    """Straight code on one axis needs none, since one test for each tile costs next to nothing."""
    has_axes = any(most_groups(stage, axis) > 1 for axis in (1, 2)) and any(
        setting(op, "axis") for op in nested(stage, "vyre.group")
    )
    return has_axes or bool(nested(stage, *LOOPS, "arith.divui"))


@named_pass(_PASS)
def prove_checks(module: ir.Operation) -> None:
    """Makes a version of a stage without the bounds checks that the host can make ahead.

        report if k >= len(x)    =>    version 1, if n - 1 < len(x):  sum += x[k]
        sum += x[k]                    version 2:  the original stage

    The host bounds each index by interval arithmetic, over all threads and iterations and under
    the conditions around it. If that leaves any doubt, the original stage runs and reports its
    own faults. An index that depends on loaded data is still checked on the device.
    """
    for stage in stages(module):
        is_candidate = nested(stage, REPORT) and _is_worth_a_version(stage)
        if not is_candidate or unknown_ops(stage) or version_of(stage).terms:
            continue
        name = setting(stage, "sym_name")
        unchecked = new_version(stage, f"{name}_unchecked")
        prover = _Prover(unchecked)
        prover.run(body(unchecked), Site(prover.formulas))
        if not prover.formulas.requires:
            unchecked.erase()
            continue
        prover.formulas.store()
        fold_stage(unchecked)
        stage.attributes[SELDOM_RUN] = ir.UnitAttr.get()
        total, left = (len(nested(each, REPORT)) for each in (stage, unchecked))
        remark(stage, _PASS, f"the host makes {total - left} of {total} checks before a launch")
