"""Regions that may occur only once in a fused kernel."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from vyre_mlir import ir

SELF_EXCLUSIVE_REGION_SUFFIX = "#self-exclusive"


def mark_self_exclusive_region(generator: str) -> str:
    return generator + SELF_EXCLUSIVE_REGION_SUFFIX


def self_exclusive_region_key(generator: str) -> str | None:
    """A Region's generator without the self-exclusive suffix, or None if it lacks that suffix."""
    key = generator.removesuffix(SELF_EXCLUSIVE_REGION_SUFFIX)
    return None if key == generator else key


def duplicate_self_exclusive_regions(nodes: Iterable[ir.Node]) -> list[str]:
    """The sorted keys of the self-exclusive Regions that occur more than once, at any depth."""
    regions = (node for node in ir.walk_nodes(tuple(nodes)) if isinstance(node, ir.Region))
    uses = Counter(self_exclusive_region_key(region.generator) for region in regions)
    return sorted(key for key, count in uses.items() if key is not None and count > 1)
