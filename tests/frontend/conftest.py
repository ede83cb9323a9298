import pytest


@pytest.fixture(params=["interpreter", "cpu", pytest.param("vulkan", marks=pytest.mark.vulkan)])
def launch(request):
    """A function that calls a kernel. The test runs on the interpreter and on each device."""

    def call(kernel, /, *args, **options):
        if request.param == "interpreter":
            kernel.interpret(*args, **options)
        else:
            kernel(*args, device=request.param, **options)

    return call
