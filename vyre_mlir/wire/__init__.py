"""Reads and writes programs as bytes and as text, and computes their canonical form."""

from vyre_mlir.wire.canonical import (
    canonical_bytes,
    canonicalize,
    fallback_fingerprint,
    should_swap,
)
from vyre_mlir.wire.lossless import decode_lossless, encode_lossless
from vyre_mlir.wire.ordering import COMMUTATIVE, LITERAL_COMMUTATIVE
from vyre_mlir.wire.reader import decode, is_wire
from vyre_mlir.wire.text import decode_text, encode_text, is_wire_text
from vyre_mlir.wire.writer import buffer_key, encode

__all__ = [
    "COMMUTATIVE",
    "LITERAL_COMMUTATIVE",
    "buffer_key",
    "canonical_bytes",
    "canonicalize",
    "decode",
    "decode_lossless",
    "decode_text",
    "encode",
    "encode_lossless",
    "encode_text",
    "fallback_fingerprint",
    "is_wire",
    "is_wire_text",
    "should_swap",
]
