"""Imports run one way, and the lower layers work without MLIR."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import vyre_mlir

PACKAGE = Path(vyre_mlir.__file__).parent
HEAVY = {"torch_mlir", "iree"}
FOUNDATION = {"errors", "files", "folders", "processes", "__version__"}
PROGRAM = {"ir", "wire", "analysis", "program"}

# What each layer may import, beside itself and FOUNDATION. The modules at the top may import all.
ALLOWED = {
    "ir": set(),
    "wire": {"ir"},
    "analysis": {"ir"},
    "program": PROGRAM,
    "reference": PROGRAM,
    "frontend": PROGRAM,
    "dialect": {*PROGRAM, "torch_mlir"},
    "lowering": {
        *PROGRAM,
        "dialect",
        "iree.compiler",
        "runtime.artifact",
        "runtime.plan",
        "runtime.profiles",
        "runtime.target",
    },
    "runtime": {*PROGRAM, "iree.runtime", "iree._runtime", "iree._runtime_libs"},
}


def imports(path):
    """Every dotted name that a file imports, inside functions too."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def within(name, packages):
    return any(f"{name}.".startswith(f"{package}.") for package in packages)


@pytest.mark.parametrize("layer", ALLOWED)
def test_a_layer_imports_only_those_below_it(layer):
    files = list((PACKAGE / layer).rglob("*.py"))
    strays = [
        f"{path.relative_to(PACKAGE)}: {name}"
        for path in files
        for name in imports(path)
        if within(name, {"vyre_mlir", *HEAVY})
        and not within(name.removeprefix("vyre_mlir."), {layer, *FOUNDATION, *ALLOWED[layer]})
    ]
    assert files and not strays


def test_one_module_imports_mlirs_bindings():
    files = [
        path
        for path in PACKAGE.rglob("*.py")
        if any(within(name, {"torch_mlir"}) for name in imports(path))
    ]
    assert files == [PACKAGE / "dialect" / "mlir.py"]


def test_hashing_and_validating_load_neither_mlir_nor_iree_nor_numpy():
    script = """
import sys, vyre_mlir as vy
program = vy.Program.from_wire(vy.Program.empty().to_wire())
assert len(program.fingerprint()) == 32 and not vy.validate(program).errors
print(*sys.modules)
"""
    result = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    loaded = result.stdout.split()
    assert "vyre_mlir.wire" in loaded
    assert not [name for name in loaded if within(name, {*HEAVY, "numpy", "ml_dtypes"})]
