"""Imports run one way, and the lower layers work without MLIR."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import vyre_mlir

PACKAGE = Path(vyre_mlir.__file__).parent
HEAVY = {"torch_mlir", "iree"}

# A package may import only those before it.
LAYERS = (
    *("errors", "support", "ir", "wire", "analysis", "program", "reference", "frontend", "dialect"),
    *("artifact", "lowering", "runtime", "driver", "jit", "graph", "tools"),
)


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


@pytest.mark.parametrize("layer", LAYERS[1:])
def test_a_layer_imports_only_those_before_it(layer):
    files = list((PACKAGE / layer).rglob("*.py"))
    allowed = {"__version__", *LAYERS[: LAYERS.index(layer) + 1]}
    strays = [
        f"{path.relative_to(PACKAGE)}: {name}"
        for path in files
        for name in imports(path)
        if within(name, {"vyre_mlir"}) and not within(name.removeprefix("vyre_mlir."), allowed)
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
