"""`vyre-mlir info`."""

import dataclasses
from argparse import Namespace
from typing import Any

from vyre_mlir.artifact.saved import MAGIC, Artifact, read_artifact
from vyre_mlir.driver import loading
from vyre_mlir.ir import Access, BufferDecl
from vyre_mlir.tools import graphs
from vyre_mlir.tools.printing import print_json, print_rows, shown
from vyre_mlir.tools.sources import read_source, registry_of, validation_of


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
    if facts.pop("passes"):
        facts["passes"] = [f"{own.point}: {own}" for own in artifact.source.options.passes]
    if not isinstance(artifact, Artifact):
        return facts | {"outdated": artifact.convention}
    plan, target = artifact.plan, artifact.target
    return facts | {
        "target": f"{target.kind} ({target.name})",
        "stages": len(plan.groups()),
        "remarks": plan.remarks,
    }


def info(options: Namespace) -> bool:
    """Describe a program, a saved kernel or a graph: its buffers, statistics and errors."""
    source = read_source(options.program)
    if graphs.holds_graph(source):
        graphs.describe(source, options)
        return True
    program = loading.parse_program(*source)
    report = validation_of(program, registry_of(options))
    buffers = [_buffer_facts(buffer) for buffer in program.buffers()]
    stats = dataclasses.asdict(program.stats())
    kernel = _kernel_facts(*source) if source.data.startswith(MAGIC) else {}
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
        print_json(facts | ({"kernel": kernel} if kernel else {}))
        return True
    remarks: Any = kernel.pop("remarks", ())
    print_rows(
        [
            ("id", shown(program.entry_op_id() or "(none)")),
            ("fingerprint", facts["fingerprint"]),
            ("workgroup", " × ".join(map(str, program.workgroup_size()))),
            *(
                (
                    "buffer",
                    f"{shown(str(b['name']))}: {b['element']}[{b['count'] or ''}], {b['role']}",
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
