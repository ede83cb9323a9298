"""`print`, and the messages of `assert` and `raise`."""

import numpy as np
import pytest

import vyre_mlir as vy
from vyre_mlir import lang as vl
from vyre_mlir.ir.messages import MAX_PRINTS

WIDTH = 4


@vy.kernel(workgroup=(2, 2))
def talk(x: vl.Array[vl.f32, 2], n: vl.Array[vl.i32]):
    column, row = vl.global_id(0), vl.global_id(1)
    v = x[row, column]
    print(f"{{{row}, {column}}}: {v:{WIDTH}.1f} {n[column]:#x} {v=}", end=" | ")
    print((row, v > 1), 'é"\\', None, WIDTH / 8, sep="{}")


def test_print_writes_what_python_would_in_thread_order(launch, capsys):
    x, n = np.float32([[0.5, -1, 2], [3.25, np.inf, np.nan]]), np.int32([-16, 0, 255])
    launch(talk, x, n)
    expected = [
        f'{{{row}, {column}}}: {v:4.1f} {n[column]:#x} {v=} | {(row, v > 1)}{{}}é"\\{{}}None{{}}0.5'
        for row, values in enumerate(x.tolist())
        for column, v in enumerate(values)
    ]
    assert capsys.readouterr().out.splitlines() == expected


@vy.kernel
def check(x: vl.Array[vl.f32], limit: float, verbose: bool):
    i = vl.global_id()
    if verbose:
        print(i)
    assert x[i] < limit, f"too large by {x[i] - limit:.2f}"
    assert x[i] != 0 and x[i] != 1
    if x[i] < 0:
        raise ValueError(f"{x[i]} is negative")


def test_the_output_is_bounded(launch, capsys):
    launch(check, np.full(MAX_PRINTS + 500, 2, np.float32), 9, True)
    lines = capsys.readouterr().out.splitlines()
    assert lines == [*map(str, range(MAX_PRINTS)), "... and 500 more prints"]


@pytest.mark.parametrize(
    "value, cause",
    [
        (
            10.5,
            "`assert x[i] < limit` failed: too large by 1.50 (x[i] is 10.5, i is 1, limit is 9.0)",
        ),
        (1, "`assert x[i] != 0 and x[i] != 1` failed (x[i] is 1.0, i is 1)"),
        (-0.1, "ValueError: -0.1 is negative"),
    ],
)
def test_a_failure_shows_its_values_after_what_was_printed(value, cause, launch, capsys):
    with pytest.raises(vy.KernelFault) as caught:
        launch(check, np.float32([2, value]), 9, True)
    assert caught.value.cause == f"{cause}, in thread 1"
    assert capsys.readouterr().out == "0\n1\n"
