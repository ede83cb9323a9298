"""The effects of statements and expressions follow from their classes' declarations."""

import dataclasses

import pytest

from vyre_mlir import Expr, Node, ir
from vyre_mlir.analysis.effects import effects_of, element_index, own_effects
from vyre_mlir.ir import Effect
from vyre_mlir.ir.tree import kind

KINDS = [
    each
    for each in vars(ir).values()
    if isinstance(each, type) and issubclass(each, ir.Item) and each not in (ir.Item, Expr, Node)
]


class Mystery(ir.NodeExtension):
    def extension_kind(self):
        return "test.mystery"


@kind
class Undeclared(ir.Store):
    """Derives from a kind that declares its behaviour, but declares none of its own."""


def test_buffers_are_sorted_by_how_they_are_accessed():
    index = Expr.atomic_add("counter", 0, Expr.buf_len("measured"))
    store = Node.store("out", index, Expr.load("x", 0))
    found = effects_of([Node.if_then(Expr.gid_x(), [store])])
    assert (found.reads, found.writes, found.updates) == ({"x"}, {"out"}, {"counter"})
    assert found.may_read("counter") and found.may_write("counter") and found.changes_memory
    assert not (found.may_write("x") or found.may_read("out") or found.may_read("measured"))
    assert own_effects(store).reads == set() and element_index(store) is index


def test_a_copy_accesses_no_single_element():
    copy = Node.async_load_ext("from", "to", 0, 4, "tag")
    assert (own_effects(copy).reads, own_effects(copy).writes) == ({"from"}, {"to"})
    assert element_index(copy) is None


def test_faults_and_cooperation_are_found_at_any_depth():
    x = Expr.var("x")
    assert effects_of([(x + 1) * Expr.u64(2)]).only(Effect.NONE)
    for faulting in x / x, x % x, Node.block([Node.trap(0, "tag")]):
        assert effects_of([faulting]).has(Effect.FAULTS) and not effects_of([faulting]).cooperates
    load = effects_of([Expr.load("x", x)])
    assert load.may_fault and not load.has(Effect.FAULTS)
    for meeting in Node.barrier(), x.subgroup_add() + 1, ir.AllGather("a", "b"):
        assert effects_of([meeting]).cooperates


@pytest.mark.parametrize(
    "item",
    [
        Node.opaque(Mystery()),
        Expr.call("anything", []),
        ir.BinOp(ir.OpaqueOp(ir.opaque_id("op")), Expr.u32(1), Expr.u32(2)),
        Undeclared("out", Expr.u32(0), Expr.u32(0)),
    ],
    ids=lambda item: type(item).__name__,
)
def test_what_declares_nothing_has_every_effect(item):
    found = effects_of([item])
    assert all(found.has(effect) for effect in Effect) and element_index(item) is None
    assert found.may_read("any") and found.may_write("any") and found.changes_memory


@pytest.mark.parametrize("item", KINDS, ids=lambda item: item.__name__)
def test_a_declaration_names_real_fields(item):
    _, *buffers, index = dataclasses.astuple(item.behaviour)
    assert set(buffers) <= {None, *item.field_groups.attributes}
    assert index in (None, *item.field_groups.operands)
