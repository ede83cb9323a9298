"""Expressions. They use only operations that every device must get right to the bit."""

from tests.schedules.accesses import (
    FLOATS,
    Index,
    element_at,
    gather,
    layout,
    load,
    plain,
)
from tests.schedules.draft import Value

PAIRS = (
    *["{a} * {b}"] * 6,
    *["{a} + {b}"] * 2,
    *("{a} - {b}", "({a} - {b}) * ({a} - {b})", "abs({a} - {b})", "min({a}, {b})"),
)
FLOAT_PAIRS = "{a} / (1.0 + {b} * {b})", "np.maximum({a}, {b})", "vl.fma({a}, {b}, 0.5)"
INTEGER_PAIRS = "{a} & {b}", "vl.popcount({a} ^ {b})", "(77 * {a} + 150 * {b}) >> 8"
SINGLES = "{a} * {a}", "abs({a})", "max({a}, 0)", "3 * {a} + 1"
FLOAT_SINGLES = "vl.sqrt(abs({a}))", "{a} / (1.0 + abs({a}))", "0.25 * {a}", "-{a}"
INTEGER_SINGLES = "{a} >> 3", "{a} // 9", "{a} & 15", "min(max({a}, 0), 255)"
EDGES = "clamp", "clamp", "get", "get", "wrap"  # What becomes of an index outside its axis.


def combined(draft, a, b):
    is_float = a.is_float or b.is_float
    form = draft.pick(*PAIRS, *(FLOAT_PAIRS if is_float else INTEGER_PAIRS))
    return Value(f"({form.format(a=a.text, b=b.text)})", is_float)


def varied(draft, scope, value):
    """The value, or a function of it, perhaps with an earlier result or a coordinate."""
    if scope.values and draft.chance(0.7):
        value = combined(draft, value, draft.pick(*scope.values))
    if draft.is_odd():
        value = combined(draft, value, Value(draft.pick(*scope.axes).name, False))
    if draft.chance(0.25):
        form = draft.pick(*SINGLES, *(FLOAT_SINGLES if value.is_float else INTEGER_SINGLES))
        value = Value(f"({form.format(a=value.text)})", value.is_float)
    return value


def some(draft, axes):
    return [axis for axis in axes if draft.chance(0.75)]


def condition(draft, scope):
    """A test that differs between threads or iterations, or that is the same for all."""
    first, second = draft.pick(*scope.axes), draft.pick(*scope.axes)
    if draft.chance(0.5):
        return f"{load(draft, scope, some(draft, scope.axes)).text} {draft.pick('> 1', '!= 0')}"
    return draft.pick(
        f"{first.name} % {draft.pick(2, 3, 32)} != 1",
        f"{first.name} + {draft.pick(1, 2, 5)} < {first.size}",
        f"{first.name} <= {second.name if second != first else 40}",
        f"{first.size} > 4",
    )


def element(draft, scope):
    """An element for each thread and iteration, perhaps beside one that several share."""
    value = load(draft, scope, scope.axes)
    if draft.chance(0.4):
        shared = scope.loops if scope.loops and draft.chance(0.7) else some(draft, scope.axes)
        return combined(draft, value, load(draft, scope, shared))
    return value


def transposed(draft, scope):
    *outer, last = scope.axes
    value = load(draft, scope, [*outer[:-1], last, *outer[-1:]], transposed=0.2)
    return combined(draft, value, element(draft, scope)) if draft.chance(0.3) else value


def channels(draft, scope):
    """A mix of neighbouring elements, such as the colours of a pixel."""
    *outer, last = scope.axes
    count, kind = draft.pick(2, 3, 3, 4), draft.pick(*scope.elements)
    indices = [*map(plain, outer), Index("", f"{count} * {last.size}")]
    at, names = layout(draft, "a", kind, indices), [axis.name for axis in outer]
    parts = (f"{c + 2} * {at([*names, f'{count} * {last.name} + {c}'])}" for c in range(count))
    return Value(f"({' + '.join(parts)})", kind in FLOATS)


def looked_up(draft, scope):
    value = gather(draft, scope, scope.axes)
    return combined(draft, load(draft, scope, scope.axes), value) if draft.chance(0.7) else value


