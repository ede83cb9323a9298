"""Generates a helper together with a call of it."""

from tests.python_kernels.expressions import ANNOTATIONS, expression
from tests.python_kernels.module import indented
from tests.python_kernels.scope import EXACT_SORTS, NAMES, Scope
from tests.python_kernels.statements import block, value

_DEFAULTS = {"signed": (-3, 7), "float": (0.1, -2.5), "bool": (True, False)}


def call(scope, sort, depth):
    """Defines a helper that returns this sort, and gives a call of it."""
    random, name = scope.random, scope.module.fresh("helper")
    names = random.sample(NAMES, random.randint(0, 3))
    sorts = {each: random.choice(EXACT_SORTS) for each in names}
    if scope.chance(0.3):
        further = scope.further_sort()
        sorts[f"{further}_a"] = further
    inside = Scope(scope.module, dict(sorts), returns=sort, calls_left=scope.calls_left - 1)
    is_lambda = scope.chance(0.2)
    body = [] if is_lambda else block(inside, random.randint(0, 2), 1)
    is_pair = not is_lambda and scope.chance(0.3) and not any("return" in line for line in body)
    if inside.is_reached:
        returned = value(inside, sort) + (f", {value(inside, 'float')}" if is_pair else "")
        body.append(f"return {returned}")

    parameters, arguments = _signature(scope, sorts, depth, may_annotate=not is_lambda)
    parameters = ", ".join([*inside.needs, *parameters])
    if is_lambda:
        scope.module.define(f"{name} = lambda {parameters}: {returned}")
    else:
        result = f" -> {ANNOTATIONS[sort][0]}" if not is_pair and scope.chance(0.3) else ""
        scope.module.define("\n".join([f"def {name}({parameters}){result}:", *indented(body)]))
    text = f"{name}({', '.join([*map(scope.need, inside.needs), *arguments])})"
    return f"{text}[0]" if is_pair else text


def _signature(scope, sorts, depth, may_annotate):
    """A helper's parameters, and a call's arguments. Those passed by name come in any order."""
    random, positional = scope.random, scope.random.randint(0, len(sorts))
    parameters, arguments, named = [], [], []
    for number, (name, sort) in enumerate(sorts.items()):
        is_annotated = may_annotate and scope.chance(0.3)
        parameter = f"{name}: {random.choice(ANNOTATIONS[sort])}" if is_annotated else name
        has_default = number >= positional and sort in _DEFAULTS and scope.chance(0.6)
        if has_default and "*" not in parameters and number < len(sorts) - 1:
            parameters.append("*")  # Only then may a parameter without a default follow.
        parameters.append(parameter + (f"={random.choice(_DEFAULTS[sort])}" if has_default else ""))
        if number < positional:
            arguments.append(expression(scope, sort, depth))
        elif not has_default or scope.chance(0.5):
            named.append(f"{name}={expression(scope, sort, depth)}")
    return parameters, arguments + random.sample(named, len(named))
