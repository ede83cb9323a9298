"""Finds the SPIR-V binaries inside IREE's module, and makes the few edits that IREE cannot."""

import struct
from collections.abc import Iterator, Mapping, Sequence

_MAGIC = struct.pack("<I", 0x07230203)
_HEADER_WORDS = 5
_OP_MEMORY_MODEL, _OP_ENTRY_POINT, _OP_CAPABILITY, _OP_ACCESS_CHAIN = 14, 15, 17, 65
_OP_ARRAY_LENGTH, _OP_DECORATE, _OP_ATOMIC_DECREMENT = 68, 71, 233
_OP_TYPE_INT, _ATOMIC_OPS = 21, range(227, 243)
_INT64, _INT64_ATOMICS = 11, 12  # These are capabilities.
_NON_WRITABLE, _BINDING = 24, 33  # These are decorations.
_VULKAN_MEMORY_MODEL, _VULKAN = 5345, 3  # The capability, and the operand of OpMemoryModel.

# MLIR has no op for OpArrayLength. This one, which no kernel needs, stands in for it on a buffer's
# first word until `with_array_lengths` replaces it.
LENGTH_STAND_IN = "spirv.AtomicIDecrement"

_Instruction = tuple[int, list[int]]  # An opcode and its operands.


def binaries(module: bytes) -> Iterator[slice]:
    """Where each binary lies. It follows its length in words."""
    end = 4
    while (start := module.find(_MAGIC, end)) > 0:
        end = start + 4 * max(1, int.from_bytes(module[start - 4 : start], "little"))
        yield slice(start, end)


def _instructions(binary: bytes) -> Iterator[_Instruction]:
    words, position = struct.unpack_from(f"<{len(binary) // 4}I", binary), _HEADER_WORDS
    while position < len(words):
        length, opcode = divmod(words[position], 1 << 16)
        yield opcode, list(words[position + 1 : position + length])
        position += max(length, 1)


def _rebuilt(binary: bytes, instructions: Sequence[_Instruction]) -> bytes:
    words = [it for op, rest in instructions for it in ((len(rest) + 1) << 16 | op, *rest)]
    return binary[: 4 * _HEADER_WORDS] + struct.pack(f"<{len(words)}I", *words)


def with_right_header(binary: bytes) -> bytes:
    """Mends what MLIR declares wrongly, without changing the binary's length.

    It writes GLSL's memory model even beside the capability for Vulkan's. It also never declares
    64-bit atomics, whose capability implies that for 64-bit integers and so can take its place.
    """
    code = list(_instructions(binary))
    if (_OP_CAPABILITY, [_VULKAN_MEMORY_MODEL]) in code:
        next(rest for op, rest in code if op == _OP_MEMORY_MODEL)[1] = _VULKAN
    wide = {rest[0] for op, rest in code if op == _OP_TYPE_INT and rest[1] == 64}
    if any(op in _ATOMIC_OPS and rest[0] in wide for op, rest in code):
        code[code.index((_OP_CAPABILITY, [_INT64]))] = _OP_CAPABILITY, [_INT64_ATOMICS]
    return _rebuilt(binary, code)


def with_right_headers(module: bytes) -> bytes:
    mended = bytearray(module)
    for place in binaries(module):
        mended[place] = with_right_header(module[place])
    return bytes(mended)


def entry_point(binary: bytes) -> str:
    """The name of a binary's first entry point."""
    words = next((rest[2:] for op, rest in _instructions(binary) if op == _OP_ENTRY_POINT), [])
    return struct.pack(f"<{len(words)}I", *words).partition(b"\0")[0].decode(errors="replace")


def _decorations(code: Sequence[_Instruction], kind: int, length: int) -> list[list[int]]:
    return [it for op, it in code if op == _OP_DECORATE and len(it) == length and it[1] == kind]


def writable_bindings(binary: bytes) -> dict[int, bool]:
    """Whether the code may write each binding that it declares."""
    code = list(_instructions(binary))
    read_only = {variable for variable, _ in _decorations(code, _NON_WRITABLE, 2)}
    return {number: it not in read_only for it, _, number in _decorations(code, _BINDING, 3)}


def with_bindings(binary: bytes, numbers: Mapping[int, int]) -> bytes:
    """The binary with new numbers for its bindings. IREE's runtime needs them to count from 0."""
    code = list(_instructions(binary))
    for decoration in _decorations(code, _BINDING, 3):
        decoration[2] = numbers.get(decoration[2], decoration[2])
    return _rebuilt(binary, code)


def with_array_lengths(binary: bytes) -> bytes:
    """The binary with an OpArrayLength for each `LENGTH_STAND_IN`."""
    code = list(_instructions(binary))
    variables = {rest[1]: rest[2] for op, rest in code if op == _OP_ACCESS_CHAIN}
    for place, (opcode, operands) in enumerate(code):
        if opcode == _OP_ATOMIC_DECREMENT:
            type, result, pointer, *_ = operands
            code[place] = _OP_ARRAY_LENGTH, [type, result, variables[pointer], 0]
    return _rebuilt(binary, code)
