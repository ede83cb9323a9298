"""Damaged artifacts, most with their checksums repaired: only our own errors may come out."""

import collections
import random

from blake3 import blake3

import vyre_mlir as vy
from tests.fuzz.damage import mutated_bytes, mutated_json
from tests.runtime.kit import compiled, square, trap
from vyre_mlir.artifact.envelope import seal, unseal
from vyre_mlir.artifact.saved import MAGIC, Artifact, read_artifact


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
