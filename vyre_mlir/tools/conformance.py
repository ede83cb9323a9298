"""Checks a device against known results: those of upstream's corpus, or of our interpreter.

A suite is compiled into a bundle, which holds kernels, inputs and expected outputs. Running a
bundle needs only the runtime, so the two steps can take place on different machines.
"""

import base64
import contextlib
import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from vyre_mlir.artifact.profiles import TargetLike
from vyre_mlir.artifact.saved import Artifact, read_artifact
from vyre_mlir.driver import compiling
from vyre_mlir.errors import DeviceError, InputError, InternalError, VyreError
from vyre_mlir.program import Program, Registry, tolerance
from vyre_mlir.reference import interpret
from vyre_mlir.reference.compare import differences
from vyre_mlir.reference.contention import depends_on_order
from vyre_mlir.runtime.device import Device, DeviceLike, find_device, find_device_for
from vyre_mlir.runtime.kernel import Kernel
from vyre_mlir.support.cores import core_count
from vyre_mlir.support.progress import with_progress
from vyre_mlir.support.workers import Worker, WorkerDied, spread
from vyre_mlir.tools.bundle import Case, Entry
from vyre_mlir.tools.corpus import Record, buffers, read_records
from vyre_mlir.tools.library import corpus_programs

CORPUS_FILES = ("catalog", "semantics")


@dataclass(frozen=True)
class Subject:
    """A program with its cases. `ulps` is the tolerance for F32 outputs."""

    name: str
    program: Program
    ulps: int
    cases: tuple[Case, ...]


@dataclass(frozen=True)
class Outcome:
    name: str
    case: int
    problem: str | None

    def __str__(self) -> str:
        return f"{self.name} case {self.case}: {self.problem or 'passed'}"


def _interpreted(program: Program, case: Case, registry: Registry | None = None) -> Case:
    """The case with the interpreter's results, or as it is if the interpreter refuses it."""
    try:
        results = interpret(program, case.inputs, case.grid, registry=registry)
    except VyreError:
        return case
    return replace(case, outputs={name: array.tobytes() for name, array in results.items()})


def _refused(program: Program, case: Case, registry: Registry) -> Case:
    """A case that upstream refuses, with the interpreter's results if they are the only right ones.

    The corpus does not say whether such a case is deterministic, so that is checked here.
    """
    case = _interpreted(program, case, registry)
    if case.outputs and depends_on_order(program, case.inputs, case.grid, registry):
        return replace(case, outputs={})
    return case


def corpus_subject(record: Record, registry: Registry) -> Subject | None:
    """A record's deterministic cases and its refused ones; None if it has neither.

    We run some programs that upstream refuses, and then the interpreter is the judge.
    """
    usable = [it for it in record.get("cases") or () if it.get("deterministic") or "error" in it]
    if not usable or record.get("decode_ok") is False:
        return None
    program, cases = Program.from_wire(base64.b64decode(record["wire"])), []
    for raw in usable:
        grid = tuple(raw["grid"]) if raw.get("grid_explicit") and raw["grid"] else None
        inputs = buffers(raw["inputs"])
        if "error" in raw:
            cases.append(_refused(program, Case(inputs, grid, None, may_fail=True), registry))
        else:
            cases.append(Case(inputs, grid, buffers(raw["outputs"])))
    ulps = record.get("effective_tolerance") or record.get("f32_ulp_tolerance") or 0
    return Subject(record["id"], program, ulps, tuple(cases))


def corpus_suite(
    folder: Path, files: Iterable[str] = CORPUS_FILES, match: str = ""
) -> tuple[list[Subject], Registry]:
    """The subjects whose ids contain `match`, and the catalogue, in which their Calls resolve."""
    try:
        registry = Registry.of(corpus_programs(folder, "catalog"))
        records = (record for name in files for record in read_records(folder, name))
        subjects = (corpus_subject(it, registry) for it in records if match in it["id"])
        return [subject for subject in subjects if subject], registry
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise InputError(
            f"{folder} holds a record that is not upstream's ({error!r})", fix="copy it again"
        ) from None


