"""Times work on a device. One submission costs more than most kernels, so they run in batches."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from vyre_mlir.runtime.device import Device
from vyre_mlir.runtime.launch.recording import Recording

_BATCH_SECONDS, _LONG_LAUNCH_SECONDS, _TOTAL_SECONDS = 0.01, 0.05, 1.0
# The host notices the end of a long batch on a GPU 30 to 40 µs later than that of a short one.
# Longer batches make that error negligible.
_GPU_BATCH_SECONDS = 0.1
# An idle GPU drops to a fifth of its clock, and takes most of a second under load to come back.
_WARM_UP_SECONDS = 1.0
_LONGEST_BATCH, _SAMPLES, _FEWEST_SAMPLES = 400, 9, 3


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


def measure(
    device: Device,
    record: Callable[[Recording], object],
    size: int,
    remarks: tuple[str, ...] = (),
) -> Benchmark:
    """Time what `record` adds to a recording, which moves `size` bytes.

    Each sample is the difference between a long batch and a short one, so the cost of submitting
    and waiting cancels out.
    """

    def batch(launches: int) -> Recording:
        recording = Recording(device.pool)
        for _ in range(launches):
            record(recording)
        return recording

    single = batch(1)
    single.time()  # The driver may compile the kernel on its first launch.
    once = single.time()
    if once > _LONG_LAUNCH_SECONDS:  # The cost of a submission is then negligible.
        many, count = 1, min(_SAMPLES, max(_FEWEST_SAMPLES, int(_TOTAL_SECONDS / once)))
        samples = [single.time() for _ in range(count)]
    else:
        seconds = _GPU_BATCH_SECONDS if device.is_gpu else _BATCH_SECONDS
        many = min(_LONGEST_BATCH, max(3, int(seconds / once)))
        few = max(1, many // 8)
        short, long = batch(few), batch(many)
        warmed = 0.0
        while device.is_gpu and warmed < _WARM_UP_SECONDS:
            warmed += long.time()
        pairs = [(short.time(), long.time()) for _ in range(_SAMPLES)]
        # Noise can make the short batch the slower, and then the plain mean is the best we know.
        samples = [(b - a) / (many - few) if b > a else b / many for a, b in pairs]
    median = float(np.median(samples))
    ran = tuple(single.entries)
    return Benchmark(str(device), median, min(samples), max(samples), many, size, remarks, ran)
