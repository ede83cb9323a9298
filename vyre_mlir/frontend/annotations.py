"""Reads the annotations of kernels and helpers."""

from typing import Any

from vyre_mlir.errors import VyreError
from vyre_mlir.frontend.source import Source


def annotation_of(source: Source, name: str) -> Any:
    """The annotation of a parameter or of "return". It is None if evaluating it fails."""
    annotation = source.function.__annotations__.get(name)
    if not isinstance(annotation, str):
        return annotation
    outer = {name: cell.cell_contents for name, cell in source.cells().items()}
    try:
        return eval(annotation, source.function.__globals__, outer)
    except VyreError:
        raise
    except Exception:
        return None
