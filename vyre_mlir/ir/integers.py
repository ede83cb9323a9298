"""Fixed-width integer fields. They are plain `int`s; the annotation carries the legal range."""

from typing import Annotated

U8 = Annotated[int, range(2**8)]
U32 = Annotated[int, range(2**32)]
U64 = Annotated[int, range(2**64)]
I32 = Annotated[int, range(-(2**31), 2**31)]
I64 = Annotated[int, range(-(2**63), 2**63)]

U32_MAX = 2**32 - 1
U64_MAX = 2**64 - 1
