"""Finds the SPIR-V binaries inside IREE's module, and mends the one word that IREE gets wrong."""

import struct
from collections.abc import Iterator

_MAGIC = struct.pack("<I", 0x07230203)
_HEADER_WORDS = 5
_OP_MEMORY_MODEL, _OP_CAPABILITY = 14, 17
_VULKAN_MEMORY_MODEL, _VULKAN = 5345, 3  # The capability, and the operand of OpMemoryModel.


def binaries(module: bytes) -> Iterator[slice]:
    """Where each binary lies. It follows its length in words."""
    end = 4
    while (start := module.find(_MAGIC, end)) > 0:
        end = start + 4 * max(1, int.from_bytes(module[start - 4 : start], "little"))
        yield slice(start, end)


def with_declared_memory_models(module: bytes) -> bytes:
    """IREE writes GLSL's memory model even into a binary that has the capability for Vulkan's."""
    mended = bytearray(module)
    for place in binaries(module):
        position, wants_vulkan = place.start + 4 * _HEADER_WORDS, False
        while position < place.stop:
            opcode, length, operand = struct.unpack_from("<HHI", module, position)
            wants_vulkan |= (opcode, operand) == (_OP_CAPABILITY, _VULKAN_MEMORY_MODEL)
            if opcode == _OP_MEMORY_MODEL:
                if wants_vulkan:
                    struct.pack_into("<I", mended, position + 8, _VULKAN)
                break
            position += 4 * max(length, 1)
    return bytes(mended)
