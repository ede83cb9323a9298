"""Loads and stores: which axes an array has, in which order and layout, and how each is indexed.

No two threads communicate. An array is only read, or each element belongs to one thread, or all
threads apply one commutative update to it and none reads it.
"""

import re
from typing import NamedTuple

from tests.schedules.draft import Value

FLOATS = "f32", "f16"


class Index(NamedTuple):
    text: str
    extent: str  # The least that holds it, as an expression of sizes.


class Access(NamedTuple):
    value: Value
    axes: frozenset
    is_own: bool  # Whether no other thread touches its elements, so that it may be written.


def grouped(text):
    return text if re.fullmatch(r"\w+", text) else f"({text})"


def with_axis(text, axis, replacement):
    return re.sub(rf"\b{axis.name}\b", replacement, text)


def plain(axis):
    return Index(axis.name, axis.size)


def _distinct_index(draft, axis):
    """An index that differs for each value of the axis."""
    (name, size, _), step, offset = axis, draft.pick(2, 3, 4), draft.pick(1, 2, 3, 4, 16)
    if not draft.is_odd():
        return plain(axis)
    return draft.pick(
        Index(f"{name} + {offset}", f"{size} + {offset}"),
        Index(f"{step} * {name} + {step - 1}", f"{step} * {size}"),
        Index(f"{size} - 1 - {name}", size),
    )


def _any_index(draft, axis):
    name, size, _ = axis
    if not draft.is_odd():
        return _distinct_index(draft, axis)
    if draft.chance(0.6):
        shift = draft.shift()
        return Index(f"{name} + {shift}", f"{size} + {shift}")
    return draft.pick(Index(f"{name} // 2", f"({size} + 1) // 2"), Index(f"{name} % 4", "4"))


def layout(draft, stem, element, indices, *content, is_written=False):
    """Declares an array for these indices. Gives a function from such indices to an element."""
    if len(indices) == 1 or not draft.chance(draft.flat_share):
        name = draft.array(stem, element, tuple(it.extent for it in indices), *content)
        return lambda texts: f"{name}[{', '.join(texts)}]"
    extents = [grouped(it.extent) for it in indices]
    name = draft.array(stem, element, (" * ".join(extents),), *content)
    draft.spare_threads_race |= is_written

    def flat(texts):
        if list(zip(texts, extents, strict=True)) == [plain(axis) for axis in draft.flat_id]:
            return f"{name}[i]"
        position, *rest = texts
        for text, extent in zip(rest, extents[1:], strict=True):
            position = f"{grouped(position)} * {extent} + {grouped(text)}"
        return f"{name}[{position}]"

    return flat


def element_at(draft, stem, element, indices, *content, is_written=False):
    at = layout(draft, stem, element, indices, *content, is_written=is_written)
    return Value(at([it.text for it in indices]), element in FLOATS)


def ordered(draft, axes, transposed):
    return draft.random.sample(axes, len(axes)) if draft.chance(transposed) else list(axes)


def known(draft, scope, is_wanted):
    """The earlier accesses that can be repeated here."""
    visible = {*scope.threads, *scope.loops}
    return [it.value for it in draft.accesses if it.axes <= visible and is_wanted(it)]


def load(draft, scope, axes, transposed=0.15):
    """An element of an array that has these axes. It may be one that was used before."""
    earlier = known(draft, scope, lambda access: access.axes == set(axes))
    if earlier and draft.chance(0.75):
        return draft.pick(*earlier)
    is_own = set(axes) == set(scope.axes) and not draft.is_odd()
    index_of = _distinct_index if is_own else _any_index
    indices = [index_of(draft, axis) for axis in ordered(draft, axes, transposed)]
    element = draft.pick(*scope.elements)
    value = element_at(draft, "a", element, indices or [Index("0", "1")], is_written=is_own)
    draft.accesses.append(Access(value, frozenset(axes), is_own))
    return value


def position(draft, axes):
    """An index that is loaded, and that stays below a new size."""
    size, indices = draft.size(draft.name("n")), [plain(axis) for axis in axes]
    element = draft.pick("u32", "u32", "i32")
    return Index(element_at(draft, "where", element, indices, "indices", size).text, size)


def gather(draft, scope, axes):
    return element_at(draft, "table", draft.pick(*scope.elements), [position(draft, axes)])


def converted(value, is_float):
    """The value's text, as an array of floats or of integers takes it."""
    return f"vl.i32({value.text})" if value.is_float and not is_float else value.text


def write(draft, place, value, operator="="):
    draft.line(f"{place.text} {operator} {converted(value, place.is_float)}")


def own_places(draft, scope, is_float, count=1):
    """Elements of a new array, `count` for each thread and iteration, which lie side by side."""
    alike = [it for it in scope.elements if (it in FLOATS) == is_float]
    usual = (*alike, *alike, "f32") if is_float else (*alike, *alike, draft.pick("u32", "i32"))
    element = draft.pick(*(("f16", "u8", "i8", "u16", "i16") if draft.is_odd() else usual))
    indices = [_distinct_index(draft, axis) for axis in ordered(draft, scope.axes, 0.1)]
    *outer, last = (it.text for it in indices)
    stride = count + draft.is_odd()  # A gap must keep its contents, even inside a word.
    if stride == 1:
        places = [[*outer, last]]
    elif draft.chance(0.5):
        indices.append(Index("", str(stride)))
        places = [[*outer, last, str(channel)] for channel in range(count)]
    else:
        indices[-1] = Index("", f"{stride} * {grouped(indices[-1].extent)}")
        places = [[*outer, f"{stride} * {grouped(last)} + {channel}"] for channel in range(count)]
    at = layout(draft, "out", element, indices, is_written=True)
    values = [Value(at(texts), element in FLOATS) for texts in places]
    draft.accesses += [Access(value, frozenset(scope.axes), True) for value in values]
    return values


def store(draft, scope, values):
    """Writes each value to an element of its thread's own."""
    is_float = any(value.is_float for value in values)
    places = own_places(draft, scope, is_float, len(values))
    for place, value in zip(places, values, strict=True):
        write(draft, place, value, "+=" if draft.is_odd() else "=")


def update_shared(draft, scope, value):
    """Updates an element that other threads update too, in a way that no order can change."""
    element, operation = draft.pick(
        *((each, "{} += {}") for each in ("u32", "u32", "i32", "u16", "u8", "f32")),
        *(("u32", f"{{}} {operator}= {{}}") for operator in "|^"),
        *((each, f"vl.atomic_{name}") for each in ("u32", "i32") for name in ("min", "max")),
    )
    amount = f"vl.{element}({value.text})"
    if element == "f32":  # Sums of these are exact.
        amount = f"float({converted(value, False)} & 1)"
    match draft.pick("loaded", "loaded", "computed", "axis", "constant"):
        case "loaded":
            index = position(draft, scope.axes)
        case "computed":
            index, amount = Index(f"vl.u8({converted(value, False)})", "256"), "1"
        case "axis":
            index = plain(draft.pick(*scope.axes))
        case _:
            index = Index("0", "1")
    content = "zeros" if element == "f32" else "numbers"
    name = draft.array("bins", element, (index.extent,), content)
    if operation.startswith("vl."):
        draft.line(f"{operation}({name}, {index.text}, {amount})")
    else:
        draft.line(operation.format(f"{name}[{index.text}]", amount))
