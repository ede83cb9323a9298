"""What a device can do, as one immutable value that the compiler can use without the device."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Target:
    kind: Literal["vulkan", "cpu"]
    name: str = ""
    subgroup_size: int = 0  # 0 where it varies or is not known, or subgroup operations are lacking.
    max_threads: int = 1024
    max_groups: tuple[int, int, int] = (65535, 65535, 65535)
    max_shared_bytes: int = 32768
    max_binding_bytes: int = 1 << 27
    max_parameters: int = 32  # Push constants, in words.
    compute_units: int = 16  # Cores or multiprocessors: how many workgroups run truly at once.
    int64: bool = True
    float64: bool = False
    fused_fma: bool = True
    cpu: str = ""  # LLVM's name for the processor, and its features.
    cpu_features: str = ""
    vector_bytes: int = 16
