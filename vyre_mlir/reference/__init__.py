"""The reference interpreter and the race checker. They share no code with the compiler."""

from vyre_mlir.reference.ranks import interpret_ranks
from vyre_mlir.reference.reports import MemoryReport, Race
from vyre_mlir.reference.run import check_memory, find_races, interpret

__all__ = ["MemoryReport", "Race", "check_memory", "find_races", "interpret", "interpret_ranks"]
