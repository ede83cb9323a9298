"""Times work on a device. One submission costs more than most kernels, so they run in batches."""

import dataclasses
import math
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from vyre_mlir.runtime.device import Device
from vyre_mlir.runtime.launch.recording import Recording

# The host notices the end of a long batch on a GPU 30 to 40 µs later than that of a short one.
# That error is negligible in a batch of this length, as is submitting in a launch of half of it.
_BATCH_SECONDS = 0.02
_TOTAL_SECONDS = 0.2  # For all the samples, unless that would leave too few.
_LONGEST_BATCH, _SAMPLES, _FEWEST_SAMPLES = 400, 9, 3
# An idle GPU drops to a fifth of its clock, and takes most of a second under load to come back.
_WARM_UP_SECONDS = 1.0
_STAYS_WARM_SECONDS = 1.0

_last_timed: dict[Device, float] = {}  # By the clock of `time.monotonic`.


@dataclass(frozen=True)
class Benchmark:
    """The device time of one launch, in seconds: the median of the samples, and their range."""

    device: str
    seconds: float
    fastest: float
    slowest: float
    launches: int  # In each timed batch.
    bytes: int  # The sum of the buffers' sizes. One that is supplied and returned counts twice.
    remarks: tuple[str, ...] = ()
    versions: tuple[str, ...] = ()  # The entry name of each stage that ran, in order.

    @property
    def bandwidth(self) -> float:
        """Bytes a second, if each byte moves once."""
        return self.bytes / self.seconds

    def to_dict(self) -> dict[str, object]:
        return dataclasses.asdict(self) | {"bandwidth": self.bandwidth}

    def __str__(self) -> str:
        median, low, high = (f"{1e6 * t:,.1f}" for t in (self.seconds, self.fastest, self.slowest))
        rows = [
            ("device", self.device),
            ("time", f"{median} µs a launch ({low} to {high}, in batches of {self.launches})"),
            ("bandwidth", f"{self.bandwidth / 1e9:,.1f} GB/s over {self.bytes:,} bytes"),
            ("versions", ", ".join(self.versions) or "none"),
            *(("remark", remark) for remark in self.remarks),
        ]
        return "\n".join(f"{label:<10} {text}" for label, text in rows)


def _batch_length(once: float) -> int:
    """The launches in a long batch, if one takes `once` seconds."""
    fitting = int(_BATCH_SECONDS / once)
    return 1 if fitting < 2 else min(_LONGEST_BATCH, max(3, fitting))


def _sample_count(seconds: float) -> int:
    return min(_SAMPLES, max(_FEWEST_SAMPLES, int(_TOTAL_SECONDS / seconds)))


def measure(
    device: Device,
    record: Callable[[Recording], object],
    size: int,
    remarks: tuple[str, ...] = (),
) -> Benchmark:
    """Time what `record` adds to a recording, which moves `size` bytes.

    Each sample is the difference between a long batch and a short one, so the cost of submitting
    and waiting cancels out. A GPU is warmed first, unless other timing has just kept it busy.
    """

    def batch(launches: int) -> Recording:
        recording = Recording(device.pool)
        for _ in range(launches):
            record(recording)
        return recording

    single, idle = batch(1), time.monotonic() - _last_timed.get(device, -math.inf)
    single.time()  # The driver may compile the kernel on its first launch.
    once = single.time()
    if device.is_gpu and idle > _STAYS_WARM_SECONDS:
        load, warmed = batch(_batch_length(once)), once
        while warmed < _WARM_UP_SECONDS:
            warmed += load.time()
        once = min(once, single.time())
    many = _batch_length(once)
    if many == 1:
        samples = [single.time() for _ in range(_sample_count(once))]
    else:
        few = max(1, many // 8)
        short, long = batch(few), batch(many)
        pairs = [(short.time(), long.time()) for _ in range(_sample_count((few + many) * once))]
        # Noise can make the short batch the slower, and then the plain mean is the best we know.
        samples = [(b - a) / (many - few) if b > a else b / many for a, b in pairs]
    _last_timed[device] = time.monotonic()
    median = float(np.median(samples))
    ran = tuple(single.entries)
    return Benchmark(str(device), median, min(samples), max(samples), many, size, remarks, ran)
