"""Generates expressions, by filling in the forms of `grammar.py`."""

import re

from tests.python_kernels import further_grammar, grammar
from tests.python_kernels.module import LENGTH, MATRIX, literal, named, spelling
from tests.python_kernels.scope import ELEMENTS, EXACT_SORTS, FURTHER_SORTS, NAMES, WIDE_SORTS

ANNOTATIONS = {
    "signed": ("int", "vl.i32"),
    "unsigned": ("vl.u32",),
    "float": ("float", "vl.f32"),
    "bool": ("bool",),
    **{sort: (spelling(element),) for sort, element in FURTHER_SORTS.items()},
}
FORMS = grammar.FORMS | further_grammar.FORMS
PARTS = grammar.PARTS | further_grammar.PARTS
_AGGREGATES = ("vector", "ivector", "dvector", "matrix", "struct")
_LAUNCH_FUNCTIONS = "global_id", "local_id", "group_id", "group_size", "global_size", "group_count"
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
    is_exact = sort in (*EXACT_SORTS, *FURTHER_SORTS)
    if depth <= 0:
        return _leaf(scope, sort)
    is_plain = scope.leaves != "any" or not is_exact or scope.chance(0.8)
    forms = FORMS[sort] if is_plain else grammar.RUN_TIME_FORMS
    if sort in _AGGREGATES and not is_plain:
        forms = further_grammar.RUN_TIME_FORMS
    elif is_plain and scope.leaves == "any" and scope.chance(0.2):
        forms = further_grammar.FROM_FURTHER_SORTS.get(sort, forms)
    form = pick(scope, possible(scope, forms))
    if form[1:] in FORMS:
        return expression(scope, form[1:], depth)
    return f"({fill(scope, form, sort, depth - 1)})"


def possible(scope, forms):
    """The forms, without those that would bring a 64-bit number into a module that has none."""
    wide = "|".join(["64", r"\$any", *(rf"\${sort}" for sort in WIDE_SORTS)])
    return {it: n for it, n in forms.items() if scope.module.is_wide or not re.search(wide, it)}


def fill(scope, form, sort, depth):
    """The form, with an expression in place of each `$name`."""

    def replace(match):
        name = sort if match[1] == "same" else match[1]
        if name in FORMS:
            return expression(scope, name, depth - scope.chance(0.3))
        if name in PARTS:
            return fill(scope, pick(scope, PARTS[name]), sort, depth)
        return FILLERS[name](scope, sort, depth)

    return re.sub(r"\$([a-z]+)", replace, form)


def _leaf(scope, sort):
    names = scope.readable(sort)
    if scope.leaves == "any" and names and scope.chance(0.6):
        return scope.random.choice(names)
    if sort in _AGGREGATES:
        return pick(scope, {_input: 5, _own_element: 1, _built: 2})(scope, sort)
    if sort not in (*EXACT_SORTS, *FURTHER_SORTS):
        inside = ("signed", "signed", "unsigned", *(("float",) * 3 if sort == "number" else ()))
        sort = scope.random.choice(inside)
    if scope.leaves != "any":
        return {"literals": _constant, "parameters": _scalar}[scope.leaves](scope, sort)
    weights = {_input: 10, _constant: 3, _scalar: 1.5, _named_constant: 1.5, _own_element: 1}
    if any(held == sort for held, _ in scope.arrays.values()):
        weights[local_element] = 12
    return pick(scope, weights | ({_id: 2.5, _extent: 0.7} if sort == "signed" else {}))(
        scope, sort
    )


def _number(scope, sort):
    return scope.module.number(FURTHER_SORTS.get(sort) or ELEMENTS.get(sort, ["bool"])[0])


def _typed(sort, text):
    """A bare number takes the type of what it meets, so some sorts need a conversion."""
    return f"{ANNOTATIONS[sort][0] if sort in ('unsigned', *WIDE_SORTS) else ''}({text})"


def _built(scope, sort, depth=0):
    if sort != "struct":
        item = {"vector": "$float", "ivector": "$signed", "dvector": "$double"}.get(sort, "$vector")
        return fill(scope, f"{ANNOTATIONS[sort][0]}({item}, {item}, {item})", sort, depth)
    scope.module.define_struct()
    values = [further_grammar.FIELDS[name] for name in scope.module.fields]
    return fill(scope, f"Body({', '.join(values)})", sort, depth)


