"""Small graphs in Vyre's form, and the frames that its artifacts come in."""

import json
import struct

from blake3 import blake3

import vyre_mlir as vy
from vyre_mlir import BufferDecl, DataType, Expr, Node
from vyre_mlir.containers.records import Contract, External, GraphNode, Input, Lifetime, Output
from vyre_mlir.ir import Access

DOMAINS = {b"VMK0": ("artifact", 4), b"VME0": ("envelope", 2), b"VTP0": ("target-payload", 3)}


def contract(shape=("n",), access="read_only", lifetime="invocation", element=DataType.U32):
    return Contract(element, tuple(shape), Access(access), Lifetime(lifetime))


def adding():
    """total += x, on buffers of any size."""
    i = Expr.gid_x()
    buffers = [
        BufferDecl.read("x", 0, DataType.U32),
        BufferDecl.read_write("total", 1, DataType.U32),
    ]
    store = Node.store("total", i, Expr.load("total", i) + Expr.load("x", i))
    return vy.Program.wrapped(buffers, (4, 1, 1), [store])


def accumulator(shape=("n",)):
    """Adds `step` to the state twice, through two successors."""
    step, state = contract(shape), contract(shape, "read_write", "retained")
    nodes = tuple(
        GraphNode(
            f"add {number}",
            adding(),
            (Input("x", 0, step), Input("total", number, state)),
            (Output("total", f"state{number}", state, number),),
        )
        for number in (1, 2)
    )
    return vy.ProgramGraph((External("step", step), External("state0", state)), nodes)


def frame(magic, body):
    name, version = DOMAINS[magic]
    text = body if isinstance(body, bytes) else json.dumps(body, separators=(",", ":")).encode()
    hashed = f"vyre-megakernel-{name}-v{version}\0".encode() + struct.pack(
        "<HQ", version, len(text)
    )
    return magic + struct.pack("<HI", version, len(text)) + text + blake3(hashed + text).digest()


def artifact_body():
    """What Vyre compiles `adding` to, without the parts that only it needs."""
    values = [("x", "read_only", "invocation"), ("total", "read_write", "retained")]
    return {
        "schema_version": 4,
        "nodes": [{"id": 0, "name": "main", "program": list(adding().canonical_wire_bytes())}],
        "abi": {
            "resources": [
                {"value": n, "dtype": "U32", "access": it[1]} for n, it in enumerate(values)
            ],
            "entries": [{"node": 0, "inputs": [0, 1], "outputs": []}],
        },
        "resources": [
            {"value": n, "name": it[0], "element_count": 0, "lifetime": it[2]}
            for n, it in enumerate(values)
        ],
    }


def envelope_body(artifact=None, payload=None):
    return {
        "schema_version": 2,
        "neutral_artifact": list(artifact or frame(b"VMK0", artifact_body())),
        "target_payloads": [list(payload or frame(b"VTP0", b"any code"))],
    }
