"""Operations on whole arrays, with NumPy's names and meanings: see docs/library.md."""

from vyre_mlir.ops.functions import (
    argmax,
    argmin,
    argsort,
    bincount,
    compress,
    cumsum,
    max,
    min,
    nonzero,
    searchsorted,
    sort,
    sum,
)

__all__ = [
    "argmax",
    "argmin",
    "argsort",
    "bincount",
    "compress",
    "cumsum",
    "max",
    "min",
    "nonzero",
    "searchsorted",
    "sort",
    "sum",
]
