"""Lists the Vulkan devices. It asks the loader itself, since IREE does not report their limits."""

import ctypes
import functools
import re
import struct
import sys
from typing import Any

from vyre_mlir.artifact.plan import ALIGNMENT, UNBOUNDED
from vyre_mlir.artifact.processors import core_count, lacks_fma
from vyre_mlir.artifact.target import Target
from vyre_mlir.errors import DeviceError
from vyre_mlir.runtime.backends.interface import Adapter, Backend

_BETTER_LAVAPIPE = (
    "install lavapipe 26.2 or later (`micromamba install -c conda-forge mesa-lavapipe`) and "
    "point VK_DRIVER_FILES at its lvp_icd file, on a processor with FMA instructions"
)
_HOW_TO_GET_A_DRIVER = (
    "install the Vulkan loader (libvulkan1 on Debian) and your GPU's driver; without a GPU, "
    f'use the device "cpu", or {_BETTER_LAVAPIPE}'
)

_LOADER = {"win32": "vulkan-1.dll", "darwin": "libvulkan.1.dylib"}.get(
    sys.platform, "libvulkan.so.1"
)
_VERSION_1_3 = 1 << 22 | 3 << 12
_DEVICE_TYPES = (2, 1, 3, 0, 4)  # Discrete, integrated, virtual, other, software: best first.
_INTEGRATED = 1
_NVIDIA, _LAVAPIPE = 4, 13  # Values of VkDriverId.
# The oldest Mesa that is known to be sound. 22.3 is not, and the releases in between are untried.
_SOUND_LAVAPIPE = (26, 2)
_SUBGROUP_OPERATIONS = 0x1F  # Basic, vote, arithmetic, ballot and shuffle.
_COMPUTE_STAGE = 0x20

# The structures that we read, by their sType: the offset and format of each field that we use.
_CORE = 1000059001
_LIMITS = 312
_PROPERTIES: dict[int, dict[str, tuple[int, str]]] = {
    _CORE: {
        "version": (16, "I"),
        "vendor": (24, "I"),
        "type": (32, "I"),
        "name": (36, "256s"),
        "binding_bytes": (_LIMITS + 28, "I"),
        "bindings": (_LIMITS + 76, "I"),
        "shared_bytes": (_LIMITS + 216, "I"),
        "groups": (_LIMITS + 220, "3I"),
        "threads": (_LIMITS + 232, "2I"),  # In all, and along x.
    },
    50: {"uuid": (16, "16s"), "subgroups": (68, "2I"), "allocation_bytes": (104, "Q")},
    52: {
        "driver": (16, "I"),
        "driver_name": (20, "256s"),
        "driver_version": (276, "256s"),
        "special_floats": (548, "I"),
    },
    54: {"subgroup_sizes": (16, "2I")},
}
# NVIDIA and AMD each have a structure of their own that counts compute units.
_VENDOR_PROPERTIES = {
    0x10DE: {1000154001: {"units": (16, "I")}},
    0x1002: {1000227000: {"units": (20, "I")}},
}
_MOST_ENTRIES, _EXTENSION_BYTES = 512, 260
# VkCooperativeMatrixPropertiesKHR: its sType and layout, and the values that we look for.
_MATRIX_PROPERTIES, _MATRIX_ROW = 1000506001, struct.Struct("IP9I4x")
_HALF_TYPES, _F32, _SUBGROUP_SCOPE = {"f16": 0, "bf16": 1000141000}, 1, 3
_FLOAT64, _INT64, _FEATURE_COUNT = 39, 40, 55
# The loader hides drivers such as MoltenVK unless an instance has this extension and this flag.
_PORTABILITY_EXTENSION, _PORTABILITY_FLAG = b"VK_KHR_portability_enumeration\0", 1


def _open(adapter: Adapter, **traits: Any) -> Backend:
    from vyre_mlir.runtime.backends.iree import VulkanBackend  # A cache hit loads no IREE.

    return VulkanBackend(adapter, **traits)


