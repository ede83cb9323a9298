"""Keys: unsigned integers that compare as the elements do.

Extrema, sorts and searches read their arrays as unsigned words and compare keys. So they need no
float arithmetic, which would flush subnormals and which some devices lack for f64.
"""

from typing import Any, NamedTuple

import numpy as np

from vyre_mlir import lang as vl
from vyre_mlir.ops.dtypes import is_float


class Order(NamedTuple):
    """How the words of one dtype become keys. A NaN has a greater key than any number."""

    bits: int
    is_signed: bool
    infinity: int  # The word of +∞, or 0 for integers.
    is_descending: bool

    @property
    def type(self) -> Any:
        """The type of a key in a kernel."""
        return vl.u64 if self.bits == 64 else vl.u32

    @property
    def sign(self) -> int:
        return 1 << self.bits - 1

    @property
    def greatest(self) -> int:
        return (1 << self.bits) - 1

    @property
    def flipped(self) -> int:
        """The bits that differ between the word of a positive number and its key."""
        return self.sign * self.is_signed ^ self.greatest * self.is_descending

    @property
    def nans(self) -> int:
        """How many NaNs there are of each sign."""
        return self.sign - 1 - self.infinity

    def key(self, word: Any) -> Any:
        """Each word has a key of its own, so −0.0 is less than 0.0."""
        word = self.type(word)
        if not self.infinity:
            return word ^ self.flipped
        # The NaNs of one sign would have the least keys. The subtraction wraps them to the top.
        return ((self._mirrored(word) ^ self.flipped) - self.nans) & self.greatest

    def word(self, key: Any) -> Any:
        """The inverse of `key`."""
        if not self.infinity:
            return key ^ self.flipped
        return self._mirrored(((key + self.nans) & self.greatest) ^ self.flipped)

    def rank(self, word: Any) -> Any:
        """A key under which the two zeros are equal, and so are all NaNs."""
        if not self.infinity:
            return self.key(word)
        magnitude, zero = self.type(word) & self.sign - 1, self.type(self.sign)
        is_below = word < self.sign if self.is_descending else word >= self.sign
        rank = vl.select(is_below, zero - magnitude, zero + magnitude)
        return vl.select(magnitude > self.infinity, self.greatest, rank)

    def is_true(self, word: Any) -> Any:
        return (word & self.sign - 1 if self.infinity else word) != 0

    def _mirrored(self, word: Any) -> Any:
        """Of two negative floats, the one with the greater magnitude is the less."""
        return vl.select(word >= self.sign, word ^ self.sign - 1, word)


def order_of(dtype: np.dtype[Any], *, is_descending: bool = False) -> Order:
    infinity = word_of(np.inf, dtype) if is_float(dtype) else 0
    return Order(8 * dtype.itemsize, dtype.kind not in "bu", infinity, is_descending)


def word_of(value: Any, dtype: np.dtype[Any]) -> int:
    return int(np.asarray(value, dtype).view(f"u{dtype.itemsize}"))
