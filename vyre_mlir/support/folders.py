"""Where this package keeps files of its own."""

import os
import sys
from pathlib import Path


def cache_folder() -> Path:
    """VYRE_CACHE_DIR, or else the platform's folder for caches.

    `platformdirs` knows these too, but importing it takes half the time allowed for a cache hit.
    """
    if chosen := os.environ.get("VYRE_CACHE_DIR"):
        return Path(chosen)
    variable, usual = {
        "win32": ("LOCALAPPDATA", "~/AppData/Local"),
        "darwin": ("XDG_CACHE_HOME", "~/Library/Caches"),
    }.get(sys.platform, ("XDG_CACHE_HOME", "~/.cache"))
    # Path.expanduser raises where there is no home folder.
    return Path(os.environ.get(variable) or os.path.expanduser(usual), "vyre-mlir")  # noqa: PTH111
