import os
import sys

import pytest

import dxjoin as dx

SLOW = """
import time, dxjoin as dx
table = dx.scan({"k": range(4)}, name="slow").options(partition_rows=1)
query = table.map_batches(lambda batch: time.sleep(0.5) or batch, table.schema)
table.count()
"""


def test_a_query_shows_its_schema_and_plan_as_text_without_running():
    table = dx.scan({"<b>k": [1], "t": ["x"]}, name="<i>")
    failing = table.filter("t = '<u>'").map_batches(lambda _: 1 / 0, table.schema)
    page = failing.join(table.alias("again"), on="t", validate="1:1")._repr_html_()
    for text in ("&lt;b&gt;k_again", "BIGINT", "inner on t = t", "&lt;u&gt;", "&lt;i&gt;"):
        assert text in page
    assert "<u>" not in page


def test_a_deep_plan_is_cut_short():
    query = dx.scan({"k": [1]})
    for _ in range(100):
        query = query.limit(5)
    assert query._repr_html_().count("<b>limit</b>") == 60


def test_a_real_kernel_shows_the_query_and_progress_under_the_running_cell(tmp_path):
    pytest.importorskip("ipykernel")
    from jupyter_client import KernelManager

    manager = KernelManager(ip="127.0.0.1", connection_file=str(tmp_path / "kernel.json"))
    manager.kernel_spec.argv[0] = sys.executable
    manager.start_kernel(env={**os.environ, "IPYTHONDIR": str(tmp_path)})
    kernel = manager.client()
    kernel.start_channels()

    def outputs(code):
        messages = []
        reply = kernel.execute_interactive(code, output_hook=messages.append, timeout=120)
        assert reply["content"]["status"] == "ok", reply["content"]
        return [
            m["content"]["data"]["text/html"]
            for m in messages
            if "text/html" in m["content"].get("data", {})
        ]

    try:
        kernel.wait_for_ready(120)
        outputs(SLOW)
        [page] = outputs("query")
        assert "mapbatches" in page
        *bars, last = outputs("assert query.count() == 4")
        assert any("of 4 tasks" in bar and "<progress" in bar for bar in bars)
        assert last == ""
    finally:
        kernel.stop_channels()
        manager.shutdown_kernel(now=True)
