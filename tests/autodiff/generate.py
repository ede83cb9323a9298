"""Generates kernels on floats that have no race, as Python source.

A line that waits for other threads has two spellings: the kernel's, and that of the judge, for
which a thread is a generator. `<<a|b>>` stands for `a` in the first and for `b` in the second.
"""

import itertools
import random
import re
from dataclasses import dataclass

import numpy as np

# `#` stands for an operand, and `@` for one that is used twice. Each result is of a modest size.
FUNCTIONS = """
    (# + #); (# - #); (# * #); (# * #); (-#); (# / (2 + vl.sin(#))); (0.7 * #); abs(#); min(#, #)
    max(#, #); vl.fma(#, #, #); vl.sin(#); vl.cos(#); vl.tan(vl.sin(#)); vl.tanh(#); vl.atan(#)
    vl.asin(0.9 * vl.sin(#)); vl.acos(0.9 * vl.cos(#)); vl.sinh(vl.sin(#)); vl.cosh(vl.sin(#))
    vl.exp(vl.sin(#)); vl.exp2(vl.cos(#)); vl.expm1(vl.sin(#)); vl.log(1.5 + vl.sin(#))
    vl.log2(1.5 + vl.cos(#)); vl.log1p(@ * @); np.log10(1 + @ * @); vl.sqrt(0.3 + @ * @)
    vl.rsqrt(0.5 + @ * @); vl.erf(#); vl.erfc(#); vl.atan2(#, 2 + vl.sin(#))
    vl.copysign(#, # + 0.11); ((1.3 + vl.sin(#)) ** vl.cos(#)); (vl.sin(#) ** 3); (@ ** 2)
    (# % (1.7 + vl.sin(#))); np.fmod(#, 1.7 + vl.cos(#)); (vl.floor(# + 0.37) * #)
    vl.clamp(#, -0.8, 0.9); np.maximum(#, #); (# if ? else #); vl.select(?, #, #); helper(#, #)
    vl.select(@ > 0.2, vl.sqrt(@), #); vl.select(@ > 0.3, vl.log(@), #)
    vl.sqrt(max(0.0, #)); vl.hypot(#, 0.4 + abs(#))
"""
FUNCTIONS = [each.strip() for each in re.split("[;\n]", FUNCTIONS) if each.strip()]

HELPER = """
def helper(a, b):
    if a > 0.4:
        return a * vl.sin(b)
    for _ in range(3):
        b = vl.cos(b) + a
        if b > 0.8:
            return b
    return a - b
"""
COLUMNS, LOCAL = 5, 4


@dataclass
class Case:
    text: str
    arguments: dict
    threads: tuple
    workgroup: tuple
    dtype: type

    def source(self, for_judge):
        return re.sub(r"<<(.*?)\|(.*?)>>", r"\2" if for_judge else r"\1", self.text)


