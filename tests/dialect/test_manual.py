"""The references follow the declarations, and the manual's commands print what it shows."""

import pytest

from scripts.update_docs import DOCS, PAGES
from vyre_mlir.dialect.base import Vyre
from vyre_mlir.dialect.passes import PASSES, PIPELINES
from vyre_mlir.tools.explaining import explain, summary

TOOLS = [pytest.mark.tool("spirv-val"), pytest.mark.tool("spirv-dis")]
NEEDS = {"walkthrough.md": [*TOOLS, pytest.mark.long], "mlir.md": [pytest.mark.long]}


@pytest.mark.parametrize("name", [pytest.param(name, marks=NEEDS.get(name, ())) for name in PAGES])
def test_the_page_is_current(name):
    stored = (DOCS / name).read_text(encoding="utf-8")
    assert stored == PAGES[name](), "Run `python scripts/update_docs.py`."


def test_every_op_type_and_pass_says_what_it_does():
    declared = {op.OPERATION_NAME: op for op in Vyre.operations}
    declared |= {f"!{type_.type_name}": type_ for type_ in Vyre.types}
    for name, each in (declared | PASSES | PIPELINES).items():
        assert summary(each), name
        assert summary(each) in explain(name).replace("\n", " ")
