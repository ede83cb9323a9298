"""Runs one workgroup of a shader with Vulkan's own calls, on a device that it opens and closes.

IREE's devices last as long as the process, so listing the devices through it would open them all.
"""

import contextlib
import ctypes
import struct
from typing import Any

_COMPUTE_QUEUE, _COMPUTE_STAGE, _STORAGE_USAGE, _STORAGE_DESCRIPTOR = 2, 0x20, 0x20, 7
_VISIBLE_AND_COHERENT = 6  # Every device has memory of this kind.
_SHADER_WRITE, _HOST_READ, _IN_COMPUTE, _IN_HOST = 0x40, 0x2000, 0x800, 0x4000
_COMPUTE_BIND_POINT = 1
_FAMILY, _MOST_FAMILIES = struct.Struct("I20x"), 32


class VulkanError(Exception):
    """A call of Vulkan's failed."""


class LogicalDevice:
    """An open device. `cleanup` destroys what is made on it, and then the device."""

    def __init__(self, loader: Any, physical: ctypes.c_void_p, cleanup: contextlib.ExitStack):
        self._loader, self._physical, self._cleanup = loader, physical, cleanup
        self._kept: list[object] = []
        count = ctypes.c_uint32(_MOST_FAMILIES)
        families = ctypes.create_string_buffer(_MOST_FAMILIES * _FAMILY.size)
        loader.vkGetPhysicalDeviceQueueFamilyProperties(physical, ctypes.byref(count), families)
        computes = [bool(flags & _COMPUTE_QUEUE) for (flags,) in _FAMILY.iter_unpack(families)]
        self._family = computes.index(True)
        queue = self._info(2, "IIIP", 0, self._family, 1, self._pointer("f", 1))
        request = self._info(3, "IIPIPIPP", 0, 1, queue, *[0] * 5)
        self._device = self._result("vkCreateDevice", physical.value or 0, request, 0)
        cleanup.callback(self._call, "vkDestroyDevice", self._device, 0)

    def _pointer(self, layout: str, *fields: float | bytes) -> int:
        """The address of a C structure, which lasts as long as this object."""
        self._kept.append(data := ctypes.create_string_buffer(struct.pack(layout + "0P", *fields)))
        return ctypes.addressof(data)

    def _info(self, kind: int, layout: str, *fields: int) -> int:
        """A structure that starts with its sType, and has no extensions."""
        return self._pointer("IP" + layout, kind, 0, *fields)

    def _call(self, name: str, *arguments: int) -> int:
        """Every argument that is used here is an integer, a handle or a pointer."""
        status: int = getattr(self._loader, name)(*map(ctypes.c_uint64, arguments))
        return status

    def _checked(self, name: str, *arguments: int) -> None:
        if status := self._call(name, *arguments):
            raise VulkanError(f"{name} gave the error {status}")

    def _result(self, name: str, *arguments: int) -> int:
        """The handle or the pointer that a call writes to its last argument."""
        result = ctypes.c_uint64()
        self._checked(name, *arguments, ctypes.addressof(result))
        return result.value

    def _create(self, kind: str, info: int) -> int:
        made = self._result(f"vkCreate{kind}", self._device, info, 0)
        self._cleanup.callback(self._call, f"vkDestroy{kind}", self._device, made, 0)
        return made

    def buffer(self, size: int) -> tuple[int, int]:
        """A storage buffer, and the address at which the host sees it."""
        buffer = self._create("Buffer", self._info(12, "IQIIIP", 0, size, _STORAGE_USAGE, 0, 0, 0))
        needs, offered = (ctypes.c_uint64 * 3)(), (ctypes.c_uint32 * 256)()
        self._call("vkGetBufferMemoryRequirements", self._device, buffer, ctypes.addressof(needs))
        self._loader.vkGetPhysicalDeviceMemoryProperties(self._physical, offered)
        fits = [
            bool(needs[2] >> number & 1) and flags & _VISIBLE_AND_COHERENT == _VISIBLE_AND_COHERENT
            for number, flags in enumerate(offered[1 : 1 + 2 * offered[0] : 2])
        ]
        request = self._info(5, "QI", needs[0], fits.index(True))
        memory = self._result("vkAllocateMemory", self._device, request, 0)
        self._cleanup.callback(self._call, "vkFreeMemory", self._device, memory, 0)
        self._checked("vkBindBufferMemory", self._device, buffer, memory, 0)
        return buffer, self._result("vkMapMemory", self._device, memory, 0, size, 0)

    def descriptors(self, buffer: int, size: int) -> tuple[int, int]:
        """The layout of a pipeline that takes one buffer, and the set that binds this one."""
        binding = self._pointer("IIIIP", 0, _STORAGE_DESCRIPTOR, 1, _COMPUTE_STAGE, 0)
        layout = self._create("DescriptorSetLayout", self._info(32, "IIP", 0, 1, binding))
        layouts, sizes = self._pointer("Q", layout), self._pointer("II", _STORAGE_DESCRIPTOR, 1)
        pool = self._create("DescriptorPool", self._info(33, "IIIP", 0, 1, 1, sizes))
        request = self._info(34, "QIP", pool, 1, layouts)
        bound = self._result("vkAllocateDescriptorSets", self._device, request)
        whole = self._pointer("QQQ", buffer, 0, size)
        write = self._info(35, "QIIIIPPP", bound, 0, 0, 1, _STORAGE_DESCRIPTOR, 0, whole, 0)
        self._call("vkUpdateDescriptorSets", self._device, 1, write, 0, 0)
        return self._create("PipelineLayout", self._info(30, "IIPIP", 0, 1, layouts, 0, 0)), bound

    def pipeline(self, binary: bytes, layout: int) -> int:
        code = self._pointer(f"{len(binary)}s", binary)
        module = self._create("ShaderModule", self._info(16, "INP", 0, len(binary), code))
        stage = (18, 0, 0, _COMPUTE_STAGE, module, self._pointer("5s", b"main"), 0)
        request = self._info(29, "I0PIPIIQPPQQi", 0, *stage, layout, 0, 0)
        made = self._result("vkCreateComputePipelines", self._device, 0, 1, request, 0)
        self._cleanup.callback(self._call, "vkDestroyPipeline", self._device, made, 0)
        return made

    def run(self, pipeline: int, layout: int, bound: int) -> None:
        pool = self._create("CommandPool", self._info(39, "II", 0, self._family))
        request = self._info(40, "QII", pool, 0, 1)
        commands = self._result("vkAllocateCommandBuffers", self._device, request)
        self._checked("vkBeginCommandBuffer", commands, self._info(42, "IP", 0, 0))
        sets, to_host = self._pointer("Q", bound), self._info(46, "II", _SHADER_WRITE, _HOST_READ)
        for name, *arguments in (
            ("BindPipeline", _COMPUTE_BIND_POINT, pipeline),
            ("BindDescriptorSets", _COMPUTE_BIND_POINT, layout, 0, 1, sets, 0, 0),
            ("Dispatch", 1, 1, 1),
            ("PipelineBarrier", _IN_COMPUTE, _IN_HOST, 0, 1, to_host, 0, 0, 0, 0),
        ):
            self._call(f"vkCmd{name}", commands, *map(int, arguments))
        self._checked("vkEndCommandBuffer", commands)
        queue = ctypes.c_uint64()
        self._call("vkGetDeviceQueue", self._device, self._family, 0, ctypes.addressof(queue))
        work = self._info(4, "IPPIPIP", 0, 0, 0, 1, self._pointer("P", commands), 0, 0)
        self._checked("vkQueueSubmit", queue.value, 1, work, 0)
        self._checked("vkQueueWaitIdle", queue.value)


def dispatch(loader: Any, physical: ctypes.c_void_p, binary: bytes, data: bytes) -> bytes:
    """What the shader leaves in a buffer that starts as `data`. Raises VulkanError."""
    with contextlib.ExitStack() as cleanup:
        device = LogicalDevice(loader, physical, cleanup)
        buffer, mapped = device.buffer(len(data))
        ctypes.memmove(mapped, data, len(data))
        layout, bound = device.descriptors(buffer, len(data))
        device.run(device.pipeline(binary, layout), layout, bound)
        return ctypes.string_at(mapped, len(data))
