"""`vyre-mlir` on graphs and functions, and on standard input."""

import io
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import vyre_mlir as vy
from tests.containers.kit import accumulator, adding
from vyre_mlir import BufferDecl, DataType, Expr, Node

NEGATE = """// Not a "vyre.program".
func.func @f(%x: tensor<2x2xbf16>) -> tensor<2x2xbf16> {
  %y = arith.negf %x : tensor<2x2xbf16>
  return %y : tensor<2x2xbf16>
}"""


@pytest.fixture
def piped(command, monkeypatch):
    def run(data, line):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
        return command(line)

    np.savez("in.npz", x=np.uint32([1, 2]), total=np.uint32([10, 20]))
    return run


def test_a_graph_runs_by_the_names_of_its_values(command):
    Path("g.bin").write_bytes(accumulator(["rows", "columns"]).to_wire())
    np.arange(4, dtype="u4").tofile("x.raw")
    line = "run g.bin -d cpu -i step=x.raw -i state0=x.raw -o state2=y.npy"
    assert "--symbol" in command(line).refused()
    assert command(f"{line} --symbol rows=2 --json").json()["outputs"]["state1"] == [[0, 2], [4, 6]]
    assert np.load("y.npy").tolist() == [[0, 3], [6, 9]]
    assert "leave out --grid" in command(f"{line} --grid 2").refused()
    assert "graph of 2 nodes" in command("compile g.bin").refused()


def test_info_lists_a_graphs_values_and_nodes(command):
    Path("g.bin").write_bytes(accumulator().to_wire())
    facts = command("info g.bin --json").json()
    assert facts["inputs"][1] == {"name": "state0", "element": "u32", "shape": ["n"]}
    assert [node["name"] for node in facts["nodes"]] == ["add 1", "add 2"]
    assert "state0 becomes state2" in command("info g.bin").succeeded()


@pytest.mark.parametrize("newline", ["\r\n", "\r"])
def test_a_function_runs_from_a_file_as_editors_save_it(command, newline):
    Path("f.mlir").write_text(NEGATE, "utf-8-sig", newline=newline)
    Path("x.bin").write_bytes(bytes.fromhex("803f 0040 0000 80bf"))
    assert (
        "bfloat16[2, 2] [-1 -2 -0 1]" in command("run f.mlir -d cpu -i x.bin -o y.npy").succeeded()
    )
    assert command("run f.mlir -d cpu -i y.npy --json").json()["outputs"] == {
        "result0": [[1, 2], [0, -1]]
    }
    assert command("bench f.mlir -d cpu --json").json()["zeros"] == ["arg0"]
    assert "no function 'g'" in command("info f.mlir --function g").refused()


def test_a_saved_graph_runs_and_is_described(command):
    graph = vy.Graph()
    graph.launch(adding(), {name: graph.array(name, 2, "u4") for name in ("x", "total")})
    graph.compile("cpu").save("saved.vyg")
    np.save("x.npy", np.uint32([3, 4]))
    assert command("run saved.vyg -i x=x.npy --json").json()["outputs"] == {"total": [3, 4]}
    assert "total: u32[2]" in command("info saved.vyg").succeeded()


def test_standard_input_may_hold_a_program_a_kernel_or_a_graph(piped):
    assert "-o" in piped(adding().to_wire(), "compile - -d cpu").refused()
    piped(adding().to_wire(), "compile - -d cpu -o k.vyk").succeeded()
    for data in adding().to_text().encode(), Path("k.vyk").read_bytes():
        assert piped(data, "run - -d cpu -i in.npz --json").json()["outputs"] == {"total": [11, 22]}
        assert piped(data, "check - --json").json()["valid"]
    assert piped(NEGATE.encode(), "info - --json").json()["results"][0]["name"] == "result0"
    assert "<stdin>" in piped(b"", "info -").refused()


def test_standard_input_may_hold_kernel_ir(piped):
    lower = ["vyre-opt", "--vyre-kernel-pipeline"]
    text = subprocess.check_output(lower, input=vy.to_mlir(adding()).encode())
    assert piped(text, "run - -d cpu -i in.npz --json").json()["outputs"] == {"total": [11, 22]}
    assert "kernel IR" in piped(text, "check -").refused()


def test_standard_input_may_hold_an_operation_of_the_library(piped):
    def giving(value):
        out = BufferDecl.output("out", 0, DataType.U32).with_count(1)
        return vy.Program.wrapped([out], (1, 1, 1), [Node.store("out", 0, value)]).to_wire()

    Path("caller.vir").write_bytes(giving(Expr.call("seven", [])))
    assert "[7]" in piped(giving(7), "run caller.vir -d cpu --library seven=-").succeeded()
    assert "named twice" in piped(giving(7), "run - --library seven=-").refused()
