"""Ways to damage bytes and parsed JSON."""

ODD_VALUES = [
    None,
    True,
    -1,
    0,
    1,
    2**31,
    2**32,
    2**64,
    1.5,
    float("nan"),
    "",
    "cpu",
    "vulkan",
    "\ud800",
    [],
    [[]],
    {},
    {"kind": "cpu"},
]


def mutated_bytes(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 5])):
        start = rng.randrange(min(len(data), rng.choice([64, 2000, len(data)])) + 1)
        other = rng.randrange(len(data) + 1)
        piece = rng.choice(
            [rng.randbytes(1), b"\xff" * 8, b"", b"[", b"9", data[other : other + 9]]
        )
        data[start : start + rng.choice([len(piece), len(piece), 0, 7])] = piece
    return bytes(data)


def mutated_json(value, rng):
    if not isinstance(value, dict | list) or not value or rng.random() < 0.05:
        return rng.choice(ODD_VALUES)
    value = value.copy()
    key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if rng.random() < 0.1:
        del value[key]
    else:
        value[key] = mutated_json(value[key], rng)
    return value