def generated_suite(seeds: Iterable[int]) -> list[Subject]:
    """Random, race-free programs, with the interpreter's results."""
    from vyre_mlir.reference.generate import generate

    subjects = []
    for made in map(generate, seeds):
        inputs = {name: bytes(memoryview(data)) for name, data in made.inputs.items()}
        case = _interpreted(made.program, Case(inputs, made.grid and tuple(made.grid), None))
        subjects.append(Subject(made.name, made.program, tolerance(made.program), (case,)))
    return subjects


def driver_suite() -> list[Subject]:
    """Programs for each thing that a driver could get wrong, with their exact results."""
    from vyre_mlir.reference.generate.hazards import hazards, long_loop

    loop, sums = long_loop()
    cases = [(it, _interpreted(it.program, Case(it.inputs, it.grid, None))) for it in hazards()]
    cases.append((loop, Case(loop.inputs, loop.grid, sums)))
    return [Subject(sample.name, sample.program, 0, (case,)) for sample, case in cases]


def compile_suite(
    subjects: Sequence[Subject],
    target: TargetLike,
    registry: Registry | None = None,
    *,
    optimize: bool = True,
    cache: bool = True,
    jobs: int | None = None,
) -> list[Entry]:
    """The entries of a bundle. A program that fails to compile gets one with the error."""
    kernels = compiling.compile_many(
        [subject.program for subject in subjects],
        target=target,
        registry=registry,
        optimize=optimize,
        cache=cache,
        jobs=jobs,
        return_errors=True,
    )
    entries = []
    for subject, made in zip(subjects, kernels, strict=True):
        entry = Entry(subject.name, subject.ulps, subject.cases)
        if isinstance(made, VyreError):
            entries.append(
                replace(entry, refusal=str(made), is_bug=isinstance(made, InternalError))
            )
        else:
            entries.append(replace(entry, artifact=made.to_bytes()))
    return entries


def _problem(entry: Entry, kernel: Kernel | None, case: Case) -> str | None:
    """Run one case, and return what is wrong with the outcome, if anything."""
    excused = case.may_fail or case.outputs is None
    if kernel is None:
        return None if excused and not entry.is_bug else entry.refusal
    try:
        results = kernel.run(case.inputs, case.grid)
    except VyreError as error:
        return None if excused and not isinstance(error, DeviceError) else str(error)
    if case.outputs is None:
        return "it ran, where the reference fails"
    if not case.outputs:
        return None
    return "; ".join(differences(kernel.prepared, case.outputs, results, entry.ulps)) or None


def _artifact(entry: Entry) -> Artifact:
    artifact = read_artifact(entry.artifact, entry.name)
    if not isinstance(artifact, Artifact):
        raise InputError("the bundle is from another release", fix="make it again")
    return artifact


def device_for(entries: Iterable[Entry], device: DeviceLike) -> Device:
    """The device on which the entries will run. A bundle is never compiled again."""
    compiled = next((entry for entry in entries if entry.artifact), None)
    return find_device_for(_artifact(compiled).target, device) if compiled else find_device(device)


def _run_entry(entry: Entry, device: str) -> list[str | None]:
    kernel = Kernel(_artifact(entry), device) if entry.artifact else None
    return [_problem(entry, kernel, case) for case in entry.cases]


def _run_safely(device: str, entry: Entry, worker: Worker) -> list[str | None]:
    try:
        return worker.call(_run_entry, entry, device)
    except WorkerDied as status:
        return [f"the process died, with status {status}"] * len(entry.cases)


def run_bundle(
    entries: Sequence[Entry], device: DeviceLike = "auto", *, jobs: int | None = None
) -> list[Outcome]:
    """Every case's outcome, in order. With several `jobs`, a crash fails only its own entry."""
    work = functools.partial(_run_safely, device_for(entries, device).name)
    with contextlib.closing(spread(work, entries, jobs or core_count())) as finished:
        problems = dict(with_progress(finished, "running", len(entries)))
    return [
        Outcome(entry.name, case, problem)
        for number, entry in enumerate(entries)
        for case, problem in enumerate(problems[number])
    ]
