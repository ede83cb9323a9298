"""Wherever a kernel is defined, its source is found and it sees the values that Python would."""

import subprocess
import sys

import numpy as np
import pytest

import vyre_mlir as vy
from tests.frontend.cells import run_cell
from vyre_mlir import lang as vl

SCRIPT = """\
from __future__ import annotations
import numpy as np, vyre_mlir as vy
from vyre_mlir import lang as vl

def doppelt(größe):
    return 2 * größe

@vy.kernel
def k(x: vl.Array[vl.u32]):
    x[vl.global_id()] = doppelt(vl.global_id())

x = np.zeros(3, np.uint32)
k.interpret(x)
print(x)
"""


def python(*arguments, **options):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)


def test_a_file_may_have_a_byte_order_mark_and_windows_line_ends(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT, encoding="utf-8-sig", newline="\r\n")
    assert python(tmp_path / "script.py").stdout == "[0 2 4]\n"


def test_a_kernel_may_stand_on_the_command_line():
    assert python("-c", SCRIPT, "an argument").stdout == "[0 2 4]\n"


def test_a_function_without_source_says_where_to_put_it():
    with pytest.raises(vy.CompileError, match="define it in a file, a notebook cell"):
        exec("@vy.kernel\ndef k(): pass")


def result(kernel):
    x = np.zeros(1, np.float32)
    kernel.interpret(x, grid=1)
    return x[0]


@pytest.mark.parametrize(
    "first, expression, second",
    [
        ("N = 1", "N", "N = 2"),
        ("def f(): return 1", "f()", "def f(): return 2"),
        ("N = 1\ndef f(): return N", "f()", "N = 2"),
        ("T = [1]", "T[vl.group_id()]", "T[0] = 2"),
        ("D = {'n': 1}", "D['n']", "D['n'] = 2"),
        ("A = np.ones((2, 2))", "A[1][0]", "A[1, 0] = 2"),
        ("class C: n = 1", "C.n", "C.n = 2"),
        ("T = vl.u32", "2 * T(0.5) + 1", "T = vl.f32"),
    ],
)
def test_a_later_cell_changes_what_a_kernel_reads_from_outside(first, expression, second):
    names = run_cell(first)
    run_cell(f"@vy.kernel(workgroup=1)\ndef k(x: vl.Array[vl.f32]): x[0] = {expression}", names)
    kernel = names["k"]
    assert result(kernel) == 1
    assert kernel.program is kernel.program
    run_cell(second, names)
    assert result(kernel) == 2
    assert kernel.program is kernel.program


def test_a_closure_is_read_at_each_launch(device):
    @vy.kernel(workgroup=1)
    def put(x: vl.Array[vl.f32]):
        x[0] = 1 / (value * x[0])

    for value in 0.0, -0.0:
        x = np.ones(1, np.float32)
        put(x, device=device)
        assert x[0] == np.copysign(np.inf, value)


def test_the_fingerprint_does_not_depend_on_where_the_kernel_stands():
    source = "@vy.kernel\ndef k(x: vl.Array[vl.u32]): x[vl.global_id()] += {}"
    one, moved, two = (
        run_cell(text)["k"].program.fingerprint()
        for text in (source.format(1), "\n\n" + source.format(1), source.format(2))
    )
    assert one == moved != two
