"""A fault does not make a launch wait. The next call that waits raises it, exactly once."""

import concurrent.futures
import functools
import gc

import numpy as np
import pytest

import vyre_mlir as vy
from tests.runtime.kit import accumulate, compiled, start_python, trap, words
from vyre_mlir import lang as vl
from vyre_mlir.driver.loading import kernel_from_bytes
from vyre_mlir.runtime.launch import faults

Words = vl.Array[vl.u32]
deferring = pytest.mark.vulkan  # The CPU waits for every launch.
EARLIER = "^an earlier launch: .*test_faults.py:.*index {} is out of range for `{}`"


@vy.kernel
def pick(x: Words, y: Words, at: vl.u32):
    y[vl.global_id()] = x[at] + 1


@vy.kernel
def poke(z: Words, at: vl.u32):
    z[at] = 7


@functools.cache
def saved_pick():
    return pick.compile("vulkan").to_bytes()


def pair(device="vulkan"):
    return vy.Array(words(4), device), vy.Array(words(4), device)


def graph_of_pick(at):
    graph = vy.Graph()
    graph.launch(pick, *(graph.array(name, 4, np.uint32) for name in "xy"), at)
    return graph.compile("vulkan")


def check_raised_once(device, pattern, call=None):
    with pytest.raises(vy.KernelFault, match=pattern) as raised:
        (call or device.synchronize)()
    device.synchronize()
    x, y = pair(device)
    pick(x, y, 2)
    assert y.numpy().tolist() == [3] * 4
    return raised.value


@deferring
def test_no_kind_of_launch_on_device_arrays_waits(monkeypatch):
    (x, y), graph, kernel = pair(), graph_of_pick(9), kernel_from_bytes(saved_pick())
    pick(x, y, 0)
    x.device.synchronize()
    with monkeypatch.context() as patch:
        patch.setattr(x.device.pool.queue, "wait", None)
        for at in (9, 9, 10):
            pick(x, y, at)
            kernel.launch(pick.inputs(x, y, at))
            graph.run(x=x, y=y)
    check_raised_once(x.device, EARLIER.format(9, "x"))


@deferring
def test_the_probe_for_a_drivers_loop_limit_does_not_make_a_launch_wait(monkeypatch):
    @vy.kernel
    def count(y: Words, trips: vl.u32):
        for k in range(trips):
            y[vl.global_id()] ^= k

    y, _ = pair()
    described = y.device.to_dict()
    described["target"]["max_trips"] = 65535
    kernel = count.compile(y.device, target=described)
    assert kernel.target.max_trips == 65535
    with monkeypatch.context() as patch:
        patch.setattr(y.device.pool.queue, "wait", None)
        kernel.launch(count.inputs(y, 3))
    assert y.numpy().tolist() == [3, 2, 1, 0]


WAITS = {
    "numpy": lambda x: x.numpy(),
    "asarray": np.asarray,
    "run": lambda x: compiled(accumulate, "vulkan").run({"x": words(4), "y": words(4)}),
    "benchmark": lambda x: pick.benchmark(x, words(4), 0),
    "host input": lambda x: pick(words(4), x, 0),
    "host output": lambda x: pick(x, words(4), 0),
    "trap": lambda x: compiled(trap, "vulkan").launch({"x": x}),
    "graph": lambda x: graph_of_pick(0).run(x=words(4), y=x),
}


@deferring
@pytest.mark.parametrize("call", WAITS.values(), ids=WAITS)
def test_any_call_that_waits_raises_the_fault(call):
    other, _ = pair()
    pick(*pair(), 9)
    check_raised_once(other.device, EARLIER.format(9, "x"), lambda: call(other))


@deferring
def test_later_launches_neither_erase_a_fault_nor_pile_up():
    x, y = pair()
    pick(x, y, 9)
    for at in range(600):
        pick(x, y, at % 4)
    for count in range(1, 100):  # More sets of arrays than a kernel keeps recordings for.
        pick(x, vy.Array.zeros(count, np.uint32, x.device), 100 * (count % 2))
        x.device.pool.queue.wait()
        assert len(x.device.pool.queue.faults.watched) <= faults._SWEEP_FROM
    assert not check_raised_once(x.device, EARLIER.format(9, "x")).others


@deferring
def test_a_fault_outlives_its_kernel_graph_and_arrays():
    device = pair()[0].device
    kernel_from_bytes(saved_pick()).launch(pick.inputs(*pair(), 9))
    gc.collect()
    pick(*pair(), 0)
    check_raised_once(device, EARLIER.format(9, "x"))
    graph_of_pick(8).run(**dict(zip("xy", pair(), strict=True)))
    gc.collect()
    check_raised_once(device, EARLIER.format(8, "x"))


@deferring
def test_the_earliest_fault_comes_first_and_the_others_follow():
    x, y = pair()
    pick(*pair(), 0)
    poke(y, 5)
    pick(x, y, 6)
    own = functools.partial(compiled(trap, "vulkan").run, {"x": np.uint32([10])})
    later, last = check_raised_once(x.device, EARLIER.format(5, "z"), own).others
    assert "index 6" in later.cause and "too big" in last.cause and "earlier" not in last.place


