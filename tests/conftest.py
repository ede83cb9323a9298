"""Tests marked `vulkan`, `corpus`, `mpi` or `tool(name)` are skipped where that is missing.

VYRE_REQUIRE=vulkan,corpus,mpi,tools turns such a skip into a failure.
"""

import functools
import importlib.util
import os
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

from tests.spinners import watch_for_spinners
from vyre_mlir.tools.corpus import read_records

CORPUS = Path(os.environ.get("VYRE_CORPUS", Path(__file__).parents[2] / "shared" / "corpus"))


def pytest_configure(config):
    # The commands under test stand beside the interpreter, and the user's cache stays untouched.
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    cache = os.environ["VYRE_CACHE_DIR"] = tempfile.mkdtemp(prefix="vyre-cache-")
    config.add_cleanup(lambda: shutil.rmtree(cache, ignore_errors=True))
    # Only on Linux has a thread a priority of its own. With xdist, the controller watches for all.
    if sys.platform == "linux" and config.getoption("numprocesses", None):
        config.add_cleanup(watch_for_spinners())


@functools.cache
def has_vulkan():
    import vyre_mlir as vy

    return any(device.target.kind == "vulkan" for device in vy.devices())


def need(name, present, reason):
    """Skip without `name`, or fail if it is required."""
    if not present:
        required = name in os.environ.get("VYRE_REQUIRE", "").split(",")
        (pytest.fail if required else pytest.skip)(reason)


def need_corpus():
    need("corpus", CORPUS.is_dir(), "no conformance corpus: set VYRE_CORPUS to its folder")


def pytest_collection_modifyitems(items):
    """Once a process has opened lavapipe, IREE's threads spin in it. So such tests go last."""

    def turn(item):
        return (
            0 if item.get_closest_marker("bundled") else 1 + bool(item.get_closest_marker("vulkan"))
        )

    items.sort(key=turn)


def pytest_runtest_setup(item):
    if item.get_closest_marker("corpus"):
        need_corpus()
    if item.get_closest_marker("vulkan"):
        need("vulkan", has_vulkan(), "no Vulkan driver: see the README for how to get one")
    if item.get_closest_marker("mpi"):
        present = importlib.util.find_spec("mpi4py") and shutil.which("mpiexec")
        need("mpi", present, "no MPI: install the `mpi` extra")
    for marker in item.iter_markers("tool"):
        # A path names a file, such as a driver; anything else names a command.
        [name] = marker.args
        present = Path(name).exists() if Path(name).is_absolute() else shutil.which(name)
        need("tools", present, f"no {name}")


@pytest.fixture(scope="session")
def corpus_folder():
    need_corpus()
    return CORPUS


@pytest.fixture(scope="session")
def corpus(corpus_folder):
    """A function from a file's name, such as "catalog", to its records."""
    return functools.cache(functools.partial(read_records, corpus_folder))


@pytest.fixture(params=["cpu", pytest.param("vulkan", marks=pytest.mark.vulkan)])
def device(request):
    return request.param
