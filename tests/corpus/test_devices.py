"""Each device gives upstream's results. The corpus is split into shards, to run in parallel."""

import os
import shutil
import subprocess
import zlib
from dataclasses import replace

import pytest

import vyre_mlir as vy
from tests.conftest import assert_none_but_refusals, need
from vyre_mlir.driver.loading import kernel_from_bytes
from vyre_mlir.runtime.device import find_device
from vyre_mlir.tools.conformance import (
    CORPUS_FILES,
    compile_suite,
    corpus_subject,
    corpus_suite,
    run_bundle,
)
from vyre_mlir.tools.library import corpus_programs

pytestmark = pytest.mark.corpus

SHARDS = 24
JOBS = 1 if "PYTEST_XDIST_WORKER" in os.environ else None


@pytest.fixture(scope="session")
def registry(corpus_folder):
    return vy.Registry.of(corpus_programs(corpus_folder, "catalog"))


@pytest.fixture(scope="session")
def shard_of(corpus, registry):
    """Gives a shard's programs. Equal programs are in one shard, so they are compiled only once."""

    def subjects(shard, shards):
        records = (record for name in CORPUS_FILES for record in corpus(name))
        chosen = (it for it in records if zlib.crc32(it["wire"].encode()) % shards == shard)
        return [subject for it in chosen if (subject := corpus_subject(it, registry))]

    return subjects


def strictly(subject):
    """Require a case to run if the interpreter can run it, even where upstream refuses it."""
    return replace(subject, cases=tuple(replace(case, may_fail=False) for case in subject.cases))


def spirv_problems(entries):
    for entry in entries:
        for module in kernel_from_bytes(entry.artifact, "vulkan").spirv() if entry.artifact else ():
            command = ["spirv-val", "--target-env", "vulkan1.3", "-"]
            checked = subprocess.run(command, input=module, capture_output=True)
            if checked.returncode:
                yield f"{entry.name}: {checked.stderr.decode()}"


def test_the_corpus_has_all_its_deterministic_cases(corpus):
    def count(name):
        cases = (case for record in corpus(name) for case in record.get("cases") or ())
        return sum(bool(case.get("deterministic")) for case in cases)

    assert count("catalog") >= 821
    assert count("semantics") >= 1603


@pytest.mark.long
def test_only_two_cases_have_no_single_right_result(corpus_folder):
    subjects, _ = corpus_suite(corpus_folder)
    unjudged = [
        subject.name
        for subject in subjects
        for case in subject.cases
        if case.outputs == {} and any(it.is_returned() for it in subject.program.buffers())
    ]
    assert unjudged == ["atomic_contended/CompareExchangeWeak", "atomic_contended/FetchNand"]


@pytest.mark.parametrize(
    ("shard", "shards"),
    [(1, 240), *(pytest.param(shard, SHARDS, marks=pytest.mark.long) for shard in range(SHARDS))],
)
def test_every_case_gives_upstreams_outputs_or_one_of_our_errors(
    shard, shards, device, shard_of, registry
):
    subjects = [strictly(subject) for subject in shard_of(shard, shards)]
    entries = compile_suite(subjects, find_device(device).target, registry, jobs=JOBS)
    outcomes = run_bundle(entries, device, jobs=JOBS)
    assert len(outcomes) == sum(len(subject.cases) for subject in subjects) > 0
    assert_none_but_refusals([str(outcome) for outcome in outcomes if outcome.problem])
    if device == "vulkan":
        need("tools", shutil.which("spirv-val"), "the results are right, but spirv-val is missing")
        assert list(spirv_problems(entries)) == []
