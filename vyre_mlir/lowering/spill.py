"""Spilling: keeping a value in memory, where it must outlive the code that computed it.

A 64-bit value takes two places in a buffer of 32-bit words, and any value one in a wide buffer. The
pass that spills chooses them: across a barrier in workgroup memory, and across launches in storage.
"""

from collections.abc import Callable, Sequence

from vyre_mlir.dialect.mlir import ir
from vyre_mlir.lowering import build

Address = tuple[ir.Value, build.Term]  # A buffer, and the index of a word in it.


def word_count(type: ir.Type) -> int:
    """How many 32-bit words a scalar of this type takes."""
    return -(-int(type.width) // 32)


def is_scalar(value: ir.Value) -> bool:
    return isinstance(value.type, ir.IntegerType | ir.FloatType)


def to_word(value: ir.Value) -> ir.Value:
    """The bits of a scalar, as an `i32` or an `i64`."""
    if isinstance(value.type, ir.FloatType):
        return build.as_bits(value)
    return build.resize(value, 32 * word_count(value.type))


def from_word(word: ir.Value, type: ir.Type) -> ir.Value:
    return reload(type, [(word, 0)], lambda *_: word)


def spill(value: ir.Value, addresses: Sequence[Address]) -> None:
    """Store a scalar at the insertion point, with its low word at the first address."""
    if isinstance(value.type, ir.FloatType):
        value = build.convert("bitcast", value, build.int_type(value.type.width))
    for number, (words, index) in enumerate(addresses):
        part = build.shr(value, 32) if number else value
        build.write(words, index, build.resize(part, build.bit_width(words)))


def reload(
    type: ir.Type,
    addresses: Sequence[Address],
    load: Callable[..., ir.Value] = build.read,
    *,
    truncate_flags: bool = False,
) -> ir.Value:
    """Load what `spill` stored. Pass `build.fetch` if this stage never writes the buffer.

    SPIR-V cannot truncate a word to an `i1`, so by default a flag comes back through a comparison.
    """
    if type.width == 1 and not truncate_flags:
        return build.compare("ne", load(*addresses[0]), 0)
    bits, *high = (build.resize(load(*address), type.width) for address in addresses)
    if high:
        bits = build.or_(bits, build.shl(high[0], 32))
    return build.convert("bitcast", bits, type) if isinstance(type, ir.FloatType) else bits
