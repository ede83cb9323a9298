"""VYRE_FUZZ_INPUTS sets how many inputs each long run tries, and VYRE_FUZZ_SEED which."""

import os

import pytest

LONG_RUN = int(os.environ.get("VYRE_FUZZ_INPUTS", "4000"))


@pytest.fixture(params=[500, pytest.param(LONG_RUN, marks=pytest.mark.long)])
def input_count(request):
    return request.param


@pytest.fixture
def seed():
    return int(os.environ.get("VYRE_FUZZ_SEED", "0"))
