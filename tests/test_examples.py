"""Every example runs as a plain script. Each one checks its own results."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

FOLDER = Path(__file__).parents[1] / "examples"
KERNELS = ["elementwise", "reduction", "matmul", "image_filter", "search", "bfs"]
NEEDS = {"mpi4py": pytest.mark.mpi, "import torch": pytest.mark.torch}
OTHERS = [
    pytest.param(path.stem, marks=[NEEDS[it] for it in NEEDS if it in path.read_text("utf-8")])
    for path in sorted(FOLDER.glob("*.py"))
    if path.stem not in KERNELS
]


def run(name, *arguments, folder):
    command = [sys.executable, FOLDER / f"{name}.py", *arguments]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0 and done.stdout, done.stderr
    return done.stdout


@pytest.mark.parametrize(
    "name", [*KERNELS[:2], *(pytest.param(name, marks=pytest.mark.long) for name in KERNELS[2:])]
)
@pytest.mark.parametrize(
    "device", ["cpu", pytest.param("vulkan", marks=[pytest.mark.vulkan, pytest.mark.long])]
)
def test_a_kernel_example_runs(name, device, tmp_path):
    run(name, device, folder=tmp_path)
    if name == "image_filter":
        with Image.open(tmp_path / "edges.png") as picture:
            assert picture.size == (1100, 450) and np.ptp(picture) == 255


@pytest.mark.parametrize("name", OTHERS)
def test_another_example_runs(name, tmp_path):
    run(name, folder=tmp_path)


def test_the_search_takes_a_file_and_patterns(tmp_path):
    (tmp_path / "text").write_bytes("aaa\r\nbär aa".encode())
    lines = run("search", "cpu", "text", "aa", "är", folder=tmp_path).splitlines()
    assert [line.split() for line in lines[1:]] == [
        ["'aa'", "3,", "first", "on", "line", "1"],
        ["'är'", "1,", "first", "on", "line", "2"],
    ]