def _query(
    loader: Any, device: ctypes.c_void_p, structures: dict[int, dict[str, tuple[int, str]]]
) -> dict[str, Any]:
    chain = {kind: ctypes.create_string_buffer(2048) for kind in structures}
    following = 0
    for kind in reversed(chain):
        struct.pack_into("IP", chain[kind], 0, kind, following)
        following = ctypes.addressof(chain[kind])
    loader.vkGetPhysicalDeviceProperties2(device, chain[_CORE])
    found = {}
    for kind, fields in structures.items():
        for name, (offset, layout) in fields.items():
            values = struct.unpack_from(layout, chain[kind], offset)
            found[name] = values if len(values) > 1 else values[0]
    return found


def _text(field: bytes) -> str:
    return field.partition(b"\0")[0].decode(errors="replace")


def _subgroup_size(facts: dict[str, Any]) -> int:
    """The number of lanes, or 0 if it varies or the subgroup operations cannot be relied on."""
    (stages, operations), (least, most) = facts["subgroups"], facts["subgroup_sizes"]
    complete = stages & _COMPUTE_STAGE and operations & _SUBGROUP_OPERATIONS == _SUBGROUP_OPERATIONS
    # Lavapipe can be told to claim wider subgroups than it reduces correctly.
    honest = facts["driver"] != _LAVAPIPE or most <= 16
    return most if complete and honest and least == most else 0


def _matrix_shapes(
    loader: Any, instance: ctypes.c_void_p, device: ctypes.c_void_p
) -> set[tuple[int, ...]]:
    """The sides and the four types of each product that a subgroup can compute on matrix units."""
    count = ctypes.c_uint32(_MOST_ENTRIES)
    names = ctypes.create_string_buffer(_MOST_ENTRIES * _EXTENSION_BYTES)
    loader.vkEnumerateDeviceExtensionProperties(device, None, ctypes.byref(count), names)
    if b"VK_KHR_cooperative_matrix\0" not in names.raw:
        return set()
    loader.vkGetInstanceProcAddr.restype = ctypes.c_void_p
    address = loader.vkGetInstanceProcAddr(
        instance, b"vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR"
    )
    count = ctypes.c_uint32(_MOST_ENTRIES)
    rows = ctypes.create_string_buffer(
        _MATRIX_ROW.pack(_MATRIX_PROPERTIES, *[0] * 10) * _MOST_ENTRIES
    )
    ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * 3)(address)(
        device, ctypes.byref(count), rows
    )
    found = _MATRIX_ROW.iter_unpack(rows.raw[: count.value * _MATRIX_ROW.size])
    return {row[2:9] for row in found if row[9:] == (False, _SUBGROUP_SCOPE)}


def _matrix_units(facts: dict[str, Any]) -> dict[str, Any]:
    size = {32: 16, 8: 8}.get(_subgroup_size(facts), 0)
    shapes = {
        name: (size, size, size, type, type, _F32, _F32) for name, type in _HALF_TYPES.items()
    }
    formats = tuple(name for name, shape in shapes.items() if shape in facts["matrix_shapes"])
    return {"matrix_size": size, "matrix_formats": formats} if formats else {}


def _identity(facts: dict[str, Any]) -> dict[str, Any]:
    """What finds the device in another instance. Two drivers for one GPU give it the same UUID."""
    driver = f"{_text(facts['driver_name'])} {_text(facts['driver_version'])}"
    return {"uuid": facts["uuid"].hex(), "driver": driver.strip()}


