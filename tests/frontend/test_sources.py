"""Wherever a kernel is defined, the source that is translated is that of the loaded code."""

import ast
import doctest
import importlib
import importlib.machinery

import pytest

import vyre_mlir as vy
from tests.frontend.cells import kernel_giving, python, result, run_cell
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


@pytest.mark.parametrize(
    "text, options",
    [
        (SCRIPT, {"encoding": "utf-8-sig", "newline": "\r\n"}),
        ("# coding: latin-1\n" + SCRIPT, {"encoding": "latin-1"}),
        ("\f\n# \u2028\n" + SCRIPT.replace("    ", "\t").rstrip(), {"encoding": "utf-8"}),
    ],
    ids=["byte order mark", "latin-1", "tabs"],
)
def test_a_file_may_be_saved_by_any_editor(modules, text, options):
    assert modules.load(text, **options).x.tolist() == [0, 2, 4]


def test_a_kernel_may_stand_on_the_command_line():
    assert python("-c", SCRIPT, "an argument").stdout == "[0 2 4]\n"


def test_a_function_without_source_says_where_to_put_it():
    with pytest.raises(vy.CompileError, match="define it in a file, a notebook cell"):
        exec("@vy.kernel\ndef k(): pass")


def test_the_fingerprint_does_not_depend_on_where_the_kernel_stands():
    source = "@vy.kernel\ndef k(x: vl.Array[vl.u32]): x[vl.global_id()] += {}"
    one, moved, two = (
        run_cell(text)["k"].program.fingerprint()
        for text in (source.format(1), "\n\n" + source.format(1), source.format(2))
    )
    assert one == moved != two


LIFT = "def lift(v):\n    return v + {}\n"


def test_a_file_that_is_edited_after_the_kernel_is_defined_does_not_count(modules):
    module = modules.load(LIFT.format(1))
    kernel = kernel_giving("module.lift(x[0])", run_cell("") | {"module": module})
    modules.save(LIFT.format(100))
    assert result(kernel) == 301
    importlib.reload(module)
    assert result(kernel) == 400


@pytest.mark.parametrize(
    "edit", [LIFT.format(100), LIFT.format(1.0), LIFT.format("1 +"), "", LIFT.format(1) + " v"]
)
def test_a_helper_whose_loaded_source_is_gone_is_refused(modules, edit):
    lift = modules.load(LIFT.format(1)).lift
    modules.save(edit)
    with pytest.raises(vy.CompileError, match="`lift` has changed in its file since Python loaded"):
        result(kernel_giving("lift(x[0])", run_cell("") | {"lift": lift}))


def test_an_edit_elsewhere_in_the_file_does_no_harm(modules):
    lift = modules.load(LIFT.format(1)).lift
    modules.save("class Other:\n    def lift(v): return v\n\n" + LIFT.format("1  # One."))
    assert result(kernel_giving("lift(x[0])", run_cell("") | {"lift": lift})) == 301


def test_a_factory_makes_the_loaded_kernel_after_its_file_is_edited(modules):
    text = modules.HEAD + (
        "def make():\n @vy.kernel\n def k(x: vl.Array[vl.f32]):\n"
        "  v: vl.{} = int(x[0])\n  x[0] = v\n return k\n"
    )
    module = modules.load(text.format("u8"))
    assert result(module.make()) == 44
    modules.save(text.format("u16"))  # Both versions compile to the same instructions.
    assert result(module.make()) == 44
    assert result(importlib.reload(module).make()) == 300


def test_a_kernel_follows_its_function_s_code():
    kernel, other = (kernel_giving(number, run_cell("")) for number in (1, 2))
    assert result(kernel) == 1
    kernel.__wrapped__.__code__ = other.__wrapped__.__code__
    assert result(kernel) == 2


def test_pytest_may_have_rewritten_the_asserts():
    def positive(v):
        assert 0 < abs(v) < 1000 and v, "too large"
        return v + 1

    @vy.kernel
    def k(x: vl.Array[vl.f32]):
        assert x[0] == 300
        x[0] = positive(x[0])

    assert result(k) == 301


def test_an_import_hook_may_have_instrumented_the_code(modules):
    class Counting(importlib.machinery.SourceFileLoader):
        def source_to_code(self, data, path):
            tree = ast.parse(data)
            tree.body[0].body.insert(0, ast.parse("id(0)").body[0])
            return compile(tree, path, "exec")

    modules.save(LIFT.format(1))
    loader = Counting(modules.name, str(modules.path))
    names = {"__loader__": loader}
    exec(loader.get_code(modules.name), names)
    assert result(kernel_giving("lift(x[0])", run_cell("") | {"lift": names["lift"]})) == 301


def test_python_s_optimisation_drops_asserts_and_docstrings():
    script = SCRIPT.replace("    return 2", '    "Doubles."\n    assert größe > 9\n    return 2')
    assert python("-OO", "-c", script).stdout == "[0 2 4]\n"


@pytest.mark.parametrize(
    "definitions, expression",
    [
        ("a, b = lambda v: v + 2, lambda v: v + 1", "b(x[0])"),
        ("f = (lambda n: lambda v, g=lambda v: v: g(v) + n)(1)", "f(x[0])"),
        ("f = [lambda v: v + n for n in [1]][0]", "f(x[0])"),
        ("def f(v, n): return f(v + 1, n - 1) if n else v", "f(x[0], 1)"),
        ("import math as m\ndef f(v): return m.sqrt(1) + v", "f(x[0])"),
        ("same = lambda f: f\n@same\n@(lambda f: f)\ndef f(v): return v + 1", "f(x[0])"),
        ("def f(v): return v + ('a' in {'a', 'b'} if 0 else 1)", "f(x[0])"),
        (
            "class _A:\n __n, n = 1, 5\n def f(self, __v): return __v + self.__n * _A.__n\n"
            "a = _A()",
            "a.f(x[0])",
        ),
    ],
)
def test_the_definition_is_found_in_any_context(definitions, expression):
    assert result(kernel_giving(expression, run_cell(definitions))) == 301


def test_a_kernel_may_stand_in_a_doctest():
    text = """
    >>> def lift(v): return v + 1
    >>> @vy.kernel
    ... def k(x: vl.Array[vl.f32]): x[0] = lift(x[0])
    >>> result(k)
    301.0
    """
    test = doctest.DocTestParser().get_doctest(text, dict(globals()), "kernels", None, 0)
    assert tuple(doctest.DocTestRunner().run(test)) == (0, 3)
