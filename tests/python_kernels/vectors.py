"""The judge's vectors and matrices: NumPy's arrays of objects, which hold the judge's numbers."""

import functools
import itertools
import math
import operator
from typing import NamedTuple

import numpy as np

from tests.python_kernels.arithmetic import BINARY, COMPARISONS, UNARY
from tests.python_kernels.elements import ELEMENT_TYPES, Element, on_axis

_NAMES = "xyzw"


def _objects(numbers, shape):
    return np.fromiter(numbers, object).reshape(shape)


class VectorType(NamedTuple):
    shape: tuple
    element: Element = ELEMENT_TYPES["f32"]

    def __getitem__(self, element):
        return VectorType(self.shape, element)

    def __call__(self, *parts):
        numbers = _flat(parts) or [0]
        return Vector(
            _objects(numbers * (math.prod(self.shape) // len(numbers)), self.shape), self.element
        )


def _flat(item):
    is_nested = isinstance(item, Vector | tuple | list)
    return [number for part in item for number in _flat(part)] if is_nested else [item]


def elementwise(function, *operands, gives=None):
    """The components are floats if any operand's are, or else of the first vector's type."""
    vectors = [each for each in operands if isinstance(each, Vector)]
    if not vectors:
        return function(*operands)
    columns = [_flat(it) if isinstance(it, Vector) else itertools.repeat(it) for it in operands]
    names = [each.element.name for each in vectors]
    widest = next((it for it in ("f64", "f32", "i64", "i32") if it in names), names[0])
    return Vector(
        _objects(map(function, *columns), vectors[0].shape), ELEMENT_TYPES[gives or widest]
    )


class Vector:
    """Its parts are as mutable as an array's. The generator mixes no float into one of integers."""

    def __init__(self, numbers, element):
        converted = _objects(map(element, numbers.flat), numbers.shape)
        vars(self).update(numbers=converted, element=element, shape=numbers.shape)

    def _like(self, found):
        return Vector(found, self.element) if isinstance(found, np.ndarray) else found

    def _position(self, index):
        parts = index if isinstance(index, tuple) else (index,)
        return tuple(map(on_axis, parts, self.shape))

    def __getitem__(self, index):
        return self._like(self.numbers[self._position(index)])

    def __setitem__(self, index, value):
        is_row = isinstance(value, Vector)
        self.numbers[self._position(index)] = value.numbers if is_row else self.element(value)

    def __getattr__(self, name):
        if not set(name) <= set(_NAMES):
            raise AttributeError(name)
        positions = list(map(_NAMES.index, name))
        return self._like(self.numbers[positions if positions[1:] else positions[0]])

    def __setattr__(self, name, value):
        self[_NAMES.index(name)] = value

    def __len__(self):
        return self.shape[0]

    def __iter__(self):
        return map(self._like, self.numbers)

    def __matmul__(self, other):
        return self._like(self.numbers @ other.numbers)

    @property
    def T(self):
        return self._like(self.numbers.T)

    def copy(self):
        return self._like(self.numbers)

    def astype(self, element):
        return Vector(self.numbers, element)

    def sum(self):
        return functools.reduce(operator.add, self.numbers.flat)

    def any(self):
        return any(self.numbers.flat)

    def all(self):
        return all(self.numbers.flat)


for _name, _function in (BINARY | COMPARISONS | UNARY).items():
    _gives = "bool" if _name in COMPARISONS else None

    def _apply(*operands, function=_function, gives=_gives):
        return elementwise(function, *operands, gives=gives)

    setattr(Vector, f"__{_name}__", _apply)
    if _name in BINARY:
        setattr(Vector, f"__r{_name}__", lambda right, left, apply=_apply: apply(left, right))


def _cross(a, b):
    return a.yzx * b.zxy - a.zxy * b.yzx


def _determinant(m):
    """Leibniz's sum. The generator keeps the numbers so small that its order cannot matter."""

    def term(columns):
        swaps = sum(a > b for a, b in itertools.combinations(columns, 2))
        return (-1) ** swaps * math.prod(m[row, column] for row, column in enumerate(columns))

    return sum(map(term, itertools.permutations(range(len(m)))))


def _inverse(m):
    """Of a 3 by 3 matrix, whose columns are the cross products of its rows."""
    columns = [_cross(m[(at + 1) % 3], m[(at + 2) % 3]) for at in range(3)]
    return VectorType((3, 3), m.element)(*columns).T / _determinant(m)


def linear_algebra(sqrt):
    """The names that `vl` has for all this."""

    def norm(a):
        return sqrt((a * a).sum())

    def diag(a):
        return Vector(np.diag(a.numbers), a.element)

    return {
        **{f"vec{side}": VectorType((side,)) for side in (2, 3, 4)},
        **{f"mat{side}": VectorType((side, side)) for side in (2, 3, 4)},
        "dot": operator.matmul,
        "cross": _cross,
        "norm": norm,
        "normalize": lambda a: a / norm(a),
        "outer": lambda a, b: Vector(np.outer(a.numbers, b.numbers), a.element),
        "transpose": lambda m: m.T,
        "trace": lambda m: Vector(m.numbers.diagonal(), m.element).sum(),
        "diag": diag,
        "identity": lambda side: diag(VectorType((side,))(1)),
        "determinant": _determinant,
        "inverse": _inverse,
    }
