import csv
import json
import re
import shutil
from pathlib import Path

import pytest

from dxjoin.errors import InputError
from reports import findings, records, trees, words
from reports.__main__ import main
from reports.cells import Interval, Results
from reports.pages import network
from reports.records import Record

FORMAT_1 = Path(__file__).parent / "fixtures" / "records-format-1.jsonl"
"""Written by the first release, which every later one must open. Never regenerate it."""
X = "\N{MULTIPLICATION SIGN}"


def timed(parameters=None, **seconds) -> Results:
    return Results.of(
        Record("toy", "sweep", parameters or {"rows": 10}, variant, seconds=value)
        for variant, values in seconds.items()
        for value in values
    )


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


def test_an_interval_is_students_on_the_logarithms():
    found = Interval.of([1, 2, 4])
    factor = 2 ** (4.302653 / 3**0.5)
    assert (found.mean, found.low, found.high) == pytest.approx((2, 2 / factor, 2 * factor))
    assert Interval.of([0, 0]) == Interval(0, 0, 0, 2)


@pytest.mark.parametrize(
    ("slow", "headline", "caveat"),
    [
        ([3, 3.03, 2.97], f"a is 3.0{X} as fast as b", ""),
        ([0.9, 1.5, 2], "No clear winner between a and b", "intervals overlap"),
        ([3], "No clear winner between a and b", "single run"),
    ],
)
def test_findings_claim_only_what_the_runs_show(slow, headline, caveat):
    results = timed(a=[1, 1.01, 0.99], b=slow)
    assert findings.speed_up(results, "a", "b").headline == headline
    doubt = findings.certainty(*results.cells)
    assert caveat in doubt
    assert bool(doubt) == bool(caveat)


def test_regret_is_that_of_the_worst_case():
    results = timed({"rows": 1}, auto=[1], a=[2], b=[3]) + timed(
        {"rows": 2}, auto=[9], a=[10], b=[8]
    )
    finding = findings.regret(results, "auto", results.where(lambda cell: cell.variant != "auto"))
    assert finding.headline == "auto is within 13% of the best fixed choice"
    assert "2 rows: b took 8 s and auto 9 s" in finding.detail


def test_the_networks_crossover():
    results = Results(())
    for coincide, bloom in (1, 1), (10, 2), (50, 4), (100, 6):
        parameters = {"mbit": 100, "coincide": coincide}
        results += timed(parameters, bloom=[bloom, bloom * 1.01], shuffle=[4, 4.04])
    finding = network.build(results).findings[0]
    assert finding.headline == "At 100 Mbit/s, bloom wins at coincide 1, 10"
    assert "It wins at coincide 100. At coincide 50 the runs do not" in finding.detail


def test_a_tree_shows_joins_and_tables_alone():
    def node(op, *children, **facts):
        return {"op": op, "children": list(children), "estimated_rows": 10, "rows": 10} | facts

    a, b, c = (node("scan", table=name) for name in "abc")
    inner = node("join", node("project", a), b, method="bloom", rows=2500)
    plan = node("project", node("join", inner, c, method="shuffle"))
    runs = [Record("toy", "sweep", {}, name, seconds=1, plan=plan) for name in "xy"]
    (tree,) = trees.drawn(Results.of(runs), "").trees
    assert (tree.title, tree.leaves, tree.levels) == ("x = y", 3, 3)
    below = [(n.title, n.x, n.real, n.surprising) for n in tree.root.children]
    assert below == [("bloom", 0.5, "2.5 k", True), ("c", 2, "10", False)]


def test_amounts_change_unit_where_they_round_up():
    assert [words.size(n) for n in (0, 999, 999_700, 1_250_000)] == [
        "0 B",
        "999 B",
        "1 MB",
        "1.25 MB",
    ]
    assert [words.duration(s) for s in (0.0123, 0.9999, 1234)] == ["12.3 ms", "1 s", "1,234 s"]
