"""Damaged artifacts, most with their checksums repaired: only our own errors may come out."""

import collections
import random

from blake3 import blake3

import vyre_mlir as vy
from tests.runtime.kit import compiled, square, trap
from vyre_mlir.artifact.envelope import seal, unseal
from vyre_mlir.artifact.saved import MAGIC, Artifact, read_artifact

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


def damaged(data, rng):
    records, blobs = unseal(MAGIC, data)
    match rng.randrange(7):
        case 0:
            return mutated_bytes(data, rng)
        case 1 | 2:
            content = mutated_bytes(data[:-32], rng)
            return content + blake3(content).digest()
        case 3 | 4:
            return seal(MAGIC, mutated_json(records, rng), blobs)
    place = rng.randrange(len(blobs))
    blobs[place] = mutated_bytes(blobs[place] or blobs[0], rng)
    return seal(MAGIC, records, blobs)


def examine(data):
    """Do everything with an artifact except run its machine code."""
    found = read_artifact(data)
    vy.Program.from_lossless(found.source.written).fingerprint()
    if isinstance(found, Artifact):
        kernel = vy.Kernel(found, "cpu")
        assert read_artifact(kernel.to_bytes()) == found
        _ = repr(kernel), kernel.spirv(), kernel.remarks, kernel.bindings, kernel.device


def test_only_our_own_errors_come_out_of_a_damaged_artifact(input_count, seed):
    kernels = [compiled(square), compiled(trap), vy.compile(square(), target="vulkan-baseline")]
    originals, outcomes = [kernel.to_bytes() for kernel in kernels], collections.Counter()
    for number in range(seed * input_count, (seed + 1) * input_count):
        rng = random.Random(number)
        try:
            examine(damaged(rng.choice(originals), rng))
            outcomes["read"] += 1
        except vy.VyreError as error:
            outcomes[type(error).__name__] += 1
        except Exception as error:
            error.add_note(f"on input {number}")
            raise
    assert {"read", "InputError", "WireError", "DeviceError"} <= outcomes.keys()
