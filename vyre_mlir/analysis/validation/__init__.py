"""Upstream's validator, reproduced with its codes, their order and its quirks.

It has static types and a uniformity analysis of its own, because its verdicts must be upstream's
even where a more exact analysis would decide otherwise. The compiler uses neither of them.
"""
