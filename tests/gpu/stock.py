"""Runs `--vyre-gpu-pipeline`, and then stock MLIR with the commands that the manual gives."""

import re
import shlex
import subprocess
from pathlib import Path

from vyre_mlir.dialect import new_context
from vyre_mlir.dialect.modules import build_module
from vyre_mlir.dialect.passes import run_passes
from vyre_mlir.lowering import named_pipelines  # noqa: F401

MANUAL = Path(__file__).parents[2] / "docs" / "exporting.md"
_ESCAPE = re.compile(r"\\([0-9A-F]{2}|.)")


def to_gpu(programs, options=""):
    """The pipeline's output for a program, or for several by name."""
    with new_context():
        module = build_module(programs)
        run_passes(module.operation, [f"vyre-gpu-pipeline{{{options}}}"])
        module.operation.verify()
        return str(module)


def tool(command, given):
    done = subprocess.run(command, input=given, capture_output=True, timeout=600)
    assert done.returncode == 0, done.stderr.decode()[:2000]
    return done.stdout


def stock(goal, text):
    """What the manual's command for `ptx`, `rocdl` or `spirv` makes of a module."""
    page = MANUAL.read_text(encoding="utf-8").replace("\\\n", "")
    [flags] = re.findall(rf"^mlir-opt-22 \S+ (.*) -o {goal}\.mlir$", page, re.MULTILINE)
    return tool(["mlir-opt-22", *shlex.split(flags)], text.encode()).decode()


def assemblies(text):
    """The assembly in each `gpu.binary`, by the binary's name."""
    found = re.findall(r'gpu\.binary @(\w+) .* assembly = "(.*)">\]', text)
    return {
        name: _ESCAPE.sub(lambda it: chr(int(it[1], 16)) if it[1][1:] else it[1], code)
        for name, code in found
    }


def shaders(text):
    """The binary of each `spirv.module`, by the name of the `gpu.module` that it came from."""
    serialize = ["mlir-translate-22", "--no-implicit-module", "--serialize-spirv"]
    modules = re.findall(
        r"^(  spirv\.module @__spv__(\w+) .*?^  })", text, re.MULTILINE | re.DOTALL
    )
    return {name: tool(serialize, module.encode()) for module, name in modules}


def validate(shader):
    tool(["spirv-val", "--target-env", "vulkan1.1", "-"], shader)
