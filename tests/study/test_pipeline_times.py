import json

import pytest

from experiments import pipeline

FEATURES = ["append", "persist", "stream-out", "diagnose"]


def test_the_command_records_times_and_that_the_answers_agree(tmp_path, monkeypatch):
    pytest.importorskip("deltalake")
    pytest.importorskip("pyiceberg")
    monkeypatch.setattr(pipeline, "_MOST_REPEATS", 1)
    monkeypatch.setattr(pipeline.execution, "warm_up", lambda: None)
    assert pipeline.run(["--rows", "1000", "--out", str(tmp_path), "--features", *FEATURES]) == 0
    results = json.loads((tmp_path / "times.json").read_text())["results"]
    assert [result["feature"] for result in results if result["same"]] == list(FEATURES)
