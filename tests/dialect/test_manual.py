"""The references follow the declarations, and the manual's commands print what it shows."""

import pytest

from scripts.update_docs import DOCS, PAGES
from vyre_mlir.dialect.base import Vyre
from vyre_mlir.dialect.passes import PASSES, PIPELINES

TOOLS = [pytest.mark.tool("spirv-val"), pytest.mark.tool("spirv-dis")]
NEEDS = {"walkthrough.md": [*TOOLS, pytest.mark.long], "mlir.md": [pytest.mark.long]}


@pytest.mark.parametrize("name", [pytest.param(name, marks=NEEDS.get(name, ())) for name in PAGES])
def test_the_page_is_current(name):
    stored = (DOCS / name).read_text(encoding="utf-8")
    assert stored == PAGES[name](), "Run `python scripts/update_docs.py`."


def test_every_op_type_and_pass_says_what_it_does():
    declared = [*Vyre.operations, *Vyre.types, *PASSES.values(), *PIPELINES.values()]
    assert [each for each in declared if not each.__doc__] == []
