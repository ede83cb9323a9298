import pytest

pytest.register_assert_rewrite("tests.linalg.kit")


@pytest.fixture(
    params=[
        "interpreter",
        pytest.param("cpu", marks=pytest.mark.long),
        pytest.param("vulkan", marks=[pytest.mark.vulkan, pytest.mark.long]),
    ]
)
def where(request):
    return request.param
