"""Reading the wire's primitive values, with errors that give the byte offset."""

from __future__ import annotations

from vyre_mlir.errors import WireError
from vyre_mlir.ir.enums import OPAQUE_BIT
from vyre_mlir.wire import tags
from vyre_mlir.wire.tags import E, Tags


class MalformedWire(WireError):
    """Bytes that the reader refuses. `problem` says what is wrong, without the byte offset."""

    def __init__(self, problem: str, offset: int, fix: str = "") -> None:
        fix = fix or "export the program again; these bytes are damaged or are not a program"
        super().__init__(f"cannot read the program: at byte {offset}, {problem}", offset, fix=fix)
        self.problem = problem


class Cursor:
    """A read position in one section of the input. The section starts at byte `base`."""

    __slots__ = ("base", "data", "position")

    def __init__(self, data: bytes, base: int) -> None:
        self.data = data
        self.base = base
        self.position = 0

    def error(self, problem: str, start: int | None = None, fix: str = "") -> MalformedWire:
        return MalformedWire(problem, self.base + (self.position if start is None else start), fix)

    def truncated(self) -> MalformedWire:
        return self.error("the data ends in the middle of a value", len(self.data))

    def take(self, length: int) -> bytes:
        start = self.position
        self.position += length
        if self.position > len(self.data):
            raise self.truncated()
        return self.data[start : self.position]

    def unsigned(self, length: int) -> int:
        return int.from_bytes(self.take(length), "little")

    def u8(self) -> int:
        return self.take(1)[0]

    def u32(self) -> int:
        return int.from_bytes(self.take(4), "little")

    def leb(self, what: str = "a number", limit: int = 2**64 - 1) -> int:
        """Read an unsigned LEB128 number, and refuse one above `limit`."""
        start, value = self.position, 0
        for shift in range(0, 70, 7):
            byte = self.u8()
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                if value > limit:
                    raise self._over(what, value, limit, start)
                return value
        raise self.error(f"{what} takes more than 10 bytes", start)

    def count(self, what: str, limit: int) -> int:
        if (value := self.u32()) > limit:
            raise self._over(what, value, limit, self.position - 4)
        return value

    def boolean(self) -> bool:
        byte = self.u8()
        if byte > 1:
            raise self.error(f"expected 0 or 1 but found {byte}", self.position - 1)
        return byte == 1

    def text(self, length: int) -> str:
        try:
            return self.take(length).decode()
        except UnicodeDecodeError as error:
            raise self.error(
                "a string is not UTF-8", self.position - length + error.start
            ) from None

    def string(self) -> str:
        return self.text(self.count("a string's length", tags.MAX_STRING_LEN))

    def optional_string(self) -> str | None:
        return self.string() if self.boolean() else None

    def member(self, table: Tags[E], *, as_leb: bool = False) -> E:
        start = self.position
        tag = self.leb() if as_leb else self.u8()
        if tag not in table.member:
            raise self.error(f"{tag} is not a tag of {table.what}", start)
        return table.member[tag]

    def opaque_id(self, value: int) -> int:
        if not value & OPAQUE_BIT:
            raise self.error(f"the opaque id {value:#010x} lacks bit 31")
        return value

    def expect(self, expected: int, what: str) -> None:
        """Read a LEB128 number, and refuse it unless it equals `expected`."""
        start = self.position
        if (found := self.leb(what)) != expected:
            raise self.error(f"{what} is {found} but must be {expected}", start)

    def section(self, what: str, limit: int) -> tuple[bytes, int]:
        """Read a length and that many bytes. Returns them with their offset, for a new cursor."""
        length = self.leb(f"the length of {what}", limit)
        return self.take(length), self.base + self.position - length

    def finish(self, what: str) -> None:
        if left := len(self.data) - self.position:
            raise self.error(f"{left} bytes are left over after {what}")

    def _over(self, what: str, value: int, limit: int, start: int) -> MalformedWire:
        problem = f"{what} is {value:,}, over the limit of {limit:,}"
        return self.error(problem, start, "make that part of the program smaller, or split it")