class Writer:
    """Writes the statements of a kernel whose thread `i` owns `y[i]` and row `i` of `m`."""

    def __init__(self, rng, cooperates, width):
        self.rng, self.cooperates, self.width = rng, cooperates, width
        self.lines, self.numbers = [], itertools.count()
        self.variables = ["a", "b", "c"]
        self.counters = []  # Each with the number of its loop, and its bound if it is a column.
        self.is_uniform = True

    def emit(self, depth, line):
        self.lines.append("    " * depth + line)

    def column(self, bound=COLUMNS):
        names = [name for _, name, _ in self.counters]
        direct = [name for _, name, most in self.counters if most <= bound]
        choices = [str(self.rng.randrange(bound)), f"index[i] % {bound}", *direct * 4]
        return self.rng.choice(choices + [f"({each} + 1) % {bound}" for each in names])

    def atom(self):
        column = self.column()
        loads = ["x[i]", f"x[i + {column}]", "x[index[i]]", f"w[i, {column}]", f"x[{column}]"]
        loads += ["x.get(i - 1, 0.5)", "y[i]", f"m[i, {column}]", f"t[{self.column(LOCAL)}]"]
        loads += [f"flat[i * {COLUMNS} + {column}]", f"x[2 * i + {column}]"]
        return self.rng.choice([*self.variables * 4, "s", *loads])

    def expression(self, depth=2):
        if depth == 0 or self.rng.random() < 0.2:
            return self.atom()
        text = self.rng.choice(FUNCTIONS).replace("@", self.atom())
        return re.sub(
            "[#?]", lambda m: self.expression(depth - 1) if m[0] == "#" else self.test(), text
        )

    def bounded(self):
        return self.rng.choice(["vl.sin({})", "vl.atan({})", "0.6 * vl.tanh({})"]).format(
            self.expression()
        )

    def test(self):
        limit = round(self.rng.uniform(-0.5, 0.8), 3) + 0.0003
        names = ["i", "index[i]", *(name for _, name, _ in self.counters)]
        whole = f"{self.rng.choice(names)} % {self.rng.randint(2, 4)} == 1"
        return self.rng.choice([f"{self.atom()} > {limit}", f"{self.atom()} < {limit}", whole])

    def position(self):
        """A key that orders the places at which threads wait, as the program's order does."""
        outer = "".join(f"{number}, {name}, " for number, name, _ in self.counters)
        return f"({outer}{next(self.numbers)},)"

    def barrier(self, depth):
        self.emit(depth, f"<<vl.barrier()|yield {self.position()}, None, None>>")

    def block(self, depth, count):
        for _ in range(count):
            kinds = [self.assign] * 4 + [self.store] * 3 + [self.leave]
            kinds += [self.branch, self.loop, self.loop] if depth < 4 else []
            kinds += [self.across_lanes] * self.cooperates
            kinds += [self.exchange] * 3 * (self.cooperates and self.is_uniform)
            self.rng.choice(kinds)(depth)

    def assign(self, depth):
        name, other = self.rng.sample(self.variables, 2)
        forms = [f"{name} = {self.bounded()}", f"{name} += 0.2 * {self.bounded()}"]
        forms += [f"{name} *= 1 + 0.1 * {self.bounded()}", f"{name} = max({name}, {self.atom()})"]
        self.emit(depth, self.rng.choice([*forms, f"{name}, {other} = {other}, {self.bounded()}"]))

    def store(self, depth):
        column, value = self.column(), self.bounded()
        own = [
            "y[i]",
            f"m[i, {column}]",
            f"t[{self.column(LOCAL)}]",
            f"flat[i * {COLUMNS} + {column}]",
        ]
        target = self.rng.choice(own)
        forms = [
            f"{target} = {value}",
            f"{target} += 0.2 * {value}",
            f"{target} = {target} * {value}",
        ]
        forms += [f"out[i, {column}] = {value}", f"sums[{column}] += {value}"]
        forms += [f"vl.atomic_max(peaks, {self.column(2)}, {value} + 0.01 * x[i])"]
        self.emit(depth, self.rng.choice(forms))

    def leave(self, depth):
        jump = self.rng.choice(["break", "break", "continue"]) if self.counters else "return"
        if self.counters and self.rng.random() < 0.2:
            jump = "return"
        if jump == "return" or not self.is_uniform:
            self.emit(depth, f"if {self.test()} and {self.test()}:")
            self.emit(depth + 1, jump)
        else:
            self.assign(depth)

    def nested(self, depth, is_uniform):
        outer, self.is_uniform = self.is_uniform, self.is_uniform and is_uniform
        self.block(depth, self.rng.randint(1, 3))
        self.is_uniform = outer

    def branch(self, depth):
        is_uniform = self.cooperates and self.rng.random() < 0.4
        self.emit(depth, f"if {'vl.group_id() == 0' if is_uniform else self.test()}:")
        self.nested(depth + 1, is_uniform)
        if self.rng.random() < 0.5:
            self.emit(depth, "else:")
            self.nested(depth + 1, is_uniform)

    def loop(self, depth):
        number = next(self.numbers)
        name, short = f"k{number}", self.rng.randint(1, COLUMNS)
        bounds = [(str(short), short), ("m.shape[1]", COLUMNS), ("1, m.shape[1]", COLUMNS)]
        bounds += [(f"index[i] % {LOCAL + 1}", LOCAL)]
        bounds += [] if self.counters else [("n", 99), ("18", 99), ("n + i % 3", 99)]
        bound, most = self.rng.choice(bounds)
        if self.rng.random() < 0.15:
            self.emit(depth, f"{name} = 0")
            self.emit(depth, f"while {name} < {short} and {self.atom()} < 0.9003:")
            self.emit(depth + 1, f"{name} += 1")
            bound, most = "i", short + 1
        else:
            self.emit(depth, f"for {name} in range({bound}):")
        self.counters.append((number, name, most))
        self.nested(depth + 1, self.cooperates and "i" not in bound and self.rng.random() < 0.8)
        self.counters.pop()

    def across_lanes(self, depth):
        name = self.rng.choice(self.variables)
        kinds = ["sum", "sum", "max", "min", "product", "shuffle"]
        kind, operand = self.rng.choice(kinds), f"1 + 0.1 * {self.bounded()} + 0.01 * x[i]"
        operand += f", index[i] % {min(self.width, 8)}" if kind == "shuffle" else ""
        function = f"<<vl.subgroup_{kind}|(yield {self.position()}, {kind!r}, >>"
        self.emit(depth, f"{name} = vl.sin(0.1 * {function}({operand},)<<|)>>)")

    def exchange(self, depth):
        tile, shift = self.rng.choice(["tile", "other"]), self.rng.randrange(self.width)
        name, value = self.rng.choice(self.variables), self.bounded()
        writes = [f"{tile}[local] = {value}"] * 3 + [f"{tile}[local // 2] += 0.3 * {value}"]
        if self.rng.random() < 0.3:
            self.emit(depth, f"if {self.test()}:")
            self.emit(depth + 1, self.rng.choice(writes))
        else:
            self.emit(depth, self.rng.choice(writes))
        self.barrier(depth)
        self.emit(depth, f"{name} = vl.sin({name} * {tile}[(local + {shift}) % {self.width}])")
        self.barrier(depth)


