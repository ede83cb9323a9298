"""Defines a rewrite pattern and a pass, runs the pass on a program, and compiles the result.

Usage: python examples/custom_pass.py [DEVICE]
   or: vyre-opt --load-pass-plugin examples/custom_pass.py --divide-by-shifting FILE.mlir
"""

import sys

import numpy as np

import vyre_mlir as vy
from vyre_mlir import BufferDecl, DataType, Expr, Node
from vyre_mlir.dialect import import_program, ir, load_dialect, named_pass, rewrite, run_pipeline


def shift_instead(op, rewriter):
    """Rewrites x / 2ⁿ to x >> n for ui32. MLIR expects True from a pattern that does not match."""
    word, source = ir.IntegerType.get_unsigned(32), op.rhs.owner
    if op.result.type != word or isinstance(source, ir.Block) or source.name != "vyre.constant":
        return True
    divisor = source.attributes["value"].value
    if divisor.bit_count() != 1:
        return True
    with rewriter.ip, op.location:
        value = ir.IntegerAttr.get(word, divisor.bit_length() - 1)
        places = ir.Operation.create("vyre.constant", [word], attributes={"value": value})
        shift = ir.Operation.create("vyre.shr", [word], [op.lhs, places.result])
    rewriter.replace_op(op, shift)
    return None


@named_pass("divide-by-shifting")
def divide_by_shifting(module):
    """Turns unsigned divisions by a power of two into shifts."""
    patterns = rewrite.RewritePatternSet()
    patterns.add("vyre.div", shift_instead)
    rewrite.walk_and_apply_patterns(module, patterns.freeze())


def main(device="auto"):
    i = Expr.gid_x()
    x = Expr.load("data", i)
    data = BufferDecl.read_write("data", 0, DataType.U32)
    store = Node.store("data", i, Expr.div(x, 8) + Expr.div(x, 7))
    program = vy.Program.wrapped([data], (64, 1, 1), [store])

    with ir.Context() as context, ir.Location.unknown():
        load_dialect(context)
        module = ir.Module.create()
        import_program(program, module)
        run_pipeline(module, "divide-by-shifting, cse")
        text = str(module)
        rewritten = vy.from_mlir(module)
    assert (text.count('"vyre.shr"'), text.count('"vyre.div"')) == (1, 1)

    values = np.arange(1000, dtype=np.uint32) * 4_000_037
    result = vy.compile(rewritten, device).run({"data": values})["data"]
    np.testing.assert_array_equal(result, values // 8 + values // 7)
    print(f"{text}x/8 + x/7 = {np.array2string(result, threshold=8)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
