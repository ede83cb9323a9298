"""Whatever is dropped or kept, nothing crashes and nothing piles up.

VYRE_LIFETIME_ROUNDS sets the number of rounds of compile, run and drop.
"""

import gc
import os
import sys

import numpy as np
import pytest

import vyre_mlir as vy
from tests.runtime.kit import accumulate, compiled, run_python, square, words
from vyre_mlir.driver.loading import kernel_from_bytes
from vyre_mlir.runtime.launch import transfer

ROUNDS = int(os.environ.get("VYRE_LIFETIME_ROUNDS", "60"))


def test_results_outlive_all_that_made_them(device):
    kernel, x = kernel_from_bytes(compiled(square, device).to_bytes()), vy.Array(words(8), device)
    on_host, on_device = kernel.run({"x": x})["out"][2:], kernel.launch({"x": x})["out"]
    del kernel, x
    gc.collect()
    for _ in range(10):
        compiled(square, device).run({"x": np.full(8, 99, np.uint32)})
    assert np.array_equal(on_host, words(8)[2:] ** 2) and np.array_equal(on_device, words(8) ** 2)


def test_shared_memory_outlives_both_its_owners():
    view, array = np.from_dlpack(vy.Array(words(64), "cpu")), vy.Array.from_dlpack(words(64))
    gc.collect()
    others = [(vy.Array.zeros(64, "u4", "cpu"), np.zeros(64, "u4")) for _ in range(10)]
    assert others and np.array_equal(view, words(64)) and np.array_equal(array, words(64))


def test_ctrl_c_during_a_launch_leaves_the_device_usable(device, monkeypatch):
    kernel, y = compiled(accumulate, device), vy.Array(words(8), device)
    backend = kernel.device.pool.backend

    def interrupted(*arguments, submit=backend.submit):
        submit(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(backend, "submit", interrupted)
        kernel.launch({"x": words(8), "y": y})
    assert np.array_equal(kernel.launch({"x": words(8), "y": y})["y"], 7 * words(8))


def test_uploads_do_not_pile_up_ahead_of_the_device(device, monkeypatch):
    monkeypatch.setattr(transfer, "PIECE", 80_000)
    array = vy.Array(words(20_000), device)
    array.device.synchronize()
    for _ in range(50):
        array.assign(words(20_000))
        assert len(array.device.pool.queue._in_flight) <= 2


@pytest.mark.long
@pytest.mark.skipif(sys.platform != "linux", reason="it counts what /proc lists")
def test_rounds_of_compile_run_and_drop_leave_memory_and_descriptors_flat(device):
    script = """
        import gc
        def usage():
            gc.collect()
            with open("/proc/self/statm") as file:
                resident = int(file.read().split()[1]) * os.sysconf("SC_PAGESIZE")
            counts = [len(os.listdir(f"/proc/self/{it}")) for it in ("fd", "task")]
            return np.array([resident, *counts])
        def rounds(count):
            for n in range(count):
                kernel = vy.compile(accumulate(), sys.argv[1], cache=n % 30 > 0)
                check_accumulates(kernel, 100_000 + n)
            return usage()
        warm = rounds(20)
        print(*rounds(int(sys.argv[2])) - warm)
    """
    memory, descriptors, threads = map(int, run_python(script, device, ROUNDS).split())
    print(f"{ROUNDS} rounds added {memory:,} bytes")
    assert memory < 8 << 20 and descriptors == threads == 0


def test_memory_is_sound_after_the_collector_took_its_array(device):
    for _ in range(3):
        cycle = [vy.Array(words(1 << 19), device)]
        assert np.array_equal(cycle[0], words(1 << 19))
        cycle.append(cycle)
        del cycle
        gc.collect()
