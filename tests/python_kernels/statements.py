"""Generates statements. Each function returns lines of source, and updates the scope."""

from tests.python_kernels import grammar
from tests.python_kernels.expressions import expression, fill, own_array, pick
from tests.python_kernels.module import BINS, NARROW_TYPES, indented
from tests.python_kernels.scope import ELEMENTS, EXACT_SORTS, FURTHER_SORTS, NAMES, covers


def value(scope, sort):
    return expression(scope, sort, scope.random.choice((0, 1, 1, 1, 2, 2)))


def block(scope, size, nesting):
    """About `size` statements, in which blocks nest at most `nesting` deep."""
    lines = []
    for _ in range(size):
        if scope.is_reached:
            lines += pick(scope, SIMPLE | _COMPOUND if nesting else SIMPLE)(scope, nesting - 1)
    return lines or ["pass"]


def result(scope, sort, text):
    """Stores a value in an element of its own, where the trial compares it."""
    if sort in FURTHER_SORTS:
        element = FURTHER_SORTS[sort]
    elif sort == "bool" and scope.chance(0.5):
        element = "bool"
    elif scope.chance(0.2):
        element = scope.random.choice(ELEMENTS["float"] if covers(sort, "float") else NARROW_TYPES)
    else:
        element = "f32" if covers(sort, "float") else "u32" if sort == "unsigned" else "i32"
    name, slot = scope.module.new_slot(element)
    return [f"{scope.need(name)}[{scope.own()}, {slot}] = {text}"]


def output(scope, _=None):
    sort = scope.random.choice((*EXACT_SORTS, "integer", "integer", "number"))
    return result(scope, sort, expression(scope, sort, scope.random.choice((1, 1, 2, 2, 3))))


def twins(scope, _=None):
    """One expression twice: on literals, which are folded, and on parameters of the same values."""
    sort, state, lines = scope.random.choice(EXACT_SORTS), scope.random.getstate(), []
    for leaves in "literals", "parameters":
        scope.random.setstate(state)
        lines += result(scope, sort, value(scope.fork(leaves=leaves), sort))
    return lines


def assignment(scope, _=None):
    sort = scope.random.choice(EXACT_SORTS)
    text = value(scope, sort)
    targets = [scope.bind(sort) for _ in range(2 if scope.chance(0.1) else 1)]
    return [" = ".join([*targets, text])]


def _annotated(scope, _):
    """The name is used only here, since a kernel's annotation holds for later assignments too."""
    sort = scope.random.choice([*ELEMENTS])
    annotation = f"vl.{scope.random.choice(ELEMENTS[sort])}"
    annotation = scope.random.choice((annotation, annotation, repr(annotation)))
    text, name = value(scope, "number" if sort == "float" else "integer"), scope.module.fresh("v")
    scope.variables[name] = sort
    return [f"{name}: {annotation} = {text}"]


def _augmented(scope, _):
    names = [name for name in NAMES if name in scope.variables]
    if not names:
        return assignment(scope)
    name = scope.random.choice(names)
    sort = scope.variables[name]
    if sort == "integer":
        return assignment(scope)
    sort = "float" if sort == "number" else sort
    line = f"{name} {fill(scope, pick(scope, grammar.AUGMENTED[sort]), sort, 1)}"
    scope.variables[name] = sort
    return [line]


def _unpacking(scope, _):
    sorts = [scope.random.choice(EXACT_SORTS) for _ in range(3)]
    targets, values = pick(scope, grammar.UNPACKINGS)
    sorts = sorts[: targets.count("{}")]
    texts = [expression(scope, sort, scope.random.choice((0, 0, 1))) for sort in sorts]
    return [f"{targets.format(*map(scope.bind, sorts))} = {values.format(*texts)}"]


def _swap(scope, _):
    held = scope.variables
    pairs = [
        (first, second)
        for first in NAMES
        for second in NAMES
        if first < second and first in held and second in held
        if first in scope.assignable(held[second]) and second in scope.assignable(held[first])
    ]
    if not pairs:
        return assignment(scope)
    first, second = scope.random.choice(pairs)
    held[first], held[second] = held[second], held[first]
    return [f"{first}, {second} = {second}, {first}"]


def _tuple_variable(scope, _):
    """A tuple that a branch or a loop changes, and which is then unpacked."""
    sorts, name = [scope.random.choice(EXACT_SORTS) for _ in range(2)], scope.module.fresh("pair")
    first, second = (expression(scope, sort, 1) for sort in sorts)
    header = fill(scope, scope.random.choice(("if $condition:", "for _ in $range:")), None, 1)
    changed = f"{name} = {name}[-2], {value(scope, sorts[1])}"
    unpacked = f"{', '.join(map(scope.bind, sorts))} = {name}"
    return [f"{name} = {first}, {second}", header, *indented([changed]), unpacked]


