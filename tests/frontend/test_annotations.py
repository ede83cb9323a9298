"""An annotation means the same whether it is evaluated, postponed or quoted."""

import sys
import textwrap

import pytest

import vyre_mlir as vy
from tests.frontend.cells import kernel_giving, result, run_cell

POSTPONED = "from __future__ import annotations\n"
KERNEL = "@vy.kernel\ndef k(x: vl.Array[vl.f32]): x[0] = f(int(x[0]))\n"


def factory(body):
    """Makes `k` with `T` as `vl.u8`, while a global of that name is another type."""
    return f"T = vl.u32\ndef make(T):\n{textwrap.indent(body, ' ')}\n return k\nk = make(vl.u8)"


@pytest.mark.parametrize("head", ["", POSTPONED])
@pytest.mark.parametrize(
    "source",
    [
        factory("def f(v: T): return v\n" + KERNEL),
        factory("def f(v) -> 'T': return v\n" + KERNEL),
        factory("def f(v):\n w: T = v\n return w\n" + KERNEL),
        factory("def f(v):\n w: 'T' = v\n return w\n" + KERNEL),
        factory("E = vl.f32\n@vy.kernel\ndef k(x: vl.Array[E]):\n v: T = int(x[0])\n x[0] = v"),
        "def f(v, t=vl.u8):\n w: 't' = v\n return w\n" + KERNEL,
        "import typing\ndef f(v: typing.Annotated[vl.u8, 'a byte']): return v\n" + KERNEL,
        "class C:\n T = vl.u8\n def g(self, v: T): return v\nT = vl.u32\nf = C().g\n" + KERNEL,
        "if False:\n import vyre_mlir.lang as later\ndef f(v: 'later.u8'): return v\n" + KERNEL,
        "class C:\n A = vl.Array[vl.f32]\n @vy.kernel\n def k(self: 'C', x: A): x[0] = 44\n"
        "k = C().k",
    ],
)
def test_a_type_is_found_where_python_would_look_for_it(head, source):
    assert result(run_cell(head + source)["k"]) == 44


@pytest.mark.skipif(sys.version_info < (3, 12), reason="the syntax is newer")
def test_type_parameters_and_aliases_are_read():
    assert result(run_cell("type B = vl.u8\ndef f[T](v: T) -> B: return v\n" + KERNEL)["k"]) == 44


def test_a_type_from_another_call_of_the_factory_is_not_mistaken():
    source = POSTPONED + (
        "T = vl.u32\ndef make(T, f=None):\n def g(v: T): return v\n if f is None: return g\n"
        f"{textwrap.indent(KERNEL, ' ')} return k\nk = make(vl.u16, make(vl.u8))"
    )
    with pytest.raises(vy.CompileError, match=r":4:11: `T` is not defined any more"):
        result(run_cell(source)["k"])


@pytest.mark.parametrize(
    "annotation", ["Tensor", "Tensor[3]", "tuple[Missing, int]", "vl.u8 | None", "'any number'"]
)
def test_a_helper_s_annotation_that_is_no_number_type_converts_nothing(annotation):
    source = f"if False:\n from absent import Tensor\ndef f(v: {annotation}): return v\n"
    assert result(run_cell(POSTPONED + source + KERNEL)["k"]) == 300


@pytest.mark.parametrize(
    "source",
    [
        "def f(v: 'vl.u9'): return v\n" + KERNEL,
        "def f(v) -> 'byte': return v\n" + KERNEL,
        "def f(v):\n w: 'byte' = v\n return w\n" + KERNEL,
        "@vy.kernel\ndef k(x: 'vl.Array[real]'): pass",
    ],
)
def test_a_misspelt_annotation_is_refused(source):
    with pytest.raises(vy.CompileError, match="cannot evaluate this annotation"):
        result(run_cell(source)["k"])


@pytest.mark.parametrize(
    "annotation, expression, expected",
    [
        ("bool", "f(int(x[0]))", 300),
        ("int", "f(x[0] + 0.5)", 300.5),
        ("float", "f(int(x[0]) + 2**24 + 1) - 2**24", 301),
    ],
)
def test_python_s_own_types_leave_a_helper_s_values_alone(annotation, expression, expected):
    names = run_cell(f"def f(v: {annotation}) -> {annotation}: return v")
    assert result(kernel_giving(expression, names)) == expected


def test_a_wrapper_does_not_take_the_annotations_of_what_it_wraps():
    names = run_cell("""
        import functools
        def byte(v: vl.u8) -> vl.u8: return v
        @functools.wraps(byte)
        def f(v): return byte(v) + v
    """)
    assert result(kernel_giving("f(int(x[0]))", names)) == 344


@pytest.mark.parametrize("head", ["", POSTPONED])
def test_a_kernel_promises_no_result(head):
    source = head + "@vy.kernel\ndef k(x: vl.Array[vl.f32]) -> {}: x[0] = 1"
    assert result(run_cell(source.format("None"))["k"]) == 1
    with pytest.raises(vy.CompileError, match="a kernel returns nothing"):
        run_cell(source.format("float"))