def product(draft, scope):
    """Two operands, each of which is the same along one of the coordinates."""
    *batch, last = scope.threads
    rows = [batch.pop()] if batch else []
    left = [*batch, *rows, *scope.loops]
    right = [*(batch if draft.chance(0.7) else ()), *scope.loops, last]
    if len(scope.loops) > 1 and draft.chance(0.7):  # As in a search for the nearest of many points.
        right = [*batch, last, *scope.loops[1:]]
    return combined(draft, load(draft, scope, left, 0.3), load(draft, scope, right, 0.5))


def interaction(draft, scope):
    """Compares a thread's record with another of the same array, over which the last loop runs."""
    own, other = scope.threads[-1], scope.loops[-1]
    fields, kind = draft.pick(1, 2, 3, 4), draft.pick(*scope.elements)
    at = layout(draft, "a", kind, [plain(own), Index("", str(draft.pick(fields, 4)))])
    gaps = (f"{at([other.name, str(c)])} - {at([own.name, str(c)])}" for c in range(fields))
    names = [draft.let(Value(gap, kind in FLOATS), "d").text for gap in gaps]
    return Value(f"({' + '.join(f'{name} * {name}' for name in names)})", kind in FLOATS)


def edge_reader(draft, scope, axes, edge):
    """Declares an array over the axes. Gives a function from any indices to an element."""
    kind = draft.pick(*scope.elements)
    if edge == "get":
        name, default = draft.array("a", kind, tuple(it.size for it in axes)), draft.pick(0, 0, 7)
        return lambda texts: Value(f"{name}.get(({', '.join(texts)},), {default})", kind in FLOATS)
    at = layout(draft, "a", kind, [plain(axis) for axis in axes])
    form = {
        "clamp": draft.pick("min(max({0}, 0), {1} - 1)", "vl.clamp({0}, 0, {1} - 1)"),
        "wrap": "({0}) % {1}",
        "none": "{0}",
    }[edge]

    def read(texts):
        pairs = zip(texts, axes, strict=True)
        inside = [text if text == it.name else form.format(text, it.size) for text, it in pairs]
        return Value(at(inside), kind in FLOATS)

    return read


def window(draft, scope):
    """A filter's term: the loops slide along the last coordinates, and may index its weights."""
    still = scope.threads[: -len(scope.loops)]
    sliding = list(zip(scope.threads[len(still) :], scope.loops, strict=False))
    if draft.chance(0.4):
        read = edge_reader(draft, scope, scope.threads, draft.pick(*EDGES))
        centred = (f"{axis.name} + {loop.name} - {loop.size} // 2" for axis, loop in sliding)
        value = read([*(axis.name for axis in still), *centred])
    else:
        times, step = draft.pick(*[("", 1)] * 4, ("2 * ", 2))
        indices = [
            Index(f"{times}{axis.name} + {loop.name}", f"{times}{axis.size} + {loop.size} - {step}")
            for axis, loop in sliding
        ]
        value = element_at(draft, "a", draft.pick(*scope.elements), [*map(plain, still), *indices])
    return combined(draft, value, load(draft, scope, scope.loops)) if draft.chance(0.7) else value


def _interior(draft, axes, radius):
    for name, size, _ in axes:
        low = f"{radius} + {draft.shift()}" if draft.is_odd() else radius
        # A size may be unsigned, so no more than 1 can be taken from it.
        is_short = radius == 1 and draft.chance(0.7)
        yield f"{name} >= {low}"
        yield f"{name} < {size} - 1" if is_short else f"{name} + {radius} < {size}"


def _moved(axis, step):
    return f"{axis.name} {'-' if step < 0 else '+'} {abs(step)}" if step else axis.name


def stencil(draft, scope):
    """A sum of neighbours. It may put the rest of the block under a test for the interior."""
    axes, radius = scope.threads, draft.pick(1, 1, 1, 2)
    edge = draft.pick("none", "none", "none", *EDGES)
    read = edge_reader(draft, scope, axes, edge)
    if edge == "none":
        draft.enter(f"if {' and '.join(_interior(draft, axes, radius))}")
    star = [{}, *({axis: step} for axis in axes for step in (-radius, radius))]
    corners = [{axis: draft.pick(-radius, -1, 1, radius) for axis in axes} for _ in range(2)]
    taps = [
        read([_moved(axis, tap.get(axis, 0)) for axis in axes])
        for tap in star + corners * draft.chance(0.4)
    ]
    texts = [tap.text for tap in taps]
    total = draft.pick(" + ".join(texts), " - ".join(texts), f"max({', '.join(texts)})")
    return Value(f"({total})", taps[0].is_float)