def _own_update(scope, _):
    sort = scope.random.choice([*ELEMENTS])
    array, index = own_array(scope, sort), scope.own()
    if scope.chance(0.2):
        call = fill(scope, pick(scope, grammar.OWN_ATOMICS[sort]), sort, 1)
        return result(scope, sort, call.format(array, f"({index})"))
    return [f"{array}[{index}] {fill(scope, pick(scope, grammar.AUGMENTED[sort]), sort, 1)}"]


def _shared_update(scope, _):
    """An array has one kind of update, so that the order of the threads cannot matter."""
    sort = scope.random.choice([*ELEMENTS])
    kind, forms = scope.random.choice([*grammar.SHARED_UPDATES[sort].items()])
    element = scope.random.choice(ELEMENTS[sort])
    declare = scope.module.zeros if sort == "float" and kind != "product" else scope.module.array
    array = scope.need(declare(f"{kind}_{element}", element, (BINS,)))
    index = fill(scope, pick(scope, grammar.BIN_INDICES), sort, 1)
    return [fill(scope, scope.random.choice(forms), sort, 1).format(array, index)]


def _check(scope, _):
    return fill(scope, pick(scope, grammar.CHECKS), None, 1).split("\n")


def _print(scope, _):
    return [fill(scope, pick(scope, grammar.PRINTS), None, 0)]


def _unsure_read(scope, _):
    """Reads a name that may have no value. CPython raises if it has none."""
    names = sorted(scope.unsure - scope.variables.keys())
    return result(scope, "number", scope.random.choice(names)) if names else assignment(scope)


def _jump(scope):
    jump = "return" if scope.jumps is None else pick(scope, grammar.JUMPS)
    if scope.jumps is not None:
        scope.jumps.append(jump)
    scope.is_reached = False
    return [f"return {value(scope, scope.returns)}" if jump == "return" and scope.returns else jump]


def _if(scope, nesting):
    lines, arms = [], []
    keywords = scope.random.choice((["if"], ["if"], ["if", "else"], ["if", "elif", "else"]))
    for keyword in keywords:
        test = "" if keyword == "else" else " " + fill(scope, "$condition", None, 1)
        arm = scope.fork()
        body = block(arm, scope.random.randint(1, 2), nesting)
        if arm.is_reached and scope.chance(0.15 if scope.jumps is None else 0.5):
            body += _jump(arm)
        lines += [f"{keyword}{test}:", *indented(body)]
        arms.append(arm)
    scope.merge(arms if "else" in keywords else [*arms, scope])
    return lines


def _for(scope, nesting):
    sort = scope.random.choice([*ELEMENTS])
    form, sorts, is_never_empty = pick(scope, grammar.ITERABLES)
    iterable = fill(scope, form, sort, 1)
    body = scope.enter_loop()
    targets = ", ".join(body.bind(sort if each == "same" else each) for each in sorts)
    lines = block(body, scope.random.randint(1, 3), nesting)
    if is_never_empty and body.is_reached and not body.jumps:
        scope.variables = body.variables
    return [f"for {targets} in {iterable}:", *indented(lines)]


def _while(scope, nesting):
    """A counter that nothing else assigns makes the loop end."""
    counter = scope.module.fresh("n")
    body = scope.enter_loop()
    opening = fill(body, pick(scope, grammar.WHILES), None, 1).replace("{n}", counter)
    scope.variables[counter] = body.variables[counter] = "signed"
    return [*opening.split("\n"), *indented(block(body, scope.random.randint(1, 3), nesting))]


def _accumulation(scope, _):
    """A total that starts as the integer 0, whatever is added to it."""
    sort, name = scope.random.choice(EXACT_SORTS), scope.module.fresh("total")
    loop = [f"for _ in {fill(scope, '$range', None, 1)}:", f"    {name} += {value(scope, sort)}"]
    scope.variables[name] = {"float": "number", "unsigned": "integer"}.get(sort, "signed")
    return [f"{name} = 0", *loop]


SIMPLE = {
    output: 14,
    twins: 2,
    assignment: 20,
    _annotated: 2,
    _augmented: 12,
    _unpacking: 4,
    _swap: 4,
    _own_update: 6,
    _shared_update: 6,
    _check: 2,
    _print: 2,
    _unsure_read: 0.5,
}
_COMPOUND = {_if: 24, _for: 18, _while: 6, _accumulation: 3, _tuple_variable: 2}
