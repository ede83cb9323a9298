"""The interpreter and the race checker against the results that upstream recorded."""

import base64
import re

import pytest

from vyre_mlir import VyreError
from vyre_mlir.program import Program
from vyre_mlir.reference import check_memory, interpret
from vyre_mlir.reference.compare import differences
from vyre_mlir.tools.corpus import buffers

# Upstream refuses these only because it lacks something with an obvious meaning.
ADDITIONS = re.compile(
    r"literal/.*|gridsync/local_across|indirect_dispatch|subgroup/.*/I32/.*"
    r"|atomic/(FetchNand|CompareExchangeWeak)/(?!GridSync).*/U32"
    r"|atomic_(oob|contended)/(FetchNand|CompareExchangeWeak)"
)


# The quick tests take every 23rd record, and the long ones all.
strides = pytest.mark.parametrize("stride", [23, pytest.param(1, marks=pytest.mark.long)])


def runs(records, field):
    """Each case that has `field`, with its record and the arguments of its run."""
    for record in records:
        for case in record["cases"]:
            if field in case and record.get("decode_ok", True):
                wire = base64.b64decode(record.get("wire_inlined", record["wire"]))
                grid = case["grid"] if case["grid_explicit"] else None
                yield record, case, (Program.from_wire(wire), buffers(case["inputs"]), grid)


@strides
@pytest.mark.parametrize(("name", "count"), [("catalog", 821), ("semantics", 1603)])
def test_every_deterministic_case_gives_upstreams_outputs(corpus, name, count, stride):
    results = [
        (record["id"], differences(run[0], buffers(case["outputs"]), interpret(*run)))
        for record, case, run in runs(corpus(name)[::stride], "deterministic")
        if case["deterministic"]
    ]
    assert [result for result in results if result[1]] == []
    assert len(results) >= count // stride**2


@strides
def test_the_small_forms_of_the_scale_programs_give_upstreams_outputs(corpus, stride):
    records = [record["small"] for record in corpus("scale")[::stride]]
    for _, case, run in runs(records, "outputs"):
        assert differences(run[0], buffers(case["outputs"]), interpret(*run)) == []


@strides
def test_what_upstream_refuses_is_refused_unless_it_is_an_addition(corpus, stride):
    def is_refused(run):
        try:
            interpret(*run)
        except VyreError as error:
            assert "Fix:" in str(error)
            return True
        return False

    outcomes = [
        (record["id"], is_refused(run) != bool(ADDITIONS.fullmatch(record["id"])))
        for record, _, run in runs(corpus("semantics")[::stride], "error")
    ]
    assert [id for id, is_right in outcomes if not is_right] == []
    assert len(outcomes) >= 1400 // stride**2


@pytest.mark.long
@pytest.mark.parametrize("name", ["catalog", "semantics"])
def test_the_checker_finds_exactly_the_recorded_races_and_stray_accesses(corpus, name):
    found, recorded = [], []
    for record, case, run in runs(corpus(name), "data_races"):
        report = check_memory(*run)
        racy = sorted({race.buffer for race in report.races})
        found.append((record["id"], racy, list(report.out_of_bounds)))
        recorded.append((record["id"], sorted(case["data_races"]), case["oob"]))
    assert [pair for pair in zip(found, recorded, strict=True) if pair[0] != pair[1]] == []
    assert any(racy for _, racy, _ in found)
