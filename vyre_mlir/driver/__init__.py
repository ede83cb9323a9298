"""Compiles programs and loads saved kernels, through the cache."""
