"""Every number and limit of the wire format, shared by the reader and the writer."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import fields
from enum import Enum
from typing import Any, Generic, TypeVar

from vyre_mlir import ir
from vyre_mlir.ir.tree import snake_name
from vyre_mlir.wire.operators import BINARY_OPERATORS

MAGIC = b"VYRE"
VERSION = 6
READABLE_VERSIONS = (4, 5, 6)
FLAGS = 4
HEADER_BYTES = 40
METADATA_OP_ID = "vyre.program.metadata"
METADATA_MARKER = b"VYRE-META"
OPAQUE = 0x80

MAX_PROGRAM_BYTES = 2**26
MAX_OPAQUE_PAYLOAD_LEN = 2**22  # Also bounds the payload of every record.
MAX_NODES = 1_000_000
MAX_BUFFERS = 16_384
MAX_ARGS = 4096
MAX_STRING_LEN = 2**20
MAX_DIMENSIONS = 4096  # Of a tensor or a device mesh.
MAX_SHAPE_PREDICATE_DEPTH = 32
MAX_DECODE_DEPTH = 64
MAX_REGION_FIELD_LEN = 64
MAX_ITEMS = 2**23  # This limit is ours. It is twice what the builders allow.

E = TypeVar("E", bound=Enum)


class Tags(Generic[E]):
    """The tags of an enumeration's members, for looking up in either direction."""

    def __init__(self, enum: type[E], members: Mapping[int, E]) -> None:
        self.what = enum.__name__
        self.member = dict(members)
        self.byte = {member: bytes([tag]) for tag, member in members.items()}


def _numbered(enum: type[E], first: int, names: str) -> Tags[E]:
    """Consecutive tags for the members, in the order in which they are named."""
    return Tags(enum, {tag: enum(name) for tag, name in enumerate(names.split(), first)})


ACCESS = _numbered(ir.Access, 0, "read_only read_write uniform workgroup write_only")
MEMORY_KIND = _numbered(ir.MemoryKind, 0, "global shared uniform local readonly push persistent")
SORTED_MEMORY_KIND = _numbered(
    ir.MemoryKind, 0, "global shared uniform local readonly persistent push"
)
CACHE_LOCALITY = _numbered(ir.CacheLocality, 0, "streaming temporal random")
LINEAR_TYPE = _numbered(ir.LinearType, 0, "linear affine relevant unrestricted")
ORDERING = _numbered(ir.MemoryOrdering, 0, "relaxed acquire release acq_rel seq_cst grid_sync")
COLLECTIVE_OP = _numbered(ir.CollectiveOp, 1, "sum min max bit_and bit_or bit_xor")
SUBGROUP_REDUCE_OP = _numbered(ir.SubgroupReduceOp, 1, "add mul min max and or xor")
SCALE = _numbered(ir.Granularity, 0, "per_tensor per_channel per_group")
ZERO_POINT = _numbered(ir.Granularity, 0, "absent per_tensor per_channel per_group")
BINARY_OP = Tags(ir.BinaryOp, {tag: op for op, (tag, _) in BINARY_OPERATORS.items() if tag})
UNARY_OP = _numbered(
    ir.UnaryOp,
    1,
    """negate bit_not logical_not popcount clz ctz reverse_bits cos sin abs sqrt floor ceil round
    trunc sign is_nan is_inf is_finite exp log log2 exp2 tan acos asin atan tanh sinh cosh
    inverse_sqrt unpack4_low unpack4_high unpack8_low unpack8_high reciprocal""",
)
ATOMIC_OP = _numbered(
    ir.AtomicOp,
    1,
    "add or and xor min max exchange compare_exchange compare_exchange_weak fetch_nand lru_update",
)
TYPE_KIND = _numbered(
    ir.TypeKind,
    1,
    """u32 i32 u64 vec2_u32 vec4_u32 bool bytes array f16 bf16 f32 f64 tensor u8 u16 i8 i16 i64
    handle vec tensor_shaped sparse_csr sparse_coo sparse_bsr f8e4m3 f8e5m2 i4 fp4 nf4 device_mesh
    quantized""",
)
TYPE_KIND.member[OPAQUE] = ir.TypeKind.OPAQUE
TYPE_KIND.byte[ir.TypeKind.OPAQUE] = bytes([OPAQUE])

