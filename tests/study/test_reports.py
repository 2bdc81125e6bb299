import csv
import json
import re
import shutil
from pathlib import Path

import pytest

from dxjoin.errors import InputError
from reports import plots, records, trees, words
from reports.__main__ import main
from reports.cells import Results
from reports.records import Record

FORMAT_1 = Path(__file__).parent / "fixtures" / "records-format-1.jsonl"
"""Written by the first release, which every later one must open. Never regenerate it."""


def test_records_of_format_1_still_open(tmp_path):
    shutil.copy(FORMAT_1, tmp_path / "records.jsonl")
    assert main([str(tmp_path), "--format", "png", "svg", "pdf"]) == 0
    for kind, start in ("png", b"\x89PNG"), ("svg", b"<?xml"), ("pdf", b"%PDF"):
        assert (tmp_path / f"exp1-custom-time.{kind}").read_bytes().startswith(start)
    with open(tmp_path / "results.csv") as file:
        rows = {
            (r["core_kb"], r["variant"], r["status"], r["output_rows"])
            for r in csv.DictReader(file)
        }
    assert rows == {
        ("1", "shuffle", "ok", "56"),
        ("1", "broadcast", "ok", "56"),
        ("1000", "shuffle", "ok", "56888"),
        ("1000", "broadcast", "too large", ""),
    }
    html = (tmp_path / "report.html").read_text()
    assert "broadcast is too large in 1 case" in html
    assert "Output sizes are within 0.6% of the study" in html
    assert "real 56.9 k" in html
    links = re.findall(r'(?:src|href)="([^"#][^"]*)"', html)
    assert {link for link in links if not link.startswith("data:")} == {
        "results.csv",
        "records.jsonl",
    }


def test_a_users_text_stays_text(tmp_path):
    text = "<b>$\\oops{$ ../x"
    leaf = {"op": "scan", "table": text, "children": []}
    plan = {"op": "join", "method": text, "reason": text, "children": [leaf, leaf]}
    runs = [
        Record(text, text, {text: text}, text, seconds=1, plan=plan),
        Record(text, text, {text: text}, "other", status="failed", error=text),
    ]
    records.replace(tmp_path, runs)
    assert main([str(tmp_path)]) == 0
    html = (tmp_path / "report.html").read_text()
    assert "&lt;b&gt;$\\oops" in html
    assert "<b>$" not in html
    assert len(list(tmp_path.glob("*.png"))) == 1


@pytest.mark.parametrize("experiment", ["exp1", "exp2", "aggregation", "ordering", "network"])
def test_a_report_of_nothing_but_a_failure(experiment, tmp_path):
    settings = {"method": "auto", "order": "dp", "estimates": "sample", "reduce": False}
    parameters = {"coincide": 10, "mbit": None}
    run = Record(
        experiment, "custom", parameters, "dp", 0, "failed", error="oops", settings=settings
    )
    records.replace(tmp_path, [run])
    main([str(tmp_path)])
    assert "1 run failed" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "has no records.jsonl"),
        ("", "no finished run"),
        ("[1, 2]\n", "Line 1"),
        (json.dumps({"format": 99}) + "\n", "Upgrade dxjoin"),
    ],
)
def test_a_folder_that_cannot_be_read(text, message, tmp_path):
    if text is not None:
        (tmp_path / "records.jsonl").write_text(text)
    with pytest.raises(InputError, match=message):
        main([str(tmp_path)])


def test_a_tree_shows_joins_and_tables_alone():
    def node(op, *children, **facts):
        return {"op": op, "children": list(children), "estimated_rows": 10, "rows": 10} | facts

    a, b, c = (node("scan", table=name) for name in "abc")
    inner = node("join", node("project", a), b, method="bloom", rows=2500)
    plan = node("project", node("join", inner, c, method="shuffle"))
    runs = [Record("toy", "sweep", {}, name, seconds=1, plan=plan) for name in "xy"]
    (tree,) = trees.drawn(Results.of(runs), "").trees
    assert (tree.title, tree.leaves, tree.levels) == ("x and y", 3, 3)
    below = [(n.title, n.x, n.real, n.surprising) for n in tree.root.children]
    assert below == [("bloom", 0.5, "2.5 k", True), ("c", 2, "10", False)]


def test_plans_that_differ_only_in_a_filter_are_drawn_apart():
    def node(op, *children, **facts):
        return {"op": op, "children": list(children), "estimated_rows": 10, "rows": 10} | facts

    a, b = node("scan", table="a"), node("scan", table="b")
    plans = {
        "broadcast": node("join", a, b, method="broadcast"),
        "auto": node("join", a, node("reduce", b, rows=2), method="broadcast"),
    }
    runs = [Record("toy", "sweep", {}, name, seconds=1, plan=plan) for name, plan in plans.items()]
    plain, filtered = trees.drawn(Results.of(runs), "").trees
    assert (plain.title, filtered.title) == ("broadcast", "auto")
    assert [node.kept for node in filtered.root.children] == ["", "2"]


def test_no_mark_hides_another_and_no_range_is_cut():
    runs = [
        Record("toy", "sweep", {"rows": rows}, variant, repeat, seconds=seconds)
        for rows in (1, 2)
        for variant in "ab"
        for repeat, seconds in enumerate([1, 1, 9])
    ]
    results = Results.of(runs)
    (axis,) = plots.lines("", plots.swept(results)).figure.axes
    marked = [line for line in axis.lines if line.get_label() in "ab"]
    first, second = (line.get_transform().transform((1, 1)) for line in marked)
    pixels = marked[0].get_markersize() * axis.figure.dpi / 72
    assert second[0] - first[0] >= pixels
    assert axis.get_ylim()[1] >= 9
    assert all(axis.get_xlim()[1] >= 9 for axis in plots.bars("", results).figure.axes)


def test_amounts_change_unit_where_they_round_up():
    assert [words.size(n) for n in (0, 999, 999_700, 1_250_000)] == [
        "0 B",
        "999 B",
        "1 MB",
        "1.25 MB",
    ]
    assert [words.duration(s) for s in (0.0123, 0.9999, 1234)] == ["12.3 ms", "1 s", "1,234 s"]
