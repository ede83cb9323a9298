import sys

import pytest

from tests.frontend.cells import Modules


@pytest.fixture(params=["interpreter", "cpu", pytest.param("vulkan", marks=pytest.mark.vulkan)])
def launch(request):
    """A function that calls a kernel. The test runs on the interpreter and on each device."""

    def call(kernel, /, *args, **options):
        if request.param == "interpreter":
            kernel.interpret(*args, **options)
        else:
            kernel(*args, device=request.param, **options)

    return call


@pytest.fixture
def modules(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    made = Modules(tmp_path)
    yield made
    sys.modules.pop(made.name, None)
