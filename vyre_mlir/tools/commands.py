"""What each command of `vyre-mlir` does. Each function returns whether it succeeded."""

import dataclasses
import json
import math
from argparse import Namespace
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vyre_mlir.artifact.saved import MAGIC, Artifact, read_artifact
from vyre_mlir.driver import compiling, loading
from vyre_mlir.driver.kernels import on_ranks
from vyre_mlir.errors import InputError
from vyre_mlir.ir import Access, BufferDecl, Threads
from vyre_mlir.program import Bindings, Program, prepare, validate
from vyre_mlir.runtime.device import devices as present_devices
from vyre_mlir.runtime.device import find_device
from vyre_mlir.runtime.kernel import Kernel
from vyre_mlir.runtime.mpi.ranks import Ranks
from vyre_mlir.support.files import read_file, write_file
from vyre_mlir.tools.bundle import Entry, bundle_from_bytes, bundle_to_bytes
from vyre_mlir.tools.data import destinations, read_inputs, write_outputs
from vyre_mlir.tools.library import read_library
from vyre_mlir.tools.ranks import launched_ranks, options_of_rank

# `check` and `conform` import the interpreter themselves, since it would slow every other command.

_FAILURES_SHOWN = 50


def _print_json(value: object) -> None:
    print(json.dumps(value, indent=2, allow_nan=False))


def _print_rows(rows: Iterable[tuple[str, object]]) -> None:
    for label, text in rows:
        print(f"{label:<12} {text}")


def _shown(name: str) -> str:
    """A name as it is if that is safe to print, and otherwise quoted."""
    return name if name.isprintable() and name and " " not in name else repr(name)


def _compiled(
    program: Program, options: Namespace, target: str | None = None, *, ranked: bool = False
) -> Kernel:
    return compiling.compile(
        program,
        options.device,
        target=target,
        registry=read_library(options.library),
        fast_math=options.fast_math,
        optimize=not options.no_optimize,
        cache=not options.no_cache,
        ranked=ranked,
    )


def _kernel(options: Namespace, *, ranked: bool = False) -> Kernel:
    data = read_file(options.program)
    if not data.startswith(MAGIC):
        return _compiled(loading.parse_program(data, options.program), options, ranked=ranked)
    if options.fast_math or options.no_optimize or options.library:
        raise InputError(
            f"{options.program} is compiled already",
            fix="give --fast-math, --no-optimize and --library to `vyre-mlir compile`",
        )
    return loading.kernel_from_bytes(data, options.device, options.program, ranked=ranked)


def _runnable(path: str) -> Program:
    """The program in a file. For a saved kernel it is the form with the calls inlined."""
    data = read_file(path)
    if data.startswith(MAGIC):
        return Program.from_lossless(read_artifact(data, path).source.prepared)
    return loading.parse_program(data, path)


def _listed(array: NDArray[Any]) -> list[object]:
    """JSON has no infinity or NaN, so those become strings."""
    return [item if math.isfinite(item) else str(item) for item in array.tolist()]


def _report(kernel: Kernel, outputs: dict[str, NDArray[Any]], as_json: bool) -> object:
    """What a run prints: a value for JSON, or text."""
    if as_json:
        listed = {name: _listed(array) for name, array in outputs.items()}
        return {"device": str(kernel.device), "outputs": listed}
    lines = [f"device: {kernel.device}"]
    for name, array in outputs.items():
        values = np.array2string(array, 10_000, threshold=32, edgeitems=8)
        lines.append(f"{_shown(name)}: {array.dtype}[{array.size}] {values}")
    return "\n".join(lines)


def _run_on_ranks(options: Namespace, ranks: Ranks) -> None:
    kernel = on_ranks(lambda: _kernel(options, ranked=True), options.device, ranks)
    with ranks.together():
        places = destinations(options.output, kernel.bindings.returned)
        inputs = read_inputs(options.input, kernel.bindings.supplied)
    outputs = kernel.run(inputs, options.grid)
    with ranks.together():
        write_outputs(places, outputs)
        report = _report(kernel, outputs, options.json)
    reports = ranks.gather(report)  # Rank 0 prints them all, since mpiexec would mix lines.
    if reports and options.json:
        _print_json({"ranks": reports})
    elif reports:
        print("\n".join(f"rank {rank}\n{text}" for rank, text in enumerate(reports)))


