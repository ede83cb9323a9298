"""Builds kernel IR at the current insertion point and location.

A Python number stands for a constant of the other operand's type, or else for an `i32`, `f32` or
`i1`. Integer operators are unsigned unless their name ends in `_signed`.
"""

import struct
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from vyre_mlir.dialect.kernel_ops import FLOAT_KINDS, WideWords, Words
from vyre_mlir.dialect.mlir import ir
from vyre_mlir.dialect.predicates import FLOAT_PREDICATES, INTEGER_PREDICATES

Term: TypeAlias = ir.Value | int | float
Body = Callable[..., Sequence[Term] | None]


def int_type(width: int = 32) -> ir.Type:
    return ir.IntegerType.get_signless(width)


def float_type(width: int = 32) -> ir.Type:
    return ir.F64Type.get() if width == 64 else ir.F32Type.get()


def bit_width(value: ir.Value) -> int:
    """The bits of a scalar, of each element of a vector, or of each word of a buffer."""
    type = getattr(value.type, "element_type", value.type)
    return 64 if isinstance(type, WideWords) else int(getattr(type, "width", 32))


def is_wide(value: ir.Value) -> bool:
    return bit_width(value) == 64


def word_type(words: ir.Value) -> ir.Type:
    return int_type(bit_width(words))


def attribute(value: object) -> ir.Attribute:
    """The attribute for a Python value."""
    match value:
        case bool():
            return ir.BoolAttr.get(value)
        case int():
            return ir.IntegerAttr.get(int_type(64), value)
        case str():
            return ir.StringAttr.get(str(value))
        case list() | tuple():
            return ir.ArrayAttr.get([attribute(item) for item in value])
        case dict():
            return ir.DictAttr.get({key: attribute(item) for key, item in value.items()})
    return value


def create(
    name: str,
    operands: Sequence[ir.Value] = (),
    results: Sequence[ir.Type] = (),
    attributes: Mapping[str, object] | None = None,
    regions: int = 0,
) -> ir.Operation:
    named = {key: attribute(value) for key, value in attributes.items()} if attributes else None
    return ir.Operation.create(name, results, operands, named, regions=regions).operation


def emit(name: str, result: ir.Type, /, *operands: ir.Value, **attributes: object) -> ir.Value:
    """Build an op with one result, and return that result."""
    return create(name, operands, [result], attributes).result


def intrinsic(name: str, *operands: ir.Value, result: ir.Type | None = None) -> ir.Operation:
    """Calls an LLVM intrinsic by name, since the bindings and IREE disagree on some wrappers."""
    attributes = {
        "intrin": f"llvm.{name}",
        "op_bundle_sizes": ir.DenseI32ArrayAttr.get([]),
        "operandSegmentSizes": ir.DenseI32ArrayAttr.get([len(operands), 0]),
    }
    return create("llvm.call_intrinsic", operands, [result] if result else [], attributes)


def constant(number: int | float, type: ir.Type | None = None) -> ir.Value:
    if type is None:
        is_float = isinstance(number, float)
        type = float_type() if is_float else int_type(1 if isinstance(number, bool) else 32)
    element = type.element_type if isinstance(type, ir.VectorType) else type
    if isinstance(element, ir.FloatType):
        value = ir.FloatAttr.get(element, float(number))
    else:
        width = 64 if isinstance(element, ir.IndexType) else element.width
        half = 1 << (width - 1)
        value = ir.IntegerAttr.get(element, (int(number) + half) % (2 * half) - half)
    if element != type:
        value = ir.DenseElementsAttr.get_splat(type, value)
    return emit("arith.constant", type, value=value)


def float_from_bits(bits: int) -> ir.Value:
    return constant(struct.unpack("<f", struct.pack("<I", bits))[0])


def value(term: Term, type: ir.Type | None = None) -> ir.Value:
    return constant(term, type) if isinstance(term, int | float) else term


def alike(*terms: Term) -> list[ir.Value]:
    """The terms as values, with each Python number taking the type of the first IR value."""
    type = next((term.type for term in terms if not isinstance(term, int | float)), None)
    return [value(term, type) for term in terms]


