"""Fixed-width integer fields. They are plain `int`s; the annotation carries the legal range."""

from numbers import Integral
from typing import Annotated

U8 = Annotated[int, range(2**8)]
U32 = Annotated[int, range(2**32)]
U64 = Annotated[int, range(2**64)]
I32 = Annotated[int, range(-(2**31), 2**31)]
I64 = Annotated[int, range(-(2**63), 2**63)]

U32_MAX = 2**32 - 1
U64_MAX = 2**64 - 1


def plain(value: int) -> int:
    """Convert a NumPy integer to a Python int. Other values are left for `check_limits`."""
    return int(value) if isinstance(value, Integral) else value
