"""This machine's processor as a device."""

from vyre_mlir.artifact.processors import host_target
from vyre_mlir.runtime.backends.interface import Adapter, Backend


def _open(adapter: Adapter) -> Backend:
    from vyre_mlir.runtime.backends.iree import CpuBackend  # A cache hit loads no IREE.

    return CpuBackend(adapter)


def adapters() -> list[Adapter]:
    return [Adapter("cpu", host_target(), _open, uses_host_memory=True, survives_fork=True)]
