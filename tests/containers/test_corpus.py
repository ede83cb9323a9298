"""Upstream's graphs, artifacts and envelopes."""

from base64 import b64decode

import pytest

import vyre_mlir as vy
from vyre_mlir.program import tolerance
from vyre_mlir.reference.compare import differences

pytestmark = pytest.mark.corpus


@pytest.fixture
def valid(corpus):
    records = [record for record in corpus("graphs") if record["decode_ok"]]
    assert len(records) == 16
    return records


def is_named_after_its_buffers(record):
    ports = (port for node in record["nodes"] for port in node["inputs"] + node["outputs"])
    return all(port["buffer"] == record["values"][port["value"]]["name"] for port in ports)


def test_an_invalid_graph_gets_upstreams_label(corpus):
    found = {}
    for record in corpus("graphs"):
        if not record["decode_ok"]:
            with pytest.raises(vy.WireError) as raised:
                vy.ProgramGraph.from_wire(b64decode(record["wire"]))
            found[record["id"]] = raised.value.kind
    assert len(found) == 14
    assert found == {it["id"]: it["error"] for it in corpus("graphs") if not it["decode_ok"]}


def test_a_graph_is_written_as_it_was_read(valid):
    for record in valid:
        graph = vy.ProgramGraph.from_wire(b64decode(record["wire"]))
        assert graph.to_wire() == b64decode(record["wire"])
        assert [it.name for it in graph.values] == [it["name"] for it in record["values"]]


@pytest.mark.parametrize("form", ["artifact", "envelope"])
def test_an_artifact_opens_if_its_values_are_named_after_its_buffers(valid, form):
    for record in valid:
        if is_named_after_its_buffers(record):
            assert vy.import_graph(b64decode(record[form])).inputs.keys() == record["inputs"].keys()
        else:
            with pytest.raises(vy.InputError, match="only if they have the same names"):
                vy.import_graph(b64decode(record[form]))


@pytest.mark.parametrize("form", ["wire", "artifact", "envelope"])
def test_load_gives_the_program_of_a_lone_node(valid, form, tmp_path):
    for record in valid:
        (path := tmp_path / "file").write_bytes(b64decode(record[form]))
        if len(nodes := record["nodes"]) == 1:
            wanted = vy.Program.from_wire(b64decode(nodes[0]["program"]))
            assert vy.load(path).fingerprint() == wanted.fingerprint()
        else:
            with pytest.raises(vy.InputError, match=f"graph of {len(nodes)} nodes.*load_graph"):
                vy.load(path)


@pytest.mark.long
@pytest.mark.parametrize("form", ["wire", "envelope"])
def test_a_graph_gives_upstreams_outputs(valid, form, device):
    for record in valid if form == "wire" else filter(is_named_after_its_buffers, valid):
        graph = vy.import_graph(b64decode(record[form]), device)
        found = graph.run(**{name: b64decode(data) for name, data in record["inputs"].items()})
        wanted = {
            n: b64decode(it) for n, it in (record["outputs"] | record["updated_in_place"]).items()
        }
        ulps = max(map(tolerance, graph.programs.values()), default=0)
        buffers = [vy.BufferDecl.read_write(n, 0, it.element) for n, it in graph.results.items()]
        found = {name: array.tobytes() for name, array in found.items()}
        assert not differences(vy.Program.wrapped(buffers, (1, 1, 1), []), wanted, found, ulps), (
            record["id"]
        )