# The writer refuses buffers of these elements. The reader also refuses vectors and shaped tensors,
# because a buffer's record does not hold their parameters.
UNWRITABLE_ELEMENTS = frozenset(
    map(ir.TypeKind, ["sparse_csr", "sparse_coo", "sparse_bsr", "device_mesh"])
)
UNREADABLE_ELEMENTS = UNWRITABLE_ELEMENTS | {ir.TypeKind.VEC, ir.TypeKind.TENSOR_SHAPED}

PREDICATE_TAGS: dict[type, int] = {
    ir.AtLeast: 1, ir.AtMost: 2, ir.Exactly: 3, ir.MultipleOf: 4, ir.ModEquals: 5,
    ir.AffineRange: 6, ir.And: 7, ir.Or: 8, ir.Not: 9,
}  # fmt: skip

EXPR_TAGS: dict[type[ir.Expr], int] = {
    ir.LitU32: 0, ir.LitI32: 1, ir.LitBool: 2, ir.Var: 3, ir.Load: 4, ir.BufLen: 5,
    ir.InvocationId: 6, ir.WorkgroupId: 7, ir.LocalId: 8, ir.BinOp: 9, ir.UnOp: 10, ir.Call: 11,
    ir.Select: 12, ir.Cast: 13, ir.Atomic: 14, ir.LitF32: 15, ir.Fma: 16, ir.SubgroupReduce: 17,
    ir.SubgroupShuffle: 18, ir.SubgroupBallot: 19, ir.SubgroupLocalId: 20, ir.SubgroupSize: 21,
    ir.BufferRef: 22, ir.OpaqueExpr: OPAQUE,
}  # fmt: skip

NODE_TAGS: dict[type[ir.Node], int] = {
    ir.Let: 0, ir.Assign: 1, ir.Store: 2, ir.If: 3, ir.Loop: 4, ir.Return: 5, ir.Block: 6,
    ir.Barrier: 7, ir.IndirectDispatch: 8, ir.AsyncLoad: 9, ir.AsyncWait: 10, ir.Region: 11,
    ir.AsyncStore: 12, ir.Trap: 13, ir.Resume: 14, ir.AllReduce: 15, ir.AllGather: 16,
    ir.ReduceScatter: 17, ir.Broadcast: 18, ir.OpaqueNode: OPAQUE,
}  # fmt: skip

ENUM_FIELDS: dict[str, Tags[Any]] = {
    "BinaryOp | OpaqueOp": BINARY_OP,
    "UnaryOp | OpaqueOp": UNARY_OP,
    "AtomicOp | OpaqueOp": ATOMIC_OP,
    "SubgroupReduceOp": SUBGROUP_REDUCE_OP,
    "CollectiveOp": COLLECTIVE_OP,
    "MemoryOrdering": ORDERING,
}

_ATOMIC_FIELD_ORDER = ("op", "ordering", "buffer", "index", "expected", "value")


def wire_fields(kind: type[ir.Item]) -> dict[str, str]:
    """A kind's fields in wire order, each with the annotation that selects its encoding."""
    declared = {field.name: str(field.type) for field in fields(kind) if field.compare}
    return {name: declared[name] for name in _ATOMIC_FIELD_ORDER} if kind is ir.Atomic else declared


def record_op_id(node: ir.Node) -> str:
    """The id of a top-level statement's record, such as `vyre.node.async_load`."""
    if isinstance(node, ir.OpaqueNode):
        return node.extension.extension_kind()
    return _OP_IDS[type(node)]


_OP_IDS = {kind: f"vyre.node.{snake_name(kind)}" for kind in NODE_TAGS}


def byte_range_problem(buffer: ir.BufferDecl) -> str | None:
    """Why the wire refuses this buffer's output byte range, if it does."""
    if buffer.output_byte_range is None:
        return None
    start, end = buffer.output_byte_range
    size = buffer.element.size_bytes()
    subject = f"the byte range {start}..{end} of buffer {buffer.name!r}"
    if start > end:
        return f"{subject} ends before it starts"
    if size is None:
        return f"{subject} is over the unsized type {buffer.element}"
    if end > buffer.count * size:
        return f"{subject} ends past its {buffer.count * size} declared bytes"
    return None
