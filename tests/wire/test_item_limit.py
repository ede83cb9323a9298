"""Input that holds very many small items is refused, or takes little memory."""

import contextlib
import functools
import tracemalloc

import pytest

from tests.ir.arbitrary import arbitrary_program
from vyre_mlir import ir, wire
from vyre_mlir.errors import WireError
from vyre_mlir.ir import DataType, Expr, Node
from vyre_mlir.ir.types import TYPE_FORMS
from vyre_mlir.program import Program
from vyre_mlir.wire import lossless, reader, tags
from vyre_mlir.wire.census import count_items
from vyre_mlir.wire.tree_writer import TreeWriter
from vyre_mlir.wire.writer import assemble


def nested(wrap, core):
    return functools.reduce(lambda inner, _: wrap(inner), range(50), core)


TINY = {
    "statements": Node.block([Node.return_()] * 50),
    "barriers": Node.block([Node.barrier()] * 50),
    "arguments": Node.let_bind("", Expr.call("", [Expr.subgroup_size()] * 50)),
    "unary": Node.let_bind("", nested(Expr.negate, Expr.gid_x())),
    "binary": Node.let_bind("", nested(lambda it: it + Expr.gid_x(), Expr.gid_x())),
    "types": Node.let_bind("", Expr.cast(nested(DataType.sparse_coo, DataType.U32), 0)),
}


def wire_bytes(statements, records=1):
    parts = ir.ProgramParts((), (1, 1, 1), (Node.block(statements),) * records)
    return assemble(parts, canonical=False)


def items_of(item):
    if isinstance(item, DataType):
        is_listed = item.kind in TYPE_FORMS and TYPE_FORMS[item.kind][1] is None
        return (
            1 + is_listed * len(item.parameters) + (items_of(item.element) if item.element else 0)
        )
    types = [item.target] if isinstance(item, ir.Cast) else []
    return 1 + sum(map(items_of, item.children() + types))


def test_the_count_is_that_of_the_tree_for_every_kind():
    kinds = set()
    for seed in range(600):
        for node in arbitrary_program(seed).entry():
            with contextlib.suppress(WireError):
                # The last statement is reached only if no step before it went astray.
                block = Node.block([node, Node.let_bind("last", 0)])
                assert count_items(TreeWriter(canonical=False).statement(block)) == items_of(block)
                kinds |= set(map(type, ir.walk([node])))
    assert kinds == {*tags.EXPR_TAGS, *tags.NODE_TAGS}


def test_the_count_passes_over_every_form_of_type():
    u32, whole = DataType.U32, ir.Quantization(ir.Granularity.PER_TENSOR, 0)
    types = [
        *(DataType.array(3), DataType.handle(3), DataType.vec(u32, 3), DataType.opaque(2**31)),
        *(DataType.sparse_csr(u32), DataType.sparse_coo(u32), DataType.sparse_bsr(u32, 2, 3)),
        *(DataType.tensor_shaped(u32, [2, 3]), DataType.device_mesh([2, 3])),
        DataType.quantized(DataType.I8, whole, whole),
    ]
    assert {each.kind for each in types} == set(TYPE_FORMS)
    block = Node.block([Node.let_bind("x", Expr.cast(each, Expr.gid_x() + 1)) for each in types])
    assert count_items(TreeWriter(canonical=False).statement(block)) == items_of(block)


@pytest.mark.parametrize("statement", TINY.values(), ids=TINY)
def test_the_limit_holds_across_records_and_before_anything_is_built(statement, monkeypatch):
    data, items = wire_bytes([statement] * 3, 10), 10 * (1 + 3 * items_of(statement))
    monkeypatch.setattr(tags, "MAX_ITEMS", items)
    assert len(Program.from_wire(data).entry()) == 10
    monkeypatch.setattr(tags, "MAX_ITEMS", items - 1)
    monkeypatch.setattr(reader, "TreeReader", None)
    with pytest.raises(WireError, match=f"limit of {items - 1:,}.*Fix: "):
        Program.from_wire(data)
    with pytest.raises(WireError, match=f"limit of {items - 1:,}"):
        Program.from_text(wire.encode_text(data))


def test_counting_ends_at_damage():
    record = TreeWriter(canonical=False).statement(Node.block(TINY.values()))
    counts = [count_items(record[:length]) for length in range(len(record) + 1)]
    assert counts == sorted(counts) and counts[0] == 0
    block = bytes([tags.NODE_TAGS[ir.Block]])
    assert count_items(block + b"\xff" * 4) == 1
    assert count_items((block + (5000).to_bytes(4, "little")) * 2000) < 10


@pytest.mark.parametrize("statement", [Node.return_(), Node.barrier()], ids=repr)
def test_the_shortest_statements_take_only_their_places_in_a_list(statement):
    data = wire_bytes([statement] * 20_000)
    tracemalloc.start()
    program = Program.from_wire(data)
    taken, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert taken < 12 * len(program.entry()[0].body)


@pytest.mark.parametrize("value", [b"[],", b"{},", b"0,", b'["Return"],null,', b"["])
def test_too_many_lossless_values_are_refused_unparsed(value, monkeypatch):
    monkeypatch.setattr(lossless, "MAX_VALUES", 1000)
    with pytest.raises(WireError, match="limit of 1,000 values"):
        Program.from_lossless(b"vyre-lossless 1\n[" + value * 1000)


def test_no_lossless_bytes_are_written_that_would_be_refused(monkeypatch):
    monkeypatch.setattr(lossless, "MAX_VALUES", 1000)
    few, many = (Program.wrapped([], (1, 1, 1), [Node.return_()] * n) for n in (300, 400))
    assert Program.from_lossless(few.to_lossless()) == few
    with pytest.raises(WireError, match=r"cannot store.*limit of 1,000 values"):
        many.to_lossless()
