"""The README's commands print what it shows, and the programs that they name are current."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from scripts import make_programs

ROOT = Path(__file__).parents[1]
README = (ROOT / "README.md").read_text(encoding="utf-8")


def blocks(language, text):
    return re.findall(rf"^```{language}\n(.*?)^```$", text, re.MULTILINE | re.DOTALL)


def test_the_stored_programs_are_current():
    wanted = make_programs.files()
    stored = {name: (make_programs.FOLDER / name).read_bytes() for name in wanted}
    assert stored == wanted, "Run `python scripts/make_programs.py`."


def test_the_readmes_commands_print_what_it_shows(tmp_path):
    """One shell runs them all, as a reader's would. Only the device's name may differ."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    lines = "".join(blocks("console", README)).splitlines()
    commands = [line.removeprefix("$ ") for line in lines if line.startswith("$ ")]
    shown = "".join(f"{line}\n" for line in lines if not line.startswith("$ "))
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        ["bash", "-e", "-c", "\n".join(commands)],
        cwd=tmp_path,
        env=os.environ | {"PATH": path},
        capture_output=True,
        encoding="utf-8",
    )
    assert commands and (done.returncode, done.stderr) == (0, "")
    assert re.sub(r"(?m)^device: .*", "device: ...", done.stdout) == shown


def test_the_readme_names_only_targets_that_make_has():
    targets = set(re.findall(r"(?:^|`)make ([\w-]+)", README, re.MULTILINE))
    rules = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    assert {"example", "test"} <= targets <= set(rules)
