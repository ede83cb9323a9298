"""What the user's process keeps when MLIR runs in a worker, and how long a worker lives."""

import gc
import os
import signal
import subprocess
import sys
import threading

import pytest

import vyre_mlir as vy
from tests.convert.kit import GID, program, store
from tests.runtime.kit import accumulate, finish, run_python, start_python, words
from tests.runtime.test_compiling import is_running, wait_until
from vyre_mlir.dialect import import_program, ir, new_context, run_pipeline
from vyre_mlir.ir import DataType, Expr, ExprExtension, Node, NodeExtension, extensions
from vyre_mlir.lowering import build, named_pipelines  # noqa: F401
from vyre_mlir.support.isolation import isolated

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it looks for processes in /proc")


def test_one_worker_serves_a_series_and_a_hit_starts_none():
    script = """
        from vyre_mlir.support.isolation import isolated
        first = isolated(os.getpid)
        for times in (1, 2):
            vy.compile(accumulate(times), "cpu")
        print(isolated(os.getpid) == first != os.getpid(), "torch_mlir" in sys.modules)
    """
    assert run_python(script) == "True False\n"
    script = """
        sys.addaudithook(lambda event, _: event == "subprocess.Popen" and print("started"))
        vy.compile(accumulate(1), "cpu")
        print("torch_mlir" in sys.modules)
    """
    assert run_python(script) == "False\n"


@on_linux
def test_a_worker_that_was_killed_while_idle_is_replaced():
    os.kill(first := isolated(os.getpid), signal.SIGKILL)
    wait_until(lambda: not is_running(first))
    assert isolated(os.getpid) != first


def test_a_worker_follows_the_callers_folder_and_prints_to_its_stream(
    tmp_path, monkeypatch, capsys
):
    isolated(os.getpid)
    monkeypatch.chdir(tmp_path)
    isolated(print, isolated(os.getcwd))
    assert capsys.readouterr().out == f"{tmp_path}\n"


def test_a_local_extension_is_lowered_here_with_state_that_cannot_be_pickled(monkeypatch):
    lock, calls = threading.Lock(), []

    class Scale(NodeExtension):
        def extension_kind(self):
            return "test.Scale"

        def lower(self, ids, buffers):
            with lock:
                calls.append(os.getpid())
            assert vy.from_mlir(vy.to_mlir(accumulate())) == accumulate()  # It may use a worker.
            out, index = buffers["out"], ids.invocation(0)
            is_odd = build.equal(build.and_(index, 1), 1)
            build.branch(is_odd, lambda: out.store(index, build.add(out.load(index), out.length())))

    monkeypatch.setitem(extensions.NODE_DECODERS, "test.Scale", lambda _: Scale())
    subject = program(Node.opaque(Scale()), change={"out": DataType.U32})
    out = vy.compile(subject, "cpu").run({"out": words(64)})["out"]
    assert out[:4].tolist() == [0, 65, 2, 67] and calls == [os.getpid()]


class Constant(ExprExtension):
    def __init__(self, give):
        self.lower = lambda ids: give()

    def extension_kind(self):
        return "test.Constant"

    def result_type(self):
        return DataType.U32


def test_an_extension_may_change_between_compilations_or_fail(monkeypatch):
    def compiled(give):
        monkeypatch.setitem(extensions.EXPR_DECODERS, "test.Constant", lambda _: Constant(give))
        return vy.compile(subject, "cpu").run({"out": words(64)})["out"][0]

    subject = program(store("out", GID, Expr.opaque(Constant(int))), change={"out": DataType.U32})
    with pytest.raises(vy.ValidationError, match="no extension is registered"):
        vy.compile(subject, "cpu")
    assert (compiled(lambda: 7), compiled(lambda: build.constant(8))) == (7, 8)
    with pytest.raises(vy.CompileError, match=r"failed to lower itself: ZeroDivisionError\("):
        compiled(lambda: 1 // 0)


@pytest.mark.parametrize("whole", [lambda module: module, lambda module: module.operation])
def test_a_handle_to_an_op_that_a_pass_removed_still_shows_it(whole):
    with new_context(), ir.Location.unknown():
        import_program(accumulate(), module := ir.Module.create())
        handle = module.body.operations[0]
        before = handle.get_asm(use_local_scope=True, assume_verified=True)
        run_pipeline(whole(module), "vyre-kernel-pipeline")
        gc.collect()
        assert "vyre.program" not in str(module)
        assert handle.get_asm(use_local_scope=True, assume_verified=True) == before


def test_a_pipeline_on_an_inner_op_changes_only_that_op():
    function = "func.func @{}() {{ %0 = arith.constant {} : i32 return }}"
    with new_context():
        module = ir.Module.parse(function.format("f", 1) + function.format("g", 2))
        run_pipeline(second := module.body.operations[1], "cse")
        assert "constant 1" in str(module) and "constant 2" not in str(module)
        assert second == module.body.operations[1] and module.operation.verify()


STUCK = """
    import signal
    from tests.isolation import bugs
    from vyre_mlir.support.isolation import isolated

    signal.signal(signal.SIGINT, signal.default_int_handler)
    print(isolated(os.getpid))
    isolated(bugs.plant, "endless_loop")
    try:
        vy.compile(accumulate(), "cpu")
    except KeyboardInterrupt:
        check_accumulates(vy.compile(accumulate(), "cpu"))
        print("went on")
"""


@pytest.mark.long
@on_linux
@pytest.mark.parametrize("number", ["SIGINT", "SIGKILL"])
def test_a_stuck_worker_ends_when_its_caller_is_interrupted_or_killed(number):
    process = start_python(STUCK)
    worker = int(process.stdout.readline())
    assert process.stdout.readline() == "looping\n"
    process.send_signal(signal.Signals[number])
    wait_until(lambda: not is_running(worker))
    assert process.communicate()[0] == ("went on\n" if number == "SIGINT" else "")


@pytest.mark.long
@on_linux
def test_a_fork_has_its_own_worker_and_leaves_its_parents_alone():
    script = """
        from vyre_mlir.support.isolation import isolated
        first = isolated(os.getpid)
        if (child := os.fork()) == 0:
            sys.exit(isolated(os.getpid) == first)
        print(os.waitpid(child, 0)[1], isolated(os.getpid) == first, first)
    """
    status, is_same, worker = finish(start_python(script)).split()
    assert (status, is_same) == ("0", "True") and not is_running(worker)


@pytest.mark.long
def test_a_plugin_prints_to_the_output_and_exits_as_a_script_does(tmp_path):
    (plugin := tmp_path / "plugin.py").write_text(
        f"import atexit, pathlib\nprint('loaded')\n"
        f"atexit.register(pathlib.Path({str(tmp_path / 'log')!r}).write_text, 'saved')"
    )
    command = ["vyre-opt", "--load-pass-plugin", plugin, "/dev/stdin"]
    done = subprocess.run(command, input="", capture_output=True, text=True, check=True)
    assert done.stdout.startswith("loaded\nmodule") and (tmp_path / "log").read_text() == "saved"
