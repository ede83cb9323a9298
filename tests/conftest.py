"""Tests marked `vulkan`, `cuda`, `corpus`, `mpi`, `torch` or `tool(name)` skip if that is missing.

So is any test whose work the runtime refuses to give to this machine's Vulkan driver.
VYRE_REQUIRE=vulkan,cuda,corpus,mpi,torch,tools turns these skips into failures.
"""

import functools
import importlib.util
import os
import shutil
import sys
import tempfile
from pathlib import Path
from subprocess import CalledProcessError, CompletedProcess

import pytest

import vyre_mlir as vy
from tests.refusals import is_required, refusal_in, vulkan_device_names
from vyre_mlir.runtime.device import find_device
from vyre_mlir.tools.corpus import read_records

pytest.register_assert_rewrite("tests.convert.kit")

CORPUS = Path(os.environ.get("VYRE_CORPUS", Path(__file__).parents[2] / "shared" / "corpus"))


def pytest_configure(config):
    # The commands under test are installed beside the interpreter. The user's cache is not used.
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    cache = os.environ["VYRE_CACHE_DIR"] = tempfile.mkdtemp(prefix="vyre-cache-")
    config.add_cleanup(lambda: shutil.rmtree(cache, ignore_errors=True))


def need(name, present, reason):
    """If `name` is not present, skip the test, or fail it if VYRE_REQUIRE lists that name."""
    if not present:
        (pytest.fail if is_required(name) else pytest.skip)(reason)


def need_corpus():
    need("corpus", CORPUS.is_dir(), "no conformance corpus: set VYRE_CORPUS to its folder")


def assert_none_but_refusals(problems):
    """For a test of many kernels, in which a refusal of one must not hide another's failure."""
    __tracebackhide__ = True  # Report the skip or the failure at the caller's line.
    refusals = [refusal for problem in problems if (refusal := refusal_in(problem))]
    if len(refusals) < len(problems):
        pytest.fail("\n".join(problem for problem in problems if not refusal_in(problem)))
    if refusals:
        pytest.skip(f"the rest passed, but {len(refusals)} were refused: {refusals[0]}")


@functools.cache
def why_no_cuda():
    try:
        find_device("cuda")
    except vy.DeviceError as error:
        return error.cause
    return ""


def pytest_runtest_setup(item):
    if item.get_closest_marker("corpus"):
        need_corpus()
    if item.get_closest_marker("vulkan"):
        need("vulkan", vulkan_device_names(), "no Vulkan driver: see the README for how to get one")
    if item.get_closest_marker("mpi"):
        present = importlib.util.find_spec("mpi4py") and shutil.which("mpiexec")
        need("mpi", present, "no MPI: install the `mpi` extra")
    if item.get_closest_marker("cuda"):
        need("cuda", not why_no_cuda(), why_no_cuda())
    if item.get_closest_marker("torch"):
        need("torch", importlib.util.find_spec("torch"), "no PyTorch")
    for marker in item.iter_markers("tool"):
        # A path names a file, such as a driver; anything else names a command.
        [name] = marker.args
        present = Path(name).exists() if Path(name).is_absolute() else shutil.which(name)
        need("tools", present, f"no {name}")


def evidence(report, raised):
    """The text of a failure. A command's output is often only in a variable of the test."""
    variables = [value for entry in raised.traceback for value in entry.locals.values()]
    outputs = [
        str(getattr(value, stream, ""))
        for value in (raised.value, *variables)
        if isinstance(value, CompletedProcess | CalledProcessError)
        for stream in ("stdout", "stderr")
    ]
    return "\n".join([report.longreprtext, report.capstdout, report.capstderr, *outputs])


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    # A test that calls `pytest.fail` has judged its own refusals.
    is_candidate = report.failed and call.excinfo and call.excinfo.errisinstance(Exception)
    if is_candidate and (refusal := refusal_in(evidence(report, call.excinfo))):
        path, line, _ = item.reportinfo()
        report.outcome, report.longrepr = "skipped", (str(path), line + 1, f"Skipped: {refusal}")
    return report


@pytest.fixture(scope="session")
def corpus_folder():
    need_corpus()
    return CORPUS


@pytest.fixture(scope="session")
def corpus(corpus_folder):
    """A function from a file's name, such as "catalog", to its records."""
    return functools.cache(functools.partial(read_records, corpus_folder))


# These folders test layers that are the same for every device, so one is enough for `make test`.
DEVICE_INDEPENDENT = ("convert", "frontend", "graph")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        parameters = getattr(item, "callspec", None) and item.callspec.params.values()
        on_vulkan = any(type(each) is str and each == "vulkan" for each in parameters or ())
        if on_vulkan and item.path.parent.name in DEVICE_INDEPENDENT:
            item.add_marker(pytest.mark.long)


GPUS = [pytest.param(kind, marks=getattr(pytest.mark, kind)) for kind in ("vulkan", "cuda")]


@pytest.fixture(params=["cpu", *GPUS])
def device(request):
    return request.param
