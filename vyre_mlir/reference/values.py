"""Run-time values, and the conversions between their kinds.

A value is a one-dimensional array with an entry for each active invocation, or with a single entry
that they all share. Its dtype is its kind. Raw bytes are NumPy's `void`, and a float that no
operator has rounded yet is `float64`. A double is therefore a record that holds one `float64`. In
the rare case that invocations hold different kinds, the array holds objects: a one-entry value for
each invocation.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from vyre_mlir.errors import CompileError, KernelFault
from vyre_mlir.ir import U32_MAX, TypeKind
from vyre_mlir.ir.native import DOUBLE_NAN

Value: TypeAlias = NDArray[Any]
Dtype: TypeAlias = np.dtype[Any]
Function = TypeVar("Function", bound=Callable[..., Value])

U32, I32, U64, BOOL, F32, F64, MIXED = map(np.dtype[Any], ("u4", "i4", "u8", "?", "f4", "f8", "O"))
I64, DOUBLE = NATIVE = np.dtype[Any]("i8"), np.dtype[Any]([("double", "f8")])
INTEGERS = (U32, I32, U64, I64)

_LEAST_NORMAL = np.float32(2.0**-126)
_NAN = np.uint32(0x7FC0_0000).view(F32)
_NAMES = {U32: "u32", I32: "i32", U64: "u64", BOOL: "bool", F32: "f32", F64: "f64"}
_NAMES |= {I64: "i64", DOUBLE: "double"}
_DOUBLE_NAN = np.uint64(DOUBLE_NAN).view(F64)


def kind_name(value: Value) -> str:
    return _NAMES.get(value.dtype, f"{value.itemsize} raw bytes")


def is_raw(value: Value) -> bool:
    return value.dtype.kind == "V" and value.dtype.names is None


def is_float(value: Value) -> bool:
    return value.dtype.kind == "f"


def double(number: Value) -> Value:
    """The nearest double, with every NaN replaced by the canonical one."""
    return np.where(np.isnan(number), _DOUBLE_NAN, number.astype(F64, copy=False)).view(DOUBLE)


def number_of(value: Value) -> Value:
    """The value in a dtype that NumPy can compute with."""
    return value.view(F64) if value.dtype == DOUBLE else value


def require_vyre_kind(value: Value, role: str) -> None:
    if value.dtype in NATIVE:
        raise CompileError(
            f"the {role} has the kind {kind_name(value)}", fix="give it to a Convert first"
        )


def pick(value: Value, selector: Value) -> Value:
    """The entries of the selected invocations. A shared entry stays shared."""
    return value if len(value) == 1 else value[selector]


def spread(value: Value, count: int) -> Value:
    """The value with a separate entry for each of `count` invocations."""
    return value if len(value) == count else value.repeat(count)


def mixed(entries: Sequence[Value] | Value) -> Value:
    """A value whose entries may each have a different kind."""
    return np.fromiter(entries, MIXED, len(entries))


def common_kind(first: Value, second: Value) -> tuple[Value, Value]:
    """Both values in one dtype, so that entries of either can be put into one array."""
    if first.dtype == second.dtype:
        return first, second
    first, second = (v if v.dtype == MIXED else mixed(v[:, None]) for v in (first, second))
    return first, second


def per_invocation(function: Function) -> Function:
    """Let a function take values of mixed kinds, by calling it for one invocation at a time."""

    @functools.wraps(function)
    def call(*arguments: Any) -> Value:
        for argument in arguments:
            if type(argument) is np.ndarray and argument.dtype.hasobject:
                break
        else:
            return function(*arguments)
        count = max(len(each) for each in arguments if type(each) is np.ndarray)
        results = [function(*(_entry(each, i) for each in arguments)) for i in range(count)]
        if len({result.dtype for result in results}) > 1:
            return mixed(results)
        return np.concatenate(results)

    return cast(Function, call)


def _entry(argument: Any, invocation: int) -> Any:
    if type(argument) is not np.ndarray:
        return argument
    invocation %= len(argument)
    return (
        argument[invocation] if argument.dtype == MIXED else argument[invocation : invocation + 1]
    )


def flush(value: Value) -> Value:
    """Round to binary32, replace every NaN by the canonical one, and flush subnormals to zero."""
    value = value.astype(F32, copy=False)
    normal = np.abs(value) >= _LEAST_NORMAL
    if np.count_nonzero(normal) == len(normal):
        return value
    return np.where(normal, value, np.where(np.isnan(value), _NAN, value * np.float32(0)))


def to_half(half: TypeKind, value: Value) -> Value:
    """The bits of the nearest F16 or BF16 to a flushed float; a tie goes to the even one."""
    if half is TypeKind.F16:
        return value.astype(np.float16).view(np.uint16)
    bits = value.view(U32)
    return np.asarray((bits + 0x7FFF + (bits >> 16 & 1)) >> 16, np.uint16)


def from_half(half: TypeKind, bits: Value) -> Value:
    if half is TypeKind.F16:
        return flush(bits.view(np.float16))
    return flush((bits.astype(U32) << 16).view(F32))


def bytes_of(value: Value) -> Value:
    """The bytes of a value that is not mixed, with a row for each entry."""
    if value.itemsize == 0:
        return np.zeros((len(value), 0), np.uint8)
    if value.dtype in (BOOL, F32):
        value = value.astype(U32 if value.dtype == BOOL else F64)
    return np.ascontiguousarray(value).view(np.uint8).reshape(len(value), -1)


def raw(data: Value) -> Value:
    """One Raw entry that holds the bytes `data`."""
    return data.view(f"V{len(data)}") if len(data) else np.zeros(1, "V0")


@per_invocation
def resized(value: Value, kind: Dtype) -> Value:
    """The value's bytes, cut or padded with zeros, read as `kind`."""
    if value.dtype == kind:
        return value
    leading = bytes_of(value)[:, : kind.itemsize]
    result = np.zeros((len(value), kind.itemsize), np.uint8)
    result[:, : leading.shape[1]] = leading
    return result.view(kind).ravel()


@per_invocation
def truth(value: Value) -> Value:
    """The value as a condition."""
    if value.dtype == BOOL:
        return value
    require_vyre_kind(value, "condition")
    if is_raw(value):
        return np.ones(1, BOOL) if value.itemsize > 4 else resized(value, U32).astype(BOOL)
    return value.astype(BOOL, copy=False)


@per_invocation
def word(value: Value, role: str) -> Value:
    """Convert to a U32, or fault. `role` names the value in the message, such as "index"."""
    if value.dtype == U32:
        return value
    require_vyre_kind(value, role)
    if is_raw(value):
        if value.itemsize > 4:
            raise KernelFault(
                f"the {role} has {kind_name(value)}, more than a word holds",
                fix="use a value of at most 4 bytes",
            )
        return resized(value, U32)
    number = value.astype(F64)
    fits = (number >= 0) & (number <= U32_MAX)
    if not fits.all():
        raise KernelFault(
            f"the {role} is {value[~fits][0]}, outside the range of u32",
            fix="clamp the value, or guard the statement with a range check",
        )
    return value.astype(U32)
