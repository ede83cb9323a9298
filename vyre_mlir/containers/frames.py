"""The checksummed frame of JSON that Vyre's artifacts, envelopes and target payloads share."""

import json
import struct
from typing import NamedTuple

from blake3 import blake3

from vyre_mlir.errors import WireError

MAX_COLLECTIONS = 2**22  # An empty list is three bytes in a file, and sixty in memory.

_HEADER = struct.Struct("<4sHI")
_CHECKSUM_BYTES = 32


class Frame(NamedTuple):
    what: str
    magic: bytes
    version: int
    domain: str

    def error(self, problem: str) -> WireError:
        fix = "export it again; these bytes are damaged, or are not from Vyre 0.7"
        return WireError(f"cannot read the {self.what}: {problem}", kind="Wire", fix=fix)

    def body(self, data: bytes) -> bytes:
        """The body of a frame whose header and checksum are right."""
        if not data.startswith(self.magic) or len(data) < _HEADER.size + _CHECKSUM_BYTES:
            raise self.error(f"it is cut short, or does not start with {self.magic.decode()}")
        _, version, length = _HEADER.unpack_from(data)
        body = data[_HEADER.size : -_CHECKSUM_BYTES]
        if version != self.version:
            raise self.error(f"its version is {version}, and only {self.version} is read")
        if length != len(body):
            raise self.error(f"its body has {len(body):,} bytes, and should have {length:,}")
        prefix = f"{self.domain}-v{version}\0".encode() + struct.pack("<HQ", version, length)
        if blake3(prefix).update(body).digest() != data[-_CHECKSUM_BYTES:]:
            raise self.error("its checksum does not match")
        return body

    def json(self, data: bytes) -> object:
        body = self.body(data)
        if body.count(b"[") + body.count(b"{") > MAX_COLLECTIONS:
            raise self.error(f"it has more than {MAX_COLLECTIONS:,} lists and objects")
        try:
            return json.loads(body.decode())
        except (ValueError, RecursionError) as error:
            raise self.error(f"its body is not JSON: {error}") from None


ARTIFACT = Frame("artifact", b"VMK0", 4, "vyre-megakernel-artifact")
ENVELOPE = Frame("envelope", b"VME0", 2, "vyre-megakernel-envelope")
PAYLOAD = Frame("target payload", b"VTP0", 3, "vyre-megakernel-target-payload")
