import pytest

from vyre_mlir.runtime.launch.recording import Recording


@pytest.fixture
def entries(monkeypatch):
    """The names of the stages that are dispatched, in order."""
    names, dispatch = [], Recording.dispatch

    def noting(recording, *arguments):
        dispatch(recording, *arguments)
        names.append(recording.entries[-1])

    monkeypatch.setattr(Recording, "dispatch", noting)
    return names
