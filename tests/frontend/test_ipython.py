"""Kernels in a real IPython, which runs in a process of its own because it changes `sys`."""

import json
from pathlib import Path

import pytest

from tests.frontend.cells import Modules, python

KERNEL = "@vy.kernel\ndef k(x: vl.Array[vl.f32]):\n    x[0] = {}\n"
LIBRARY = """
def lift(v: vl.{type}):
    '''Adds a number.
    '''
    return (v
        + {helper})

@vy.kernel
def k(x: vl.Array[vl.f32], n: vl.Const = 0):
    x[0] = {kernel} + n

class Model:
    def lift(self, v):
        '''Adds a number.
        '''
        return v + {helper}

    @vy.kernel
    def k(self, x: vl.Array[vl.f32]):
        x[0] = self.lift({kernel})
"""


def saving(name, text):
    return f"save({name!r}, {Modules.HEAD + text!r})"


def library(**fields):
    return saving(
        "library.py", LIBRARY.format(**{"type": "u16", "helper": 1, "kernel": 10} | fields)
    )


# Each story is a list of cells, and the results that they show.
STORIES = {
    "a cell runs again": (
        [
            "from vyre_mlir import lang as vl\ndef f(): return vl.sqrt(1.0)\n"
            + KERNEL.format("f()"),
            "show(k); old = k",
            "def f(): return 2",
            KERNEL.format(3),
            "show(old, k)",
        ],
        [1, 2, 3],
    ),
    "time": (
        [
            "%%time\nimport math\ndef f(): return math.sqrt(1)",
            "%%time\n" + KERNEL.format("f()") + "show(k)",
            "%%time\ndef f(): return 2",
            "show(k)",
            "%%capture\n%%time\n" + KERNEL.format(3),
            "%time show(k)",
        ],
        [1, 2, 3],
    ),
    "timeit": (["%%timeit -n1 -r1\nn = 4\n" + KERNEL.format("n") + "show(k)"], [4]),
    "run": (
        [
            *(saving("script.py", KERNEL.format(1)), "%run script.py", "old = k"),
            *(saving("script.py", KERNEL.format(2)), "%run -i script.py", "show(old, k)"),
        ],
        [1, 2],
    ),
    "autoreload": (
        [
            library(),
            "%load_ext autoreload\n%autoreload 2",
            KERNEL.format("lift(int(x[0]))") + "mine = k",
            "from library import Model, k, lift\nmodel, special = Model(), k.specialize(n=100)",
            "show(mine, k, special, model.k)",
            *(library(helper=2), "show(mine, model.k)"),
            *(library(helper=3, type="u8"), "show(mine, model.k)"),
            *(library(kernel=20), "show(mine, k, special, model.k)"),
            *(library(kernel=30), "show(k)"),
        ],
        [*(301, 10, 110, 11), *(302, 12), *(47, 13), *(301, 20, 120, 21), 30],
    ),
}

DRIVER = """
import json, os, pathlib, sys, time
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config
import numpy as np, vyre_mlir as vy
from vyre_mlir import lang as vl
from tests.frontend.cells import result

os.chdir(sys.argv[1])
os.environ["IPYTHONDIR"] = sys.argv[1]
sys.path.insert(0, sys.argv[1])
clock = iter(range(int(time.time()), 2**32, 2))

def save(name, text):
    pathlib.Path(name).write_text(text)
    os.utime(name, (next(clock),) * 2)

shown = {}
shell = InteractiveShell.instance(config=Config(HistoryManager={"hist_file": ":memory:"}))
for name, cells in json.load(sys.stdin).items():
    values = shown[name] = []
    shell.push(dict(vy=vy, vl=vl, save=save, show=lambda *ks: values.extend(map(result, ks))))
    for cell in cells:
        outcome = shell.run_cell(cell, store_history=name != "time")
        values += [] if outcome.success else [str(outcome.error_in_exec)]
pathlib.Path("shown.json").write_text(json.dumps(shown))
"""


@pytest.fixture(scope="module")
def shown(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ipython")
    cells = json.dumps({name: cells for name, (cells, _) in STORIES.items()})
    done = python("-c", DRIVER, folder, input=cells, cwd=Path(__file__).parents[2])
    assert done.returncode == 0, done.stderr
    return json.loads((folder / "shown.json").read_text())


def test_each_story_shows_the_results_of_the_latest_code(shown):
    assert shown == {name: expected for name, (_, expected) in STORIES.items()}