def _header(dtype, workgroup, arrays, scalars):
    element = "vl.f64" if dtype is np.float64 else "vl.f32"
    types = {name: f"vl.Array[{element}, {each.ndim}]" for name, each in arrays.items()}
    types |= {"index": "vl.Array[vl.u32]"} if "index" in arrays else {}
    types |= {name: element if type(each) is float else "vl.u32" for name, each in scalars.items()}
    parameters = ", ".join(f"{name}: {each}" for name, each in types.items())
    return element, [
        HELPER,
        f"<<@vy.kernel(workgroup={workgroup})|>>",
        f"def kernel({parameters}):",
    ]


def _general(rng, data, dtype):
    cooperates = rng.random() < 0.35
    width = rng.choice([4, 4, 40]) if cooperates else 4
    count = width * (2 if width == 4 else 1) if cooperates else rng.randint(5, 8)
    shapes = {"x": 2 * count + COLUMNS, "w": (count, COLUMNS), "y": count, "m": (count, COLUMNS)}
    shapes |= {"flat": count * COLUMNS, "out": (count, COLUMNS), "sums": COLUMNS, "peaks": 2}
    arrays = {name: data.uniform(-1, 1, shape).astype(dtype) for name, shape in shapes.items()}
    arrays["index"] = data.integers(0, count, count).astype(np.uint32)
    scalars = {"s": float(dtype(rng.uniform(-1, 1))), "n": rng.choice([0, 1, 2, 7, 16, 17, 35])}
    element, lines = _header(dtype, (width,), arrays, scalars)
    writer = Writer(rng, cooperates, width)
    writer.emit(1, "i, local = vl.global_id(), vl.local_id()")
    writer.emit(1, f"a, b, c, t = x[i], w[i, 0], s, vl.local({LOCAL}, {element})")
    if cooperates:
        for name in "tile", "other":
            writer.emit(1, f"{name} = vl.shared({width}, {element})")
    writer.block(1, rng.randint(2, 6))
    writer.emit(1, "out[i, 0] = a * b + t[1]")
    writer.emit(1, "out[i, 1] = c")
    return Case("\n".join(lines + writer.lines), arrays | scalars, (count,), (width,), dtype)


