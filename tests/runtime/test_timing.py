"""What a benchmark spends, on a simulated GPU with a simulated clock."""

import types

import pytest

from vyre_mlir.runtime.launch import timing

SUBMITTING = 30e-6


class Gpu:
    is_gpu, pool, now = True, None, 0.0

    def cost_of_timing(self, launch):
        start = self.now
        result = timing.measure(self, lambda recording: recording.append(launch), 1)
        assert result.seconds == pytest.approx(launch, rel=0.005)
        return self.now - start


@pytest.fixture
def gpu(monkeypatch):
    gpu = Gpu()

    class Recording(list):
        entries = ()

        def time(self):
            gpu.now += sum(self) + SUBMITTING
            return sum(self) + SUBMITTING

    monkeypatch.setattr(timing, "Recording", lambda pool: Recording())
    monkeypatch.setattr(timing, "time", types.SimpleNamespace(monotonic=lambda: gpu.now))
    return gpu


@pytest.mark.parametrize("launch", [2e-6, 1e-4, 3e-3, 9e-3, 0.011, 0.05])
def test_a_gpu_is_warmed_only_after_a_pause(gpu, launch):
    assert 1 < gpu.cost_of_timing(launch) < 1.4
    assert gpu.cost_of_timing(launch) < 0.3
    gpu.now += 5
    assert gpu.cost_of_timing(launch) > 1
