"""Works out the types that a call gives to a generic kernel's type variables."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np

from vyre_mlir.errors import InputError
from vyre_mlir.frontend.signature import KernelSignature
from vyre_mlir.frontend.types import ELEMENT_FIX, ELEMENTS, Scalar, scalar_type

# The dtype of each argument in `KernelSignature.deciding`, by position.
Dtypes = Mapping[int, np.dtype[Any]]


def type_arguments(signature: KernelSignature, dtypes: Dtypes) -> dict[TypeVar | str, Scalar]:
    """The type of each variable. An array that names no variable has its own name as one."""
    found: dict[TypeVar | str, Scalar] = {}
    first: dict[TypeVar | str, int] = {}
    for at, dtype in dtypes.items():
        variable, name = signature.variables[at], signature.names[at]
        element = scalar_type(dtype)
        if element is None or element not in ELEMENTS:
            raise signature.error(f"`{name}` is {dtype}, which a kernel cannot take", ELEMENT_FIX)
        earlier = first.setdefault(variable, at)
        if found.setdefault(variable, element) != element:
            raise signature.error(
                f"`{signature.names[earlier]}` makes `{_name(variable)}` {dtypes[earlier]}, but "
                f"`{name}` makes it {dtype}",
                f"convert one, as with `.astype('{dtypes[earlier]}')`, or give each its own type "
                "variable",
            )
        allowed = [scalar_type(each) for each in getattr(variable, "__constraints__", ())]
        if allowed and element not in allowed:
            raise signature.error(
                f"`{name}` is {dtype}, but `{_name(variable)}` must be one of {allowed}",
                "convert it, or add its type to the `TypeVar`",
            )
    return found


def default_dtypes(signature: KernelSignature) -> Dtypes:
    """The dtypes that `specialize` has given, for a program that is asked for without a call."""
    dtypes = {}
    for at in signature.deciding:
        name = _name(signature.variables[at])
        spelling = signature.default_type(name)
        if (element := scalar_type(spelling)) is None:
            raise InputError(f"`{name}` is {spelling!r}, which is no number type", fix=ELEMENT_FIX)
        dtypes[at] = element.dtype
    return dtypes


def _name(variable: TypeVar | str) -> str:
    return getattr(variable, "__name__", str(variable))
