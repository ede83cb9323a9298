import pytest


@pytest.fixture
def cache_folder(tmp_path, monkeypatch):
    """An empty cache of this test's own."""
    monkeypatch.setenv("VYRE_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"
