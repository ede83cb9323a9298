"""Two hosts that are not ours: `wgpu`, and the `iree-run-module` command."""

import functools
import importlib.util
import struct
import subprocess
import tempfile
from pathlib import Path

import iree._runtime_libs

from tests.conftest import need
from vyre_mlir.ir import Access, TypeKind
from vyre_mlir.program.arrays import as_bytes, numpy_dtype, returned_range

# The command on the PATH is a script that starts Python, and then this.
RUN_MODULE = Path(iree._runtime_libs.__path__[0]) / "iree-run-module"
FLOATS = {TypeKind.F32: "f32", TypeKind.F16: "f16", TypeKind.BF16: "bf16", TypeKind.F64: "f64"}
COMPUTE = 4  # WebGPU's flag for the compute stage.


class RunError(Exception):
    """`iree-run-module` has ended with an error."""


def bound(program):
    buffers = (it for it in program.buffers() if it.access is not Access.WORKGROUP)
    return sorted(buffers, key=lambda buffer: buffer.binding)


def run_module(module, program, inputs, device="local-task"):
    """The results of `main` as bytes, by the names that the order of the bindings gives them."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "m.vmfb").write_bytes(module)
        command = [RUN_MODULE, "--module=m.vmfb", f"--device={device}", "--function=main"]
        for buffer in (it for it in bound(program) if it.is_supplied()):
            data, width = (
                as_bytes(buffer, inputs[buffer.name]),
                numpy_dtype(buffer.element).itemsize,
            )
            (folder / f"{buffer.binding}.bin").write_bytes(data)
            element = FLOATS.get(buffer.element.kind, f"i{8 * width}")
            command.append(f"--input={len(data) // width}x{element}=@{buffer.binding}.bin")
        results = {it.name: f"out{it.binding}.bin" for it in bound(program) if it.is_returned()}
        command += [f"--output=@{file}" for file in results.values()]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=120)
        if done.returncode:
            raise RunError(f"status {done.returncode}: {done.stderr}")
        return {name: (folder / file).read_bytes() for name, file in results.items()}


@functools.cache
def wgpu_device():
    need("tools", importlib.util.find_spec("wgpu"), "no wgpu: install the `test` extra")
    import wgpu
    from wgpu.backends.wgpu_native import extras

    extras.set_instance_extras(backends=["Vulkan"])
    features = ["push-constants", "spirv-shader-passthrough"]
    return wgpu.gpu.request_adapter_sync().request_device_sync(required_features=features)


def shader(binary):
    """A module that wgpu hands to the driver as it is. Its Python API would translate it first."""
    from wgpu.backends.wgpu_native._api import GPUShaderModule, ffi, libf

    device, words = wgpu_device(), ffi.from_buffer("uint32_t[]", binary)
    source = ffi.new(
        "WGPUShaderModuleDescriptorSpirV *", {"sourceSize": len(words), "source": words}
    )
    return GPUShaderModule(
        "", libf.wgpuDeviceCreateShaderModuleSpirV(device._internal, source), device
    )


def upload(data, size):
    usage = "STORAGE|UNIFORM|COPY_SRC"
    return wgpu_device().create_buffer_with_data(data=bytes(data).ljust(size, b"\0"), usage=usage)


def download(buffer):
    return bytes(wgpu_device().queue.read_buffer(buffer))


def dispatch(binary, entry, buffers, workgroups, constants=()):
    """`buffers` has the kind of each binding, and its buffer."""
    device = wgpu_device()
    from wgpu.backends.wgpu_native import _api, extras

    kinds = [
        {"binding": number, "visibility": COMPUTE, "buffer": {"type": kind}}
        for number, (kind, _) in buffers.items()
    ]
    entries = [{"binding": n, "resource": {"buffer": it}} for n, (_, it) in buffers.items()]
    group = device.create_bind_group_layout(entries=kinds)
    pushed = struct.pack(f"<{len(constants)}I", *constants)
    ranges = [{"visibility": COMPUTE, "start": 0, "end": len(pushed)}] if pushed else []
    layout = extras.create_pipeline_layout(
        device, bind_group_layouts=[group], push_constant_layouts=ranges
    )
    code = {"module": shader(binary), "entry_point": entry}
    encoder = device.create_command_encoder()
    work = encoder.begin_compute_pass()
    work.set_pipeline(device.create_compute_pipeline(layout=layout, compute=code))
    work.set_bind_group(0, device.create_bind_group(layout=group, entries=entries))
    if pushed:
        _api.libf.wgpuComputePassEncoderSetPushConstants(work._internal, 0, len(pushed), pushed)
    work.dispatch_workgroups(*workgroups)
    work.end()
    device.queue.submit([encoder.finish()])


def run_as_declared(binary, program, inputs, grid):
    """The results as bytes. This host knows nothing but the program's declarations."""
    buffers, sizes = {}, {}
    for it in bound(program):
        data = (
            as_bytes(it, inputs[it.name]) if it.is_supplied() else bytes(it.static_byte_len() or 0)
        )
        kind, unit = "storage" if it.is_returned() else "read-only-storage", 4
        if it.access is Access.UNIFORM:
            kind, unit = "uniform", 16
        sizes[it.name] = len(data)
        buffers[it.binding] = kind, upload(data, max(1, -(-len(data) // unit)) * unit)
    dispatch(binary, "main", buffers, grid)
    return {
        it.name: download(buffers[it.binding][1])[slice(*returned_range(it, sizes[it.name]))]
        for it in bound(program)
        if it.is_returned()
    }


def run_launch(launch, modules, inputs):
    """The results and the status as bytes. This host knows nothing but a launch's JSON."""
    memory, roles = {}, {it["role"]: it for it in launch["buffers"]}
    for it in launch["buffers"]:
        data = memoryview(inputs[it["name"]]).tobytes() if it["role"] == "input" else b""
        memory[it["binding"]] = upload(data, it["bytes"])
    for step in launch["dispatches"]:
        if words := step["overflow"]:
            own = roles["parameters"]
            memory[own["binding"]] = upload(struct.pack(f"<{len(words)}I", *words), own["bytes"])
        buffers = {
            number: ("storage" if writable else "read-only-storage", memory[number])
            for number, writable in ((it["binding"], it["writable"]) for it in step["bindings"])
        }
        binary = modules[step["module"]]
        dispatch(binary, step["entry"], buffers, step["workgroups"], step["constants"])
    results = {
        it["name"]: download(memory[it["binding"]])[slice(*it["result"])]
        for it in launch["buffers"]
        if it["result"]
    }
    status = download(memory[roles["status"]["binding"]]) if "status" in roles else bytes(4)
    return results, status