def shaped_like(model: ir.Value, element: ir.Type) -> ir.Type:
    """`element`, or a vector of it if `model` is a vector."""
    type = model.type
    return ir.VectorType.get(type.shape, element) if isinstance(type, ir.VectorType) else element


def elementwise(name: str) -> Callable[..., ir.Value]:
    """The builder of an op whose operands and result have one type."""

    def build(*terms: Term) -> ir.Value:
        operands = alike(*terms)
        return emit(name, operands[0].type, *operands)

    return build


add, sub, mul = (elementwise(f"arith.{name}i") for name in ("add", "sub", "mul"))
and_, or_, xor = (elementwise(f"arith.{name}i") for name in ("and", "or", "xor"))
div, rem, min_, max_ = (elementwise(f"arith.{name}ui") for name in ("div", "rem", "min", "max"))
min_signed, max_signed = map(elementwise, ("arith.minsi", "arith.maxsi"))
shl, shr, shr_signed = (elementwise(f"arith.{name}") for name in ("shli", "shrui", "shrsi"))
fadd, fsub, fmul, fdiv = (elementwise(f"arith.{name}f") for name in ("add", "sub", "mul", "div"))
fneg, fabs, fma = map(elementwise, ("arith.negf", "math.absf", "math.fma"))


def div_up(count: ir.Value, divisor: int) -> ir.Value:
    """The quotient rounded up. Adding `divisor - 1` first, as is usual, could wrap."""
    return add(div(count, divisor), min_(rem(count, divisor), 1))


def compare(predicate: str, left: Term, right: Term) -> ir.Value:
    a, b = alike(left, right)
    number = INTEGER_PREDICATES.index(predicate)
    return emit("arith.cmpi", shaped_like(a, int_type(1)), a, b, predicate=number)


def compare_floats(predicate: str, left: Term, right: Term) -> ir.Value:
    a, b = alike(left, right)
    number = FLOAT_PREDICATES.index(predicate)
    return emit("arith.cmpf", shaped_like(a, int_type(1)), a, b, predicate=number)


def less(left: Term, right: Term) -> ir.Value:
    return compare("ult", left, right)


def equal(left: Term, right: Term) -> ir.Value:
    return compare("eq", left, right)


def not_(operand: ir.Value) -> ir.Value:
    return xor(operand, -1)


def select(condition: ir.Value, chosen: Term, other: Term) -> ir.Value:
    a, b = alike(chosen, other)
    return emit("arith.select", a.type, condition, a, b)


def convert(name: str, operand: ir.Value, element: ir.Type) -> ir.Value:
    """An `arith` cast, such as `extui` or `sitofp`."""
    return emit(f"arith.{name}", shaped_like(operand, element), operand)


def resize(integer: ir.Value, width: int) -> ir.Value:
    """An integer, zero-extended or truncated to `width` bits."""
    if integer.type.width == width:
        return integer
    return convert("extui" if integer.type.width < width else "trunci", integer, int_type(width))


def as_index(integer: ir.Value) -> ir.Value:
    return convert("index_castui", integer, ir.IndexType.get())


def from_index(index: ir.Value, width: int = 32) -> ir.Value:
    return convert("index_castui", index, int_type(width))


def as_bits(operand: ir.Value) -> ir.Value:
    return convert("bitcast", operand, int_type(bit_width(operand)))


def as_float(operand: ir.Value) -> ir.Value:
    return convert("bitcast", operand, float_type(bit_width(operand)))


def vector(items: Sequence[ir.Value]) -> ir.Value:
    return emit("vector.from_elements", ir.VectorType.get([len(items)], items[0].type), *items)


def element(items: ir.Value, position: int) -> ir.Value:
    at = ir.DenseI64ArrayAttr.get([position])
    return emit("vector.extract", items.type.element_type, items, static_position=at)


