"""What code needs in order to look through MLIR without parsing it, or even loading MLIR."""

# These are parts of regular expressions. MLIR ends a comment at a carriage return too.
STRING = rb'"(?:[^"\\\n]|\\.)*+"'
COMMENT = rb"//[^\n\r]*"
STRING_OR_COMMENT = STRING + b"?|" + COMMENT  # Damaged text may lack the closing quote.


def is_bytecode(data: bytes) -> bool:
    return data.startswith(b"ML\xefR")
