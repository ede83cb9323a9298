"""Runs IREE's compiler. It is a process of its own, since some inputs make it crash."""

import importlib.util
import os
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from vyre_mlir.artifact.spirv import with_right_headers
from vyre_mlir.artifact.target import Target
from vyre_mlir.errors import InternalError
from vyre_mlir.support.processes import Processes
from vyre_mlir.support.reproducers import (
    compile_timeout,
    describe_crash,
    describe_timeout,
    reproducible_error,
)

_COMMON_FLAGS = (
    # Our modules hold no tensors, so the phases before this one would only take time.
    "--compile-from=executable-sources",
    "--mlir-disable-threading",
    "--verify=false",  # We have verified the input; doing so after every pass costs a quarter more.
    "--mlir-print-op-on-diagnostic=false",
    "--iree-hal-executable-debug-level=0",
    "--iree-vm-bytecode-module-strip-source-map",
    "--iree-vm-emit-polyglot-zip=false",
)
_APART = "--iree-hal-link-executables=false"
_KIND_FLAGS = {
    "vulkan": (_APART,),
    # The code is LLVM's already. IREE's own lowering would make workgroup memory dynamic.
    "cuda": (_APART, "--compile-from=executable-targets"),
    # LLVM's vector-combine pass can loop for ever on the shuffles that join registers.
    "cpu": ("--iree-llvmcpu-debug-symbols=false", "--disable-vector-combine"),
}
FLAGS = {kind: (*_COMMON_FLAGS, *own) for kind, own in _KIND_FLAGS.items()}
KEEP_F64 = "--iree-input-demote-f64-to-f32=false"
_QUOTED_LINES, _QUOTED_WIDTH = 6, 300


def model_flags(target: Target) -> list[str]:
    """The flags for a module with tensors. IREE needs a device for those, and for other ops."""
    device = ["--iree-hal-target-device=vulkan"]
    if target.kind == "cpu":
        device = [
            "--iree-hal-target-device=local",
            "--iree-hal-local-target-device-backends=llvm-cpu",
            f"--iree-llvmcpu-target-triple={target.architecture}-unknown-unknown-eabi-elf",
            f"--iree-llvmcpu-target-cpu={target.cpu or 'generic'}",
        ]
    # Linked to a model's own code, ours would become a second variant, of which only one loads.
    return list(dict.fromkeys([*device, KEEP_F64, _APART, *_KIND_FLAGS[target.kind]]))


def _compiler() -> str:
    """The path of the real executable. The `iree-compile` on the PATH would start Python first."""
    if chosen := os.environ.get("VYRE_IREE_COMPILE"):
        return chosen
    package = importlib.util.find_spec("iree.compiler")
    if package is None or package.origin is None:
        raise ModuleNotFoundError("No module named 'iree.compiler'", name="iree.compiler")
    return str(Path(package.origin).parent / "_mlir_libs" / "iree-compile")


def _failure(what: str, text: str, flags: Sequence[str]) -> InternalError:
    command = ["iree-compile", *flags, "-o", "out.vmfb"]
    return reproducible_error(f"IREE's compiler {what}", command, text, "try optimize=False")


def _describe_exit(status: int, messages: bytes) -> str:
    how = describe_crash(status) if status < 0 else "refused the kernel"
    lines = messages.decode(errors="replace").splitlines() if status > 0 else []
    quoted = [line[:_QUOTED_WIDTH] for line in lines[:_QUOTED_LINES]]
    return "\n  ".join([f"{how}:", *quoted]) if quoted else how


def compile_module(
    text: str, kind: str, processes: Processes, flags: Sequence[str] | None = None
) -> bytes:
    """IREE's module for MLIR text. The default flags suit the result of `vyre-to-hal`."""
    flags = flags or FLAGS[kind]
    command, seconds = [_compiler(), *flags, "-", "-o", "-"], compile_timeout()
    try:
        # The linker's files go in a folder of ours, so that none outlives an interruption.
        with tempfile.TemporaryDirectory(prefix="vyre-", ignore_cleanup_errors=True) as folder:
            environment = os.environ | {"TMPDIR": folder, "LLVM_DISABLE_SYMBOLIZATION": "1"}
            with processes.start(command, environment, subprocess.PIPE) as process:
                module, messages = process.communicate(text.encode(), seconds)
    except subprocess.TimeoutExpired:
        raise _failure(describe_timeout(), text, flags) from None
    except OSError as error:
        raise InternalError(
            f"IREE's compiler could not start: {error}",
            fix="reinstall iree-base-compiler, and see that TMPDIR is writable",
        ) from None
    if process.returncode != 0:
        raise _failure(_describe_exit(process.returncode, messages), text, flags)
    return with_right_headers(module) if kind == "vulkan" else module
