"""The sweep framework, with Polars standing in as the engine under test."""

import csv
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import polars as pl
import pytest

import generators
from dxjoin.errors import OptionError, OutputError, TooLargeError
from experiments import command
from experiments.design import Case, Experiment, Variant
from experiments.harness import folder, stock
from reports import records


def joined(trial) -> pl.DataFrame:
    return pl.read_parquet(trial.tables["t0"]).join(pl.read_parquet(trial.tables["t1"]), on="k1")


def write(frame, trial) -> dict:
    frame.write_parquet(f"{trial.output}/part.parquet", mkdir=True)
    return {}


def right(trial):
    return write(joined(trial), trial) | {"flavour": "plain"}


def mispaired(trial):
    return write(joined(trial).sort("k0").with_columns(pl.col("k2").reverse()), trial)


def raising(error):
    def run(trial):
        raise error

    return run


def experiment(keys=(5, 9), **runs) -> Experiment:
    variants = [Variant(name, run) for name, run in runs.items()]
    cases = [Case("toy", {"keys": n}, generators.chain(2, keys=n), variants) for n in keys]
    return Experiment("toy", "", lambda _: cases, repeats=2, workers=0)


@pytest.fixture
def sweep(tmp_path, monkeypatch):
    """Runs an experiment into tmp_path. Drawing has tests of its own."""

    def render(out):
        records.write_csv(out, records.load(out))
        return SimpleNamespace(path=out, text="")

    monkeypatch.setattr("reports.render.render", render)
    return lambda toy, *flags: command.run(toy, ["--out", str(tmp_path), *flags])


def outcomes(out) -> list[tuple]:
    return [(r.parameters["keys"], r.variant, r.repeat, r.status) for r in records.load(out)]


def test_variants_take_turns_and_each_run_is_recorded(sweep, tmp_path):
    assert sweep(experiment(keys=(5, 5), a=right, b=right)) == 0
    assert outcomes(tmp_path) == [
        (5, v, n, "ok") for v, n in zip("abba", [0, 0, 1, 1], strict=True)
    ]
    with open(tmp_path / "results.csv") as file:
        row = next(csv.DictReader(file))
    expected = {"keys": "5", "output_rows": "20", "output_text_bytes": "2300", "flavour": "plain"}
    expected |= {"input_rows": "40", "input_text_bytes": "3040", "format": "1", "workers": "0"}
    assert {name: row[name] for name in expected} == expected
    assert row["checksum"] == row["expected_checksum"]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["records.jsonl", "results.csv"]


@pytest.mark.parametrize(
    ("run", "status", "exit_code"),
    [
        (mispaired, "wrong", 1),
        (lambda trial: {}, "wrong", 1),
        (raising(KeyError("lost")), "failed", 1),
        (raising(TooLargeError("over the limit")), "too large", 0),
        (lambda trial: {"status": "skipped"}, "skipped", 0),
    ],
)
def test_a_bad_cell_is_recorded_once_and_the_sweep_goes_on(run, status, exit_code, sweep, tmp_path):
    assert sweep(experiment(bad=run, good=right)) == exit_code
    assert outcomes(tmp_path) == [
        each
        for keys in (5, 9)
        for each in [(keys, "bad", 0, status), (keys, "good", 0, "ok"), (keys, "good", 1, "ok")]
    ]


def test_resume_makes_only_the_missing_runs(sweep, tmp_path):
    calls = []

    def interrupted(trial):
        calls.append(trial)
        if len(calls) == 4:
            raise KeyboardInterrupt
        return right(trial)

    with pytest.raises(KeyboardInterrupt):
        sweep(experiment(a=interrupted))
    before = records.load(tmp_path)
    assert len(before) == 3
    assert not list(tmp_path.glob("scratch*"))

    with open(tmp_path / "records.jsonl", "a") as file:
        file.write('{"experiment": "to')
    assert sweep(experiment(a=interrupted), "--resume") == 0
    assert records.load(tmp_path)[:3] == before
    assert outcomes(tmp_path)[3:] == [(9, "a", 1, "ok")]
    assert sweep(experiment(a=interrupted), "--resume") == 0
    assert len(calls) == 5


