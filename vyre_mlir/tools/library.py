"""Fills a registry from what `--library` names."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from vyre_mlir.driver.loading import load
from vyre_mlir.errors import InputError
from vyre_mlir.program import Program, Registry
from vyre_mlir.tools.corpus import buffers, read_records

_CORPUS_SUFFIX = ".jsonl.gz"
_PROGRAM_SUFFIXES = (".vir", ".mlir", ".mlirbc")


def corpus_programs(folder: Path, name: str) -> dict[str, Program]:
    try:
        wires = buffers({record["id"]: record["wire"] for record in read_records(folder, name)})
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise InputError(
            f"{folder / name}{_CORPUS_SUFFIX} holds a record that is not upstream's ({error!r})",
            fix="copy the corpus again",
        ) from None
    return {op_id: Program.from_wire(wire) for op_id, wire in wires.items()}


def _operations(argument: str) -> Iterator[tuple[str, Program]]:
    path = Path(argument)
    op_id, equals, rest = argument.partition("=")
    if equals and not path.exists():
        yield op_id, load(rest)
    elif argument.endswith(_CORPUS_SUFFIX):
        yield from corpus_programs(path.parent, path.name.removesuffix(_CORPUS_SUFFIX)).items()
    elif path.is_dir():
        for file in sorted(path.iterdir()):
            if file.suffix in _PROGRAM_SUFFIXES:
                yield from _operations(str(file))
    else:
        program = load(path)
        yield program.entry_op_id() or path.stem, program


def read_library(arguments: Sequence[str]) -> Registry | None:
    """Each argument is a program, `ID=PROGRAM`, a folder of programs, or a file of a corpus."""
    if not arguments:
        return None
    registry = Registry()
    for argument in arguments:
        for op_id, program in _operations(argument):
            registry.register(op_id, program)
    return registry
