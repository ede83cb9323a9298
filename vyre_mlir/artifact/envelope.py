"""The container of our saved files: a JSON header and some blobs, under one checksum.

magic (8 bytes) | version, number of parts (u32 each) | each part's length (u64 each)
| the parts, of which the first is the header | BLAKE3 of all that (32 bytes)
"""

import dataclasses
import itertools
import json
import struct
from collections.abc import Sequence

from blake3 import blake3

from vyre_mlir.artifact.records import parse_json

VERSION = 1
_START = struct.Struct("<8sII")
_CHECKSUM_BYTES = 32


def seal(magic: bytes, header: object, blobs: Sequence[bytes]) -> bytes:
    """`header` is anything that JSON can hold, and may contain dataclasses."""
    text = json.dumps(header, separators=(",", ":"), default=dataclasses.asdict)
    parts = [text.encode(), *blobs]
    lengths = struct.pack(f"<{len(parts)}Q", *map(len, parts))
    content = b"".join([_START.pack(magic, VERSION, len(parts)), lengths, *parts])
    return content + blake3(content).digest()


def unseal(magic: bytes, data: bytes) -> tuple[object, list[bytes]]:
    """The header and the blobs. Raises ValueError with the reason if `data` does not hold them."""
    content, checksum = data[:-_CHECKSUM_BYTES], data[-_CHECKSUM_BYTES:]
    if not data.startswith(magic):
        raise ValueError("it is another kind of file")
    if len(content) < _START.size or blake3(content).digest() != checksum:
        raise ValueError("it is damaged: its checksum does not match")
    _, version, count = _START.unpack_from(content)
    if version != VERSION:
        raise ValueError(f"it has format version {version}, and this release reads {VERSION}")
    first = _START.size + 8 * count
    if not count or first > len(content):
        raise ValueError("its table of parts is cut short")
    lengths = struct.unpack_from(f"<{count}Q", content, _START.size)
    edges = list(itertools.accumulate(lengths, initial=first))
    if edges[-1] != len(content):
        raise ValueError("its parts do not add up to its length")
    header, *blobs = (content[start:end] for start, end in itertools.pairwise(edges))
    return parse_json(header), blobs
