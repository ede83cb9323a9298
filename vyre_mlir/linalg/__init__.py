"""Turns a function on tensors, in linalg, StableHLO or the torch dialect, into Vyre programs."""
