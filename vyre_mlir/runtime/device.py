"""The devices of this machine, and how a name such as "auto" or "vulkan:1" picks one."""

import dataclasses
import functools
import os
import threading
from typing import TYPE_CHECKING

from vyre_mlir.artifact.processors import host_target
from vyre_mlir.artifact.target import Target
from vyre_mlir.errors import DeviceError, InputError

if TYPE_CHECKING:
    from vyre_mlir.runtime.backends.vulkan import Adapter
    from vyre_mlir.runtime.memory import Pool

_lock = threading.RLock()
_opened: list["Device"] = []


class Device:
    """A place to run kernels. It starts on first use and lasts as long as the process."""

    def __init__(self, name: str, target: Target, adapter: "Adapter | None" = None) -> None:
        self.name, self.target, self._adapter = name, target, adapter
        self.is_gpu = adapter is not None and not adapter.is_software
        self._pool: Pool | None = None
        self._lost_in_fork = False

    @property
    def pool(self) -> "Pool":
        """The device's memory, and through that its queue."""
        return self._pool or self._open()

    def synchronize(self) -> None:
        """Wait for every launch so far."""
        if self._pool:
            self._pool.queue.wait()

    def to_dict(self) -> dict[str, object]:
        """A description that `compile` accepts as its `target`, here or on another machine."""
        driver = self._adapter.driver if self._adapter else ""
        target = dataclasses.asdict(self.target)
        return {"device": self.name, "gpu": self.is_gpu, "driver": driver, "target": target}

    def __reduce__(self) -> tuple[object, ...]:
        """A copy is the same device, and another process finds its own by name."""
        return find_device, (self.name,)

    def __str__(self) -> str:
        return f"{self.name} ({self.target.name})"

    def __repr__(self) -> str:
        return f"<Device {self}>"

    def _open(self) -> "Pool":
        from vyre_mlir.runtime.backends.queue import Queue
        from vyre_mlir.runtime.memory import Pool

        if self._lost_in_fork:
            raise DeviceError(
                f"{self} was in use before this process was forked, and a Vulkan driver does not "
                "survive that",
                fix='start processes with the "spawn" method, or use "cpu"',
            )
        with _lock:
            if self._pool is None:
                uuid = self._adapter.uuid if self._adapter else None
                self._pool = Pool(Queue(str(self), uuid, is_gpu=self.is_gpu), self.target)
                _opened.append(self)
            return self._pool

    def _forget(self) -> None:
        from vyre_mlir.runtime.backends.shutdown import keep_forever

        assert self._pool
        keep_forever(self._pool)
        self._pool.queue.abandon()
        self._pool, self._lost_in_fork = None, self._adapter is not None


def _after_fork() -> None:
    global _lock
    _lock = threading.RLock()
    while _opened:
        _opened.pop()._forget()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)

DeviceLike = str | Device


@functools.cache
def _cpu() -> Device:
    return Device("cpu", host_target())


@functools.cache
def _vulkan() -> tuple[Device, ...] | str:
    """The Vulkan devices, or why there are none."""
    from vyre_mlir.runtime.backends.vulkan import adapters

    try:
        return tuple(Device(f"vulkan:{n}", it.target, it) for n, it in enumerate(adapters()))
    except DeviceError as error:
        return str(error)


def _of_kind(kind: str) -> tuple[Device, ...]:
    with _lock:
        found = (_cpu(),) if kind == "cpu" else _vulkan()
    if isinstance(found, str):
        raise DeviceError(found)
    return found


def devices() -> list[Device]:
    """Every usable device, best first: GPUs, the CPU, and then Vulkan in software."""
    try:
        vulkan = _of_kind("vulkan")
    except DeviceError:
        vulkan = ()
    gpus = [device for device in vulkan if device.is_gpu]
    return [*gpus, *_of_kind("cpu"), *(device for device in vulkan if not device.is_gpu)]


def find_device(name: DeviceLike) -> Device:
    """The name "auto" gives a GPU if there is one, and otherwise the CPU. No other falls back."""
    if isinstance(name, Device):
        return name
    if name == "auto":
        return devices()[0]
    if name in ("cpu", "vulkan"):
        return _of_kind(name)[0]
    if not isinstance(name, str) or not name.startswith("vulkan:"):
        raise InputError(
            f"there is no device {name!r}", fix='use "auto", "cpu", "vulkan" or "vulkan:N"'
        )
    known = _of_kind("vulkan")
    for device in known:
        if device.name == name:
            return device
    raise DeviceError(f"there is no device {name!r}", fix=f"use {' or '.join(map(str, known))}")


def find_device_for(target: Target, name: DeviceLike) -> Device:
    """A device that can run code compiled for `target`; with "auto", the best such."""
    candidates = _of_kind(target.kind) if name == "auto" else (find_device(name),)
    for device in candidates:
        if device.target.lack(target) is None:
            return device
    raise DeviceError(
        f"a kernel compiled for {target.name or target.kind} cannot run on {candidates[0]}: "
        f"{candidates[0].target.lack(target)}",
        fix="compile it for this device",
    )
