"""Loops: a range, a term for each iteration, and one or two steps that do something with it."""

import contextlib
import re

from tests.schedules import accesses, terms
from tests.schedules.accesses import with_axis, write
from tests.schedules.draft import Axis, Value


def _new_axis(draft, fixed=None):
    axis = Axis(draft.name("k"), draft.size(draft.name("n"), least=0, fixed=fixed))
    draft.loops.append(axis)
    return axis


def dense(draft, scope):
    """An axis with a size of its own, or that of an earlier loop. Gives it with its bounds."""
    earlier = [axis for axis in draft.loops if axis not in scope.loops]
    if earlier and draft.chance(0.9):
        axis = draft.pick(*earlier)
    else:
        axis = _new_axis(draft, draft.pick(3, 4, 16, 33, 64, 256) if draft.chance(0.15) else None)
    size = axis.size
    unusual = f"1, {size}", f"0, {size}, 2", f"vl.i32({size}) - 1, -1, -1", f"{size} // 2, {size}"
    return axis, draft.pick(*unusual) if draft.is_odd() else size


def short(draft, scope):
    axis = _new_axis(draft, draft.pick(2, 3, 3, 4, 5, 7))
    return axis, axis.size


def triangular(draft, scope):
    name, size, _ = draft.pick(*scope.threads)
    return Axis(draft.name("k"), size), draft.pick(name, f"{name} + 1", f"{name}, {size}")


def others(draft, scope):
    """The positions of all threads on the last axis."""
    size = scope.threads[-1].size
    return Axis(draft.name("k"), size), size


def ragged(draft, scope):
    row, total = scope.threads[0], draft.size(draft.name("n"), least=0)
    element = draft.pick("u32", "u32", "i32")
    starts = draft.array("starts", element, (f"{row.size} + 1",), "offsets", total)
    return Axis(draft.name("k"), total, row), f"{starts}[{row.name}], {starts}[{row.name} + 1]"


class Body:
    """The inside of a loop. Each step adds lines to it, and returns what it leaves behind."""

    def __init__(self, draft, outer, axis, before):
        self.draft, self.outer, self.axis, self.before = draft, outer, axis, before
        self.scope = outer.inside(axis)

    def _variable(self, stem, start, is_float):
        name = self.draft.name(stem)
        self.before(f"{name} = {start}")
        return Value(name, is_float)

    def _extreme_start(self, term, is_maximum):
        draft, sign = self.draft, "-" if is_maximum else ""
        is_alone = self.scope.loops[-1] == self.axis and not self.axis.row
        is_closed = "[" in term.text and not re.search(r"\bd\d", term.text)  # It uses no local.
        if is_alone and is_closed and draft.chance(0.3):  # It starts at the first term.
            size = draft.sizes[self.axis.size]
            size.least = max(size.least, 1)
            return with_axis(term.text, self.axis, "0")
        if term.is_float:
            return draft.pick(f"{sign}3.0e38", f"{sign}np.inf", "0.0", "-0.0")
        return draft.pick("0", f"{sign}2147483647")

    def total(self, term):
        draft = self.draft
        start = draft.pick("0.0", "0.0", "0.0", "-0.0", "1.5") if term.is_float else "0"
        if draft.is_odd():
            start, is_float = accesses.load(draft, self.outer, self.outer.axes)
            term = Value(term.text, term.is_float or is_float)
        total = self._variable("total", start, term.is_float)
        operator = draft.pick(*("+++++++-" if term.is_float else "++++++-^|*"))
        draft.line(f"{total.text} {operator}= {term.text}")
        return [total]

    def extreme(self, term):
        draft, is_maximum = self.draft, self.draft.chance(0.5)
        best = self._variable("best", self._extreme_start(term, is_maximum), term.is_float)
        name = "max" if is_maximum else "min"
        function = draft.pick(name, name, name, f"np.{name}imum", f"np.f{name}")
        operands = draft.pick(
            (best.text, term.text), (best.text, term.text), (term.text, best.text)
        )
        draft.line(f"{best.text} = {function}({', '.join(operands)})")
        return [best]

    def arg_extreme(self, term):
        draft, test = self.draft, self.draft.pick(">", ">", "<", "<", ">=", "<=")
        best = self._variable("best", self._extreme_start(term, ">" in test), term.is_float)
        where, term = self._variable("at", draft.pick("0", "0", "-1"), False), draft.let(term)
        wins = f"{term.text} {test} {best.text}"
        if draft.is_odd():  # With a NaN this is another test.
            wins = f"not {best.text} {test} {term.text}"
        with draft.block(f"if {wins}"):
            draft.line(f"{best.text}, {where.text} = {term.text}, {self.axis.name}")
        return draft.pick([where], [where, best])

    def count(self, term):
        count = self._variable("count", "0", False)
        with self.draft.block(f"if {term.text} {self.draft.pick('> 1', '== 0', '!= 0')}"):
            self.draft.line(f"{count.text} += 1")
        return [count]

    def recurrence(self, term):
        state = self._variable("state", "1.0" if term.is_float else "1", term.is_float)
        self.draft.line(
            f"{state.text} = {state.text} * {0.5 if term.is_float else 31} + {term.text}"
        )
        return [state]

    def search(self, term):
        found = self._variable("found", "-1", False)
        with self.draft.block(f"if {term.text} == 2"):
            self.draft.line(f"{found.text} = {self.axis.name}")
            self.draft.line(self.draft.pick("break", "break", "pass"))
        return [found]

    def store(self, term):
        accesses.store(self.draft, self.scope, [term])
        return []

    def running(self, term):
        results = self.draft.pick(self.total, self.total, self.extreme, self.recurrence)(term)
        self.store(results[0])
        return results

    def in_place(self, term):
        """Overwrites an element that was read before, perhaps from the previous iteration's."""
        draft, axis = self.draft, self.axis
        places = accesses.known(draft, self.scope, lambda it: it.is_own and axis in it.axes)
        if not places:
            return self.store(term)
        place = draft.pick(*places)
        if not axis.row and draft.chance(0.25):
            previous = with_axis(place.text, axis, f"({axis.name} - 1)")
            with draft.block(f"if {axis.name} > 0"):
                write(draft, place, terms.combined(draft, Value(previous, place.is_float), term))
        else:
            operators = ["+=", "*=", *["="] * 2 * (term != place)]
            write(draft, place, term, draft.pick(*operators))
        return []

    def in_memory(self, term):
        """Keeps a sum in its output, instead of in a variable."""
        [place] = accesses.own_places(self.draft, self.outer, term.is_float)
        if self.draft.chance(0.5):
            self.before(f"{place.text} = 0")
        write(self.draft, place, term, "+=")
        return []

    def scatter(self, term):
        accesses.update_shared(self.draft, self.scope, term)
        return []


