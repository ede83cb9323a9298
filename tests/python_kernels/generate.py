"""Makes the case that a seed stands for."""

import random

from tests.python_kernels import further_statements, statements
from tests.python_kernels.module import BINS, LENGTH, WIDENING, Module
from tests.python_kernels.scope import Scope


def generate(seed):
    module = Module(random.Random(seed))
    scope = Scope(module)
    body = _formulas(scope) if scope.chance(0.4) and not module.cooperates else _program(scope)
    ids = [f"{name} = vl.global_id({axis})" for axis, name in enumerate("ij"[: len(module.own)])]
    return module.case(seed, [*ids, *_anchor(module), *_widening(module), *body])


def _formulas(scope):
    """Straight-line code, which is the quickest way to try operators and functions."""
    makers = statements.output, statements.twins, further_statements.output
    makers = scope.random.choices(makers, (3, 1, 6 if scope.module.is_wide else 1), k=3)
    return [line for make in makers for line in make(scope)]


def _program(scope):
    """Statements of every kind. What the variables hold at the end is stored."""
    body = [line for _ in range(2) for line in statements.assignment(scope)]
    body += statements.block(scope, scope.random.randint(1, 3), 2)
    if scope.is_reached and scope.module.cooperates:
        body += further_statements.exchange(scope)
    if scope.is_reached:
        for name, sort in scope.variables.items():
            body += statements.result(scope, sort, name)
    return body


def _widening(module):
    """Makes sure that the kernel has a 64-bit number, which decides the width of other floats."""
    if not module.is_wide:
        return []
    return [f"{module.zeros('widened', 'f64', module.own_shape)}[{', '.join(module.own)}{WIDENING}"]


def _anchor(module):
    """A statement from which the default launch follows, if the case leaves `threads=` out.

    Arrays that are only read are longer than the launch, so they must not size it unless no written
    array is indexed by an id.
    """
    if module.passes_threads:
        return []
    if module.threads == (LENGTH,) and module.random.random() < 0.5:
        tally, data = module.zeros("tally", "i32", (BINS,)), module.array("data", "u8", (LENGTH,))
        return [f"{tally}[0] += {data}[i]"]
    return [f"{module.zeros('ran', 'u8', module.own_shape)}[{', '.join(module.own)}] = 1"]