def test_resume_retries_a_failure_and_keeps_a_wrong_answer(sweep, tmp_path):
    assert sweep(experiment([5], a=raising(OSError("disk")), b=mispaired)) == 1
    assert sweep(experiment([5], a=right, b=right), "--resume") == 1
    assert outcomes(tmp_path) == [(5, "b", 0, "wrong"), (5, "a", 0, "ok"), (5, "a", 1, "ok")]


def test_resume_refuses_to_mix_settings(sweep):
    toy = experiment([5], a=right)
    sweep(toy)
    with pytest.raises(OptionError, match="--seed 0"):
        sweep(toy, "--resume", "--seed", "1")
    other = replace(toy.cases(None)[0], variants=[Variant("a", right, {"limit": 1})])
    with pytest.raises(OptionError, match="other settings"):
        sweep(replace(toy, cases=lambda _: [other]), "--resume")


def test_a_second_sweep_keeps_the_first_and_the_users_files(sweep, tmp_path):
    (tmp_path / "notes.png").write_text("mine")
    sweep(experiment([5], a=right))
    first = records.load(tmp_path)
    sweep(experiment([9], b=right))
    assert records.load(tmp_path / "previous-1") == first
    assert {run.variant for run in records.load(tmp_path)} == {"b"}
    assert (tmp_path / "notes.png").read_text() == "mine"


def test_a_slow_cell_is_repeated_only_on_request(sweep, tmp_path):
    slow = experiment([5], a=lambda trial: right(trial) | {"seconds": 60})
    sweep(slow)
    assert len(outcomes(tmp_path)) == 1
    sweep(slow, "--resume", "--repeats", "3")
    assert len(outcomes(tmp_path)) == 3


@pytest.mark.parametrize(("seconds", "runs"), [(0.1, 5), (2.5, 4), (4.9, 3), (5.1, 1)])
def test_repeats_fit_the_experiments_patience(seconds, runs, sweep, tmp_path):
    toy = experiment([5], a=lambda trial: {"seconds": seconds, "status": "ok"})
    sweep(replace(toy, repeats=5, patience=10))
    assert len(outcomes(tmp_path)) == runs


def test_rounds_cover_the_grid_and_make_each_table_once(sweep, tmp_path):
    seen = set()

    def noting(trial):
        seen.add(trial.tables["t0"])
        return right(trial)

    toy = replace(experiment((5, 7, 9), a=noting, b=right), budget=60)
    assert sweep(toy, "--repeats", "3") == 0
    runs = records.load(tmp_path)
    assert [run.round for run in runs] == [0] * 6 + [1] * 6 + [2] * 6
    assert len({(run.round, run.cell) for run in runs}) == 18
    assert len(seen) == 3


def test_tables_make_way_when_the_disk_is_short(sweep, tmp_path, monkeypatch):
    monkeypatch.setattr(stock, "spare_room", lambda *_: 0)
    held = []

    def counting(trial):
        held.append(len(list(Path(trial.output).parent.glob("tables-*"))))
        return right(trial)

    assert sweep(replace(experiment(a=counting), budget=60), "--budget", "0") == 0
    assert held == [1] * 4


def test_disk_need_is_checked_before_anything_is_written(sweep, tmp_path):
    with pytest.raises(OutputError, match="of disk"):
        sweep(experiment([5, 10**13], a=right))
    assert not list(tmp_path.iterdir())


def test_two_sweeps_cannot_share_a_folder(sweep, tmp_path):
    with folder.claimed(tmp_path), pytest.raises(OutputError, match="Another sweep"):
        sweep(experiment(a=right))
