"""A process ends in order, whatever is still alive, and other libraries' exit handlers run."""

import signal
import sys
import textwrap

import pytest

from tests.runtime.kit import accumulate, finish, saved, start_python
from tests.runtime.test_faults import pick, saved_pick, words

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the handler needs its C library")

VALIDATION = "/usr/share/vulkan/explicit_layer.d/VkLayer_khronos_validation.json"

# The handler is registered before the device opens, so it runs after those of the driver.
START = """
import atexit, ctypes, gc, signal, threading
libc = ctypes.CDLL(None)
libc.strdup.restype = ctypes.c_void_p
libc["__cxa_atexit"](libc.puts, ctypes.c_void_p(libc.strdup(b"from C")), None)
kernel = vy.load_kernel(sys.argv[1])
arrays = {name: vy.Array(words(1 << 18), kernel.device) for name in "xy"}
"""

ALL_ALIVE = """
    atexit.register(lambda: print(vy.Array(words(2 << 20), kernel.device).numpy()[-1]))
    graph = vy.Graph()
    graph.launch(kernel.program, {name: graph.array(name, 1 << 18, "u4") for name in "xy"})
    graph = graph.compile(kernel.device)
    graph.run(**arrays)
    view = np.from_dlpack(vy.Array(words(64), "cpu"))
    cycle = [kernel, arrays, graph, view, kernel.run(arrays)]
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(cycle[:]))  # As another library might leak them.
    cycle.append(cycle)
    def forever(action, *arguments):
        while True:
            action(*arguments)
    large = words(4 << 20)
    on_device = vy.Array(large, kernel.device)
    for work in ([kernel.launch, arrays], [on_device.assign, large], [on_device.numpy]):
        threading.Thread(target=forever, args=work, daemon=True).start()
    for _ in range(20):
        kernel.launch(arrays)
"""
ALL_ALIVE_OUTPUT = f"{(2 << 20) - 1}\nfrom C\n"


def start(script, kernel, *arguments, **environment):
    return start_python(START + textwrap.dedent(script), kernel, *arguments, **environment)


def outcome(process):
    try:
        return (*process.communicate(timeout=240), process.returncode)
    finally:
        process.kill()


def test_exit_is_silent_with_everything_alive_and_in_use(device, tmp_path):
    assert finish(start(ALL_ALIVE, saved(accumulate, device, tmp_path))) == ALL_ALIVE_OUTPUT


@pytest.mark.vulkan
def test_a_gpu_is_closed_before_its_drivers_exit_handler(mock_driver, tmp_path):
    process = start(ALL_ALIVE, saved(accumulate, "vulkan", tmp_path), **mock_driver.environment())
    assert finish(process) == ALL_ALIVE_OUTPUT


@pytest.mark.vulkan
@pytest.mark.tool(VALIDATION)
def test_the_validation_layer_finds_nothing_left_on_the_device(tmp_path):
    script = """
        ctypes.pythonapi.Py_IncRef(ctypes.py_object([kernel, arrays]))
        for _ in range(20):
            kernel.launch(arrays)
        gc.freeze()
        libc.puts(b"ending")
    """
    layer = {"VK_INSTANCE_LAYERS": "VK_LAYER_KHRONOS_validation"}
    output = finish(start(script, saved(accumulate, "vulkan", tmp_path), **layer))
    assert output.endswith("ending\nfrom C\n")


@pytest.mark.vulkan
def test_destructors_may_use_the_device_and_the_status_is_kept(tmp_path):
    script = """
        class Saver:
            def __del__(self):
                print(arrays["y"].numpy()[1])
        saver = Saver()
        kernel.launch(arrays)
        sys.exit(7)
    """
    process = start(script, saved(accumulate, "vulkan", tmp_path))
    assert outcome(process) == ("4\nfrom C\n", "", 7)


@pytest.mark.vulkan
def test_a_fault_that_nothing_raised_gives_status_1_and_the_handlers_still_run(tmp_path):
    (tmp_path / "pick.vyk").write_bytes(saved_pick())
    scalars = pick.inputs(words(4), words(4), 1 << 20)["scalars.u32"]
    script = 'kernel.launch(arrays | {"scalars.u32": bytes.fromhex(sys.argv[2])})'
    output, errors, status = outcome(start(script, tmp_path / "pick.vyk", scalars.hex()))
    assert (output, status) == ("from C\n", 1) and "is out of range" in errors


@pytest.mark.vulkan
def test_a_forked_child_frees_nothing_of_its_parents_device(tmp_path):
    script = """
        import weakref
        from vyre_mlir.runtime.backends.commands import Barrier
        class Native: ...
        handle = kernel.device.pool.backend.encode([Barrier()])
        handle.append(Native())
        native = weakref.ref(handle[-1])
        kernel.launch(arrays)
        if os.fork() == 0:
            del handle
            sys.exit(3 if native() else 4)
        print(os.waitstatus_to_exitcode(os.wait()[1]), arrays["y"].numpy()[1])
    """
    output = finish(start(script, saved(accumulate, "vulkan", tmp_path)))
    assert output == "from C\n3 4\nfrom C\n"


@pytest.mark.vulkan
def test_ctrl_c_ends_the_wait_for_a_kernel_that_never_ends(tmp_path):
    script = """
        def interrupted(ticket, seconds):
            signal.raise_signal(signal.SIGINT)
        kernel.device.pool.backend.sleep_until = interrupted
    """
    process = start(script, saved(accumulate, "vulkan", tmp_path))
    assert outcome(process)[1:] == ("", -signal.SIGINT)
