"""What the generator knows at one point of a function: its variables, and the sort of each.

A *sort* is a set of types. "signed", "unsigned", "float" and "bool" are exact. "integer" is any of
them but a float and "number" is any of them, as for a variable whose type depends on a branch.
Each of the `FURTHER_SORTS` is one type, and has variables of its own.
"""

from dataclasses import dataclass, field, replace

from tests.python_kernels.module import Module

EXACT_SORTS = ("signed", "signed", "signed", "float", "float", "float", "unsigned", "bool")
ELEMENTS = {
    "signed": ("i32", "i32", "i32", "i16", "i8", "u16", "u8"),
    "unsigned": ("u32",),
    "float": ("f32", "f32", "f32", "f16", "bf16"),
}
WIDE_SORTS = {"double": "f64", "long": "i64", "ulong": "u64", "dvector": "vec3[f64]"}
FURTHER_SORTS = {
    **{"vector": "vec3[f32]", "ivector": "vec3[i32]", "matrix": "mat3[f32]", "struct": "Body"},
    **WIDE_SORTS,
}
NAMES = ("a", "b", "c", "k", "t")  # There are few, so that they are often reused and shadowed.


def covers(wide, narrow):
    if narrow in FURTHER_SORTS:
        return wide == narrow
    return wide in (narrow, "number") or (wide == "integer" and narrow not in ("float", "number"))


def join(first, second):
    """The narrowest sort that covers both."""
    candidates = first, second, "integer", "number"
    return next(sort for sort in candidates if covers(sort, first) and covers(sort, second))


@dataclass
class Scope:
    module: Module
    variables: dict = field(default_factory=dict)  # The sort of each name that has a value.
    unsure: set = field(default_factory=set)  # The names that have one on only some paths.
    limits: dict = field(default_factory=dict)  # The sorts that enclosing loops rely on.
    needs: dict = field(default_factory=dict)  # The kernel's names that a helper must be passed.
    arrays: dict = field(default_factory=dict)  # The sort and the shape of each local array.
    generators: tuple = ()  # The names of the random generators.
    jumps: list | None = None  # Those that leave the innermost loop, if there is one.
    returns: str | None = None  # The sort of a helper's result.
    calls_left: int = 2  # How much deeper helpers may nest.
    leaves: str = "any"  # Or only "literals", or only "parameters".
    is_reached: bool = True

    @property
    def random(self):
        return self.module.random

    def chance(self, probability):
        return self.random.random() < probability

    def fork(self, **changes):
        """A scope for a nested block, whose assignments do not change this one."""
        return replace(self, variables=dict(self.variables), arrays=dict(self.arrays), **changes)

    def need(self, name):
        self.needs[name] = None
        return name

    def own(self):
        """The index of this thread's own element."""
        return ", ".join(map(self.need, self.module.own))

    def further_sort(self, *among):
        """One of the further sorts. Only a module that is meant to have 64-bit numbers gets any."""
        sorts = [it for it in among or FURTHER_SORTS if self.module.is_wide or it not in WIDE_SORTS]
        return self.random.choice(sorts + [it for it in sorts if it in ("double", "long")] * 2)

    def readable(self, sort):
        return [name for name, held in self.variables.items() if covers(sort, held)]

    def assignable(self, sort):
        if sort in FURTHER_SORTS:
            return [f"{sort}_a", f"{sort}_b"]
        return [name for name in NAMES if covers(self.limits.get(name, "number"), sort)]

    def bind(self, sort):
        """Picks a name for a value of this sort, and records that it holds one."""
        name = self.random.choice(self.assignable(sort) or ["spare"])
        self.variables[name] = sort
        if sort not in FURTHER_SORTS:
            self.unsure.add(name)
        return name

    def merge(self, arms):
        """Goes on from the ends of the arms of an `if`."""
        arms = [arm.variables for arm in arms if arm.is_reached]
        self.is_reached = bool(arms)
        self.variables = arms[0] if arms else {}
        for other in arms[1:]:
            shared = [name for name in self.variables if name in other]
            self.variables = {name: join(self.variables[name], other[name]) for name in shared}

    def enter_loop(self):
        """The scope of a loop's body, in which only some variables must keep their sort."""
        body = self.fork(limits=dict(self.limits), jumps=[])
        for name in list(self.variables):
            if name in NAMES and self.chance(0.3):
                self.variables[name] = body.variables[name] = self.limits.get(name, "number")
                if self.chance(0.5):
                    del body.variables[name]
            body.limits[name] = self.variables[name]
        return body
