"""The op of kernel IR with which a thread fails the run."""

from collections.abc import Sequence

from vyre_mlir.dialect.base import Op, Writes
from vyre_mlir.dialect.kernel_ops import Access, Operand, Word


class Report(Access, name="report", traits=[Writes]):
    """Records fault number `index` and its `values` in a status buffer, unless it has one already.

    The run fails if any report's mask is true, and any such report may be the one recorded. No
    thread can observe a report, so it may be repeated, and may move past any other access. Passes
    keep a thread's reports in order, because a later fault is often a result of the first.
    """

    values: Sequence[Operand[Word]]

    def check_rules(self) -> None:
        Op.check_rules(self)  # There is no moved `value` for `Access` to check.
