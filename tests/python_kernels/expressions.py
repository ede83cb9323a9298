"""Generates expressions, by filling in the forms of `grammar.py`."""

import re

from tests.python_kernels import grammar
from tests.python_kernels.module import LENGTH, MATRIX, literal
from tests.python_kernels.scope import ELEMENTS, EXACT_SORTS, NAMES

ANNOTATIONS = {
    "signed": ("int", "vl.i32"),
    "unsigned": ("vl.u32",),
    "float": ("float", "vl.f32"),
    "bool": ("bool",),
}
# A call of this appends a digit to the thread's log, which shows the order of evaluation.
_NOTE = """\
def note(log, index, digit, value):
    log[index] = log[index] * 10 + digit
    return value
"""


def pick(scope, weights):
    return scope.random.choices(list(weights), list(weights.values()))[0]


def expression(scope, sort, depth):
    """An expression of this sort, in which operators nest about `depth` deep."""
    is_exact = sort in EXACT_SORTS
    if depth <= 0:
        return _leaf(scope, sort)
    is_plain = scope.leaves != "any" or not is_exact or scope.chance(0.8)
    form = pick(scope, grammar.FORMS[sort] if is_plain else grammar.RUN_TIME_FORMS)
    if form[1:] in grammar.FORMS:
        return expression(scope, form[1:], depth)
    return f"({fill(scope, form, sort, depth - 1)})"


def fill(scope, form, sort, depth):
    """The form, with an expression in place of each `$name`."""

    def replace(match):
        name = sort if match[1] == "same" else match[1]
        if name in grammar.FORMS:
            return expression(scope, name, depth - scope.chance(0.3))
        if name in grammar.PARTS:
            return fill(scope, pick(scope, grammar.PARTS[name]), sort, depth)
        return FILLERS[name](scope, sort, depth)

    return re.sub(r"\$([a-z]+)", replace, form)


def _leaf(scope, sort):
    names = scope.readable(sort)
    if scope.leaves == "any" and names and scope.chance(0.6):
        return scope.random.choice(names)
    if sort not in EXACT_SORTS:
        inside = ("signed", "signed", "unsigned", *(("float",) * 3 if sort == "number" else ()))
        sort = scope.random.choice(inside)
    if scope.leaves != "any":
        return {"literals": _constant, "parameters": _scalar}[scope.leaves](scope, sort)
    weights = {_input: 10, _constant: 3, _scalar: 1.5, _named_constant: 1.5, _own_element: 1}
    return pick(scope, weights | ({_id: 2.5, _extent: 0.7} if sort == "signed" else {}))(
        scope, sort
    )


def _number(scope, sort):
    return scope.chance(0.5) if sort == "bool" else scope.module.number(ELEMENTS[sort][0])


def _literal(scope, sort, _=None):
    return f"({literal(_number(scope, sort))})"


def _constant(scope, sort):
    """A bare literal takes the type of what it meets, so an unsigned one is converted."""
    return ("vl.u32" if sort == "unsigned" else "") + _literal(scope, sort)


def _nonzero(scope, sort, _):
    text = f"({literal(_number(scope, sort) or 3)})"
    return {"unsigned": "vl.u32", "float": "float"}.get(sort, "") + text


def _scalar(scope, sort):
    annotation = ANNOTATIONS[sort][len(scope.module.parameters) % len(ANNOTATIONS[sort])]
    return scope.need(scope.module.scalar(annotation, _number(scope, sort)))


def _named_constant(scope, sort):
    number = _number(scope, sort)
    if scope.chance(0.3):
        name = scope.need(scope.module.scalar("vl.Const", number))
    else:
        name = scope.module.constant(literal(number))
    return f"vl.u32({name})" if sort == "unsigned" else name


def _id(scope, *_):
    if scope.chance(0.8):
        return scope.need(scope.random.choice(scope.module.own))
    function = scope.random.choice(("global_id", "local_id", "group_id", "group_size"))
    return f"vl.{function}({scope.random.randrange(len(scope.module.threads))})"


def _extent(scope, _):
    form = scope.random.choice(("len({})", "{}.size", "{}.shape[0]", "{}.shape[-1]", "{}.ndim"))
    return form.format(scope.random.choice((_array, _matrix))(scope, "float"))


