"""Has CPython run a case's source once for each thread. It imports nothing of the product."""

import ast
import functools
import io
import itertools
from dataclasses import dataclass, field

import numpy as np

from tests.python_kernels.arithmetic import (
    Number,
    Truth,
    Undecided,
    perhaps_run_time,
    perhaps_unsigned,
)
from tests.python_kernels.arrays import ELEMENT_TYPES, Array
from tests.python_kernels.library import BUILTINS, MATH, NUMPY, Launch, TooLong

MAX_STEPS = 100_000
_SCALAR_TYPES = {f"vl.{name}": each for name, each in ELEMENT_TYPES.items()} | {
    "int": ELEMENT_TYPES["i32"],
    "float": ELEMENT_TYPES["f32"],
    "bool": lambda value: Number([Truth(value)]),
}
_PYTHON_ERRORS = ArithmeticError, AssertionError, IndexError, NameError, TypeError, ValueError


@dataclass
class Verdict:
    arrays: dict
    printed: str = ""
    errors: list = field(default_factory=list)  # What the threads raised.
    doubts: list = field(default_factory=list)  # Why some threads could not be followed.


class _Instrument(ast.NodeTransformer):
    """Passes through `_seen` each value that may be a constant or not, and applies annotations."""

    def _seen(self, node):
        self.generic_visit(node)
        if not isinstance(getattr(node, "ctx", ast.Load()), ast.Load):
            return node
        return _call("_seen", node)

    visit_Name = visit_Subscript = visit_Attribute = visit_Call = _seen
    visit_IfExp = visit_BoolOp = visit_Compare = _seen

    def visit_UnaryOp(self, node):
        return self._seen(node) if isinstance(node.op, ast.Not) else self.generic_visit(node)

    def visit_While(self, node):
        """Each trip counts as a step, even in `while True: pass`."""
        entry = _loop_entry(node)
        self.generic_visit(node)
        node.test = _call("_seen", node.test)
        return [*entry, node]

    def visit_For(self, node):
        return [*_loop_entry(node), self.generic_visit(node)]

    def visit_AnnAssign(self, node):
        annotation = ast.copy_location(ast.Constant(_spelling(node.annotation)), node)
        node.value = _call("_declared", annotation, self.visit(node.value))
        return node


def _loop_entry(loop):
    """Marks each variable that the loop may subtract from, or invert, and also mix with a `u32`."""
    names = set()
    for node in ast.walk(loop):
        match node:
            case ast.Assign([ast.Name(name)]) | ast.AugAssign(ast.Name(name)):
                parts = list(ast.walk(node))
                reads_itself = sum(getattr(each, "id", "") == name for each in parts) > 1
                goes_negative = any(isinstance(each, ast.Sub | ast.Invert) for each in parts)
                if reads_itself and goes_negative and "u32" in ast.unparse(node):
                    names.add(name)
    text = "".join(f"if {x!r} in locals(): {x} = _perhaps_unsigned({x})\n" for x in sorted(names))
    return ast.parse(text).body


def _call(name, *arguments):
    function = ast.copy_location(ast.Name(name, ast.Load()), arguments[0])
    return ast.copy_location(ast.Call(function, list(arguments), []), arguments[0])


def _spelling(annotation):
    return ast.unparse(annotation).strip("'")


def _argument(value, annotation):
    if isinstance(value, np.ndarray):
        return Array(value)
    return value if annotation.startswith("vl.Const") else _SCALAR_TYPES[annotation](value)


def _load(tree, launch, output):
    """Runs the module with the stand-ins, and returns its kernel."""
    modules, steps = {"math": MATH, "numpy": NUMPY, "vyre_mlir": launch}, itertools.count()

    def seen(value):
        if next(steps) > MAX_STEPS:
            raise TooLong("too many steps")
        return perhaps_run_time(value)

    names = {
        "__builtins__": BUILTINS | {"__import__": lambda name, *_: modules[name]},
        "print": functools.partial(print, file=output),
        "_seen": seen,
        "_perhaps_unsigned": perhaps_unsigned,
        "_declared": lambda annotation, value: _SCALAR_TYPES[annotation](value),
    }
    exec(compile(_Instrument().visit(tree), "<judged>", "exec"), names)
    return names["kernel"]


def judge(case):
    tree, launch, output = ast.parse(case.source), Launch(), io.StringIO()
    annotations = {each.arg: _spelling(each.annotation) for each in tree.body[-1].args.args}
    with np.errstate(all="ignore"):
        arguments = {
            name: _argument(value, annotations[name]) for name, value in case.arguments.items()
        }
        verdict = Verdict({name: x for name, x in arguments.items() if isinstance(x, Array)})
        kernel = _load(tree, launch, output)
        for ids in itertools.product(*map(range, reversed(case.threads))):
            launch.thread = (*reversed(ids), 0, 0)
            try:
                kernel(**arguments)
            except Undecided as doubt:
                verdict.doubts.append(doubt)
            except _PYTHON_ERRORS as error:
                verdict.errors.append(error)
    verdict.printed = output.getvalue()
    return verdict