def test_a_graph_reports_the_first_of_its_launches_that_faults(device):
    graph = vy.Graph()
    x, y = (graph.array(name, 4, np.uint32) for name in "xy")
    for kernel, *arguments in [(pick, x, y, 0), (poke, y, 5), (pick, x, y, 6)]:
        graph.launch(kernel, *arguments)
    given = {"x": words(4), "y": words(4)}
    with pytest.raises(vy.KernelFault, match="index 5") as raised:
        graph.compile(device, fuse=False).run(**given)
    assert "earlier" not in raised.value.place and not raised.value.others
    assert given["y"].tolist() == [0, 1, 2, 3]


def test_numpy_arrays_keep_their_contents_when_their_call_faults(device):
    y, z = words(4), words(4)
    with pytest.raises(vy.KernelFault, match="index 9") as raised:
        pick(words(4), y, 9, device=device)
    assert "earlier" not in raised.value.place
    with pytest.raises(vy.KernelFault, match="index 4"):
        pick(words(4), z, 0, threads=5, device=device)
    assert y.tolist() == z.tolist() == [0, 1, 2, 3]


def test_a_launch_can_be_asked_to_wait(device):
    with pytest.raises(vy.KernelFault, match=r"^[^ ]*test_faults.py:"):
        pick.compile(device).launch(pick.inputs(*pair(device), 9), wait=True)


def test_each_thread_gets_the_fault_of_its_own_call(device):
    def outcome(at):
        try:
            pick(words(4), words(4), at, device=device)
        except vy.KernelFault as error:
            return error.cause.split()[1]
        return None

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        outcomes = list(pool.map(outcome, [0, 9, 1, 8] * 20))
    assert outcomes == [None, "9", None, "8"] * 20


@deferring
def test_one_of_many_waiting_threads_raises_the_fault():
    x, y = pair()
    pick(x, y, 9)
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        futures = [pool.submit(x.device.synchronize) for _ in range(16)]
    assert [type(it.exception()) for it in futures if it.exception()] == [vy.KernelFault]


def test_ctrl_c_during_the_wait_does_not_lose_the_fault(device, monkeypatch):
    def interrupted(*_):
        raise KeyboardInterrupt

    kernel, x = compiled(trap, device), vy.Array(np.uint32([10]), device)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(x.device.pool.queue, "wait", interrupted)
        kernel.launch({"x": x})
    check_raised_once(x.device, "^an earlier launch: .*too big")


@deferring
def test_a_fault_that_no_call_raised_fails_the_process(tmp_path):
    (tmp_path / "pick.vyk").write_bytes(saved_pick())
    script = """
        from vyre_mlir.runtime.launch import queue
        queue._EXIT_SECONDS = 0  # As if the kernel ran for longer than exit usually waits.
        kernel = vy.load_kernel(sys.argv[1])
        arrays = {name: vy.Array(words(4), kernel.device) for name in "xy"}
        kernel.launch(arrays | {"scalars.u32": bytes.fromhex(sys.argv[2])})
        print("launched")
    """
    scalars = pick.inputs(words(4), words(4), 9)["scalars.u32"]
    process = start_python(script, tmp_path / "pick.vyk", scalars.hex())
    output, errors = process.communicate(timeout=240)
    assert (output, process.returncode) == ("launched\n", 1)
    assert errors.startswith("The process ended before") and errors.count("index 9") == 1


def test_thread_counts_are_read_again_at_each_launch(device, monkeypatch):
    kernel, x, y = pick.compile(device), *pair(device)
    counts = vy.Array(np.frombuffer(pick.inputs(x, y, 0)["scalars.u32"], np.uint32), device)
    y = vy.Array.zeros(600, np.uint32, device)
    for threads in (1, 300, 0, 600, 1):
        inputs = pick.inputs(x, y, 0, threads=threads)
        counts.assign(np.frombuffer(inputs["scalars.u32"], np.uint32))
        for given in (inputs, inputs | {"scalars.u32": counts}):
            y.assign(np.zeros(600, np.uint32))
            assert kernel.run(given)["y"].sum() == threads
            assert kernel.launch(given)["y"].numpy().sum() == threads
    monkeypatch.setattr(kernel.launcher.binder, "bind", None)
    kernel.launch(pick.inputs(x, y, 1, threads=300))
    assert y.numpy().sum() == 600


def test_a_cached_kernel_names_the_file_and_line_that_it_has_now(tmp_path):
    source = "@vy.kernel\ndef poke(z: Words):\n    z[9] = 7\n"
    for name, blanks in [("first.py", 0), ("first.py", 2), ("second.py", 2)]:
        path, text = tmp_path / name, "\n" * blanks + source
        path.write_text(text)
        names = {"vy": vy, "Words": Words}
        exec(compile(text, path, "exec"), names)
        with pytest.raises(vy.KernelFault, match=f"{name}:{blanks + 3}:"):
            names["poke"](words(4), device="cpu")
