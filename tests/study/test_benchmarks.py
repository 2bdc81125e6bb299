"""The benchmark commands check answers, and show every outcome that is not a time."""

from decimal import Decimal

import polars as pl
import pyarrow as pa
import pytest

from dxjoin.errors import OptionError
from experiments import command
from experiments.estimates.__main__ import EXPERIMENT as ESTIMATES
from experiments.peers.__main__ import EXPERIMENT as PEERS
from experiments.peers.answers import Answer
from experiments.peers.engines import ENGINES, Engine
from experiments.peers.inputs import Store, tpch_generator
from experiments.peers.process import EngineProcess
from experiments.peers.queries import Job
from experiments.peers.workloads import natural_join
from experiments.programs.__main__ import EXPERIMENT as PROGRAMS
from generators import chain
from reports import ratios, records
from reports.cells import Results
from reports.records import Record


def test_peers_agree_and_a_missing_one_is_skipped(tmp_path, monkeypatch):
    monkeypatch.setitem(ENGINES, "spark", Engine("with_spark", "a_library_that_is_missing"))
    workloads = ["pair-10", "db-medium-left", "grouped-sum-3", "band"]
    arguments = ["--quick", "--repeats", "1", "--out", str(tmp_path), "--workloads", *workloads]
    assert command.run(PEERS, [*arguments, "--engines", "duckdb", "dxjoin", "spark"]) == 0
    runs = records.load(tmp_path)
    assert [run.status for run in runs] == ["ok", "ok", "skipped"] * 4
    ours = [(r.output_rows, r.extra["checked_against"]) for r in runs if r.variant == "dxjoin"]
    assert ours[:3] == [(2000, "the generator"), (10_000, "duckdb"), (100, "duckdb")]
    assert ours[3] == (runs[9].output_rows, "duckdb") and runs[9].extra["spelling"] in (0, 1, 2)


def test_inputs_written_as_others_write_them_give_the_same_answers(tmp_path):
    arguments = ["--quick", "--repeats", "1", "--out", str(tmp_path), "--workloads", "pair-10"]
    writers = ["--engines", "dxjoin", "--writers", "zstd", "spark", "pandas"]
    assert command.run(PEERS, [*arguments, *writers]) == 0
    runs = [(run.sweep, run.status, run.output_rows) for run in records.load(tmp_path)]
    assert sorted(runs) == [(f"plain:{name}", "ok", 2000) for name in ("pandas", "spark", "zstd")]


@pytest.mark.skipif(not tpch_generator(), reason="tpchgen-cli is not installed")
def test_a_program_has_one_answer_with_acceleration_and_without(tmp_path):
    arguments = ["--quick", "--out", str(tmp_path), "--programs", "q14"]
    assert command.run(PROGRAMS, arguments) == 0
    assert [run.status for run in records.load(tmp_path)] == ["ok", "ok"]


def test_a_run_past_its_time_is_stopped(tmp_path):
    workload = natural_join(chain(3, keys=1, duplicate=2000))
    job = Job(workload.query, workload.tables(Store(tmp_path, 0)), str(tmp_path / "out"))
    process = EngineProcess(ENGINES["duckdb"], None, tmp_path)
    try:
        assert process.run(job, timeout=0, most_memory=2**40).status == "timed out"
        assert not process.alive
    finally:
        process.close()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--workloads", "pair10"], "Did you mean 'pair-10'"),
        (["--scale", "0"], "above 0"),
        (["--workers", "2"], "its own processes"),
    ],
)
def test_bad_flags_are_refused(tmp_path, arguments, message):
    with pytest.raises(OptionError, match=message):
        command.run(PEERS, [*arguments, "--out", str(tmp_path)])


def test_answers_ignore_order_and_types_but_not_values(tmp_path):
    def written(name, **columns):
        (tmp_path / name).mkdir()
        pl.DataFrame(columns).write_parquet(tmp_path / name / "part.parquet")
        return Answer.of_folder(str(tmp_path / name), checksum=True)

    def held(names, totals):
        return Answer.of_table(pa.table({"name": names, "total": totals}))

    first = written("first", k=[1, None], v=["a", "b"])
    assert first.agrees_with(written("reordered", v=["b", "a"], k=[None, 1.0]))
    assert not first.agrees_with(written("mismatched", k=[1, None], v=["b", "a"]))
    exact = held(["a", "b"], [Decimal("1.10"), Decimal("2.00")])
    assert exact.agrees_with(held(["b", "a"], [2.0, 1.1]))
    assert not exact.agrees_with(held(["a", "b"], [1.11, 2.0]))


def test_a_finding_names_the_losses_and_what_it_leaves_out():
    def run(workload, engine, seconds):
        status = "ok" if seconds else "timed out"
        return Record("peers", "plain", {"workload": workload}, engine, 0, status, seconds)

    times = {"win": (1, 8, 9), "loss": (4, 3, 2), "stuck": (None, 1, 1)}
    results = Results.of(
        run(workload, engine, seconds)
        for workload, row in times.items()
        for engine, seconds in zip(("dxjoin", "duckdb", "polars"), row, strict=True)
    )
    finding = ratios.finding("Plain", results, "dxjoin", ["duckdb", "polars"])
    assert finding.headline.startswith("Plain: dxjoin is 2.0")
    assert "slower on 1: loss (0.50" in finding.detail
    assert "Left out: stuck (dxjoin: timed out)" in finding.detail


def test_estimates_cover_real_joins_of_two_to_five_tables(tmp_path):
    items = ["--items", "q-error", "written-orders", "--queries", "4", "--repeats", "1"]
    assert command.run(ESTIMATES, ["--quick", "--out", str(tmp_path), *items]) == 0
    runs = records.load(tmp_path)
    assert [run.extra["tables"] for run in runs[:3]] == [[2, 3, 4, 5]] * 3
    assert [run.output_rows for run in runs[3:]] == [12_000] * 3
