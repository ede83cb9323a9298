import pytest

from tests.runtime import mock


@pytest.fixture
def cache_folder(tmp_path, monkeypatch):
    """An empty cache of this test's own."""
    monkeypatch.setenv("VYRE_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def mock_driver(tmp_path_factory):
    """For tests that are marked `vulkan`."""
    return mock.build(tmp_path_factory.mktemp("mock"))
