"""Run with `lit lit_tests`, from the environment that has the package installed."""

import atexit
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import lit.formats

config, lit_config = globals()["config"], globals()["lit_config"]  # Given by lit.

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


def offer(feature, present, group):
    """Let tests say `REQUIRES: feature`. As under pytest, VYRE_REQUIRE can name its group."""
    if present:
        config.available_features.add(feature)
    elif group in os.environ.get("VYRE_REQUIRE", "").split(","):
        lit_config.fatal(f"VYRE_REQUIRE names {group}, and there is no {feature}")


def has_vulkan():
    """Another process asks, since lit forks and a driver starts threads."""
    script = "import vyre_mlir as v; exit(all(d.target.kind != 'vulkan' for d in v.devices()))"
    return not subprocess.run([sys.executable, "-c", script], capture_output=True).returncode


offer("vulkan", has_vulkan(), "vulkan")
for tool in ("mlir-opt-22", "spirv-val"):
    offer(tool, shutil.which(tool), "tools")
