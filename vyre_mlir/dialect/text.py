"""Reads and prints MLIR. MLIR's own readers trust their input, so limits are checked first."""

import codecs
import io
import re
import subprocess
import sys
import tempfile

from vyre_mlir.dialect.diagnostics import error_from
from vyre_mlir.dialect.locations import concrete, describe
from vyre_mlir.dialect.mlir import ir
from vyre_mlir.errors import InputError, ValidationError

MAX_MLIR_BYTES = 64 * 2**20  # Counted with each use of an alias written out.
MAX_MLIR_NESTING = 600  # The most open brackets, counting those inside aliases. A region opens two.
BYTECODE_SECONDS = 60

_BYTECODE_MAGIC = b"ML\xefR"
_UNNAMED = "-"  # What the bindings call text that is not read from a file.

_TOKEN = re.compile(
    rb'"(?:[^"\\\n]|\\.)*+"?|//[^\n\r]*|->|>='
    rb"|(?P<open>[(\[{<])|(?P<close>[)\]}>])|(?P<newline>\n)"
    rb"|(?P<alias>[#!][\w$.-]++)(?P<defined>(?:\s|//[^\n\r]*+)*+=\s*+)?"
)
_AFFINE_OPERATOR = re.compile(rb"[-+*]|mod|div")
_STRING_OR_COMMENT = re.compile(rb'"(?:[^"\\\n]|\\.)*+"?|//[^\n\r]*')


def is_bytecode(data: bytes) -> bool:
    return data.startswith(_BYTECODE_MAGIC)


def parse_module(source: str | bytes | bytearray | memoryview, file: str = "<input>") -> ir.Module:
    """A verified module in the current context, from text or bytecode that was read from `file`."""
    data = source.encode(errors="replace") if isinstance(source, str) else bytes(source)
    if is_bytecode(data):
        data = _bytecode_as_text(data, file)
    data = data.removeprefix(codecs.BOM_UTF8)
    _check_limits(data, file)
    file = file.encode(errors="replace").decode()
    try:
        module = ir.Module.parse(data)
    except ir.MLIRError as error:
        if not error.error_diagnostics:
            raise ValidationError("this is not MLIR", place=file) from None
        raise error_from(
            ValidationError, error.error_diagnostics, lambda at: describe(_relocated(at, file))
        ) from None

    def relocate(op: ir.Operation) -> ir.WalkResult:
        op.location = _relocated(op.location, file)
        for block in (block for region in op.regions for block in region.blocks):
            for argument in block.arguments:
                argument.set_location(_relocated(argument.location, file))
        return ir.WalkResult.ADVANCE

    module.operation.walk(relocate)
    return module


def _relocated(location: ir.Location, file: str) -> ir.Location:
    location = concrete(location)
    if isinstance(location, ir.FileLineColLoc) and str(location).startswith(f'loc("{_UNNAMED}":'):
        return ir.Location.file(file, location.start_line, location.start_col)
    return location


def _check_limits(text: bytes, file: str) -> None:
    def refusal(position: int, problem: str) -> InputError:
        line = text.count(b"\n", 0, position) + 1
        column = position - text.rfind(b"\n", 0, position)
        return InputError(f"the IR {problem}", fix="split it up", place=f"{file}:{line}:{column}")

    too_large = f"is larger than {MAX_MLIR_BYTES >> 20} MiB"
    too_deep = f"nests deeper than {MAX_MLIR_NESTING} brackets"
    if len(text) > MAX_MLIR_BYTES:
        raise refusal(0, too_large)
    # The depth and size that each alias has when it is written out.
    aliases: dict[bytes, tuple[int, int]] = {}
    depth, size = 0, len(text)
    defining, deepest, start = b"", 0, 0
    for token in _TOKEN.finditer(text):
        reached = depth
        match token.lastgroup:
            case "open":
                reached = depth = depth + 1
            case "close":
                depth = max(depth - 1, 0)
            case "defined" | "newline" if not depth:
                if defining:
                    aliases[defining] = deepest, token.start() + size - start
                defining, deepest, start = token["alias"], 0, token.end() + size
            case "alias":
                levels, length = aliases.get(token["alias"], (0, 0))
                reached, size = depth + levels, size + length
        deepest = max(deepest, reached)
        if reached > MAX_MLIR_NESTING or size > MAX_MLIR_BYTES:
            raise refusal(token.start(), too_deep if size <= MAX_MLIR_BYTES else too_large)
    # An affine expression nests without brackets, so count the operators between separators.
    if b"affine" in text:
        for part in re.split(rb"[,:=]", _STRING_OR_COMMENT.sub(b"", text)):
            if len(part) > MAX_MLIR_NESTING < len(_AFFINE_OPERATOR.findall(part)):
                raise refusal(0, f"has an expression of more than {MAX_MLIR_NESTING} operators")


def _bytecode_as_text(data: bytes, file: str) -> bytes:
    """Convert bytecode in a child process, since it cannot be checked without risking a crash."""
    command = [sys.executable, "-P", "-m", "vyre_mlir.dialect.bytecode"]
    try:
        with tempfile.TemporaryFile() as text:
            subprocess.run(
                command,
                input=data,
                stdout=text,
                stderr=subprocess.DEVNULL,
                timeout=BYTECODE_SECONDS,
                check=True,
            )
            text.seek(0)
            return text.read()
    except subprocess.SubprocessError:
        raise InputError(
            f"the bytecode is damaged, nested too deeply, or more than "
            f"{MAX_MLIR_BYTES >> 20} MiB as text",
            fix="write it again with `--emit-bytecode`",
            place=file,
        ) from None
    except OSError as error:
        raise InputError(
            f"cannot read bytecode: {error}", fix="see that TMPDIR is writable", place=file
        ) from None


def print_module(
    module: ir.Operation, *, locations: bool = False, generic: bool = False, local: bool = False
) -> str:
    """The text of a module that is known to verify. With `local`, it uses no aliases."""
    text = module.get_asm(
        enable_debug_info=locations,
        print_generic_op_form=generic,
        use_local_scope=local,
        assume_verified=True,
    )
    return str(text).rstrip() + "\n"


def bytecode_of(module: ir.Operation) -> bytes:
    stream = io.BytesIO()
    module.write_bytecode(stream)
    return stream.getvalue()
