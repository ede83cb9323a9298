"""Hosts that are not ours get upstream's results. VYRE_EXPORT_STEP=1 takes the whole catalogue."""

import os

import pytest

import vyre_mlir as vy
from tests.export import hosts
from vyre_mlir import export
from vyre_mlir.program import prepare
from vyre_mlir.program.bindings import Bindings
from vyre_mlir.reference.compare import differences
from vyre_mlir.tools.conformance import corpus_suite

pytestmark = [pytest.mark.corpus, pytest.mark.long]

STEP = int(os.environ.get("VYRE_EXPORT_STEP", 60))


def under_iree(program, target=None, driver="local-task"):
    module = export.to_vmfb(program, target)
    return lambda inputs: hosts.run_module(module, program, inputs, driver)


def under_iree_on_vulkan(program):
    return under_iree(program, "vulkan-baseline", "vulkan")


def by_the_plan(program):
    kernel = vy.compile(program, target="vulkan-baseline")

    def run(inputs):
        plan = kernel.launch_plan()
        results, status = hosts.run_launch(plan.resolve(inputs), kernel.spirv(), inputs)
        plan.raise_fault(status)
        return results

    return run


def as_declared_or_by_the_plan(program):
    try:
        binary = export.to_spirv(program)
    except vy.CompileError as error:
        assert "--to-plan" in str(error)
        return by_the_plan(program)
    bind = Bindings.of(program).bind
    return lambda inputs: hosts.run_as_declared(binary, program, inputs, bind(inputs)[2])


ON_VULKAN = (under_iree_on_vulkan, as_declared_or_by_the_plan, by_the_plan)
HOSTS = [under_iree, *(pytest.param(host, marks=pytest.mark.vulkan) for host in ON_VULKAN)]


@pytest.fixture(scope="module")
def catalogue(corpus_folder):
    return corpus_suite(corpus_folder, ["catalog"])


@pytest.mark.parametrize("host", HOSTS)
def test_the_catalogue_gives_upstreams_outputs(host, catalogue):
    subjects, registry = catalogue
    problems, judged = [], 0
    for subject in subjects[len(host.__name__) % STEP :: STEP]:  # Each host gets its own sample.
        if cases := [case for case in subject.cases if case.outputs and not case.may_fail]:
            program = prepare(subject.program, registry)
            run, judged = host(program), judged + 1
            for case in cases:
                found = differences(program, case.outputs, run(case.inputs), subject.ulps)
                problems += [f"{subject.name}: {problem}" for problem in found]
    assert judged and problems == []
