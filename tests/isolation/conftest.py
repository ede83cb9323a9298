import pytest

from vyre_mlir.support.isolation import finish_workers


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("VYRE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("VYRE_ISOLATE", raising=False)


@pytest.fixture
def own_worker():
    """For a test that leaves its worker unfit for others."""
    yield
    finish_workers()
