"""The two ways to ask LLVM for one of NVIDIA's instructions."""

from vyre_mlir.dialect.mlir import ir
from vyre_mlir.lowering import build

_REGISTERS = {"i32": "r", "i64": "l", "f32": "f"}  # Any other operand is a pointer.


def nvvm(name: str, result: ir.Type, *operands: build.Term) -> ir.Value:
    """Calls the intrinsic `llvm.nvvm.NAME`, which LLVM can merge and move."""
    return build.intrinsic(f"nvvm.{name}", *map(build.value, operands), result=result).result


def register(name: str) -> ir.Value:
    """One of PTX's special registers, such as `tid.x`."""
    return nvvm(f"read.ptx.sreg.{name}", build.int_type())


def assembly(name: str, result: ir.Type, *operands: ir.Value) -> ir.Value:
    """An instruction that LLVM passes on as it is. With a pointer, it has an effect on memory."""
    letters = [_REGISTERS.get(str(it.type)) for it in operands]
    places = [f"${n}" if letter else f"[${n}]" for n, letter in enumerate(letters, 1)]
    constraints = [f"={_REGISTERS[str(result)]}", *(letter or "l" for letter in letters)]
    effects = {} if all(letters) else {"has_side_effects": ir.UnitAttr.get()}
    return build.emit(
        "llvm.inline_asm",
        result,
        *operands,
        asm_string=f"{name} $0, {', '.join(places)};",
        constraints=",".join(constraints + ["~{memory}"] * bool(effects)),
        **effects,
    )
