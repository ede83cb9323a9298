"""Has CPython run a case's source once for each thread. It imports nothing of the product."""

import ast
import copy
import functools
import importlib
import io
import itertools
from dataclasses import dataclass, field

import numpy as np

from tests.python_kernels.arithmetic import (
    Number,
    Undecided,
    perhaps_narrowed,
    perhaps_run_time,
    perhaps_unsigned,
)
from tests.python_kernels.arrays import Array, StructArray
from tests.python_kernels.elements import ELEMENT_TYPES
from tests.python_kernels.library import BUILTINS, MATH, NUMPY, Launch, TooLong
from tests.python_kernels.number_types import KERNEL, Circumstances, own_float
from tests.python_kernels.vectors import VectorType

MAX_STEPS = 100_000
_SCALAR_TYPES = {f"vl.{name}": each for name, each in ELEMENT_TYPES.items()} | {
    "int": ELEMENT_TYPES["i32"],
    "float": lambda value: Number([own_float(value)]),
    "bool": ELEMENT_TYPES["bool"],
}
_NEVER_CHOOSE = ("float(", "math.", "np.sqrt(", "vl.sqrt(")
_PYTHON_ERRORS = ArithmeticError, AssertionError, IndexError, NameError, TypeError, ValueError


@dataclass
class Verdict:
    arrays: dict
    printed: str = ""
    errors: list = field(default_factory=list)  # What the threads raised.
    doubts: list = field(default_factory=list)  # Why some threads could not be followed.
    circumstances: Circumstances | None = None


class _Instrument(ast.NodeTransformer):
    """Passes through `_seen` each value that may be a constant or not, and applies annotations."""

    def _seen(self, node):
        is_target = isinstance(getattr(node, "ctx", None), ast.Store)
        if is_target and isinstance(inner := getattr(node, "value", None), ast.Subscript):
            self.generic_visit(inner)
            node.value = _call("_place", inner.value, inner.slice)
            if isinstance(node, ast.Subscript):
                node.slice = self.visit(node.slice)
            return node
        is_choice = not ast.unparse(node).startswith(_NEVER_CHOOSE) or not isinstance(
            node, ast.Call
        )
        self.generic_visit(node)
        return node if is_target else _call("_seen", node, ast.Constant(is_choice))

    visit_Name = visit_Subscript = visit_Attribute = visit_Call = _seen
    visit_IfExp = visit_BoolOp = visit_Compare = _seen

    def visit_UnaryOp(self, node):
        return self._seen(node) if isinstance(node.op, ast.Not) else self.generic_visit(node)

    def visit_While(self, node):
        """Each trip counts as a step, even in `while True: pass`."""
        entry = _loop_entry(node)
        self.generic_visit(node)
        node.test = _call("_seen", node.test, ast.Constant(False))
        return [*entry, node]

    def visit_For(self, node):
        return [*_loop_entry(node), self.generic_visit(node)]

    def visit_Expr(self, node):
        is_barrier = ast.unparse(node) == "vl.barrier()"
        return (
            ast.Expr(ast.Yield(ast.Constant(node.lineno)))
            if is_barrier
            else self.generic_visit(node)
        )

    def visit_ClassDef(self, node):
        return node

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


def _argument(value, spelling, annotation):
    if not isinstance(value, np.ndarray):
        return value if spelling.startswith("vl.Const") else _SCALAR_TYPES[spelling](value)
    if value.dtype.names:
        return StructArray(value, annotation)
    return Array(value, len(annotation.shape) if isinstance(annotation, VectorType) else 0)


def _load(tree, launch, texts):
    """Runs the module with the stand-ins, and returns its kernel."""
    modules, steps = {"math": MATH, "numpy": NUMPY, "vyre_mlir": launch}, itertools.count()

    def seen(value, is_choice):
        if next(steps) > MAX_STEPS:
            raise TooLong("too many steps")
        return perhaps_narrowed(value) if is_choice else perhaps_run_time(value)

    def load_module(name, *_):
        return modules.get(name) or importlib.import_module(name)

    names = {
        "__builtins__": BUILTINS | {"__import__": load_module},
        "__name__": __name__,
        "print": lambda *items, **options: print(*items, **options, file=texts[launch.thread]),
        "_seen": seen,
        "_perhaps_unsigned": perhaps_unsigned,
        "_place": lambda owner, at: owner.place(at) if hasattr(owner, "place") else owner[at],
        "_declared": lambda annotation, value: _SCALAR_TYPES[annotation](value),
    }
    exec(compile(ast.fix_missing_locations(_Instrument().visit(tree)), "<judged>", "exec"), names)
    return names["kernel"]


def _run_workgroup(threads, start, launch, verdict):
    """Takes the threads from one barrier to the next. With a barrier, a kernel is a generator."""

    def steps():
        yield from start() or ()

    waiting = {thread: steps() for thread in threads}
    while waiting:
        lines = set()
        for launch.thread, running in list(waiting.items()):
            try:
                lines.add(next(running))
                continue
            except StopIteration:
                pass
            except Undecided as doubt:
                verdict.doubts.append(doubt)
            except _PYTHON_ERRORS as error:
                verdict.errors.append(error)
            del waiting[launch.thread]
        if lines and (verdict.doubts or verdict.errors):
            return  # What the others would now read is unknown.
        if len(lines) > 1:
            verdict.errors.append(RuntimeError("the threads wait at different barriers"))
            return


def judge(case, make_random, *, is_wide):
    """`make_random` is `vl.Random`, as plain Python has it. `is_wide` is as in `Circumstances`."""
    vars(KERNEL).update(vars(Circumstances(is_wide)))
    tree, launch = ast.parse(case.source), Launch(case.threads, make_random)
    spellings = {each.arg: _spelling(each.annotation) for each in tree.body[-1].args.args}
    threads = [(*ids[::-1], 0, 0) for ids in itertools.product(*map(range, case.threads[::-1]))]
    texts = {thread: io.StringIO() for thread in threads}
    with np.errstate(all="ignore"):
        kernel = _load(tree, launch, texts)
        arguments = {
            name: _argument(value, spellings[name], kernel.__annotations__[name])
            for name, value in case.arguments.items()
        }
        verdict = Verdict({name: x for name, x in arguments.items() if hasattr(x, "differences")})
        for group in dict.fromkeys(map(launch.group_of, threads)):
            members = [each for each in threads if launch.group_of(each) == group]
            _run_workgroup(members, functools.partial(kernel, **arguments), launch, verdict)
    verdict.printed = "".join(text.getvalue() for text in texts.values())
    verdict.circumstances = copy.copy(KERNEL)
    return verdict