def _affine(rng, data, dtype):
    """A stencil, a product or the like, on one or two axes, whose scatters can be gathered."""
    threads = rng.choice(
        [(rng.randint(3, 9),), (70,), (rng.randint(2, 5), rng.randint(2, 5)), (2, 70)]
    )
    ids, n = ["i", "j"][: len(threads)], rng.randint(1, 4)
    greatest = {name: count - 1 for name, count in zip(ids, threads, strict=True)}
    shapes = {"p": [1], "q": [1, 1], "r": [1, 1, 1], "flat": [1]}

    def index():
        scales = {
            each: rng.choice([1, 1, 1, 2, -1])
            for each in rng.sample(list(greatest), min(rng.randint(0, 2), len(greatest)))
        }
        offset = rng.randint(0, 2) + sum(greatest[name] for name, by in scales.items() if by < 0)
        terms = "".join(
            f" + {by} * {name}" if by > 0 else f" - {name}" for name, by in scales.items()
        )
        return f"{offset}{terms}", offset + sum(
            by * greatest[name] for name, by in scales.items() if by > 0
        )

    def load():
        name = rng.choice(list(shapes))
        indices = [index() for _ in shapes[name]]
        if name == "flat" and "k" in greatest:
            indices = [(f"({indices[0][0]}) * n + k", indices[0][1] * n + n)]
        shapes[name] = [
            max(old, most + 1) for old, (_, most) in zip(shapes[name], indices, strict=True)
        ]
        return f"{name}[{', '.join(text for text, _ in indices)}]"

    def term():
        forms = [
            "#",
            "# * #",
            "s * #",
            "vl.sin(# * a)",
            "(# if # > 0.1003 else s * #)",
            "vl.exp(vl.sin(#) - vl.cos(a * #))",
        ]
        return re.sub("#", lambda _: load(), rng.choice(forms))

    body = [f"{name} = vl.global_id({axis})" for axis, name in enumerate(ids)]
    body += [f"a, total = {load()}, {load()}"]
    for _ in range(rng.randint(1, 3)):
        guard = rng.choice(
            ["True", "True", f"{rng.choice(ids)} > 0", f"{rng.choice(ids)} < n + 1", "a > 0.0003"]
        )
        body.append(f"if {guard}:")
        bounds = rng.choice([None, "n", "n", "1, n", "i % (n + 1)", f"{n}"])
        if bounds is None:
            body.append(f"    total += {term()}")
        else:
            greatest["k"] = n - 1
            target = rng.choice(["total", "total", f"rows[{', '.join(ids)}, k]"])
            sign = "+=" if target == "total" or rng.random() < 0.5 else "="
            body += [f"    for k in range({bounds}):", f"        {target} {sign} {term()}"]
            del greatest["k"]
        body += ["a = vl.sin(a + total)"] * (rng.random() < 0.3)
    body.append(f"out[{', '.join(ids)}] = {rng.choice(['total', 'total * a', 'vl.sin(total)'])}")
    shapes = {name: [each + rng.randint(0, 1) for each in shape] for name, shape in shapes.items()}
    shapes |= {"out": threads, "rows": (*threads, n)}
    arrays = {name: data.uniform(-1, 1, shape).astype(dtype) for name, shape in shapes.items()}
    scalars, workgroup = {"s": float(dtype(rng.uniform(-1, 1))), "n": n}, (4, 2)[: len(ids)]
    _, lines = _header(dtype, workgroup, arrays, scalars)
    text = "\n".join(lines + ["    " + each for each in body])
    return Case(text, arrays | scalars, threads, workgroup, dtype)


def generate(seed):
    rng, data = random.Random(seed), np.random.default_rng(seed)
    dtype = rng.choice([np.float32, np.float64])
    return (_affine if seed % 3 == 2 else _general)(rng, data, dtype)
