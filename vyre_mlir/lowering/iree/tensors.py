"""Builds ops of IREE's `flow` dialect on flat tensors. Sizes are `i64` values."""

from collections.abc import Sequence
from typing import NamedTuple

from vyre_mlir.artifact.plan import ALIGNMENT
from vyre_mlir.dialect.mlir import ir
from vyre_mlir.lowering import build
from vyre_mlir.lowering.requirements import wide


class Tensor(NamedTuple):
    """A tensor of one axis. `flow` ops need its length beside it, unless its type has that."""

    value: ir.Value
    length: ir.Value

    @property
    def dims(self) -> list[ir.Value]:
        return _dims(self.value.type, self.length)


def tensor_type(element: str, length: int | None = None) -> ir.Type:
    return ir.Type.parse(f"tensor<{'?' if length is None else length}x{element}>")


def as_index(number: ir.Value | int) -> ir.Value:
    return build.convert("index_cast", wide(number), ir.IndexType.get())


def _dims(type: ir.Type, length: ir.Value) -> list[ir.Value]:
    return [] if type.has_static_shape else [as_index(length)]


def _op(
    name: str, groups: Sequence[Sequence[ir.Value]], results: Sequence[ir.Type], **settings: object
) -> ir.Operation:
    settings["operandSegmentSizes"] = ir.DenseI32ArrayAttr.get(list(map(len, groups)))
    return build.create(f"flow.{name}", [it for group in groups for it in group], results, settings)


def argument(value: ir.Value) -> Tensor:
    length = build.emit("tensor.dim", ir.IndexType.get(), value, as_index(0))
    return Tensor(value, build.convert("index_cast", length, build.int_type(64)))


def reinterpret(source: Tensor, type: ir.Type, length: ir.Value) -> Tensor:
    groups = [[source.value], source.dims, _dims(type, length)]
    return Tensor(_op("tensor.bitcast", groups, [type]).result, length)


def zeros(size: ir.Value) -> Tensor:
    """A binding of at least `size` bytes, padded as a stage needs it."""
    length = build.mul(build.max_(build.div_up(size, ALIGNMENT), 1), ALIGNMENT)
    zero = build.constant(0, build.int_type(8))
    return Tensor(
        build.emit("flow.tensor.splat", tensor_type("i8"), zero, as_index(length)), length
    )


def padded(data: Tensor, spare: int = 0) -> Tensor:
    """A binding with the same bytes and `spare` more. IREE copies only if the length changes."""
    target = zeros(build.add(data.length, spare))
    groups = [[target.value], target.dims, [as_index(0)], [data.value], data.dims]
    return target._replace(value=_op("tensor.update", groups, [target.value.type]).result)


def part(source: Tensor, start: ir.Value, length: ir.Value) -> Tensor:
    count = [as_index(length)]
    groups = [[source.value], source.dims, [as_index(start)], count, count]
    return Tensor(_op("tensor.slice", groups, [source.value.type]).result, length)


def _words(binding: Tensor) -> Tensor:
    return reinterpret(binding, tensor_type("i32"), build.div(binding.length, 4))


def load_word(binding: Tensor, position: int) -> ir.Value:
    """A word of a binding, on the host. This waits for whatever writes the binding."""
    words = _words(binding)
    groups = [[words.value], words.dims, [as_index(position)]]
    return _op("tensor.load", groups, [build.int_type()]).result


def from_words(values: Sequence[ir.Value]) -> Tensor:
    binding = zeros(wide(4 * len(values)))
    words = _words(binding)
    for position, value in enumerate(values):
        groups = [[value], [words.value], words.dims, [as_index(position)]]
        words = words._replace(value=_op("tensor.store", groups, [words.value.type]).result)
    return reinterpret(words, binding.value.type, binding.length)


def dispatch(
    entry: ir.Attribute,
    workgroups: Sequence[ir.Value],
    constants: Sequence[ir.Value],
    bindings: Sequence[Tensor],
    written: Sequence[int],
) -> list[ir.Value]:
    """Run an entry point, and give the new values of the bindings at the places `written`."""
    groups = [
        list(map(as_index, workgroups)),
        [*constants, *(it.value for it in bindings)],
        [dim for it in bindings for dim in it.dims],
        [dim for place in written for dim in bindings[place].dims],
    ]
    tied = [ir.IntegerAttr.get(ir.IndexType.get(), len(constants) + place) for place in written]
    types = [bindings[place].value.type for place in written]
    return list(_op("dispatch", groups, types, entry_points=[entry], tied_operands=tied).results)
