import pytest


@pytest.fixture(params=["interpreter", "cpu", pytest.param("vulkan", marks=pytest.mark.vulkan)])
def launch(request):
    """A function that calls a kernel, once for each place where kernels run."""

    def call(kernel, /, *args, **options):
        if request.param == "interpreter":
            kernel.interpret(*args, **options)
        else:
            kernel(*args, device=request.param, **options)

    return call