def run(options: Namespace) -> bool:
    """Run a program or a saved kernel on data from files; under mpiexec, on all its ranks."""
    if ranks := launched_ranks():
        _run_on_ranks(options_of_rank(options, ranks.comm.rank), ranks)
        return True
    kernel = _kernel(options)
    places = destinations(options.output, kernel.bindings.returned)
    outputs = kernel.run(read_inputs(options.input, kernel.bindings.supplied), options.grid)
    write_outputs(places, outputs)
    (_print_json if options.json else print)(_report(kernel, outputs, options.json))
    return True


def compile(options: Namespace) -> bool:
    """Save a program as a kernel, for a device here or for a described one."""
    program = _runnable(options.program)
    path = options.output or Path(options.program).with_suffix(".vyk")
    if not options.output and path == Path(options.program):
        raise InputError(f"the kernel would replace {path}", fix="name its file, with -o")
    kernel = _compiled(program, options, options.target, ranked=options.ranked)
    kernel.save(path)
    print(f"wrote {path} for {kernel.target.name if options.target else kernel.device}")
    return True


def _buffer_facts(buffer: BufferDecl) -> dict[str, object]:
    roles = {(True, False): "in", (True, True): "in and out", (False, True): "out"}
    role = roles.get((buffer.is_supplied(), buffer.is_returned()), str(Access.WORKGROUP))
    return {
        "name": buffer.name,
        "role": role,
        "element": str(buffer.element),
        "count": buffer.count,
    }


def _kernel_facts(data: bytes, name: str) -> dict[str, object]:
    artifact = read_artifact(data, name)
    facts = dataclasses.asdict(artifact.source.options)
    if not isinstance(artifact, Artifact):
        return facts | {"outdated": artifact.convention}
    plan, target = artifact.plan, artifact.target
    return facts | {
        "target": f"{target.kind} ({target.name})",
        "stages": len(plan.groups()),
        "remarks": plan.remarks,
    }


def info(options: Namespace) -> bool:
    """Describe a program or a saved kernel: its buffers, fingerprint, statistics and errors."""
    data = read_file(options.program)
    program = loading.parse_program(data, options.program)
    report = validate(
        program,
        registry=read_library(options.library),
        supports_subgroup_ops=True,
        supports_distributed_collectives=True,
    )
    buffers = [_buffer_facts(buffer) for buffer in program.buffers()]
    stats = dataclasses.asdict(program.stats())
    kernel = _kernel_facts(data, options.program) if data.startswith(MAGIC) else {}
    facts = {
        "id": program.entry_op_id(),
        "fingerprint": program.fingerprint().hex(),
        "workgroup_size": program.workgroup_size(),
        "buffers": buffers,
        "stats": stats,
        "errors": [str(issue) for issue in report.errors],
        "warnings": [str(issue) for issue in report.warnings],
    }
    if options.json:
        _print_json(facts | ({"kernel": kernel} if kernel else {}))
        return True
    remarks: Any = kernel.pop("remarks", ())
    _print_rows(
        [
            ("id", _shown(program.entry_op_id() or "(none)")),
            ("fingerprint", facts["fingerprint"]),
            ("workgroup", " × ".join(map(str, program.workgroup_size()))),
            *(
                (
                    "buffer",
                    f"{_shown(str(b['name']))}: {b['element']}[{b['count'] or ''}], {b['role']}",
                )
                for b in buffers
            ),
            *(("stats", f"{name} = {value:,}") for name, value in stats.items()),
            *(("error", issue) for issue in report.errors),
            *(("warning", issue) for issue in report.warnings),
            *kernel.items(),
            *(("remark", remark) for remark in remarks),
        ]
    )
    return True