REDUCTIONS = (
    *[Body.total] * 6,
    *[Body.extreme, Body.arg_extreme] * 3,
    *(Body.count, Body.recurrence, Body.search),
)
SUMS = (*[Body.total] * 8, Body.extreme, Body.extreme, Body.in_memory, Body.arg_extreme)
STORES = Body.store, Body.store, Body.in_place, Body.in_place, Body.running, Body.running
STEPS = (*REDUCTIONS, *STORES, Body.in_memory, Body.scatter)


@contextlib.contextmanager
def _repeated(draft, axis, bounds):
    if bounds != axis.size or not (draft.is_odd() and draft.chance(0.3)):
        with draft.block(f"for {axis.name} in range({bounds})") as before:
            yield before
        return
    draft.line(f"{axis.name} = 0")
    with draft.block(f"while {axis.name} < {bounds}") as before:
        yield before
        draft.line(f"{axis.name} += 1")


def loop(draft, scope, ranges, term_of, steps):
    """Adds a nest of loops, one for each of `ranges`, and returns the values that it leaves.

    Either one variable runs through the whole nest, or each loop takes the next one's result.
    """
    first, *inner = ranges
    axis, bounds = first(draft, scope)
    with contextlib.ExitStack() as nest:
        body = Body(draft, scope, axis, nest.enter_context(_repeated(draft, axis, bounds)))
        if inner and draft.chance(0.5):
            results = loop(draft, body.scope, inner, term_of, SUMS)
            term = results[0] if results else terms.element(draft, body.scope)
        else:
            for each in inner:
                further, bounds = each(draft, body.scope)
                nest.enter_context(_repeated(draft, further, bounds))
                body.scope = body.scope.inside(further)
            term = terms.varied(draft, body.scope, term_of(draft, body.scope))
        draft.nests.append([each.size for each in body.scope.axes])
        if draft.is_odd():
            nest.enter_context(draft.block(f"if {terms.condition(draft, body.scope)}"))
        chosen = [draft.pick(*steps), *[draft.pick(*STEPS)] * draft.chance(0.1 + draft.oddness / 2)]
        return [result for step in chosen for result in step(body, term)]
