"""Devices, the arrays on them, and the launching of compiled kernels. It needs no compiler."""
