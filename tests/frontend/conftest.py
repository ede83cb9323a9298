import functools
import sys

import pytest

from tests.frontend.cells import Modules


def call_on(place, kernel, /, *args, **options):
    if place == "interpreter":
        kernel.interpret(*args, **options)
    else:
        kernel(*args, device=place, **options)


VULKAN = pytest.param("vulkan", marks=pytest.mark.vulkan)


@pytest.fixture(params=["interpreter", "cpu", VULKAN])
def launch(request):
    """A function that calls a kernel. The test runs on the interpreter and on each device."""
    return functools.partial(call_on, request.param)


@pytest.fixture(params=["interpreter", pytest.param("cpu", marks=pytest.mark.long), VULKAN])
def launch_large(request):
    """As `launch`, for a kernel so slow to compile that only the long tests run it on a device."""
    return functools.partial(call_on, request.param)


@pytest.fixture
def modules(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    made = Modules(tmp_path)
    yield made
    sys.modules.pop(made.name, None)
