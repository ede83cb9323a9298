"""The canonical form of a program, whose bytes are hashed to give its fingerprint.

The form only identifies a program, and is not a safe rewrite: it reorders operands that have
effects, and its bytes merge -0.0 with +0.0.
"""

from __future__ import annotations

from dataclasses import replace

from blake3 import blake3

from vyre_mlir import ir
from vyre_mlir.errors import WireError
from vyre_mlir.ir.tree import fold
from vyre_mlir.wire.ordering import ORDERED, flatten_blocks, out_of_order
from vyre_mlir.wire.tree_writer import TreeWriter
from vyre_mlir.wire.writer import assemble, buffer_key


class _Keys(TreeWriter):
    """Computes the keys by which operands are ordered: their wire bytes, each encoded once."""

    def __init__(self) -> None:
        super().__init__(canonical=False)
        # The keys by the operand's id. Keeping the operand alive stops its id from being reused.
        self.known: dict[int, tuple[ir.Expr, bytes]] = {}

    def expr(self, expr: ir.Expr) -> bytes:
        known = self.known.get(id(expr))
        return super().expr(expr) if known is None else known[1]

    def key(self, operand: ir.Expr) -> bytes:
        try:
            key = self.expr(operand)
        except WireError as error:
            return b"VYRE-CANONICAL-EXPR-WIRE-ERROR\0" + str(error).encode()
        self.known[id(operand)] = operand, key
        return key

    def swaps(self, expr: ir.BinOp) -> bool:
        return expr.op in ORDERED and out_of_order(expr, self.key(expr.left), self.key(expr.right))

    def ordered(self, expr: ir.Expr) -> ir.Expr:
        if isinstance(expr, ir.BinOp) and self.swaps(expr):
            return ir.BinOp(expr.op, expr.right, expr.left)
        return expr


def should_swap(op: ir.BinaryOp | ir.OpaqueOp, left: ir.Expr, right: ir.Expr) -> bool:
    """Whether the canonical form exchanges these already canonical operands."""
    return _Keys().swaps(ir.BinOp(op, left, right))


def canonicalize(parts: ir.ProgramParts) -> ir.ProgramParts:
    """Sort the buffers, dissolve Blocks without bindings and order commutative operands."""

    def visit(nodes: tuple[ir.Node, ...]) -> tuple[ir.Node, ...]:
        result = []
        for node in flatten_blocks(nodes):
            node = ir.map_operands(node, lambda expr: ir.rewrite_expr(expr, _Keys().ordered))
            result.append(ir.map_bodies(node, visit))
        return tuple(result)

    buffers = tuple(sorted(parts.buffers, key=buffer_key))
    return replace(parts, buffers=buffers, entry=visit(parts.entry))


def canonical_bytes(parts: ir.ProgramParts) -> bytes:
    """The wire bytes of `canonicalize(parts)`, computed without building that program."""
    return assemble(parts, canonical=True)


def fallback_fingerprint(parts: ir.ProgramParts, error: WireError) -> bytes:
    """A stable hash for a program that has no canonical bytes. Upstream's hash for it differs."""

    def digest(item: ir.Item, below: list[bytes]) -> bytes:
        return blake3(repr(item.signature()).encode() + b"".join(below)).digest()

    header = repr((parts.entry_op_id, parts.workgroup_size, parts.non_composable_with_self))
    structure = blake3(b"VYRE-WIRE-FALLBACK-V4\0" + header.encode())
    for piece in (*sorted(map(buffer_key, parts.buffers)), *fold(parts.entry, digest)):
        structure.update(piece)
    reason = WireError(error.cause, fix=error.fix)  # A place is no part of a program's identity.
    text = f"VYRE-PROGRAM-CANONICAL-WIRE-HASH-ERROR\0{reason}\0{structure.hexdigest()}"
    return blake3(text.encode()).digest()
