"""Converts a program between wire bytes, wire text and MLIR. The input's form is recognised."""

import argparse
from collections.abc import Callable, Sequence
from pathlib import PurePath

from vyre_mlir import wire
from vyre_mlir.artifact.profiles import find_target
from vyre_mlir.artifact.saved import holds_spirv
from vyre_mlir.dialect.modules import build_module, from_mlir, library_of
from vyre_mlir.dialect.ops import irdl_definition, new_context
from vyre_mlir.dialect.text import bytecode_of, parse_module, print_module
from vyre_mlir.driver.compiling import compile
from vyre_mlir.errors import InputError, VyreError, WireError
from vyre_mlir.program import Program, Registry
from vyre_mlir.tools.diagnostics import diagnostics_in
from vyre_mlir.tools.mlir_command import (
    STANDARD_STREAM,
    Input,
    Parser,
    exit_status,
    report,
    write_output,
)

Translation = Callable[[Sequence[Input], argparse.Namespace], bytes]


def _read(source: Input, name: str | None) -> Program:
    if not source.is_wire():
        return from_mlir(source.data, name, file=source.name)
    try:
        return (Program.from_wire if wire.is_wire(source.data) else Program.from_text)(source.data)
    except WireError as error:
        raise error.within(source.name) from None


def _callees(source: Input) -> Registry:
    with new_context():
        module = parse_module(source.data, source.name)
        return Registry.of(library_of(module.operation))


def _only(sources: Sequence[Input], options: argparse.Namespace) -> Program:
    if len(sources) > 1:
        raise InputError("this translation takes one program", fix="give one input")
    return _read(sources[0], options.program)


def _to_mlir(sources: Sequence[Input], options: argparse.Namespace) -> bytes:
    """write the `vyre` dialect; several inputs make one module, each named by its op id or file"""
    programs = [_read(source, options.program) for source in sources]
    named = {
        program.entry_op_id() or PurePath(source.name).stem: program
        for source, program in zip(sources, programs, strict=True)
    }
    if len(named) < len(programs):
        raise InputError("two inputs have the same op id or file name", fix="rename one")
    with new_context():
        module = build_module(named if len(programs) > 1 else programs[0]).operation
        if options.emit_bytecode:
            return bytecode_of(module)
        locations, local = options.mlir_print_debuginfo, options.mlir_print_local_scope
        return print_module(module, locations=locations, local=local).encode()


def _to_wire(sources: Sequence[Input], options: argparse.Namespace) -> bytes:
    """write wire bytes"""
    return _only(sources, options).to_wire()


def _to_wire_text(sources: Sequence[Input], options: argparse.Namespace) -> bytes:
    """write wire text"""
    return _only(sources, options).to_text().encode()


def _to_spirv(sources: Sequence[Input], options: argparse.Namespace) -> bytes:
    """compile for --target, and write the SPIR-V binary"""
    program, target = _only(sources, options), find_target(options.target)
    if not holds_spirv(target):
        raise InputError(f"{options.target} has no SPIR-V", fix="choose a Vulkan target")
    calls_others = program.stats().call_count and not sources[0].is_wire()
    registry = _callees(sources[0]) if calls_others else None
    kernel = compile(program, target=target, registry=registry, fast_math=options.fast_math)
    binaries = kernel.spirv()
    if options.stage is None and len(binaries) == 1:
        return binaries[0]
    if options.stage not in range(len(binaries)):
        raise InputError(
            f"the kernel has {len(binaries)} SPIR-V modules, one for each launch",
            fix="choose one with --stage, counting from 0",
        )
    return binaries[int(options.stage)]


def _to_irdl(sources: Sequence[Input], options: argparse.Namespace) -> bytes:
    """write the dialect's definition, for `mlir-opt --irdl-file`; takes no input"""
    if sources:
        raise InputError("--to-irdl takes no input", fix="name the output with -o")
    return irdl_definition().encode()


_TRANSLATIONS: dict[str, Translation] = {
    "to-mlir": _to_mlir,
    "to-wire": _to_wire,
    "to-wire-text": _to_wire_text,
    "to-spirv": _to_spirv,
    "to-irdl": _to_irdl,
}


def main(arguments: Sequence[str] | None = None) -> int:
    return exit_status(lambda: _main(arguments))


def _main(arguments: Sequence[str] | None) -> bool:
    parser = Parser("vyre-translate", __doc__)
    parser.add_argument("inputs", nargs="*", metavar="input", help="standard input by default")
    for flag, translation in _TRANSLATIONS.items():
        parser.switch(f"--{flag}", translation.__doc__ or "")
    parser.add_argument("--program", metavar="NAME", help="which of a module's programs to take")
    parser.add_argument("--target", default="vulkan-baseline", help="a profile, or a JSON file")
    parser.add_argument("--stage", type=int, help="which launch's SPIR-V to write")
    parser.switch("--fast-math", "relax the rules for floats in the SPIR-V")
    options, unknown = parser.parse(arguments)
    chosen = [f for flag, f in _TRANSLATIONS.items() if vars(options)[flag.replace("-", "_")]]
    if unknown or len(chosen) != 1:
        problem = f"there is no flag --{unknown[0]}" if unknown else "one translation is needed"
        raise InputError(problem, fix=f"give one of --{', --'.join(_TRANSLATIONS)}")
    paths = options.inputs or ([] if options.to_irdl else [STANDARD_STREAM])
    sources = [Input(path) for path in paths]
    try:
        output = chosen[0](sources, options)
    except VyreError as error:
        report(diagnostics_in(str(error), [each.name for each in sources]), sources)
        return False
    write_output(options.output, output)
    return True