def _fill(
    region: ir.Region, types: Sequence[ir.Type], body: Body, last: str = "scf.yield"
) -> list[ir.Value]:
    block = region.blocks.append(*types)
    with ir.InsertionPoint(block):
        yielded = [value(term) for term in body(*block.arguments) or ()]
        create(last, yielded)
    return yielded


def function(name: str, arguments: Sequence[ir.Type], body: Body) -> ir.Operation:
    """`func.func`. `body` takes its arguments, builds it and returns its results."""
    op = create("func.func", attributes={"sym_name": name}, regions=1)
    results = _fill(op.regions[0], arguments, body, "func.return")
    signature = ir.FunctionType.get(arguments, [result.type for result in results])
    op.attributes["function_type"] = ir.TypeAttr.get(signature)
    return op


def branch(
    condition: ir.Value, then: Body, otherwise: Body | None = None, types: Sequence[ir.Type] = ()
) -> list[ir.Value]:
    """`scf.if`. Each arm is a function that builds it and returns what it yields."""
    op = create("scf.if", [condition], types, regions=2)
    _fill(op.regions[0], [], then)
    if otherwise:
        _fill(op.regions[1], [], otherwise)
    return list(op.results)


def loop(
    start: Term, stop: Term, body: Body, carried: Sequence[Term] = (), step: Term = 1
) -> list[ir.Value]:
    """Unsigned `scf.for`. `body` takes the counter and the carried values, and returns the next."""
    bounds, initial = alike(start, stop, step), [value(term) for term in carried]
    types = [item.type for item in initial]
    unsigned = {"unsignedCmp": ir.UnitAttr.get()}
    op = create("scf.for", [*bounds, *initial], types, unsigned, regions=1)
    _fill(op.regions[0], [bounds[0].type, *types], body)
    return list(op.results)


def loop_while(
    condition: Callable[..., ir.Value], body: Body, carried: Sequence[Term]
) -> list[ir.Value]:
    """`scf.while`. Both functions take the carried values, and `body` returns the next."""
    initial = [value(term) for term in carried]
    types = [item.type for item in initial]
    op = create("scf.while", initial, types, regions=2)
    _fill(op.regions[0], types, lambda *now: [condition(*now), *now], "scf.condition")
    _fill(op.regions[1], types, body)
    return list(op.results)


def buffer_type(*, wide: bool) -> ir.Type:
    return WideWords.get() if wide else Words.get()


def binding(name: str, role: str, size: int, *, wide: bool = False) -> ir.Value:
    return emit("vyre.binding", buffer_type(wide=wide), buffer=name, role=role, bytes=size)


def shared(count: int, *, dirty: bool = False, wide: bool = False) -> ir.Value:
    """Workgroup memory, to be built at the top level of a stage. If `dirty`, it is not zeroed."""
    marks = {"dirty": ir.UnitAttr.get()} if dirty else {}
    return emit("vyre.shared", buffer_type(wide=wide), count=count, **marks)


def private(count: int, *, wide: bool = False) -> ir.Value:
    """An invocation's own memory, to be built at the top level of a stage."""
    return emit("vyre.private", buffer_type(wide=wide), count=count)


def extent(words: ir.Value, unit: int = 4) -> ir.Value:
    return emit("vyre.extent", int_type(), words, unit=unit)


def fetch(words: ir.Value, index: Term, mask: Term = True) -> ir.Value:
    return emit("vyre.fetch", word_type(words), words, value(index), value(mask))


def read(words: ir.Value, index: Term, mask: Term = True) -> ir.Value:
    return emit("vyre.read", word_type(words), words, value(index), value(mask))


def write(words: ir.Value, index: Term, word: Term, mask: Term = True) -> None:
    create("vyre.write", [words, value(index), value(mask), value(word, word_type(words))])


def update(
    kind: str, words: ir.Value, index: Term, word: Term, mask: Term = True, **settings: object
) -> ir.Value:
    operands = value(index), value(mask), value(word, type := word_type(words))
    return emit("vyre.update", type, words, *operands, kind=kind, **settings)


