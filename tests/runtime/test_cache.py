"""The disk cache saves time, and nothing that happens to it changes a result."""

import dataclasses
import os
import sys
from pathlib import Path

import numpy as np
import pytest

import vyre_mlir as vy
from tests.runtime.kit import U32, accumulate, check_accumulates, compiled, program, run_python
from vyre_mlir.artifact.options import Options
from vyre_mlir.artifact.profiles import PROFILES
from vyre_mlir.driver import cache
from vyre_mlir.driver.jobs import Job, Settings
from vyre_mlir.lowering.iree import process as iree
from vyre_mlir.support import folders

LAVAPIPE = PROFILES["lavapipe"]


@pytest.fixture
def compilations(cache_folder, monkeypatch):
    """Lists the calls to IREE's compiler, each of which gives the code of `accumulate` at once."""
    module, calls = compiled(accumulate).artifact.module, []
    for entry in entries(cache_folder):
        entry.unlink()
    monkeypatch.setattr(iree, "compile_module", lambda *call: calls.append(call) or module)
    return calls


def entries(folder):
    return sorted(folder.glob("kernels/*"))


def key(subject, target=LAVAPIPE, registry=None, **options):
    job = Job(subject, Settings(target, Options(**options), registry))
    job.look_up()
    return job.key


def storing(value, element=vy.DataType.F32):
    out = vy.BufferDecl.output("out", 0, element).with_count(1)
    return program([out], vy.Node.store("out", 0, value), size=1)


def test_a_hit_compiles_nothing(compilations, cache_folder):
    first, second = (vy.compile(accumulate(), "cpu") for _ in range(2))
    assert len(compilations) == len(entries(cache_folder)) == 1
    assert second.artifact == first.artifact
    check_accumulates(second)


def test_a_hit_in_a_new_process_loads_no_compiler(cache_folder):
    script = """
        check_accumulates(vy.compile(accumulate(), "cpu"))
        compiler = ("torch_mlir", "iree.compiler", "vyre_mlir.support.workers")
        print(any(name.startswith(compiler) for name in sys.modules))
    """
    assert [run_python(script) for _ in range(2)] == ["True\n", "False\n"]


def test_the_cache_can_be_turned_off(compilations, cache_folder, monkeypatch):
    vy.compile(accumulate(), "cpu", cache=False)
    assert not entries(cache_folder)
    vy.compile(accumulate(), "cpu")
    vy.compile(accumulate(), "cpu", cache=False)
    monkeypatch.setenv("VYRE_CACHE_SIZE", "0")
    vy.compile(accumulate(), "cpu")
    assert len(compilations) == 4


def test_programs_with_one_fingerprint_and_two_results_have_two_entries():
    plus, minus = storing(vy.Expr.f32(0.0)), storing(vy.Expr.f32(-0.0))
    assert plus.fingerprint() == minus.fingerprint()
    signs = [np.signbit(vy.compile(it, "cpu").run({})["out"][0]) for it in (plus, minus, plus)]
    assert signs == [False, True, False]


def test_the_key_covers_callees_options_and_the_target():
    subject, caller = accumulate(), storing(vy.Expr.call("answer", []), U32)
    answers = [vy.Registry.of({"answer": storing(n, U32)}) for n in (1, 2)]
    keys = [
        key(subject),
        key(accumulate(4)),
        key(subject, fast_math=True),
        key(subject, optimize=False),
        key(subject, dataclasses.replace(LAVAPIPE, subgroup_size=4)),
        *(key(caller, registry=registry) for registry in answers),
    ]
    assert len(set(keys)) == len(keys) and key(accumulate()) == keys[0]


def test_the_key_covers_every_version(tmp_path, monkeypatch):
    source = tmp_path / "package" / "lowering" / "rule.py"
    source.parent.mkdir(parents=True)
    monkeypatch.setattr(cache, "_compiler_digest", cache._compiler_digest.__wrapped__)
    monkeypatch.setattr(cache, "_PACKAGE", tmp_path / "package")
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path)])
    keys = {key(accumulate())}
    changes = [
        lambda: monkeypatch.setattr(cache, "__version__", "99"),
        lambda: monkeypatch.setattr(cache, "convention", lambda: "host 1, IREE 99"),
        lambda: monkeypatch.setenv("VYRE_IREE_COMPILE", "another-build"),
        (tmp_path / "torch_mlir-99.dist-info").mkdir,
        (tmp_path / "iree_base_compiler-99.dist-info").mkdir,
        source.touch,
        lambda: os.utime(source, (1, 1)),
    ]
    for change in changes:
        change()
        keys.add(key(accumulate()))
    assert len(keys) == len(changes) + 1


def test_the_key_stamps_every_source_file_of_the_package():
    sources = Path(vy.__file__).parent.rglob("*.py")
    expected = sorted((it.name, it.stat().st_size, it.stat().st_mtime_ns) for it in sources)
    assert sorted(cache._source_stamps(cache._PACKAGE)) == expected


@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: data[:-1], lambda data: data.replace(b"VYRE", b"vyre")],
)
def test_a_damaged_entry_is_replaced(compilations, cache_folder, damage):
    vy.compile(accumulate(), "cpu")
    [entry] = entries(cache_folder)
    whole = entry.read_bytes()
    entry.write_bytes(damage(whole))
    check_accumulates(vy.compile(accumulate(), "cpu"))
    assert len(compilations) == 2 and entry.read_bytes() == whole


def test_a_whole_entry_under_another_key_is_a_miss(cache_folder):
    cache.store("a" * 64, compiled(accumulate).artifact)
    assert cache.fetch("a" * 64)
    folder = cache_folder / "kernels"
    (folder / f"{'a' * 64}.entry").rename(folder / f"{'b' * 64}.entry")
    assert cache.fetch("b" * 64) is None


def test_the_entries_used_longest_ago_make_room(compilations, cache_folder, monkeypatch):
    keys, folder = [f"{n:064x}" for n in range(10)], cache_folder / "kernels"
    for age, name in enumerate(keys):
        cache.store(name, compiled(accumulate).artifact)
        os.utime(folder / f"{name}.entry", (age, age))
    size = entries(cache_folder)[0].stat().st_size
    (folder / "notes.txt").write_text("not ours")
    assert cache.fetch(keys[0])
    monkeypatch.setenv("VYRE_CACHE_SIZE", f"{5.5 * size / 1e6:f}")
    vy.compile(accumulate(), "cpu")
    assert [name for name in keys if cache.fetch(name)] == [keys[0], *keys[8:]]
    assert len(entries(cache_folder)) == 5 and (folder / "notes.txt").exists()


def test_a_cache_that_cannot_be_written_loses_nothing(compilations, tmp_path, monkeypatch):
    (tmp_path / "file").touch()  # Permissions would not stop root.
    monkeypatch.setenv("VYRE_CACHE_DIR", str(tmp_path / "file" / "cache"))
    check_accumulates(vy.compile(accumulate(), "cpu"))


@pytest.mark.parametrize("size", ["1G", "-1", "nan"])
def test_a_bad_size_is_refused(monkeypatch, size):
    monkeypatch.setenv("VYRE_CACHE_SIZE", size)
    with pytest.raises(vy.InputError, match=f"VYRE_CACHE_SIZE is '{size}'"):
        vy.compile(accumulate(), "cpu")


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has a folder of its own")
def test_the_default_place_is_the_platforms(tmp_path, monkeypatch):
    monkeypatch.delenv("VYRE_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert folders.cache_folder() == tmp_path / "vyre-mlir"