def check(options: Namespace) -> bool:
    """Validate a program, and interpret it on data to find races and accesses out of bounds."""
    from vyre_mlir.reference import check_memory

    program = prepare(_runnable(options.program), read_library(options.library))
    supplied = Bindings.of(program).supplied
    if supplied and not options.input:
        if options.json:
            _print_json({"valid": True})
        else:
            print("The program is valid. Give it data with --input to look for races.")
        return True
    report = check_memory(program, read_inputs(options.input, supplied), options.grid)
    if options.json:
        _print_json({"valid": True} | report.to_dict())
    else:
        print(report)
    return not report.races


def bench(options: Namespace) -> bool:
    """Time a launch on the device, and show its bandwidth and the optimiser's remarks."""
    kernel = _kernel(options)
    supplied = kernel.bindings.supplied
    inputs = read_inputs(options.input, supplied)
    # With zeros for its thread counts, a Python kernel would do nothing.
    needed = {it.count_buffer for it in kernel.bindings.grid_sources if isinstance(it, Threads)}
    zeroed = [it for it in supplied if it.name not in inputs.keys() | needed and it.count]
    inputs |= {buffer.name: bytes(buffer.static_byte_len() or 0) for buffer in zeroed}
    tuning = kernel.tune(inputs, options.grid) if options.tune else None
    result = tuning.benchmark if tuning else kernel.benchmark(inputs, options.grid)
    names = [buffer.name for buffer in zeroed]
    if options.json:
        tuned = {"tuning": tuning.to_dict()} if tuning else {}
        _print_json(result.to_dict() | {"zeros": names} | tuned)
    else:
        print(f"{tuning}\n{result}" if tuning else result)
        if names:
            print(f"No data was given for {', '.join(map(_shown, names))}, so zeros were used.")
    return True


def devices(options: Namespace) -> bool:
    """List the devices, best first. The JSON for a device is a target to compile for."""
    found = [find_device(options.device)] if options.device else present_devices()
    if options.json:
        _print_json([device.to_dict() for device in found])
        return True
    for device in found:
        target = device.target
        notes = [device.adapter.driver, f"{target.compute_units} compute units"]
        notes.append(f"buffers up to {target.max_binding_bytes:,} bytes")
        if device is find_device("auto"):
            notes.append("the default")
        print(f"{device.name:<9} {target.name}: {', '.join(filter(None, notes))}")
    return True


def _bundle(options: Namespace) -> list[Entry]:
    from vyre_mlir.tools import conformance

    if options.suite and not Path(options.suite).is_dir():
        entries = bundle_from_bytes(read_file(options.suite), options.suite)
        return [entry for entry in entries if options.match in entry.name]
    target, registry = options.target or find_device(options.device).target, None
    if options.suite:
        subjects, registry = conformance.corpus_suite(Path(options.suite), match=options.match)
    else:
        generated = conformance.generated_suite(range(options.seed, options.seed + options.count))
        subjects = [it for it in conformance.driver_suite() + generated if options.match in it.name]
    optimize, cache = not options.no_optimize, not options.no_cache
    return conformance.compile_suite(
        subjects, target, registry, optimize=optimize, cache=cache, jobs=options.jobs
    )


def conform(options: Namespace) -> bool:
    """Check a device against upstream's corpus, or against the interpreter on random programs."""
    from vyre_mlir.tools.conformance import device_for, run_bundle

    entries = _bundle(options)
    if not entries:
        raise InputError(
            "there is no program to check", fix="loosen --match, or name another suite"
        )
    if options.save:
        write_file(options.save, bundle_to_bytes(entries))
        print(f"wrote {options.save} with {len(entries):,} programs")
        return True
    device = device_for(entries, options.device)
    outcomes = run_bundle(entries, device, jobs=options.jobs)
    failures = [outcome for outcome in outcomes if outcome.problem]
    if options.json:
        listed = [dataclasses.asdict(failure) for failure in failures]
        _print_json({"device": str(device), "cases": len(outcomes), "failures": listed})
    else:
        for failure in failures[:_FAILURES_SHOWN]:
            print(failure)
        passed = len(outcomes) - len(failures)
        print(
            f"{passed:,} of {len(outcomes):,} cases of {len(entries):,} programs pass on {device}"
        )
    return not failures