def swap_if(
    words: ir.Value, index: Term, expected: Term, word: Term, mask: Term = True
) -> ir.Value:
    type = word_type(words)
    operands = value(index), value(mask), value(expected, type), value(word, type)
    return emit("vyre.swap_if", type, words, *operands)


def exchange(word: ir.Value, source: ir.Value) -> ir.Value:
    """The `word` that a lane of this subgroup has. One of 64 bits goes in halves."""
    if not is_wide(word):
        return emit("vyre.exchange", word.type, word, source)
    low, high = (resize(exchange(resize(it, 32), source), 64) for it in (word, shr(word, 32)))
    return or_(low, shl(high, 32))


def sync() -> None:
    create("vyre.sync")


def lane() -> ir.Value:
    """The thread's index in its workgroup."""
    return emit("vyre.lane", int_type())


def group(axis: int = 0) -> ir.Value:
    return emit("vyre.group", int_type(), axis=axis)


def grid(axis: int = 0) -> ir.Value:
    return emit("vyre.grid", int_type(), axis=axis)


def launched(axis: int = 0) -> ir.Value:
    return emit("vyre.launched", int_type(), axis=axis)


def for_each_word(count: ir.Value | int, threads: int, action: Body) -> None:
    """A loop in which a workgroup's threads share out `count` words, neighbours taking neighbours.

    `action` takes a word's index, and a mask that is false past the last word.
    """

    def turn(start: ir.Value) -> None:
        index = add(start, lane())
        is_even = isinstance(count, int) and count % threads == 0
        action(index, value(is_even or less(index, count)))

    loop(0, count, turn, step=threads)


def zero_words(words: ir.Value, count: int, threads: int) -> None:
    """Have a workgroup's threads store zeros to the first `count` words of a buffer."""
    for_each_word(count, threads, lambda index, exists: write(words, index, 0, exists))


def flush(operand: ir.Value) -> ir.Value:
    return emit("vyre.flush", operand.type, operand)


# For each `kind` of `vyre.update` and `vyre.combine`: its `arith` op and that op's identity, as a
# 32-bit word.
REDUCTIONS = {
    "add": ("arith.addi", 0),
    "mul": ("arith.muli", 1),
    "and": ("arith.andi", 0xFFFFFFFF),
    "or": ("arith.ori", 0),
    "xor": ("arith.xori", 0),
    "min": ("arith.minui", 0xFFFFFFFF),
    "max": ("arith.maxui", 0),
    "smin": ("arith.minsi", 0x7FFFFFFF),
    "smax": ("arith.maxsi", 0x80000000),
    "fadd": ("arith.addf", 0x80000000),  # This is -0.0, since 0.0 would turn a -0.0 into 0.0.
    "fmin": ("arith.minnumf", 0x7F800000),
    "fmax": ("arith.maxnumf", 0xFF800000),
}
_WIDE_IDENTITIES = {
    **dict.fromkeys(("and", "min"), 2**64 - 1),
    **dict.fromkeys(("smax", "fadd"), 2**63),
    "smin": 2**63 - 1,
    "fmin": 0x7FF << 52,
    "fmax": 0xFFF << 52,
}
# Hardware does not promise to keep the first of two zeros, or a NaN, so these compare and select.
_BEYOND = {"fmin": "olt", "fmax": "ogt"}


def identity(kind: str, model: ir.Value) -> int:
    """The identity of one of `REDUCTIONS`, as a word of as many bits as `model` has."""
    narrow = REDUCTIONS[kind][1]
    return _WIDE_IDENTITIES.get(kind, narrow) if is_wide(model) else narrow


def combine(kind: str, earlier: ir.Value, later: ir.Value) -> ir.Value:
    """Applies a `kind` of `vyre.update` to two words, or vectors of words. Nothing is flushed."""
    if kind == "exchange":
        return later
    operator = elementwise(REDUCTIONS[kind][0])
    if kind not in FLOAT_KINDS:
        return operator(earlier, later)
    a, b = as_float(earlier), as_float(later)
    if kind in _BEYOND:
        return select(compare_floats(_BEYOND[kind], b, a), later, earlier)
    return as_bits(operator(a, b))