def _adapter(facts: dict[str, Any], features: Any) -> Adapter:
    driver = _text(facts["driver_version"])
    release = tuple(map(int, re.findall(r"\d+", driver)[:2]))
    is_faulty = facts["driver"] == _LAVAPIPE and release < _SOUND_LAVAPIPE
    is_software = facts["type"] == _DEVICE_TYPES[-1]
    x, y, z = (min(count, 2**31 - 1) for count in facts["groups"])
    largest = min(facts["binding_bytes"], facts["allocation_bytes"])
    target = Target(
        "vulkan",
        _text(facts["name"]),
        subgroup_size=_subgroup_size(facts),
        max_threads=min(facts["threads"]),
        max_groups=(x, y, z),
        max_shared_bytes=facts["shared_bytes"],
        max_binding_bytes=largest - largest % ALIGNMENT,
        max_bindings=min(facts["bindings"], Target.max_bindings),
        max_trips=65535 if is_faulty else UNBOUNDED,
        compute_units=core_count() if is_software else facts.get("units") or Target.compute_units,
        int64=bool(features[_INT64]),
        float64=bool(features[_FLOAT64]),
        fused_fma=not is_faulty and not (facts["driver"] == _LAVAPIPE and lacks_fma()),
        folds_soundly=facts["driver"] == _NVIDIA,
        subnormals_are_zero=facts["driver"] == _NVIDIA,
        **_matrix_units(facts),
    )
    traits = {"twin": facts["twin"], "is_integrated": facts["type"] == _INTEGRATED}
    opener = functools.partial(_open, **_identity(facts), **traits)
    fix = f'use the device "cpu", or {_BETTER_LAVAPIPE}'
    return Adapter("vulkan", target, opener, driver, is_gpu=not is_software, driver_fix=fix)


def _describe_all(loader: Any, instance: ctypes.c_void_p) -> list[Adapter]:
    handles, count = (ctypes.c_void_p * 64)(), ctypes.c_uint32(64)
    if loader.vkEnumeratePhysicalDevices(instance, ctypes.byref(count), handles) < 0:
        return []
    ranked = []
    identities: list[dict[str, Any]] = []
    for device in map(ctypes.c_void_p, handles[: count.value]):
        core = _query(loader, device, {_CORE: _PROPERTIES[_CORE]})
        if core["version"] >= _VERSION_1_3:
            facts = _query(loader, device, _PROPERTIES | _VENDOR_PROPERTIES.get(core["vendor"], {}))
            facts["matrix_shapes"] = _matrix_shapes(loader, instance, device)
            # Two builds of one driver differ only in their order.
            facts["twin"] = identities.count(_identity(facts))
            identities.append(_identity(facts))
            features = (ctypes.c_uint32 * _FEATURE_COUNT)()
            loader.vkGetPhysicalDeviceFeatures(device, features)
            if facts["special_floats"]:
                ranked.append((_DEVICE_TYPES.index(core["type"]), _adapter(facts, features)))
    ranked.sort(key=lambda pair: (pair[0], not pair[1].target.fused_fma))
    return [adapter._replace(name=f"vulkan:{n}") for n, (_, adapter) in enumerate(ranked)]


def _create_instance(loader: Any) -> ctypes.c_void_p | None:
    """An instance that sees every driver, or None if the loader finds none."""
    count = ctypes.c_uint32(_MOST_ENTRIES)
    offered = ctypes.create_string_buffer(_MOST_ENTRIES * _EXTENSION_BYTES)
    loader.vkEnumerateInstanceExtensionProperties(None, ctypes.byref(count), offered)
    names = (ctypes.c_char_p * 1)(_PORTABILITY_EXTENSION)
    flags, extensions = (_PORTABILITY_FLAG, 1) if _PORTABILITY_EXTENSION in offered.raw else (0, 0)
    application = ctypes.create_string_buffer(struct.pack("IPPIPII", *[0] * 6, _VERSION_1_3))
    fields = (flags, ctypes.addressof(application), 0, 0, extensions, ctypes.addressof(names))
    request, instance = struct.pack("IPIPIPIP", 1, 0, *fields), ctypes.c_void_p()
    return instance if loader.vkCreateInstance(request, None, ctypes.byref(instance)) == 0 else None


def adapters() -> list[Adapter]:
    """The usable devices, best first. Raises DeviceError if there is none."""

    def absent(reason: str) -> DeviceError:
        return DeviceError(f"there is no Vulkan device: {reason}", fix=_HOW_TO_GET_A_DRIVER)

    try:
        loader = ctypes.CDLL(_LOADER)
    except OSError:
        raise absent(f"the loader, {_LOADER}, is missing") from None
    if (instance := _create_instance(loader)) is None:
        raise absent("the loader found no driver")
    try:
        found = _describe_all(loader, instance)
    finally:
        loader.vkDestroyInstance(instance, None)
    if not found:
        raise absent("no driver offers Vulkan 1.3 with signed zeros, infinities and NaNs")
    return found
