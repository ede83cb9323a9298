"""`softmax`, `layer_norm` and `rms_norm`, each as a thread for each row."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

import vyre_mlir as vy
from vyre_mlir import lang as vl
from vyre_mlir.ops.checks import ShapeError, checked_axis
from vyre_mlir.ops.dense import float_dtype, real_number, working_type
from vyre_mlir.ops.frame import AnyArray, operation
from vyre_mlir.ops.plan import Operand, Plan
from vyre_mlir.runtime.device import DeviceLike

Real = TypeVar("Real", vl.f32, vl.f64)
Line = tuple[int, ...]  # The indices of a row or a column. Its elements lie along the second axis.


def softmax(
    x: AnyArray, axis: int | None = -1, *, out: AnyArray = None, device: DeviceLike | None = None
) -> Any:
    """`exp(x) / sum(exp(x))` along an axis, or over all elements if that is None."""
    return softmax_(x, axis=axis, out=out, device=device)


def layer_norm(
    x: AnyArray,
    weight: AnyArray = None,
    bias: AnyArray = None,
    eps: float = 1e-5,
    *,
    out: AnyArray = None,
    device: DeviceLike | None = None,
) -> Any:
    """`(x - mean(x)) / sqrt(var(x) + eps) * weight + bias`.

    The means are over the last axis, or over as many of the last axes as `weight` or `bias` has.
    """
    return _layer_norm(x, weight, bias, eps=eps, out=out, device=device)


def rms_norm(
    x: AnyArray,
    weight: AnyArray = None,
    eps: float | None = None,
    *,
    out: AnyArray = None,
    device: DeviceLike | None = None,
) -> Any:
    """`x / sqrt(mean(x * x) + eps) * weight`, over the same axes as in `layer_norm`.

    The default `eps` is the machine epsilon of f32, or of f64 for a result of that type.
    """
    return _rms_norm(x, weight, eps=eps, out=out, device=device)


@operation
def softmax_(plan: Plan, x: Operand, *, axis: int | None) -> Operand:
    result = plan.empty(x.shape, float_dtype(x.dtype))
    lines = x.reshape(1, x.size, 1) if axis is None else x.around(checked_axis(axis, x.ndim))
    outer, length, inner = lines.shape
    kernel, shape = (
        (_softmax_rows, (outer, length)) if inner == 1 else (_softmax_columns, lines.shape)
    )
    if x.size:
        real = working_type(result.dtype)
        plan.launch(kernel, x.reshape(*shape), result.reshape(*shape), real, threads=outer * inner)
    return result


@operation
def _layer_norm(
    plan: Plan, x: Operand, weight: Operand | None, bias: Operand | None, *, eps: float
) -> Operand:
    return _normalized(plan, x, weight, bias, eps, is_centred=True)


@operation
def _rms_norm(plan: Plan, x: Operand, weight: Operand | None, *, eps: float | None) -> Operand:
    if eps is None:
        eps = float(np.finfo(working_type(float_dtype(x.dtype)).dtype).eps)
    return _normalized(plan, x, weight, None, eps, is_centred=False)


def _normalized(
    plan: Plan,
    x: Operand,
    weight: Operand | None,
    bias: Operand | None,
    eps: float,
    *,
    is_centred: bool,
) -> Operand:
    if not x.ndim:
        raise ShapeError("`x` has no axes", fix="give an array of rows")
    given = {name: it for name, it in {"weight": weight, "bias": bias}.items() if it is not None}
    row = x.shape[-max([1, *(it.ndim for it in given.values())]) :]
    for name, it in given.items():
        if it.shape != row:
            raise ShapeError(
                f"`{name}` has the shape {it.shape}, and `x` has {x.shape}",
                fix=f"give it the shape of the last axes of `x`, such as {row}",
            )
    result = plan.empty(x.shape, float_dtype(x.dtype))
    offset = working_type(result.dtype).dtype.type(real_number("eps", eps))
    if x.size:
        rows = x.size // math.prod(row), math.prod(row)
        plan.launch(
            _normalize_rows,
            x.reshape(*rows),
            *((it or plan.empty(0, result.dtype)).ravel() for it in (weight, bias)),
            offset,
            result.reshape(*rows),
            is_centred=is_centred,
            has_weight=weight is not None,
            has_bias=bias is not None,
        )
    return result


def _at(line: Line, k: int) -> tuple[int, ...]:
    return (line[0], k, line[1]) if len(line) > 1 else (line[0], k)


def _sum(term: Callable[..., Any], x: Any, line: Line, origin: Any, bound: Any, real: Any) -> Any:
    """The sum of `term(element, origin)` along a line. No term may be far above 4 times `bound`.

    An f32 is added as a whole number of tiny units. That sum is exact, so it has the same bits
    however the optimiser divides it among threads. An f64 has too many digits, and goes in order.
    """
    count = x.shape[1]
    if real is vl.f64:
        total = vl.f64(0)
        for k in range(count):
            total += term(real(x[_at(line, k)]), origin)
        return total
    unit = min(bound, vl.f32(2.0**126))  # The inverse of a larger number would be flushed.
    inverse, steps = 1 / unit, vl.exp2(vl.f32(26 + vl.clz(count)))  # The total stays below 2⁶³.
    whole = vl.i64(0)
    for k in range(count):
        whole += vl.i64(term(real(x[_at(line, k)]), origin) * inverse * steps)
    return vl.f32(whole) / steps * unit if vl.isfinite(bound) else bound


def _farthest(x: Any, line: Line, origin: Any) -> Any:
    """The largest distance of an element from `origin`. The bits of a NaN are larger than any."""
    bits = vl.u32(0)
    for k in range(x.shape[1]):
        bits = max(bits, vl.bitcast(vl.f32(x[_at(line, k)] - origin), vl.u32) & 0x7FFF_FFFF)
    return vl.bitcast(bits, vl.f32)


def _power(element: Any, top: Any) -> Any:
    return vl.exp(element - top)


def _distance(element: Any, origin: tuple[Any, ...]) -> Any:
    """The origin is the sum of its parts, which together have more digits than one number."""
    for part in origin:
        element -= part
    return element


def _square(element: Any, origin: tuple[Any, ...]) -> Any:
    return np.square(_distance(element, origin))


def _softmax_line(x: Any, out: Any, line: Line, real: Any) -> None:
    top, nans = real(-math.inf), 0
    for k in range(x.shape[1]):
        element = real(x[_at(line, k)])
        top, nans = max(top, element), nans + int(vl.isnan(element))
    total = _sum(_power, x, line, top, real(1), real)
    inverse = real(math.nan) if nans or vl.isinf(top) else 1 / total
    for k in range(x.shape[1]):
        out[_at(line, k)] = _power(real(x[_at(line, k)]), top) * inverse


@vy.kernel
def _softmax_rows(x: vl.Array[Any, 2], out: vl.Array[Any, 2], real: vl.Const) -> None:
    _softmax_line(x, out, (vl.global_id(),), real)


@vy.kernel
def _softmax_columns(x: vl.Array[Any, 3], out: vl.Array[Any, 3], real: vl.Const) -> None:
    _softmax_line(x, out, divmod(vl.global_id(), x.shape[2]), real)


@vy.kernel
def _normalize_rows(
    x: vl.Array[Any, 2],
    weight: vl.Array,
    bias: vl.Array,
    eps: Real,
    out: vl.Array[Any, 2],
    is_centred: vl.Const[bool],
    has_weight: vl.Const[bool],
    has_bias: vl.Const[bool],
) -> None:
    row, count = vl.global_id(), x.shape[1]
    # Distances from one of its elements stay accurate in a row that lies far from zero.
    first = Real(x[row, 0] if is_centred else 0)
    spread = _farthest(x, (row,), first)
    mean = (first, _sum(_distance, x, (row,), (first,), spread, Real) / count) if is_centred else ()
    variance = _sum(_square, x, (row,), mean, spread * spread, Real) / count
    scale = 1 / vl.sqrt(variance + eps)
    for k in range(count):
        value = _distance(Real(x[row, k]), mean) * scale
        if has_weight:
            value *= Real(weight[k])
        if has_bias:
            value += Real(bias[k])
        out[row, k] = value
