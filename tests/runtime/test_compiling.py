"""`compile_many`, and what happens when a compilation fails or is interrupted."""

import io
import os
import re
import signal
import sys
import time
from pathlib import Path

import pytest

import vyre_mlir as vy
from tests.runtime.kit import (
    accumulate,
    check_accumulates,
    compiled,
    fake_compiler,
    finish,
    program,
    square,
    start_python,
)
from vyre_mlir.support import progress
from vyre_mlir.support.processes import Processes
from vyre_mlir.support.workers import Worker, WorkerDied

INVALID = program([], vy.Node.store("undeclared", 0, 0))


@pytest.mark.long
def test_workers_give_each_program_its_own_kernel_or_error(cache_folder):
    programs = [*map(accumulate, range(8)), INVALID, "text"]
    *kernels, invalid, foreign = vy.compile_many(iter(programs), "cpu", jobs=2, return_errors=True)
    for times, kernel in enumerate(kernels):
        check_accumulates(kernel, times=times)
    assert isinstance(invalid, vy.ValidationError) and isinstance(foreign, vy.InputError)
    assert len(list(cache_folder.glob("kernels/*"))) == 8


def test_a_bug_in_a_pass_is_an_error_with_a_way_round(monkeypatch):
    monkeypatch.setenv("VYRE_ISOLATE", "0")  # A worker would not see the patch.
    monkeypatch.setattr("vyre_mlir.lowering.analysis.ranges.Facts.span", lambda *_: 1 // 0)
    [error] = vy.compile_many([accumulate()], "cpu", cache=False, return_errors=True)
    assert isinstance(error, vy.CompileError)
    assert re.search("ZeroDivisionError.*optimize=False", str(error))
    check_accumulates(vy.compile(accumulate(), "cpu", optimize=False))


def test_the_first_failure_is_raised_with_its_number():
    with pytest.raises(vy.ValidationError, match=r"^program 1: (?s:.*)undeclared"):
        vy.compile_many([accumulate(), INVALID], "cpu", jobs=1)
    assert vy.compile_many([], "cpu") == []


@pytest.mark.parametrize(
    "attempt",
    [
        lambda: vy.compile(accumulate().to_wire(), "cpu"),
        lambda: vy.compile(accumulate(), "cpu", registry={"id": square()}),
        lambda: vy.compile_many(accumulate(), "cpu"),
        lambda: vy.compile_many([], "cpu", jobs=0),
    ],
)
def test_an_argument_of_the_wrong_kind_is_refused(attempt):
    with pytest.raises(vy.InputError, match="Fix: "):
        attempt()


@pytest.mark.parametrize("is_terminal", [True, False])
def test_progress_is_shown_on_a_terminal_only(monkeypatch, is_terminal):
    programs, stream = [compiled(accumulate).program] * 3, io.StringIO()
    stream.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    vy.compile_many(programs, "cpu", jobs=1)
    assert bool(re.search(r"compiling: .* 0/3", stream.getvalue())) == is_terminal
    assert bool(stream.getvalue()) == is_terminal


def test_a_worker_that_dies_is_replaced():
    with Processes() as processes:
        worker = Worker(processes, remote=True)
        with pytest.raises(WorkerDied, match="3"):
            worker.call(os._exit, 3)
        assert worker.call(os.getpid) != os.getpid()
        worker.close()


@pytest.mark.parametrize(
    ("commands", "message"),
    [
        ("kill -SEGV $$", r"crashed \(Segmentation fault"),
        ("echo no such op >&2; exit 1", "refused the kernel:\n  no such op"),
        ("sleep 600", "took more than 1 s"),
    ],
)
def test_a_failure_of_iree_leaves_a_reproducer_and_repeats(
    commands, message, tmp_path, cache_folder, monkeypatch
):
    monkeypatch.setenv("VYRE_IREE_COMPILE", fake_compiler(tmp_path, commands))
    monkeypatch.setenv("VYRE_COMPILE_TIMEOUT", "1" if "sleep" in commands else "")
    messages = set()
    for _ in range(2):
        with pytest.raises(vy.CompileError, match=message) as raised:
            vy.compile(accumulate(), "cpu")
        messages.add(str(raised.value))
    [text], [reproducer] = messages, cache_folder.glob("*/*")
    assert f" {reproducer} " in raised.value.fix and text.endswith(f"{raised.value.fix}.")
    assert re.match(r"// iree-compile .*\n(?s:.*)hal\.executable", reproducer.read_text())


@pytest.mark.parametrize(
    ("variable", "error", "message"),
    [
        ("VYRE_IREE_COMPILE", vy.CompileError, "could not start"),
        ("VYRE_COMPILE_TIMEOUT", vy.InputError, "VYRE_COMPILE_TIMEOUT is './nonsense'"),
    ],
)
def test_a_bad_setting_is_a_clear_error(variable, error, message, monkeypatch):
    monkeypatch.setenv(variable, "./nonsense")
    with pytest.raises(error, match=message):
        vy.compile(accumulate(), "cpu", cache=False)


def wait_until(holds):
    deadline = time.monotonic() + 120
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_running(process_id):
    try:
        return Path(f"/proc/{process_id}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


@pytest.mark.long
@pytest.mark.skipif(sys.platform != "linux", reason="it looks for processes in /proc")
@pytest.mark.parametrize(
    "call", ["compile(square(), 'cpu')", "compile_many([square()] * 3, 'cpu')"]
)
def test_ctrl_c_leaves_no_process_and_no_file(call, tmp_path):
    ids, scratch = tmp_path / "ids", tmp_path / "scratch"
    scratch.mkdir()
    linking = f'touch "$TMPDIR/object"; sleep 600 & echo $$ $! >> "{ids}"; wait'
    script = f"""
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            vy.{call}
        except KeyboardInterrupt:
            print("interrupted")
    """
    places = dict.fromkeys(("TMPDIR", "VYRE_CACHE_DIR"), str(scratch))
    process = start_python(script, VYRE_IREE_COMPILE=fake_compiler(tmp_path, linking), **places)
    wait_until(lambda: process.poll() is not None or (ids.exists() and ids.read_text()))
    process.send_signal(signal.SIGINT)
    assert finish(process) == "interrupted\n"
    wait_until(lambda: not any(map(is_running, ids.read_text().split())))
    assert not list(scratch.iterdir())


@pytest.mark.skipif(os.name != "posix", reason="it sends a signal to one thread")
def test_ctrl_c_is_seen_when_the_system_gives_it_to_another_thread():
    script = """
        import signal, threading, time
        from vyre_mlir.support.workers import spread

        def work(_, worker):
            with worker.processes.start(["sleep", "60"], os.environ) as process:
                time.sleep(0.5)  # Until the main thread waits.
                signal.pthread_kill(threading.get_ident(), signal.SIGINT)
                print(process.wait())

        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            list(spread(work, [0], 1))
        except KeyboardInterrupt:
            print("interrupted")
    """
    assert finish(start_python(script)) == f"{-signal.SIGKILL}\ninterrupted\n"
