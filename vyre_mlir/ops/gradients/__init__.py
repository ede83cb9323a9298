"""The gradients of the library's operations, each as one more operation."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from vyre_mlir.autodiff import GradientError
from vyre_mlir.ops.dense import working_type
from vyre_mlir.ops.elements import converted
from vyre_mlir.ops.frame import Operation, operation
from vyre_mlir.ops.gradients import arrays, attending, normalization, products
from vyre_mlir.ops.gradients.steps import Gradients
from vyre_mlir.ops.plan import Operand, Plan
from vyre_mlir.runtime.array import Array

Form = tuple[tuple[int, ...], np.dtype[Any]] | None  # An argument's shape and dtype.


class Gradient(NamedTuple):
    """`rule` takes a plan, the result's cotangent, and the operation's arguments and settings."""

    rule: Callable[..., Gradients]
    needs: slice = slice(None)  # The arguments whose data it reads. Others give only their forms.
    constants: tuple[int, ...] = ()  # The arguments that may hold floats, but have no gradient.


GRADIENTS = {
    "assign": Gradient(arrays.of_copy, needs=slice(0)),
    "attention": Gradient(attending.of_attention),
    "bincount": Gradient(arrays.of_bincount, needs=slice(1)),
    "compress": Gradient(arrays.of_compress, needs=slice(1), constants=(0,)),
    "csr_matmul": Gradient(products.of_csr_matmul),
    "cumsum": Gradient(arrays.of_cumsum, needs=slice(0)),
    "dot": Gradient(products.of_dot),
    "layer_norm": Gradient(normalization.of_layer_norm, needs=slice(2)),
    "matmul": Gradient(products.of_matmul),
    "max": Gradient(arrays.of_max),
    "min": Gradient(arrays.of_min),
    "rms_norm": Gradient(normalization.of_rms_norm),
    "softmax": Gradient(normalization.of_softmax),
    "sort": Gradient(arrays.of_sort),
    "sum": Gradient(arrays.of_sum, needs=slice(0)),
}


def differentiable(forward: Operation, positions: Sequence[int]) -> tuple[int, ...]:
    """Those of these arguments with which a result of floats changes."""
    if forward.name not in GRADIENTS:
        raise GradientError(f"`ops.{forward.name}` has no gradient", fix="compute it in a kernel")
    return tuple(at for at in positions if at not in GRADIENTS[forward.name].constants)


def pull_back(
    forward: Operation,
    cotangent: Array,
    saved: Sequence[Array | None],
    forms: tuple[Form, ...],
    positions: Sequence[int],
    settings: dict[str, Any],
) -> dict[int, Array]:
    """The gradients of the arguments at `positions`. Those of halves are in f32."""
    wanted = differentiable(forward, positions)
    found = _gradients(cotangent, *saved, of=forward.name, forms=forms, wanted=wanted, **settings)
    return dict(zip(wanted, found, strict=True))


@operation
def _gradients(
    plan: Plan,
    cotangent: Operand,
    *saved: Operand | None,
    of: str,
    forms: tuple[Form, ...],
    wanted: tuple[int, ...],
    **settings: Any,
) -> tuple[Operand, ...]:
    given = [it or (form and Operand(-1, *form)) for it, form in zip(saved, forms, strict=True)]
    found = GRADIENTS[of].rule(plan, cotangent, *given, **settings)
    arguments = {at: it for at, it in enumerate(given) if it and at in wanted}
    return tuple(
        converted(plan, found[at](), working_type(it.dtype).dtype).reshape(*it.shape)
        for at, it in arguments.items()
    )
