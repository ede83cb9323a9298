"""A sample of upstream's catalogue goes on through stock MLIR, and gives upstream's results."""

import re

import pytest

from tests.gpu import stock
from tests.gpu.kit import HOPPER, LLVM, SPIRV, Exported, needs_stock
from vyre_mlir.program import Registry
from vyre_mlir.program.preparation import prepare
from vyre_mlir.reference.compare import differences
from vyre_mlir.tools.conformance import corpus_subject
from vyre_mlir.tools.library import corpus_programs

pytestmark = [pytest.mark.long, needs_stock]

STRIDE = 31


@pytest.fixture(scope="module")
def registry(corpus_folder):
    return Registry.of(corpus_programs(corpus_folder, "catalog"))


def check_through_llvm(text):
    assert set(re.findall(r"^ *(?:%.* = )?(\w+)\.\w", text, re.MULTILINE)) <= {
        *("gpu", "memref", "scf", "arith", "vector", "math", "func")
    }
    [ptx] = stock.assemblies(stock.stock("ptx", text)).values()
    assert ".entry" in ptx and not re.search(r"\.extern|\.approx|\.ftz", ptx)
    assert not re.search(r"\b(add|sub|mul)\.f32", ptx)  # Without `.rn`, ptxas may fuse these.
    assert "fma." not in ptx or "math.fma" in text
    rocdl = stock.stock("rocdl", text)
    assert "rocdl.kernel" in rocdl and "__ocml" not in rocdl


@pytest.mark.parametrize("form", [LLVM, HOPPER, SPIRV])
def test_a_sample_of_the_catalogue_gives_upstream_s_results(form, corpus, registry):
    subjects = (corpus_subject(it, registry) for it in corpus("catalog")[len(form) :: STRIDE])
    checked = 0
    for subject in filter(None, subjects):
        exported = Exported(prepare(subject.program, registry), form)
        if "spirv" not in form:
            check_through_llvm(exported.text)
        for case in (case for case in subject.cases if case.outputs):
            results = exported.run(case.inputs, case.grid)
            found = differences(exported.program, case.outputs, results, subject.ulps)
            assert found == [], subject.name
            checked += 1
    assert checked > 10
