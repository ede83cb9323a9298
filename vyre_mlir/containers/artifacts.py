"""Reads Vyre's artifacts and envelopes. Their target code is checksummed, and never looked into."""

import contextlib
from collections.abc import Iterator
from typing import Any, TypeVar

from vyre_mlir.containers.elements import parse_element
from vyre_mlir.containers.frames import ARTIFACT, ENVELOPE, PAYLOAD, Frame
from vyre_mlir.containers.graph import ProgramGraph
from vyre_mlir.containers.records import Contract, External, GraphNode, Input, Lifetime, Output
from vyre_mlir.containers.rules import Checker
from vyre_mlir.errors import InputError, WireError
from vyre_mlir.ir import Access
from vyre_mlir.program import Program

T = TypeVar("T")


@contextlib.contextmanager
def _reading(frame: Frame) -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError) as error:
        raise frame.error(f"its body is malformed: {error}") from None


def _field(record: object, key: str, kind: type[T]) -> T:
    value = record.get(key) if isinstance(record, dict) else None
    if not isinstance(value, kind):
        raise ValueError(f"{key!r} is missing, or is not of type {kind.__name__}")
    if isinstance(value, str):
        value.encode()  # JSON allows lone surrogates, which this refuses.
    return value


def _body(frame: Frame, data: bytes) -> object:
    body = frame.json(data)
    if _field(body, "schema_version", int) != frame.version:
        raise ValueError(f"its schema's version is not {frame.version}")
    return body


def artifact_in(envelope: bytes) -> bytes:
    with _reading(ENVELOPE):
        body = _body(ENVELOPE, envelope)
        for payload in _field(body, "target_payloads", list):
            PAYLOAD.body(bytes(iter(payload)))  # A bare number would be taken for a length.
        return bytes(_field(body, "neutral_artifact", list))


def _programs(body: object) -> list[tuple[Any, Program]]:
    found = []
    for node in _field(body, "nodes", list):
        try:
            found.append((node, Program.from_wire(bytes(_field(node, "program", list)))))
        except WireError as error:
            raise error.within(f"node {_field(node, 'name', str)!r}") from None
    return found


def artifact_programs(artifact: bytes) -> list[tuple[str, Program]]:
    """The name and the program of each node."""
    with _reading(ARTIFACT):
        return [(_field(it, "name", str), p) for it, p in _programs(_body(ARTIFACT, artifact))]


def artifact_graph(artifact: bytes) -> ProgramGraph:
    """The graph that an artifact was compiled from, with flat shapes."""
    with _reading(ARTIFACT):
        body = _body(ARTIFACT, artifact)
        values = _values(body)
        entries = {
            _field(it, "node", int): it for it in _field(_field(body, "abi", dict), "entries", list)
        }
        wiring = []
        for node, program in _programs(body):
            entry = entries.get(_field(node, "id", int))
            inputs, outputs = (_field(entry, side, list) for side in ("inputs", "outputs"))
            if not values.keys() >= {*inputs, *outputs}:
                raise ValueError("a node has a value that is not among the resources")
            wiring.append((_field(node, "name", str), program, inputs, outputs))
    produced = dict.fromkeys(number for *_, outputs in wiring for number in outputs)
    given = [number for number in values if number not in produced]
    numbers = {old: new for new, old in enumerate([*given, *produced])}
    externals = tuple(values[number] for number in given)
    checker, nodes = Checker(externals), []
    for name, program, inputs, outputs in wiring:
        ports = {it: _port(name, program, values[it]) for it in (*inputs, *outputs)}
        node = GraphNode(
            name,
            program,
            tuple(Input(values[it].name, numbers[it], ports[it]) for it in inputs),
            tuple(Output(values[it].name, values[it].name, ports[it]) for it in outputs),
        )
        checker.add(node)
        nodes.append(node)
    return ProgramGraph(externals, tuple(nodes))


def _values(body: object) -> dict[int, External]:
    slots = {
        _field(it, "value", int): it for it in _field(_field(body, "abi", dict), "resources", list)
    }
    values = {}
    for resource in _field(body, "resources", list):
        number, count = _field(resource, "value", int), _field(resource, "element_count", int)
        if not 0 <= count < 2**64:
            raise ValueError("a count of elements is out of range")
        access = Access(_field(slots.get(number), "access", str))
        lifetime = Lifetime(_field(resource, "lifetime", str))
        contract = Contract(parse_element(slots[number].get("dtype")), (count,), access, lifetime)
        values[number] = External(_field(resource, "name", str), contract)
    return values


def _port(node: str, program: Program, value: External) -> Contract:
    """The contract of the port that joins a value to the buffer of the same name."""
    if (buffer := program.buffer(value.name)) is None:
        raise InputError(
            "an artifact does not say which buffer a value goes to, so it runs only if they have "
            f"the same names, and node {node!r} has no buffer {value.name!r}",
            fix="load the graph that it was compiled from",
        )
    own = value.contract
    is_kept = buffer.access is Access.READ_WRITE and own.access is not Access.UNIFORM
    return Contract(own.element, own.shape, own.access if is_kept else buffer.access, own.lifetime)