def _element_type(scope, sort):
    return scope.random.choice(ELEMENTS.get(sort, ELEMENTS["signed"]))


def _array(scope, sort, _=None):
    element = _element_type(scope, sort)
    name = f"{scope.random.choice('xy')}_{element}"
    return scope.need(scope.module.array(name, element, (LENGTH,)))


def _matrix(scope, sort):
    element = _element_type(scope, sort)
    return scope.need(scope.module.array(f"m_{element}", element, MATRIX))


def own_array(scope, sort):
    element = _element_type(scope, sort)
    return scope.need(scope.module.array(f"own_{element}", element, scope.module.own_shape))


def _as_sort(sort, load):
    return f"({load} > 2)" if sort == "bool" else load


def _input(scope, sort, _=None):
    """An element, which is never a constant. Without a sort it is of any type."""
    sort = sort or scope.random.choice([*ELEMENTS])
    index = scope.random.choice((*scope.module.own * 4, "0", "3", "-1"))
    index = scope.need(index) if index.isalpha() else index
    return _as_sort(sort, f"{_array(scope, sort)}[{index}]")


def _own_element(scope, sort):
    return _as_sort(sort, f"{own_array(scope, sort)}[{scope.own()}]")


def _index(scope, extent, depth):
    return fill(scope, pick(scope, grammar.PARTS["index"]).format(n=extent), None, depth)


def _gather(scope, sort, depth):
    array, extents = scope.random.choice(((_array, (LENGTH,)), (_matrix, MATRIX)))
    name = array(scope, sort)
    if sort != "bool" and scope.chance(0.4):
        index = ", ".join(fill(scope, "$id + $signed % 9 - 4", None, depth) for _ in extents)
        index = index if len(extents) == 1 else f"({index})"
        return f"{name}.get({index}, {expression(scope, sort, 0)})"
    return _as_sort(sort, f"{name}[{', '.join(_index(scope, each, depth) for each in extents)}]")


def _table(scope, sort, depth):
    items = ", ".join(literal(_number(scope, sort)) for _ in range(4))
    name = scope.module.constant(scope.random.choice(("({})", "[{}]")).format(items))
    index = fill(scope, pick(scope, {"$integer % 4": 8, "-1": 1, "$id": 0.5}), None, depth)
    return f"{'vl.u32' if sort == 'unsigned' else ''}({name}[{index}])"


def _flag(scope, *_):
    return scope.random.choice((_constant, _named_constant, _scalar))(scope, "bool")


def _note(scope, sort, depth):
    scope.module.define(_NOTE)
    log = scope.need(scope.module.zeros("log", "u32", scope.module.own_shape))
    digit = scope.random.randint(1, 9)
    return f"note({log}, ({scope.own()}), {digit}, {expression(scope, sort, depth)})"


def _comprehension(scope, sort, depth):
    """Its variable hides any other of that name, but only inside it."""
    name, item_sort = scope.random.choice(NAMES), scope.random.choice(EXACT_SORTS)
    if scope.chance(0.5):
        items, item_sort = scope.random.choice(("range(3)", "range(4, 0, -2)")), "signed"
        items += f" if {name} != 2" if scope.chance(0.2) else ""
    else:
        items = fill(scope, "($same, $same)", item_sort, 0)
    inside = scope.fork()
    inside.variables[name] = item_sort
    item = expression(inside, sort, max(depth, 1))
    functions = ("any", "all") if sort == "bool" else ("sum", "min", "max")
    brackets = scope.random.choice(("{}", "{}", "[{}]"))
    return f"{scope.random.choice(functions)}({brackets.format(f'{item} for {name} in {items}')})"


def _helper(scope, sort, depth):
    from tests.python_kernels.helpers import call  # A helper's body holds expressions in turn.

    return call(scope, sort, depth) if scope.calls_left else _note(scope, sort, depth)


FILLERS = {
    "literal": _literal,
    "nonzero": _nonzero,
    "id": _id,
    "flag": _flag,
    "array": _array,
    "input": _input,
    "gather": _gather,
    "table": _table,
    "note": _note,
    "comprehension": _comprehension,
    "helper": _helper,
}
