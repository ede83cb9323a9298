"""Converts whole modules of programs to and from MLIR's text and bytecode."""

from collections.abc import Mapping
from typing import TypeAlias

from vyre_mlir.dialect import statement_ops
from vyre_mlir.dialect.diagnostics import verify
from vyre_mlir.dialect.exporter import export_program
from vyre_mlir.dialect.importer import import_program
from vyre_mlir.dialect.locations import describe
from vyre_mlir.dialect.mlir import ir
from vyre_mlir.dialect.ops import new_context
from vyre_mlir.dialect.text import parse_module, print_module
from vyre_mlir.errors import InputError, ValidationError
from vyre_mlir.program import Program

MlirInput: TypeAlias = str | bytes | ir.Module | ir.Operation


def programs_in(module: ir.Operation) -> list[ir.Operation]:
    ops = module.regions[0].blocks[0].operations
    return [op.operation for op in ops if isinstance(op, statement_ops.Program)]


def name_of(program: ir.Operation) -> str | None:
    """The name by which a `vyre.call` refers to a `vyre.program`."""
    fields = program.opview.fields()
    name: str | None = fields["op_id"] if fields["sym_name"] is None else fields["sym_name"]
    return name


def library_of(module: ir.Operation) -> dict[str, Program]:
    """The programs that calls in a module can name."""
    library: dict[str, Program] = {}
    for op in programs_in(module):
        if (name := name_of(op)) in library:
            raise ValidationError(
                f"an earlier program is named {name!r} too",
                fix="give one of them another `sym_name`",
                place=describe(op.location),
            )
        if name is not None:
            library[name] = export_program(op)
    return library


def build_module(programs: Program | Mapping[str, Program]) -> ir.Module:
    """A module in the current context, of one program or of several by name."""
    module = ir.Module.create(ir.Location.unknown())
    named = {None: programs} if isinstance(programs, Program) else programs
    if not isinstance(named, Mapping):
        raise InputError(
            f"cannot make MLIR of this {type(programs).__name__}",
            fix="pass a Program, or a mapping from names to Programs",
        )
    for name, program in named.items():
        import_program(program, module, name)
    return module


def to_mlir(programs: Program | Mapping[str, Program], *, locations: bool = False) -> str:
    """A program, or several by name, as a module in the `vyre` dialect."""
    with new_context():
        return print_module(build_module(programs).operation, locations=locations)


def from_mlir(source: MlirInput, name: str | None = None, *, file: str = "<input>") -> Program:
    """The program in MLIR text, bytecode or a live module; `name` picks one of several.

    Each statement's origin is its op's location, which for text is a place in `file`.
    """
    if isinstance(source, str | bytes | bytearray | memoryview):
        with new_context():
            return _export(parse_module(source, file).operation, name, file)
    if not isinstance(source, ir.Module | ir.Operation | ir.OpView):
        raise InputError(
            f"cannot read MLIR from this {type(source).__name__}",
            fix="pass text, bytecode or a module",
        )
    with source.context:
        verify(source.operation)
        return _export(source.operation, name, "the module")


def _export(module: ir.Operation, name: str | None, holder: str) -> Program:
    if module.name == "builtin.module":
        programs = programs_in(module)
    else:
        programs = [module] if isinstance(module.opview, statement_ops.Program) else []
    chosen = [op for op in programs if name is None or name_of(op) == name]
    if len(chosen) == 1:
        return export_program(chosen[0])
    if not programs:
        raise InputError(f"{holder} holds no `vyre.program`", fix="give IR in the `vyre` dialect")
    wanted = "several programs" if name is None else f"{len(chosen)} programs named {name!r}"
    names = ", ".join(repr(name_of(op)) for op in programs[:10])
    raise InputError(f"{holder} holds {wanted}", fix=f"name one of {names}")
