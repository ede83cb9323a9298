"""The ops of kernel IR that use a GPU's matrix units. A whole subgroup runs each together."""

from vyre_mlir.dialect import attributes as forms
from vyre_mlir.dialect.attributes import Setting
from vyre_mlir.dialect.base import Converges, Op, Pure, Type
from vyre_mlir.dialect.kernel_ops import Access, KernelOp, Operand, Result


class Matrix(Type, name="matrix"):
    """A square matrix of the target's `matrix_size`, which is spread over a subgroup's threads."""


class _MatrixAccess(Access, traits=[Converges]):
    """Moves a matrix whose rows lie `pitch` words apart in workgroup memory, with a true mask."""

    def check_rules(self) -> None:
        Op.check_rules(self)  # What it moves is no word, so `Access` has nothing to check.


class MatrixZero(KernelOp, name="matrix_zero", traits=[Pure]):
    """A matrix of `f32` zeros."""

    total: Result[Matrix]


class MatrixRead(_MatrixAccess, name="matrix_read"):
    """Loads the left or the right factor of a product, whose elements are packed halves."""

    settings = (
        Setting("pitch", forms.U32),
        Setting("format", forms.choice(["f16", "bf16"])),
        Setting("side", forms.choice(["left", "right"])),
        Setting("transposed", forms.FLAG, False),
    )
    factor: Result[Matrix]


class MatrixMultiply(KernelOp, name="matrix_multiply", traits=[Converges]):
    """`total + left @ right` in `f32`. The hardware chooses the order of the sums."""

    left: Operand[Matrix]
    right: Operand[Matrix]
    total: Operand[Matrix]
    sum: Result[Matrix]


class MatrixWrite(_MatrixAccess, name="matrix_write"):
    """Stores a matrix of `f32`."""

    settings = (Setting("pitch", forms.U32),)
    total: Operand[Matrix]
