"""The text that a run reports: the templates of faults and prints, and the order of printed lines.

A template is written as for `str.format`, with unnamed fields that take its values in order:
`"x is {} and y is {:.2f}"`. The interpreter and every device fill it in here, so they agree.
"""

import string
from collections.abc import Iterable, Sequence

import numpy as np

Number = bool | int | float
Thread = tuple[int, int, int]  # An invocation's ids on x, y and z.

MAX_VALUES = 32  # In one template.
MAX_PRINTS = 1000  # A launch shows the output of this many `Print` statements.


def literal(text: str) -> str:
    """The template that stands for exactly `text`."""
    return text.replace("{", "{{").replace("}", "}}")


def fill(template: str, values: Sequence[Number]) -> str:
    """The template's text, with a value in each field. A float is an f32."""
    parts, rest = [], iter(values)
    for text, field, style, _ in string.Formatter().parse(template):
        parts.append(text)
        if field is not None:
            value = next(rest)
            if style:
                parts.append(format(value, style))
            else:  # NumPy writes the fewest digits that identify an f32.
                parts.append(str(np.float32(value) if isinstance(value, float) else value))
    return "".join(parts)


def printed(lines: Iterable[tuple[Thread, str]], total: int) -> str:
    """A launch's output in thread order, from those of its `total` prints that were recorded."""
    shown = sorted(lines, key=lambda line: line[0][::-1])[:MAX_PRINTS]
    text = "".join(text for _, text in shown)
    return text + f"... and {total - len(shown):,} more prints\n" if total > len(shown) else text
