"""Run with `lit lit_tests`, from the environment that has the package installed."""

import atexit
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import lit.formats

config = globals()["config"]  # Given by lit.

config.name = "vyre-mlir"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir", ".test"]
config.excludes = ["Inputs"]
config.test_source_root = str(Path(__file__).parent)
config.test_exec_root = tempfile.mkdtemp(prefix="vyre-lit-")
atexit.register(shutil.rmtree, config.test_exec_root, ignore_errors=True)

# lit starts from a bare environment, and the Vulkan loader and Python need the user's.
config.environment.update(os.environ)
config.environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
config.environment["VYRE_CACHE_DIR"] = str(Path(config.test_exec_root, "cache"))

config.substitutions += [(r"\bFileCheck\b", "filecheck"), ("%python", sys.executable)]

_FIND_VULKAN = (
    "import vyre_mlir as v; exit(not any(d.target.kind == 'vulkan' for d in v.devices()))"
)
if not subprocess.run([sys.executable, "-c", _FIND_VULKAN], capture_output=True).returncode:
    config.available_features.add("vulkan")
elif "vulkan" in os.environ.get("VYRE_REQUIRE", "").split(","):
    globals()["lit_config"].fatal("VYRE_REQUIRE names vulkan, and there is no Vulkan driver")

for tool in ("mlir-opt-22", "spirv-val"):
    if shutil.which(tool):
        config.available_features.add(tool)
