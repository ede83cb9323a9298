"""Where the named points of `artifact/options.py` lie among the passes of a target's pipeline."""

from vyre_mlir.artifact.options import POINTS, Point
from vyre_mlir.errors import InputError
from vyre_mlir.lowering import pipeline


def passes_before(point: str, kind: str, *, optimize: bool) -> int:
    """How many passes of `pipeline.pipeline` run before a point."""
    total = len(pipeline.pipeline(kind, optimize=optimize))
    positions: dict[Point, int] = {
        "dialect": pipeline.TO_KERNELS.index("vyre-inline") + 1,
        "kernel": len(pipeline.TO_KERNELS),
        "optimized": total - len(pipeline.TO_TARGET[kind]),
        "lowered": total - 1,  # The last pass only wraps the kernel for IREE.
    }
    for name, position in positions.items():
        if name == point:
            return position
    raise InputError(f"the pipeline has no point {point!r}", fix=f"name one of {', '.join(POINTS)}")
