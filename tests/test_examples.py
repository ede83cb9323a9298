"""Every example runs as a plain script. Each one checks its own results."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

FOLDER = Path(__file__).parents[1] / "examples"
NEEDS = {"mpi4py": pytest.mark.mpi, "import torch": pytest.mark.torch}
# The examples that take a device, each with the picture that it draws.
KERNELS = {
    "elementwise": None,
    "particles_to_grid": "grid.png",
    "nbody": "nbody.png",
    "conjugate_gradients": "poisson.png",
    "monte_carlo": "payoffs.png",
    "fit_cloth": "fit.png",
    "image_filter": "edges.png",
    "matmul": None,
    "search": None,
    "bfs": None,
}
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
    "name",
    [pytest.param(name, marks=[pytest.mark.long] * (n > 1)) for n, name in enumerate(KERNELS)],
)
@pytest.mark.parametrize(
    "device", ["cpu", pytest.param("vulkan", marks=[pytest.mark.vulkan, pytest.mark.long])]
)
def test_a_kernel_example_runs(name, device, tmp_path):
    run(name, device, folder=tmp_path)
    if KERNELS[name]:
        with Image.open(tmp_path / KERNELS[name]) as picture:
            assert np.asarray(picture.convert("L")).std() > 20  # It is not blank.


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
