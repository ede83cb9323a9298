"""Runs passes of ours and of upstream MLIR, as `mlir-opt` does. Any other flag names a pass."""

import argparse
import codecs
import collections
import contextlib
import inspect
import re
import runpy
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from vyre_mlir.dialect.diagnostics import one_line, verify
from vyre_mlir.dialect.locations import describe
from vyre_mlir.dialect.mlir import ir
from vyre_mlir.dialect.ops import new_context
from vyre_mlir.dialect.passes import (
    ANY_OP,
    MODULE,
    PASSES,
    PIPELINES,
    Pipeline,
    is_pass,
    option_type,
    options_of,
)
from vyre_mlir.dialect.pipeline_syntax import Nest, Pass, parse_pipeline
from vyre_mlir.dialect.text import bytecode_of, is_bytecode, parse_module, print_module
from vyre_mlir.dialect.trail import leaving_a_trail
from vyre_mlir.errors import CompileError, InputError, VyreError
from vyre_mlir.lowering import named_pipelines  # noqa: F401  # It registers every pass.
from vyre_mlir.support.files import read_file
from vyre_mlir.tools.diagnostics import Diagnostic, diagnostics_in, surprises
from vyre_mlir.tools.mlir_command import (
    STANDARD_STREAM,
    Input,
    Parser,
    exit_status,
    report,
    write_output,
)

_SPLIT = b"// -----"

# The bindings run any upstream pass but cannot list them. These are the ones that bear on our IR.
_UPSTREAM = (
    "canonicalize",
    "control-flow-sink",
    "cse",
    "int-range-optimizations",
    "loop-invariant-code-motion",
    "print-op-stats",
    "sccp",
    "strip-debuginfo",
    "symbol-dce",
)


def main(arguments: Sequence[str] | None = None) -> int:
    return exit_status(lambda: _main(arguments))


def _parser() -> Parser:
    parser = Parser("vyre-opt", __doc__)
    parser.add_argument("input", nargs="?", default=STANDARD_STREAM, help="MLIR text or bytecode")
    parser.add_argument("--pass-pipeline", "--p", metavar="TEXT", help="builtin.module(a,b{x=1})")
    parser.switch("--list-passes", "list the passes and pipelines, with their options")
    parser.add_argument(
        "--load-pass-plugin",
        action="append",
        default=[],
        metavar="FILE",
        help="run a Python file that defines passes",
    )
    parser.switch("--dump-pass-pipeline", "print the passes that will run")
    parser.switch("--split-input-file", "treat each part between `// -----` lines on its own")
    parser.switch("--verify-diagnostics", "check the diagnostics against `expected-error` comments")
    parser.switch("--verify-each", "verify after each pass, unless given =false", default=True)
    parser.switch("--allow-unregistered-dialect", "accept ops of unknown dialects, such as `hal`")
    for when in ("before", "after"):
        flag, meaning = f"--mlir-print-ir-{when}", f"print the IR {when}"
        parser.add_argument(
            flag, action="append", default=[], metavar="PASS,...", help=f"{meaning} these passes"
        )
        parser.switch(f"{flag}-all", f"{meaning} every pass")
    parser.switch("--mlir-print-ir-after-change", "print after a pass only if it changed the IR")
    parser.switch("--mlir-print-stacktrace-on-diagnostic", "let a pass's exception show its stack")
    parser.switch("--mlir-print-op-generic", "print every op in generic form")
    parser.switch("--mlir-timing", "report the time of each pass")
    parser.switch("--mlir-disable-threading", "changes nothing: passes run on one thread")
    return parser


def _main(arguments: Sequence[str] | None) -> bool:
    options, flags = _parser().parse(arguments)
    for plugin in options.load_pass_plugin:
        read_file(plugin)  # For the usual error if it is missing.
        runpy.run_path(plugin)
    if options.list_passes:
        write_output(options.output, _pass_list().encode())
        return True
    with new_context() as context:
        context.allow_unregistered_dialects = options.allow_unregistered_dialect
        run = _Run(options, _pipeline(options.pass_pipeline, flags))
        if options.dump_pass_pipeline:
            sys.stderr.write(f"{run.pipeline}\n")
        source = Input(options.input)
        outputs = [run.on(source, part) for part in _parts(source, options)]
    if options.mlir_timing:
        sys.stderr.write(_timing_report(run.seconds))
    succeeded = None not in outputs
    if succeeded or options.output == STANDARD_STREAM:
        write_output(options.output, (_SPLIT + b"\n").join(each or b"" for each in outputs))
    return succeeded


def _pipeline(text: str | None, flags: Sequence[str]) -> Pipeline:
    if text is None:
        return Pipeline(Pass(*flag.split("=", 1)) for flag in flags)
    if flags:
        raise InputError(
            f"--{flags[0]} cannot be used with --pass-pipeline", fix="move it into the pipeline"
        )
    match parse_pipeline(text):
        case (Nest(anchor, steps),) if anchor in (MODULE, ANY_OP):
            return Pipeline(steps, implicit=False)
    raise InputError(
        "the pipeline must start at the module", fix=f"write `{MODULE}(...)` around it"
    )


def _parts(source: Input, options: argparse.Namespace) -> Iterator[bytes]:
    """The pieces between `// -----` lines. Empty lines in front keep their line numbers right."""
    if source.is_wire():
        raise InputError(
            f"{source.name} is in the wire format", fix="pipe it through `vyre-translate --to-mlir`"
        )
    splits = options.split_input_file and not is_bytecode(source.data)
    parts = re.split(_SPLIT + rb"(?!-)", source.data) if splits else [source.data]
    if options.emit_bytecode and len(parts) > 1:
        raise InputError("bytecode holds one module, and the input has several", fix="write text")
    skipped = 0
    for part in parts:
        yield b"\n" * skipped + part
        skipped += part.count(b"\n")


