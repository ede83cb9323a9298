"""The distributions hold all that they should, and an installed copy works outside the checkout.

Nothing is downloaded: a new environment borrows the dependencies of the one that runs the tests.
"""

import importlib.metadata
import os
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import venv
import zipfile
from pathlib import Path

import pytest

import vyre_mlir as vy
from vyre_mlir import BufferDecl, DataType, Expr, Node

ROOT = Path(__file__).parents[1]
FILES = ["LICENSE", "MANIFEST.in", "Makefile", "README.md", "pyproject.toml"]
FOLDERS = ["benchmarks", "docs", "examples", "lit_tests", "scripts", "tests", "vyre_mlir"]
LEFTOVERS = shutil.ignore_patterns(".*", "__pycache__", "Output", "*.so")
LIBRARY = "vyre_mlir/runtime/native/barriers.abi3.so"

RUNTIME_ONLY = """
import importlib.util, sys
import numpy as np, vyre_mlir as vy

for name in ("torch_mlir", "iree.compiler", "ml_dtypes", "tqdm"):
    assert importlib.util.find_spec(name) is None, name
kernel = vy.load_kernel("double.vyk", sys.argv[1])
inputs = {"data": np.arange(100, dtype=np.uint32), "halves": b"\\x80\\x3f"}
for outputs in (kernel.run(inputs), vy.interpret(kernel.program, inputs)):
    assert outputs["data"].tolist() == list(range(0, 200, 2))
    assert (outputs["halves"].dtype, outputs["halves"].tobytes()) == ("V2", b"\\x80\\x3f")
for use in (lambda it: vy.compile(it, "cpu", cache=False), lambda it: vy.to_mlir(it)):
    try:
        use(kernel.program)
    except vy.CompileError as error:
        print(error)
"""


def run(*command, cwd):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def files_in(folder):
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}


def install(wheel, prefix):
    """A new environment with the wheel alone. Returns its folders of commands and of packages."""
    venv.create(prefix, symlinks=True)
    pip = [sys.executable, "-m", "pip", "--python", prefix, "install"]
    run(*pip, "--no-deps", "--no-index", "--no-compile", wheel, cwd=prefix)
    paths = sysconfig.get_paths("venv", {"base": prefix, "platbase": prefix})
    return Path(paths["scripts"]), Path(paths["purelib"])


def borrow(name, packages):
    """Link one distribution in. `iree` is a namespace, which the compiler shares."""
    distribution = importlib.metadata.distribution(name)
    tops = {Path(*file.parts[: 2 if file.parts[0] == "iree" else 1]) for file in distribution.files}
    for top in tops - {Path("..")}:
        (packages / top).parent.mkdir(exist_ok=True)
        (packages / top).symlink_to(distribution.locate_file(top))


def doubling():
    buffers = [
        BufferDecl.read_write("data", 0, DataType.U32),
        BufferDecl.read_write("halves", 1, DataType.BF16),
    ]
    store = Node.store("data", Expr.gid_x(), 2 * Expr.load("data", Expr.gid_x()))
    return vy.Program.wrapped(buffers, (64, 1, 1), [store])


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A copy of the project, so that building leaves nothing in the checkout."""
    copy = tmp_path_factory.mktemp("source")
    for name in FILES:
        shutil.copy(ROOT / name, copy)
    for name in FOLDERS:
        shutil.copytree(ROOT / name, copy / name, ignore=LEFTOVERS)
    return copy


@pytest.fixture(scope="module")
def built(source, tmp_path_factory):
    """The source distribution, and the wheel that is built from it."""
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, cwd=source)
    [sdist], [wheel] = folder.glob("*.tar.gz"), folder.glob("*.whl")
    return sdist, wheel


def test_the_source_distribution_holds_the_whole_project(source, built):
    with tarfile.open(built[0]) as archive:
        names = {name.partition("/")[2] for name in archive.getnames()}
    assert {"LICENSE", "tests/conftest.py"} <= files_in(source) <= names


def test_the_wheel_holds_the_package_its_types_and_its_licence(source, built):
    with zipfile.ZipFile(built[1]) as archive:
        names = set(archive.namelist())
    metadata = f"vyre_mlir-{vy.__version__}.dist-info/"
    package = {f"vyre_mlir/{name}" for name in files_in(source / "vyre_mlir")}
    assert {name for name in names if not name.startswith(metadata)} - {LIBRARY} == package
    assert {"vyre_mlir/py.typed", f"{metadata}licenses/LICENSE"} <= names


@pytest.mark.tool("cc")
def test_the_wheel_holds_the_library_for_barriers_and_serves_later_pythons(built):
    with zipfile.ZipFile(built[1]) as archive:
        assert LIBRARY in archive.namelist()
    assert "-cp311-abi3-" in built[1].name


@pytest.mark.long
def test_the_wheel_builds_without_a_c_compiler(source, tmp_path, monkeypatch):
    monkeypatch.setenv("CC", str(tmp_path / "missing"))
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, cwd=source)
    with zipfile.ZipFile(*tmp_path.glob("*.whl")) as archive:
        names = archive.namelist()
    assert "vyre_mlir/runtime/kernel.py" in names and LIBRARY not in names


@pytest.mark.long
def test_an_installed_copy_runs_the_example_and_all_three_commands(built, tmp_path):
    commands, packages = install(built[1], tmp_path / "full")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("platlib"))
    (tmp_path / "double.vir").write_bytes(doubling().to_wire())
    shutil.copy(ROOT / "examples" / "elementwise.py", tmp_path)

    def output(command, *arguments):
        return run(commands / command, *arguments, cwd=tmp_path)

    assert str(packages) in output("python", "-c", "import vyre_mlir; print(vyre_mlir)")
    assert "2x + 1" in output("python", "elementwise.py", "cpu")
    (tmp_path / "double.mlir").write_text(output("vyre-translate", "--to-mlir", "double.vir"))
    assert "vyre.store" in output("vyre-opt", "--vyre-canonicalize", "double.mlir")
    assert doubling().fingerprint().hex() in output("vyre-mlir", "info", "double.mlir")


@pytest.fixture(scope="module")
def runtime_only(built, tmp_path_factory):
    commands, packages = install(built[1], tmp_path_factory.mktemp("runtime"))
    for name in ("iree-base-runtime", "numpy", "blake3"):
        borrow(name, packages)
    return commands


def test_a_saved_kernel_runs_with_only_the_runtime(runtime_only, device, tmp_path):
    vy.compile(doubling(), device).save(tmp_path / "double.vyk")
    refusal = run(runtime_only / "python", "-c", RUNTIME_ONLY, device, cwd=tmp_path)
    assert refusal.count("the compiler is not installed") == 2

    (tmp_path / "data.bin").write_bytes(b"\x15\0\0\0")
    (tmp_path / "halves.bin").write_bytes(bytes(2))
    data = ["-i", "data=data.bin", "-i", "halves=halves.bin", "-o", "data=doubled.bin"]
    run(runtime_only / "vyre-mlir", "run", "double.vyk", "-d", device, *data, cwd=tmp_path)
    assert (tmp_path / "doubled.bin").read_bytes() == b"\x2a\0\0\0"


@pytest.mark.parametrize("command", ["vyre-opt", "vyre-translate"])
def test_with_only_the_runtime_the_mlir_commands_say_what_they_lack(runtime_only, command):
    done = subprocess.run([runtime_only / command, "--help"], capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr.startswith(f"error: {command} needs MLIR's bindings")
