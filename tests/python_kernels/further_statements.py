"""Generates the statements for the further sorts, local arrays, random draws and barriers."""

from tests.python_kernels import further_grammar, grammar, statements
from tests.python_kernels.expressions import (
    ANNOTATIONS,
    expression,
    fill,
    local_element,
    own_array,
    pick,
    possible,
)
from tests.python_kernels.module import BINS, indented, named
from tests.python_kernels.scope import FURTHER_SORTS, WIDE_SORTS
from tests.python_kernels.statements import block, result, value

_NUMBERS = {"signed": "vl.i32", "float": "vl.f32", "bool": "bool", "unsigned": "vl.u32"}


def output(scope, _=None):
    sort = scope.further_sort()
    return result(scope, sort, expression(scope, sort, scope.random.choice((1, 1, 2))))


def _any_width(scope, _):
    """A value whose type depends on the path, in an array that holds it whatever that is."""
    if not scope.module.is_wide:
        return output(scope)
    sort, form = scope.random.choice((("long", "$anyinteger"), ("double", "$anynumber")))
    return result(scope, sort, fill(scope, form, None, 1))


def _print(scope, _):
    if not scope.module.is_wide:
        return output(scope)
    return [fill(scope, pick(scope, further_grammar.PRINTS), None, 0)]


def assignment(scope, _=None):
    text = value(scope, sort := scope.further_sort())
    return [f"{scope.bind(sort)} = {text}"]


def _change_of(scope, sort):
    form = pick(scope, further_grammar.CHANGES[sort])
    return fill(scope, form.replace("$item", further_grammar.ITEMS.get(sort, "")), sort, 1)


def _is_mutable(scope, sort):
    return sort != "struct" or scope.module.has_dataclass


def _changed_variable(scope, _):
    """A kernel refuses to change a part of a value that has another name, so it is copied first."""
    held = {name: sort for name, sort in scope.variables.items() if sort in FURTHER_SORTS}
    if not (names := [name for name in held if _is_mutable(scope, held[name])]):
        return assignment(scope)
    name = scope.random.choice(names)
    change = _change_of(scope, held[name])
    copy = f"dataclasses.replace({name})" if held[name] == "struct" else f"{name}.copy()"
    return [f"{name} = {copy}"] * (change[0] != " ") + [name + change]


def _changed_element(scope, _):
    sort = scope.further_sort()
    target = f"{own_array(scope, sort)}[{scope.own()}]"
    is_whole = scope.chance(0.3) or not _is_mutable(scope, sort)
    return [target + (f" = {value(scope, sort)}" if is_whole else _change_of(scope, sort))]


def _shared_update(scope, _):
    element = pick(scope, possible(scope, dict.fromkeys(further_grammar.SHARED_UPDATES, 1)))
    kind, forms = scope.random.choice([*further_grammar.SHARED_UPDATES[element].items()])
    declare = scope.module.zeros if "f" in element else scope.module.array
    array = scope.need(declare(named(kind, element), element, (BINS,)))
    index = fill(scope, pick(scope, grammar.BIN_INDICES), None, 1)
    return [fill(scope, scope.random.choice(forms), None, 1).format(array, index)]


def _total(scope, _):
    """A total that starts as a narrow constant, and grows to the type of its terms."""
    sort, name = scope.further_sort("vector", "double", "long"), scope.module.fresh("total")
    start = "vl.vec3()" if sort == "vector" else scope.random.choice(("0", "-1", "vl.i32(2)"))
    header = f"for _ in {fill(scope, '$range', None, 1)}:"
    lines = [f"{name} = {start}", header, f"    {name} += {value(scope, sort)}"]
    return [*lines, *result(scope, sort, name)]


def _storable_sort(scope):
    """A sort, with the spelling of the type that holds it."""
    sort = scope.random.choice([*_NUMBERS, scope.further_sort("vector", *WIDE_SORTS)])
    return sort, _NUMBERS.get(sort) or ANNOTATIONS[sort][0]


def _local_array(scope, _):
    """It is written at once, and any later expression of its sort may read it."""
    (sort, element), name = _storable_sort(scope), scope.module.fresh("cells")
    shape = scope.random.choice(((4,), (5,), (40,), (3, 4)))
    scope.arrays[name] = sort, shape
    stores = [line for _ in range(2) for line in _local_store(scope, name)]
    loop = [f"for _ in {fill(scope, '$range', None, 0)}:", *indented(stores[1:])]
    read = result(scope, sort, local_element(scope, sort, 1))
    return [f"{name} = vl.local({shape}, {element})", stores[0], *loop, *read]


def _local_store(scope, name=None):
    if not scope.arrays:
        return _local_array(scope, None)
    sort, _ = scope.arrays[name if name in scope.arrays else scope.random.choice([*scope.arrays])]
    operator = scope.random.choice(("=", "|=" if sort == "bool" else "+="))
    return [f"{local_element(scope, sort, 1)} {operator} {value(scope, sort)}"]


def _generator(scope, _):
    name = scope.module.fresh("random")
    made = fill(scope, pick(scope, possible(scope, further_grammar.GENERATORS)), None, 0)
    scope.generators += (name,)
    sort = scope.random.choice(("float", "signed"))
    return [f"{name} = {made}", *result(scope, sort, fill(scope, "$draw", sort, 0))]


def exchange(scope, nesting=1):
    """The threads pass values round, in a loop or a branch that only the run shows to be uniform.

    A last barrier, which all must reach, tells a thread that skips the others from one that ends.
    """
    (sort, element), tile = _storable_sort(scope), scope.module.fresh("tile")
    counter, size = scope.module.fresh("n"), scope.module.workgroup[0]
    form = pick(scope, further_grammar.AROUND_BARRIERS).replace("{n}", counter)
    opening, inside = fill(scope, form, None, 0).split("\n"), scope.enter_loop()
    inside.jumps = None
    lines = [f"{tile}[vl.local_id()] = {value(inside, sort)}", "vl.barrier()"]
    neighbour = f"{tile}[({value(inside, 'signed')}) % {size}]"
    lines += [
        f"{inside.bind(sort)} = {neighbour}",
        *result(inside, sort, neighbour),
        "vl.barrier()",
    ]
    lines += block(inside, scope.random.randint(0, 1), 1)
    if nesting and inside.is_reached and "$condition" not in form and scope.chance(0.3):
        lines += exchange(inside, nesting - 1)
    return [f"{tile} = vl.shared({size}, {element})", *opening, *indented(lines), "vl.barrier()"]


statements.SIMPLE |= {
    output: 8,
    _any_width: 2,
    _print: 1,
    assignment: 8,
    _changed_variable: 6,
    _changed_element: 4,
    _shared_update: 2,
    _total: 1.5,
    _local_array: 2,
    _local_store: 2,
    _generator: 1.5,
}