def _chosen_passes(options: argparse.Namespace, when: str) -> Callable[[str], bool]:
    """Whether to print the IR before, or after, a pass."""
    given = vars(options)[f"mlir_print_ir_{when}"]
    names = [name for each in given for name in each.split(",")]
    for name in names:
        if not is_pass(name):
            raise InputError(
                f"there is no pass {name!r} to print {when}", fix="see `vyre-opt --list-passes`"
            )
    return lambda name: vars(options)[f"mlir_print_ir_{when}_all"] or name in names


class _Run:
    def __init__(self, options: argparse.Namespace, pipeline: Pipeline) -> None:
        self.options, self.pipeline = options, pipeline
        self.seconds: dict[str, float] = collections.defaultdict(float)
        self.dumped = {when: _chosen_passes(options, when) for when in ("before", "after")}

    def on(self, source: Input, part: bytes) -> bytes | None:
        """The output for one part of the input, or None if it failed."""
        seen: list[Diagnostic] = []

        def note(diagnostic: ir.Diagnostic) -> bool:
            severity = diagnostic.severity.name.lower()
            line = f"{describe(diagnostic.location)}: {one_line(diagnostic)}"
            seen.extend(diagnostics_in(line, [source.name], severity))
            return True

        with ir.Context.current.attach_diagnostic_handler(note):
            try:
                output = self.transform(part, source.name)
            except VyreError as error:
                output = None
                seen += diagnostics_in(str(error), [source.name])
        if self.options.verify_diagnostics:
            seen = surprises(seen, source.name, part.decode(errors="replace"))
            output = None if seen else output or b""
        report(seen, [source])
        return output

    def transform(self, data: bytes, file: str) -> bytes:
        with self.timed("Parser"):
            module = parse_module(data, file).operation
        self.sources = {file: data.removeprefix(codecs.BOM_UTF8).split(b"\n")}
        options = self.options
        flags = [f"--load-pass-plugin={Path(each).absolute()}" for each in options.load_pass_plugin]
        if not options.verify_each:
            flags.append("--verify-each=false")
        with leaving_a_trail(module, flags=flags):
            self.pipeline.run(module, self.around)
            if not options.verify_each:
                verify(module)
            with self.timed("Output"):
                return bytecode_of(module) if options.emit_bytecode else self.text(module).encode()

    def text(self, op: ir.Operation) -> str:
        options = self.options
        return print_module(
            op,
            locations=options.mlir_print_debuginfo,
            generic=options.mlir_print_op_generic,
            local=options.mlir_print_local_scope,
            sources=self.sources,
        )

    @contextlib.contextmanager
    def timed(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds[name] += time.perf_counter() - start

    @contextlib.contextmanager
    def around(self, name: str, op: ir.Operation) -> Iterator[None]:
        self.dump("before", name, op)
        before = self.options.mlir_print_ir_after_change and self.text(op)
        with self.timed(name), self.blaming(name, op):
            yield
        if self.options.verify_each:
            with self.timed("Verifier"):
                op.verify()
        if not before or before != self.text(op):
            self.dump("after", name, op)

    @contextlib.contextmanager
    def blaming(self, name: str, op: ir.Operation) -> Iterator[None]:
        """Turn an exception in a pass into an error that names the pass.

        Valid IR can still break a pass's assumptions, if it is handwritten or skipped a pass.
        """
        try:
            yield
        except Exception as error:
            explained = isinstance(error, VyreError | ir.MLIRError)
            if explained or self.options.mlir_print_stacktrace_on_diagnostic:
                raise
            raise CompileError(
                f"{name} cannot take this IR ({error!r:.200})",
                fix="run the passes that precede it in its pipeline, or add "
                "--mlir-print-stacktrace-on-diagnostic to see where it stopped",
                place=describe(op.location),
            ) from None

    def dump(self, when: str, name: str, op: ir.Operation) -> None:
        if self.dumped[when](name):
            title = f"IR Dump {when.title()} {name.title().replace('-', '')} ({name})"
            sys.stderr.write(f"// -----// {title} //----- //\n{self.text(op)}\n")


def _timing_report(seconds: dict[str, float]) -> str:
    total, rule = sum(seconds.values()), f"==={'-' * 73}===\n"
    rows = "".join(
        f"  {each:8.4f} ({each / (total or 1):6.1%})  {name}\n"
        for name, each in [*seconds.items(), ("Total", total)]
    )
    return (
        f"{rule}{'... Execution time report ...':^80}\n{rule}"
        f"  Total Execution Time: {total:.4f} seconds\n\n  ----Wall Time----  ----Name----\n{rows}"
    )


def _pass_list() -> str:
    def ours(registry: Mapping[str, Callable[..., object]]) -> Iterator[str]:
        for name, function in sorted(registry.items()):
            summary = (inspect.getdoc(function) or "").partition("\n\n")[0].replace("\n", " ")
            yield f"  --{name:<32} {summary}"
            for option, parameter in options_of(function).items():
                yield f"      {option}=<{option_type(parameter).__name__}>"

    sections: dict[str, Iterable[str]] = {
        "Passes": ours(PASSES),
        "Pipelines": ours(PIPELINES),
        "Every pass of upstream MLIR works too, such as": [f"  --{name}" for name in _UPSTREAM],
    }
    return "".join(f"{title}:\n" + "\n".join(rows) + "\n" for title, rows in sections.items())
