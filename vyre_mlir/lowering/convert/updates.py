"""The rule for atomic updates of floats, signed and narrow integers, and workgroup arrays."""
