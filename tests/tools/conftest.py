import json
from typing import NamedTuple

import pytest

from vyre_mlir.tools.cli import main


class Outcome(NamedTuple):
    status: int
    output: str
    errors: str

    def succeeded(self):
        assert (self.status, self.errors) == (0, "")
        return self.output

    def json(self):
        return json.loads(self.succeeded(), parse_constant=pytest.fail)

    def refused(self):
        """The message of a command that ended in one clear error."""
        assert (self.status, self.output) == (1, "")
        assert self.errors.startswith("error: ") and self.errors.count("error: ") == 1
        assert "Fix: " in self.errors and "Traceback" not in self.errors
        return self.errors


@pytest.fixture
def command(tmp_path, monkeypatch, capfd):
    """Runs `vyre-mlir` in an empty folder. Its first argument is split at spaces."""
    monkeypatch.chdir(tmp_path)

    def run(line, *more):
        return Outcome(main([*line.split(), *map(str, more)]), *capfd.readouterr())

    return run