def _replaced(scope, sort, depth):
    name = scope.random.choice([*scope.module.fields])
    form = (
        "dataclasses.replace($struct, @)" if scope.module.has_dataclass else "$struct._replace(@)"
    )
    return fill(scope, form.replace("@", f"{name}={further_grammar.FIELDS[name]}"), sort, depth)


def local_element(scope, sort, depth=0):
    name = scope.random.choice([it for it, (held, _) in scope.arrays.items() if held == sort])
    without = scope.fork()
    without.arrays = {}
    indices = [_index(without, extent, depth) for extent in scope.arrays[name][1]]
    return f"{name}[{scope.random.choice((', ', '][')).join(indices)}]"


def _draw(scope, sort, _):
    fresh = fill(scope, pick(scope, possible(scope, further_grammar.GENERATORS)), None, 0)
    generator = scope.random.choice([*scope.generators * 5, fresh])
    return f"{generator}.{fill(scope, pick(scope, further_grammar.DRAWS[sort]), sort, 0)}"


def _literal(scope, sort, _=None):
    return f"({literal(_number(scope, sort))})"


def _constant(scope, sort):
    return _typed(sort, literal(_number(scope, sort)))


def _nonzero(scope, sort, _):
    return "float" * (sort == "float") + _typed(sort, literal(_number(scope, sort) or 3))


def _scalar(scope, sort):
    annotation = ANNOTATIONS[sort][len(scope.module.parameters) % len(ANNOTATIONS[sort])]
    return scope.need(scope.module.scalar(annotation, _number(scope, sort)))


def _named_constant(scope, sort):
    number = _number(scope, sort)
    if scope.chance(0.3):
        name = scope.need(scope.module.scalar("vl.Const", number))
    else:
        name = scope.module.constant(literal(number))
    return _typed(sort, name)


def _id(scope, *_):
    if scope.chance(0.8):
        return scope.need(scope.random.choice(scope.module.own))
    function = scope.random.choice(_LAUNCH_FUNCTIONS)
    return f"vl.{function}({scope.random.randrange(len(scope.module.threads))})"


def _extent(scope, _):
    form = scope.random.choice(("len({})", "{}.size", "{}.shape[0]", "{}.shape[-1]", "{}.ndim"))
    return form.format(scope.random.choice((_array, _matrix))(scope, "float"))


def _element_type(scope, sort):
    if sort == "bool" and scope.chance(0.5):
        return "bool"
    return FURTHER_SORTS.get(sort) or scope.random.choice(ELEMENTS.get(sort, ELEMENTS["signed"]))


def _array(scope, sort, _=None):
    element = _element_type(scope, sort)
    name = named(scope.random.choice("xy"), element)
    return scope.need(scope.module.array(name, element, (LENGTH,)))


def _matrix(scope, sort):
    element = _element_type(scope, sort)
    return scope.need(scope.module.array(named("m", element), element, MATRIX))


def own_array(scope, sort):
    element = _element_type(scope, sort)
    return scope.need(scope.module.array(named("own", element), element, scope.module.own_shape))


def _as_sort(sort, load):
    return f"({load} > 2)" if sort == "bool" and "_bool[" not in load[:9] else load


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
    if sort not in ("bool", "struct") and scope.chance(0.4):
        index = ", ".join(fill(scope, "$id + $signed % 9 - 4", None, depth) for _ in extents)
        index = index if len(extents) == 1 else f"({index})"
        return f"{name}.get({index}, {expression(scope, sort, 0)})"
    indices = [_index(scope, each, depth) for each in extents]
    separator = ", " if sort == "struct" else scope.random.choice((", ", "]["))
    return _as_sort(sort, f"{name}[{separator.join(indices)}]")


def _row(scope, sort, depth):
    return f"{_matrix(scope, sort)}[{_index(scope, MATRIX[0], depth)}]"


def _table(scope, sort, depth):
    items = ", ".join(literal(_number(scope, sort)) for _ in range(4))
    name = scope.module.constant(scope.random.choice(("({})", "[{}]")).format(items))
    index = fill(scope, pick(scope, {"$integer % 4": 8, "-1": 1, "$id": 0.5}), None, depth)
    return _typed(sort, f"{name}[{index}]")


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
    "signedarray": lambda scope, *_: _array(scope, "signed"),
    "input": _input,
    "gather": _gather,
    "row": _row,
    "built": _built,
    "replaced": _replaced,
    "draw": _draw,
    "table": _table,
    "note": _note,
    "comprehension": _comprehension,
    "helper": _helper,
}
