"""The record of what last changed a program, which its validation cache consults."""

from __future__ import annotations

import enum


class Provenance(enum.IntEnum):
    """What last changed a program. After an UNKNOWN change, no earlier validation is trusted."""

    CLEAN = 0
    NON_COMPOSABLE_FLAG = 1
    WORKGROUP_SIZE = 2
    PARALLEL_REGION_SIZE = 3
    ENTRY_MUTATION = 4
    INTERNAL_SHAPE_MUTATION = 5
    UNKNOWN = 255

    @classmethod
    def _missing_(cls, value: object) -> Provenance:
        return cls.UNKNOWN
