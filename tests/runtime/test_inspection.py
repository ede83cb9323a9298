"""What a kernel tells about itself: its IR, its SPIR-V and its speed."""

import json
import struct

import numpy as np
import pytest

import vyre_mlir as vy
from tests.runtime.kit import accumulate, compiled, square, words


def test_the_ir_can_be_seen_after_every_pass():
    kernel = compiled(square)
    imported, everything = kernel.ir("import"), kernel.ir()
    assert vy.from_mlir(imported).fingerprint() == kernel.prepared.fingerprint()
    assert everything.startswith(f"// ----- after import\n{imported}")
    assert "hal.executable" in everything.partition("// ----- after vyre-to-hal")[2]
    with pytest.raises(vy.InputError, match=r"no pass 'link' .* import, vyre-inline"):
        kernel.ir("link")


def test_the_spirv_is_whole_instructions_and_only_vulkan_has_any():
    [module] = vy.compile(square(), target="vulkan-baseline").spirv()
    code, place = struct.unpack(f"<{len(module) // 4}I", module), 5
    while place < len(code):
        place += code[place] >> 16
    assert (code[0], place, code[-1] & 0xFFFF) == (0x07230203, len(code), 56)  # OpFunctionEnd.
    assert compiled(square).spirv() == []


def test_a_benchmark_counts_the_bytes_and_leaves_its_inputs_alone(device):
    kernel, y = compiled(accumulate, device), vy.Array(words(1000), device)
    result = kernel.benchmark({"x": words(1000), "y": y})
    assert 0 < result.fastest <= result.seconds <= result.slowest
    assert result.bytes == 12_000 and result.bandwidth == 12_000 / result.seconds
    assert (result.device, result.remarks) == (str(kernel.device), kernel.remarks)
    assert json.loads(json.dumps(result.to_dict()))["bandwidth"] == result.bandwidth
    assert "µs a launch" in str(result) and "12,000 bytes" in str(result)
    assert np.array_equal(y, words(1000))


@pytest.mark.parametrize("zero", ["out", ["x"], 3])
def test_a_benchmark_clears_only_buffers_that_are_returned(zero):
    with pytest.raises(vy.InputError, match=r"names from \['out'\]"):
        compiled(square).benchmark({"x": words(8)}, zero=zero)
