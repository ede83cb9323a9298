"""`vyre-opt` and `vyre-translate` on wrong arguments and odd files, run in this process."""

from pathlib import Path

import pytest

from vyre_mlir.dialect import from_mlir, to_mlir
from vyre_mlir.ir import BufferDecl, DataType, Expr, Node
from vyre_mlir.program import Program
from vyre_mlir.tools import opt, translate

DOUBLE = str(Path(__file__).parents[2] / "lit_tests" / "tools" / "Inputs" / "double.mlir")
OUT = BufferDecl.output("out", 0, DataType.U32).with_count(1)


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("main", "arguments", "message"),
    [
        (opt.main, ["missing.mlir"], "cannot read missing.mlir"),
        (opt.main, [DOUBLE, "--no-such-pass"], "there is no pass 'no-such-pass'"),
        (opt.main, [DOUBLE, "--cse)"], "cse)"),
        (opt.main, [DOUBLE, DOUBLE], "unrecognized arguments"),
        (opt.main, [DOUBLE, "--pass-pipeline=cse"], "must start at the module"),
        (opt.main, [DOUBLE, "--cse", "--pass-pipeline", "any()"], "cannot be used with"),
        (opt.main, [DOUBLE, "-p=any(affine-loop-tile)"], "nest it in `func.func(...)`"),
        (opt.main, [DOUBLE, "--verify-each=perhaps"], "takes true or false"),
        (opt.main, [DOUBLE, "--vyre-cpu-pipeline=target=abacus"], "abacus"),
        (opt.main, [DOUBLE, "-o", "no/such/folder"], "cannot write"),
        (translate.main, [DOUBLE], "one translation is needed"),
        (translate.main, [DOUBLE, "--to-json"], "there is no flag --to-json"),
        (translate.main, [DOUBLE, DOUBLE, "--to-wire"], "takes one program"),
        (translate.main, [DOUBLE, "--to-wire", "--program=f"], "0 programs named 'f'"),
        (translate.main, [DOUBLE, "--to-spirv", "--stage=1"], "has 1 SPIR-V modules"),
        (translate.main, [DOUBLE, "--to-spirv", "--target=x86-64"], "Vulkan"),
    ],
)
def test_a_wrong_command_gives_one_error_status_1_and_no_file(capfd, main, arguments, message):
    assert main(["-o", "output", *arguments]) == 1
    report = capfd.readouterr().err
    assert report.startswith("error: ") and message in report and "Fix:" in report
    assert list(Path().iterdir()) == []


@pytest.mark.parametrize(
    "data", [b"\xff\xfe\0m", b"VYRE\x06\0", b'"\xff"() : () -> ()', b"ML\xefR"]
)
def test_a_file_of_rubbish_is_an_error_for_both_commands(capfd, data):
    Path("input").write_bytes(data)
    assert (opt.main(["input"]), translate.main(["input", "--to-wire"])) == (1, 1)
    assert capfd.readouterr().err.count("error: ") >= 2


def test_expectations_take_offsets_patterns_and_notes():
    Path("input").write_text(
        "// expected-note @+2 {{previously defined}}\n"
        "// expected-error-re @+2 {{redefinition of {{.*}} '%a'}}\n"
        "%a = arith.constant 1 : i32\n"
        "%a = arith.constant 2 : i32\n"
        "// -----\n"
        "nonsense x\n"
        "// expected-error @above {{is unknown}}\n"
    )
    assert opt.main(["input", "--split-input-file", "--verify-diagnostics", "-o", "output"]) == 0


def test_several_files_make_a_module_whose_calls_resolve():
    callee = Program.wrapped([OUT], (1, 1, 1), [Node.store("out", 0, 7)])
    caller = Program.wrapped([OUT], (1, 1, 1), [Node.store("out", 0, Expr.call("seven", []))])
    Path("seven.vir").write_bytes(callee.to_wire())
    Path("main.txt").write_text(caller.to_text())
    assert translate.main(["--to-mlir", "main.txt", "seven.vir", "-o", "both.mlir"]) == 0
    assert Path("both.mlir").read_text() == to_mlir({"main": caller, "seven": callee})
    assert opt.main(["both.mlir", "--vyre-inline", "-o", "inlined.mlir"]) == 0
    assert from_mlir(Path("inlined.mlir").read_text(), "main").stats().call_count == 0
    assert translate.main(["--to-spirv", "both.mlir", "--program=main", "-o", "main.spv"]) == 0
    assert Path("main.spv").read_bytes().startswith(b"\x03\x02\x23\x07")
