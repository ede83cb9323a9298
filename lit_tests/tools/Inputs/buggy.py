"""Passes with the mistakes that a plugin can have."""

import ctypes

from vyre_mlir.dialect import named_pass, rewrite


def misspelt(op, rewriter):
    return op.attributes["nmae"]


@named_pass("raises")
def raises(module):
    patterns = rewrite.RewritePatternSet()
    patterns.add("vyre.buffer", misspelt)
    rewrite.walk_and_apply_patterns(module, patterns.freeze())


@named_pass("spoils")
def spoils(module):
    del module.regions[0].blocks[0].operations[0].attributes["workgroup_size"]


@named_pass("crashes")
def crashes(module):
    ctypes.string_at(0)
