"""Input far past a limit is refused before it can use up the time or the memory of its process."""

import functools
import struct
import subprocess
import sys

import pytest
from blake3 import blake3

from vyre_mlir import BufferDecl, DataType, Expr, Node, Program, Registry, VyreError, ir
from vyre_mlir.program import prepare
from vyre_mlir.wire import tags
from vyre_mlir.wire.primitives import leb, section

# Many times what a refusal takes, and a small part of what obeying any of these inputs would.
CPU_SECONDS, MEMORY = 30, 2**29
X, ONE, MOST = Expr.gid_x(), Expr.u32(1), struct.pack("<I", ir.U32_MAX)
LET = b"\0\1\0\0\0v"


def nest(wrap, core, times):
    return functools.reduce(lambda inner, _: wrap(inner), range(times), core)


def read_body(body):
    return Program.from_wire(b"VYRE\6\0\4\0" + blake3(body).digest() + body)


def records(buffers, *statements):
    metadata = tags.METADATA_MARKER + struct.pack("<?3I?", False, 1, 1, 1, False) + leb(buffers)
    named = [(tags.METADATA_OP_ID, metadata), *(("vyre.node.let", each) for each in statements)]
    encoded = [section(name.encode()) + section(payload) + b"\0" for name, payload in named]
    return leb(len(encoded)) + b"".join(encoded)


def read_statement(payload):
    return read_body(records(0, payload))


def run(*nodes, **library):
    return prepare(Program.wrapped([], (1, 1, 1), nodes), Registry.of(library))


def bind(value, **library):
    return run(Node.let_bind("v", value), **library)


def operation(value):
    result = BufferDecl.output("result", 1, DataType.U32).with_count(1)
    buffers = [BufferDecl.read("x", 0, DataType.U32), result]
    return Program.wrapped(buffers, (1, 1, 1), [Node.store("result", 0, value)])


def call_chain(length, width):
    """Each operation calls the one before it, `width` times."""
    library = {"f0": operation(ONE)}
    for n in range(length):
        library[f"f{n + 1}"] = operation(sum([Expr.call(f"f{n}", [0])] * width))
    return bind(Expr.call(f"f{length}", [0]), **library)


def doubled(value, times):
    return nest(lambda inner: inner + inner, value, times)


# Each input, and the limit that its refusal must name.
CASES = {
    "bytes": (lambda: Program.from_wire(bytes(2**27)), "67,108,864"),
    "text bytes": (lambda: Program.from_text(f"vyre_ir v0.1\nwire_bytes {2**40}\n"), "67,108,864"),
    "records": (lambda: read_body(leb(2**60)), "1,000,000"),
    "buffers": (lambda: read_body(records(2**60)), "16,384"),
    "record": (lambda: read_statement(bytes(2**24)), "4,194,304"),
    "list": (lambda: read_statement(b"\6" + MOST), "1,000,000"),
    "string": (lambda: read_statement(b"\0" + MOST), "1,048,576"),
    "arguments": (lambda: read_statement(LET + b"\x0b\0\0\0\0" + MOST), "4,096"),
    "rank": (lambda: read_statement(LET + b"\x0d\x15\1" + MOST), "4,096"),
    "payload": (lambda: read_statement(b"\x80\0\0\0\0" + MOST), "4,194,304"),
    "wire statements": (lambda: read_statement(b"\6\1\0\0\0" * 800_000), "64 levels"),
    "wire expressions": (lambda: read_statement(LET + b"\x09\1" * 2_000_000), "64 levels"),
    "wire types": (lambda: read_statement(LET + b"\x0d" + b"\x16" * 4_000_000), "64 levels"),
    "deep expression": (lambda: bind(nest(abs, X, 100_000)), "200 levels"),
    "shared expression": (lambda: bind(doubled(X, 150)), "4,194,304"),
    "long list": (lambda: run(*[Node.let_bind("v", doubled(X, 3))] * 3_000_000), "4,194,304"),
    "many statements": (lambda: run(*[Node.barrier()] * 150_000), "100,000"),
    "branching calls": (lambda: call_chain(60, 3), "1,048,576"),
    "many calls": (
        lambda: run(
            *[Node.let_bind("v", Expr.call("f", [0]))] * 5000, f=operation(doubled(ONE, 9))
        ),
        "1,048,576",
    ),
    "deep calls": (lambda: call_chain(3000, 1), "64 deep"),
    "reused argument": (
        lambda: bind(Expr.call("f", [doubled(X, 15)]), f=operation(doubled(Expr.load("x", 0), 15))),
        "4,194,304",
    ),
}


@pytest.mark.long
@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limits on a process")
def test_each_refusal_names_its_limit_under_a_cap_on_time_and_memory():
    done = subprocess.run([sys.executable, __file__], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    messages = dict(line.split(": ", 1) for line in done.stdout.splitlines())
    for name, (_, limit) in CASES.items():
        assert limit in messages[name] and "Fix:" in messages[name]


if __name__ == "__main__":
    import resource

    resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))
    for name, (attempt, _) in CASES.items():
        with pytest.raises(VyreError) as caught:
            attempt()
        print(f"{name}: {caught.value}", flush=True)
