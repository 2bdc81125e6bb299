"""The examples of these pages state their own results, as assertions."""

import re
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.parametrize("page", ["recipes", "lake-tables", "reading-a-plan"])
def test_the_examples_of_a_page_run_in_order(page, tmp_path, monkeypatch):
    pytest.importorskip("deltalake")
    monkeypatch.chdir(tmp_path)
    text = (DOCS / f"{page}.md").read_text(encoding="utf-8")
    examples = re.findall(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    assert any("assert " in example for example in examples)
    names = {"__name__": page}
    for example in examples:
        exec(compile(example, f"{page}.md", "exec"), names)
