"""A kernel's launch plan for another host, which knows buffers by the numbers of their bindings."""

import dataclasses
import itertools
import json
import struct
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vyre_mlir import ir
from vyre_mlir.artifact import spirv
from vyre_mlir.artifact.plan import ALIGNMENT, STATUS_WORDS, Binding, BufferKey, Role, Stage
from vyre_mlir.artifact.saved import Artifact, require_spirv
from vyre_mlir.errors import InputError, KernelFault
from vyre_mlir.program.arrays import as_bytes, returned_range
from vyre_mlir.program.bindings import Bindings, GridArgument, GridSource
from vyre_mlir.runtime.launch.choosing import Chooser
from vyre_mlir.runtime.launch.sizing import SizedStage, check_grid, size_plan

FORMAT_VERSION = 1  # Raise this when a host that follows docs/exporting.md would have to change.

Json = dict[str, Any]


def _unsigned(words: list[int]) -> list[int]:
    return [word % (1 << 32) for word in words]


def _counts(source: GridSource) -> Json:
    unit = "threads" if isinstance(source, ir.Threads) else "workgroups"
    return {"unit": unit, "buffer": source.count_buffer, "index": source.count_offset // 4}


class LaunchPlan:
    """What a Vulkan host must do to run the modules of `Kernel.spirv`."""

    def __init__(self, artifact: Artifact, bindings: Bindings) -> None:
        require_spirv(artifact.target)
        self._artifact, self._plan, self._bindings = artifact, artifact.plan, bindings
        self._declared = {it.name: it.static_byte_len() or 0 for it in bindings.buffers}
        for name, needed in self._plan.needed_bytes().items():
            if needed > self._declared.get(name, -1):
                raise InputError(
                    f"the kernel's plan reads more of {name!r} than its program declares",
                    fix="compile the program again",
                )
        self._numbers = {Binding.of(buffer).key: buffer.binding for buffer in bindings.buffers}
        free = itertools.filterfalse({*self._numbers.values()}.__contains__, itertools.count())
        self._extra: dict[BufferKey, int] = {}  # The size of each buffer that the compiler added.
        for stage in self._plan.stages:
            for binding in stage.bindings:
                if (key := binding.key) not in self._numbers:
                    self._numbers[key], self._extra[key] = next(free), 0
                if key in self._extra:
                    size = (
                        4 * len(stage.overflow)
                        if binding.role is Role.PARAMETERS
                        else binding.bytes
                    )
                    self._extra[key] = max(self._extra[key], size)
        binaries = {spirv.entry_point(binary): binary for binary in artifact.spirv()}
        self._code = {stage.entry: self._bound(stage, binaries) for stage in self._plan.stages}

    def _bound(self, stage: Stage, binaries: Mapping[str, bytes]) -> bytes:
        if stage.entry not in binaries:
            raise InputError(
                f"the kernel has no code for {stage.entry!r}", fix="compile the program again"
            )
        numbers = {slot: self._numbers[it.key] for slot, it in enumerate(stage.bindings)}
        return spirv.with_bindings(binaries[stage.entry], numbers)

    def modules(self) -> list[bytes]:
        """The SPIR-V of each stage."""
        return list(self._code.values())

    def to_dict(self) -> Json:
        """The plan for any launch, as docs/exporting.md describes it."""
        self._check_alone()
        bindings, rule = self._bindings, self._bindings.rule
        buffers = [
            self._buffer(Binding.of(it).key, self._declared[it.name])
            | {"element": str(it.element), "returned": it.is_returned()}
            | {"range": it.output_byte_range}
            for it in bindings.buffers
        ]
        buffers += itertools.starmap(self._buffer, self._extra.items())
        stages = [
            self._stage(stage)
            | {"workgroup_size": (stage.threads, 1, 1)}
            | {name: fields[name] for name in ("extents", "constants", "overflow", "version")}
            for stage in self._plan.stages
            for fields in [dataclasses.asdict(stage)]
        ]
        described = {
            "format": "vyre-launch-plan",
            "version": FORMAT_VERSION,
            "target": self._artifact.target.name,
            "max_workgroups": self._artifact.target.max_groups,
            "buffers": buffers,
            "grid": {
                "workgroup_size": rule.workgroup_size,
                "buffers": [buffer.name for buffer in rule.buffers],
                "minimum": rule.minimum,
                "counts": list(map(_counts, bindings.grid_sources)),
            },
            "stages": stages,
            "faults": [
                {**dataclasses.asdict(it.cause), "place": it.place, "fix": it.fix}
                for it in self._plan.faults
            ],
            "prints": list(map(dataclasses.asdict, self._plan.prints)),
        }
        plain: Json = json.loads(json.dumps(described))  # Tuples become lists, and enums strings.
        return plain

    def _check_alone(self) -> None:
        if self._artifact.source.options.ranked:
            raise InputError(
                "a launch plan cannot describe a kernel for ranks", fix="compile it without them"
            )

    def _buffer(self, key: BufferKey, size: int) -> Json:
        role, name = key
        return {"name": name, "binding": self._numbers[key], "role": role, "bytes": size}

    def _stage(self, stage: Stage) -> Json:
        writable = spirv.writable_bindings(self._code[stage.entry])
        return {
            "module": list(self._code).index(stage.entry),
            "entry": stage.entry,
            "bindings": [{"binding": it, "writable": writable[it]} for it in sorted(writable)],
        }

    def resolve(self, inputs: Mapping[str, Any] | None = None, grid: GridArgument = None) -> Json:
        """The buffers and the dispatches of one launch, with every number worked out.

        `inputs` has each supplied buffer's data, or its size in bytes if the plan reads none of
        its words. One that is left out has its declared size.
        """
        self._check_alone()
        plan, bindings = self._plan, self._bindings
        given = {} if inputs is None else inputs
        if not isinstance(given, Mapping):
            bindings.check_names(given)
        declared = {it.name: it for it in bindings.supplied}
        data = {
            name: as_bytes(declared[name], value).tobytes()
            for name, value in given.items()
            if name in declared and type(value) is not int
        }
        known = {name: size for name, it in declared.items() if (size := it.static_byte_len())}
        sizes = bindings.sizes({**known, **given} | {name: len(it) for name, it in data.items()})

        def contents(name: str) -> bytes:
            if name not in data:
                raise InputError(
                    f"the launch depends on the contents of buffer {name!r}", fix="give its data"
                )
            return data[name]

        limit = self._artifact.target.max_binding_bytes
        counts = bindings.grid(sizes, grid, lambda name, at, size: contents(name)[at : at + size])
        check_grid(counts, bindings.workgroup_size)
        uniforms = {name: contents(name) for name in sorted(plan.pushed_inputs())}
        choice = Chooser(plan, sizes, counts).choose(uniforms)
        sized = size_plan(plan, choice, sizes, counts, self._artifact.target.max_groups)
        used = {binding.key for it in sized.stages for binding in it.stage.bindings}
        needed = {Binding.of(it).key: sizes[it.name] for it in bindings.buffers}
        needed |= {key: size for key, size in self._extra.items() if key in used}
        needed |= sized.temporaries
        if large := [name for (_, name), size in needed.items() if size > limit]:
            raise InputError(
                f"buffer {large[0]!r} passes the target's limit of {limit:,} bytes",
                fix="use less data, or compile for a target that has room",
            )
        ranges = {
            Binding.of(it).key: returned_range(it, sizes[it.name]) for it in bindings.returned
        }
        buffers = [
            self._buffer(key, max(1, -(-size // ALIGNMENT)) * ALIGNMENT)
            | {"result": ranges.get(key)}
            for key, size in needed.items()
        ]
        dispatches = [it for stage in sized.stages for it in self._dispatches(stage, uniforms)]
        launch = {"format": "vyre-launch", "version": FORMAT_VERSION}
        plain: Json = json.loads(
            json.dumps(launch | {"buffers": buffers, "dispatches": dispatches})
        )
        return plain

    def _dispatches(self, sized: SizedStage, uniforms: Mapping[str, bytes]) -> list[Json]:
        found = []
        for workgroups, fixed in sized.dispatches:
            constants = list(fixed)
            for name, slots, unpack in sized.pushed:
                constants[slots] = unpack(uniforms[name])
            overflow = struct.unpack(f"<{len(sized.stage.overflow)}I", sized.overflow)
            numbers = {"workgroups": workgroups, "constants": _unsigned(constants)}
            found.append(self._stage(sized.stage) | numbers | {"overflow": overflow})
        return found

    def raise_fault(self, status: bytes | bytearray | memoryview | NDArray[Any]) -> None:
        """Raise `KernelFault` if a launch has left a fault in its status buffer, given here."""
        try:
            words = np.frombuffer(status, "<u4").tolist()
        except (TypeError, ValueError, BufferError):
            words = []
        if not words or (words[0] and len(words) < STATUS_WORDS):
            raise InputError(
                f"the status is not {STATUS_WORDS} words in one piece",
                fix="pass all of the status buffer, as bytes or as an array",
            )
        number, *values = words
        if number > len(self._plan.faults):
            raise KernelFault("the driver ended a loop early", fix="use another driver")
        if number:
            raise self._plan.faults[number - 1].error(values)
