"""Devices that this machine lacks, as `mock_driver.c` plays them on top of lavapipe."""

import json
import re
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

import pytest

import vyre_mlir as vy
from tests.conftest import need

INTEGRATED, DISCRETE = 1, 2
LOCAL, VISIBLE, COHERENT, CACHED = 1, 2, 4, 8
MAPPED = VISIBLE | COHERENT


class Layout(NamedTuple):
    kind: int
    heaps: list[int]  # In MiB.
    types: list[tuple[int, int]]  # The flags and the heap of each.


CARD = [(LOCAL, 0), (MAPPED, 1), (MAPPED | CACHED, 1)]
LAYOUTS = {
    "small window": Layout(DISCRETE, [512, 1024, 128], [*CARD, (LOCAL | MAPPED, 2)]),
    "large window": Layout(DISCRETE, [512, 1024, 384], [*CARD, (LOCAL | MAPPED, 2)]),
    "resizable BAR": Layout(DISCRETE, [512, 1024], [*CARD, (LOCAL | MAPPED, 0)]),
    "no window": Layout(DISCRETE, [512, 1024], CARD),
    "nothing cached": Layout(DISCRETE, [512, 1024], CARD[:2]),
    "cached or coherent": Layout(DISCRETE, [512, 1024], [*CARD[:2], (VISIBLE | CACHED, 1)]),
    "only the window is coherent": Layout(
        DISCRETE, [1024, 1024, 256], [(LOCAL, 0), (VISIBLE | CACHED, 1), (LOCAL | MAPPED, 2)]
    ),
    "unified": Layout(INTEGRATED, [512], [(LOCAL | MAPPED, 0)]),
    "unified, cached or coherent": Layout(
        INTEGRATED, [512], [(LOCAL, 0), (LOCAL | MAPPED, 0), (LOCAL | VISIBLE | CACHED, 0)]
    ),
    "small carve-out": Layout(INTEGRATED, [128, 1024, 128], [*CARD, (LOCAL | MAPPED, 2)]),
}


class MockDriver(NamedTuple):
    library: Path
    lavapipe: str

    def manifest(self, name, library, **fields):
        path = self.library.with_name(f"{name}.json")
        driver = {"library_path": str(library), "api_version": "1.3.0", **fields}
        path.write_text(json.dumps({"file_format_version": "1.0.1", "ICD": driver}))
        return str(path)

    def environment(self, layout="resizable BAR"):
        """The variables with which a new process has the mock as its only driver."""
        kind, heaps, types = LAYOUTS[layout]
        return {
            "VK_DRIVER_FILES": self.manifest("mock", self.library),
            "MOCK_LIBRARY": str(self.library),
            "MOCK_REAL": self.lavapipe,
            "MOCK_KIND": str(kind),
            "MOCK_HEAPS": " ".join(map(str, heaps)),
            "MOCK_TYPES": " ".join(f"{flags}:{heap}" for flags, heap in types),
        }


def build(folder):
    need("tools", shutil.which("cc"), "no cc")
    need("tools", Path("/usr/include/vulkan/vulkan.h").exists(), "no Vulkan headers")
    vy.Array.zeros(1, "u4", "vulkan")  # The loader now has the real driver's library open.
    lavapipes = set(re.findall(r"/.*libvulkan_lvp\.so", Path("/proc/self/maps").read_text()))
    if len(lavapipes) != 1:
        pytest.skip("the mock driver needs exactly one lavapipe")
    library, source = folder / "mock_driver.so", Path(__file__).with_name("mock_driver.c")
    command = ["cc", "-shared", "-fPIC", "-Wall", "-o", library, source, "-ldl", "-lpthread"]
    subprocess.run(command, check=True)
    return MockDriver(library, *lavapipes)
