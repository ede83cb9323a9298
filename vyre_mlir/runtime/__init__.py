"""Artifacts, devices, arrays and launches. Nothing here loads MLIR or the compiler."""
