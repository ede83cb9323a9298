"""Reads the shape and the element of an MLIR type. A lone number counts as a tensor of rank 0."""

import math

from vyre_mlir.dialect.mlir import ir
from vyre_mlir.linalg.code import refuse
from vyre_mlir.linalg.scalars.elements import Element

MAX_WORDS = 2**31 - 1
MAX_RANK = 32


def element_of(type: ir.Type) -> Element:
    return Element.named(str(type.element_type if isinstance(type, ir.RankedTensorType) else type))


def shape_of(type: ir.Type) -> tuple[int, ...]:
    is_tensor = isinstance(type, ir.RankedTensorType)
    if isinstance(type, ir.UnrankedTensorType) or (is_tensor and not type.has_static_shape):
        refuse(f"{type} has a dynamic shape", fix="export the function for inputs of fixed sizes")
    element, shape = element_of(type), tuple(type.shape) if is_tensor else ()
    if is_tensor and type.encoding is not None:
        refuse(f"{type} has an encoding", fix="use a plain, dense tensor")
    most = MAX_WORDS // max(element.storage.min_bytes() // 4, 1)
    if math.prod(filter(None, shape)) > most or len(shape) > MAX_RANK:
        refuse(f"{type} is too large", fix=f"keep to {MAX_RANK} axes and {most:,} elements")
    return shape
