"""The manual's Python runs, and its links lead somewhere."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def script_of(text):
    """A page's Python blocks as one script, with each line at the number it has on the page."""
    script = ""
    for block in BLOCK.finditer(text):
        if block[1] == "python":
            script += "\n" * (text.count("\n", 0, block.start(2)) - script.count("\n")) + block[2]
    return script


def read(page):
    return page.read_text(encoding="utf-8")


def anchors(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", read(page)), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", each.lower()).replace(" ", "-") for each in headings}


@pytest.mark.parametrize("page", [p for p in PAGES if script_of(read(p))], ids=lambda p: p.name)
def test_the_python_on_a_page_runs(page, tmp_path):
    script = tmp_path / f"{page.name.replace('.', '_')}.py"
    script.write_text(script_of(read(page)), encoding="utf-8")
    done = subprocess.run(
        [sys.executable, script], cwd=tmp_path, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_on_a_page_lead_to_files_and_headings(page):
    prose = re.sub(r"`[^`\n]*`", "code", BLOCK.sub("", read(page)))
    broken = []
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert not broken
