"""Damaged input gives either a WireError or a program that can be printed, hashed and validated."""

import contextlib
import json
import random

import pytest
from blake3 import blake3

from tests.ir.arbitrary import arbitrary_program
from vyre_mlir.errors import ValidationError, WireError
from vyre_mlir.program import Program, prepare, validate

PIECES = [b"\0", b"\1", b"\x80", b"\xff" * 4, b"\x80" * 10, b"\x0a\x01" * 70, b"\x0d\x14" * 70]
TEXT_PIECES = ["\n", "\r", "\r\n", " ", "\ufeff", "g", "F", "00", "é", "\ud800", "9" * 30, "\0"]
TOKENS = [
    None,
    True,
    -1,
    2**64,
    1.5,
    "",
    "\ud800",
    {},
    [],
    [0],
    [3],
    [-1],
    [[1]],
    ["Node"],
    ["Expr"],
]


@pytest.fixture(scope="module")
def programs():
    """Small programs that the wire can hold."""
    found = []
    for seed in range(600):
        with contextlib.suppress(WireError):
            program = arbitrary_program(seed, depth=3)
            if len(program.to_wire()) < 600:
                found.append(program)
    return found


def mutate(source, original, pieces):
    """Overwrite, insert, delete, repeat or cut, once or a few times. Works on any sequence."""
    data = original
    for _ in range(source.choice([1, 1, 1, 2, 4])):
        at, other = source.randint(0, len(data)), source.randint(0, len(original))
        piece = source.choice(
            [source.choice(pieces), original[other : other + source.choice([1, 1, 8])]]
        )
        removed = source.choice([len(piece)] * 12 + [0, 0, len(piece) + 1, len(data)])
        data = data[:at] + piece + data[at + removed :]
    return data


def damaged_wire(source, data):
    if source.random() < 0.03:
        return mutate(source, data[:40], PIECES) + data[40:]
    body = mutate(
        source, data[40:], [*PIECES, *[source.randbytes(1), bytes([source.randrange(36)])] * 6]
    )
    version = source.choice([6] * 18 + [4, 5])
    return data[:4] + bytes([version]) + data[5:8] + blake3(body).digest() + body


def damaged_text(source, text):
    text = mutate(source, text, TEXT_PIECES)
    return text if source.random() < 0.5 else text.encode(errors="surrogatepass")


def damaged_lossless(source, data):
    if source.random() < 0.3:
        return mutate(source, data, [b"[" * 5000, b"9" * 5000, b"\xff", b",", b'"', b"1", b"]"])
    header, tokens = data.split(b"\n", 1)
    tokens = mutate(source, json.loads(tokens), [[token] for token in TOKENS])
    return header + b"\n" + json.dumps(tokens).encode()


def exercise(program):
    assert Program.from_lossless(program.to_lossless()).parts() == program.parts()
    assert program.canonicalized().canonicalized().parts() == program.canonicalized().parts()
    assert len(program.fingerprint()) == 32
    assert str(program)
    with contextlib.suppress(WireError):
        assert Program.from_wire(program.to_wire()).fingerprint() == program.fingerprint()
    assert all("Fix:" in str(issue) for issue in validate(program).errors)
    with contextlib.suppress(ValidationError):
        prepare(program)


@pytest.mark.parametrize(
    ("write", "damage", "read"),
    [
        pytest.param(Program.to_wire, damaged_wire, Program.from_wire, id="wire"),
        pytest.param(Program.to_text, damaged_text, Program.from_text, id="text"),
        pytest.param(Program.to_lossless, damaged_lossless, Program.from_lossless, id="lossless"),
    ],
)
def test_only_wire_errors_come_out_of_damaged_input(
    programs, write, damage, read, input_count, seed
):
    source = random.Random(seed)
    originals = list(map(write, programs))
    accepted = 0
    for _ in range(input_count):
        data = damage(source, source.choice(originals))
        try:
            program = read(data)
        except WireError as error:
            assert "Fix:" in str(error)
            assert read is not Program.from_wire or 0 <= error.offset <= len(data)
        else:
            accepted += 1
            exercise(program)
    print(f"{accepted:,} of {input_count:,} damaged inputs still held a program")
    assert 0 < accepted < input_count
