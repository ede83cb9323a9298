"""Runs passes of ours and of upstream MLIR, as `mlir-opt` does. Any other flag names a pass."""

import argparse
import collections
import contextlib
import inspect
import re
import sys
import time
from collections.abc import Iterator, Sequence

from vyre_mlir.dialect.importer import verify
from vyre_mlir.dialect.locations import describe, one_line
from vyre_mlir.dialect.mlir import ir
from vyre_mlir.dialect.ops import new_context
from vyre_mlir.dialect.passes import ANY_OP, MODULE, PASSES, PIPELINES, Pipeline
from vyre_mlir.dialect.pipeline_syntax import Nest, Pass, parse_pipeline
from vyre_mlir.dialect.text import bytecode_of, is_bytecode, parse_module, print_module
from vyre_mlir.errors import InputError, VyreError
from vyre_mlir.lowering import named_pipelines  # noqa: F401  # It registers every pass.
from vyre_mlir.tools.diagnostics import Diagnostic, diagnostics_in, surprises
from vyre_mlir.tools.mlir_command import STANDARD_STREAM, Input, Parser, exit_status, write_output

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
    parser.switch("--list-passes", "list the passes and pipelines")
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
    parser.switch("--mlir-print-op-generic", "print every op in generic form")
    parser.switch("--mlir-timing", "report the time of each pass")
    parser.switch("--mlir-disable-threading", "changes nothing: passes run on one thread")
    return parser


def _main(arguments: Sequence[str] | None) -> bool:
    options, flags = _parser().parse(arguments)
    if options.list_passes:
        write_output(options.output, _pass_list().encode())
        return True
    with new_context() as context:
        context.allow_unregistered_dialects = options.allow_unregistered_dialect
        run = _Run(options, _pipeline(options.pass_pipeline, flags))
        source = Input(options.input)
        outputs = [run.on(source, part) for part in _parts(source.data, options.split_input_file)]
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
            f"--{flags[0]} cannot be used with --pass-pipeline. Fix: move it into the pipeline."
        )
    match parse_pipeline(text):
        case (Nest(anchor, steps),) if anchor in (MODULE, ANY_OP):
            return Pipeline(steps, implicit=False)
    raise InputError(
        f"the pipeline must start at the module. Fix: write `{MODULE}(...)` around it."
    )


def _parts(data: bytes, split: bool) -> Iterator[bytes]:
    """Each part keeps its line numbers, by starting with empty lines."""
    if not split or is_bytecode(data):
        yield data
        return
    skipped = 0
    for part in re.split(_SPLIT + rb"(?!-)", data):
        yield b"\n" * skipped + part
        skipped += part.count(b"\n")


class _Run:
    def __init__(self, options: argparse.Namespace, pipeline: Pipeline) -> None:
        self.options, self.pipeline = options, pipeline
        self.seconds: dict[str, float] = collections.defaultdict(float)

    def on(self, source: Input, part: bytes) -> bytes | None:
        """The output for one part of the input, or None if it failed."""
        seen: list[Diagnostic] = []

        def note(diagnostic: ir.Diagnostic) -> bool:
            severity = diagnostic.severity.name.lower()
            report = f"{describe(diagnostic.location)}: {one_line(diagnostic)}"
            seen.extend(diagnostics_in(report, severity))
            return True

        with ir.Context.current.attach_diagnostic_handler(note):
            try:
                output = self.transform(part, source.name)
            except VyreError as error:
                output = None
                seen += diagnostics_in(str(error))
        if self.options.verify_diagnostics:
            seen = surprises(seen, source.name, part.decode(errors="replace"))
            output = None if seen else output or b""
        source.report(seen)
        return output

    def transform(self, data: bytes, file: str) -> bytes:
        with self.timed("Parser"):
            module = parse_module(data, file).operation
        self.pipeline.run(module, self.around)
        if not self.options.verify_each:
            verify(module)
        with self.timed("Output"):
            return bytecode_of(module) if self.options.emit_bytecode else self.text(module).encode()

    def text(self, op: ir.Operation) -> str:
        options = self.options
        return print_module(
            op, locations=options.mlir_print_debuginfo, generic=options.mlir_print_op_generic
        )

    @contextlib.contextmanager
    def timed(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds[name] += time.perf_counter() - start

    @contextlib.contextmanager
    def around(self, name: str, op: ir.Operation) -> Iterator[None]:
        self.dump("before", name, op)
        with self.timed(name):
            yield
        if self.options.verify_each:
            with self.timed("Verifier"):
                op.verify()
        self.dump("after", name, op)

    def dump(self, when: str, name: str, op: ir.Operation) -> None:
        options = vars(self.options)
        chosen = ",".join(options[f"mlir_print_ir_{when}"]).split(",")
        if options[f"mlir_print_ir_{when}_all"] or name in chosen:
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
    def ours(registry: dict[str, object]) -> list[str]:
        summaries = {name: (inspect.getdoc(f) or "").split("\n")[0] for name, f in registry.items()}
        return [f"  --{name:<32} {summaries[name]}" for name in sorted(summaries)]

    sections = {
        "Passes": ours(dict(PASSES)),
        "Pipelines": ours(dict(PIPELINES)),
        "Every pass of upstream MLIR works too, such as": [f"  --{name}" for name in _UPSTREAM],
    }
    return "".join(f"{title}:\n" + "\n".join(rows) + "\n" for title, rows in sections.items())
