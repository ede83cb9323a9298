"""An extension brings its own lowering, or is refused by name."""

import numpy as np
import pytest

import vyre_mlir as vy
from tests.convert.kit import GID, LID, agree, barrier, program, return_, store, when, words
from vyre_mlir.ir import DataType, Expr, ExprExtension, Node, NodeExtension
from vyre_mlir.ir.extensions import register_expr_extension, register_node_extension
from vyre_mlir.lowering import build

OUT = {"out": DataType.U32}


class Unlowered(ExprExtension):
    def extension_kind(self):
        return f"test.convert.{type(self).__name__}"

    def result_type(self):
        return DataType.U32

    def interpret(self, ids):
        return ids.invocation[0] * ids.invocation[0]


class Square(Unlowered):
    def lower(self, ids):
        return build.mul(ids.invocation(0), ids.invocation(0))


class WrongType(Unlowered):
    def lower(self, ids):
        return build.constant(1.5)


class Increment(NodeExtension):
    def extension_kind(self):
        return "test.convert.Increment"

    def interpret(self, ids, buffers):
        buffers["out"].view(np.uint32)[ids.invocation[0]] += 1

    def lower(self, ids, buffers):
        out, index = buffers["out"], ids.invocation(0)
        out.store(index, build.add(out.load(index), 1))


for extension in (Unlowered(), Square(), WrongType()):
    register_expr_extension(extension.extension_kind(), lambda _, made=extension: made)
register_node_extension(Increment().extension_kind(), lambda _: Increment())


def test_extensions_run_as_they_interpret_themselves_and_obey_the_predicate(device):
    subject = program(
        store("out", GID, Expr.opaque(Square())),
        when(LID.lt(2), return_),
        Node.opaque(Increment()),
        barrier,
        change=OUT,
    )
    assert agree(subject, device, {"out": words(64)})["out"][:4].tolist() == [0, 1, 5, 10]


@pytest.mark.parametrize(
    ("extension", "message"), [(Unlowered(), "has no lowering"), (WrongType(), "f32 where i32")]
)
def test_an_extension_without_a_sound_lowering_is_refused_by_name(extension, message):
    subject = program(store("out", GID, Expr.opaque(extension)), change=OUT)
    with pytest.raises(vy.CompileError, match=f"{extension.extension_kind()}.*{message}.*Fix:"):
        vy.compile(subject, "cpu")
