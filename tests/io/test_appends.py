"""Adding to an output, and writers that race or are killed."""

import datetime as dt
import itertools
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from reading import load, scan, write

import dxjoin as dx
from dxjoin.errors import OptionError, OutputError
from dxjoin.io import CsvSink, ParquetSink, listing
from dxjoin.io.output import folder, lock, owners
from dxjoin.io.output.destination import Destination
from dxjoin.io.output.staging import Staging


def batch(number, days=(1, 2, 3)):
    return {"batch": [number] * len(days), "day": list(days)}


def rows(path):
    """As another reader sees them."""
    found = duckdb.sql(f"select batch, day from '{path}/**/*.parquet' order by all").fetchall()
    assert sorted(zip(*map(load(path).get, ("batch", "day")), strict=True)) == found
    return found


def put(table, path, **options):
    write(ParquetSink, table, path, **{"partition_by": "day", **options})


def test_a_day_at_a_time(tmp_path, client):
    out = tmp_path / "out"
    dx.scan(batch(0, [1, 2])).to_parquet(out, partition_by="day", append=True)
    with pytest.raises(OutputError, match=r"append=True.*'partitions'.*deletes everything"):
        dx.scan(batch(1, [3])).to_parquet(out, partition_by="day")
    dx.scan(batch(1, [2, 3])).to_parquet(out, partition_by="day", append=True)
    assert rows(out) == [(0, 1), (0, 2), (1, 2), (1, 3)]
    dx.scan(batch(2, [2, 4])).to_parquet(out, partition_by="day", overwrite="partitions")
    assert rows(out) == [(0, 1), (1, 3), (2, 2), (2, 4)]
    new = dx.scan(batch(3, [4, 5])).join(out, on="day", how="anti")
    new.to_parquet(out, partition_by="day", append=True)
    assert rows(out) == [(0, 1), (1, 3), (2, 2), (2, 4), (3, 5)]
    with pytest.raises(OutputError, match="replace the input"):
        dx.scan(out).filter("day = 1").to_parquet(out, partition_by="day", overwrite="partitions")
    assert os.listdir(tmp_path) == ["out"]


@pytest.mark.parametrize(
    ("sink_type", "name"),
    [(ParquetSink, "out"), (CsvSink, "out"), (CsvSink, "out.csv"), (CsvSink, "out.csv.gz")],
)
def test_batches_keep_their_order(tmp_path, sink_type, name):
    table = pa.table({"k": [1, None, 3, 4, 5], "v": ["a", None, "c", "d", "e"]})
    for part in (table[:0], table[:2], table[:0], table[2:]):
        write(sink_type, part, tmp_path / name, rows=1, append=True)
    assert load(tmp_path / name) == table.to_pydict()
    with pytest.raises(OutputError, match="does not fit"):
        write(sink_type, {"k": [1], "w": ["a"]}, tmp_path / name, append=True)


def test_an_empty_first_batch_leaves_no_file_among_the_partitions(tmp_path):
    put(pa.table(batch(0))[:0], tmp_path / "out", append=True)
    put(batch(1, [1]), tmp_path / "out", append=True)
    assert os.listdir(tmp_path / "out") == ["day=1"]


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        ({"batch": ["x"], "day": [1]}, {}, "'batch' is BIGINT.*VARCHAR"),
        ({"batch": [0.5], "day": [1]}, {}, "'batch' is BIGINT.*DOUBLE"),
        ({"batch": [1], "day": ["monday"]}, {}, "'day' is BIGINT"),
        ({"batch": [1], "day": [1], "more": [1]}, {}, "no column 'more'"),
        ({"other": [1], "day": [1]}, {}, "no column 'other'"),
        (batch(1), {"partition_by": None}, r"partition_by=\['day'\]"),
        (batch(1), {"partition_by": "batch"}, r"partition_by=\['day'\]"),
    ],
)
@pytest.mark.parametrize("mode", [{"append": True}, {"overwrite": "partitions"}])
def test_a_misfit_is_refused_before_any_writing(tmp_path, table, options, message, mode):
    put(batch(0), tmp_path / "out")
    with pytest.raises((OutputError, OptionError), match=f"{message}|needs partition_by"):
        options = {"partition_by": "day", **options, **mode}
        ParquetSink(tmp_path / "out", pa.table(table).schema, **options).begin()


def test_a_batch_is_written_as_the_files_are(tmp_path):
    stored = pa.table({"n": [1], "at": pa.array([1], pa.timestamp("ns")), "note": ["a"]})
    write(ParquetSink, stored, tmp_path / "out")
    day = dt.datetime(2024, 1, 2)
    narrower = {"NOTE": [None], "at": [day], "n": pa.array([2], pa.int8())}
    write(ParquetSink, narrower, tmp_path / "out", append=True)
    first, second = map(pq.read_table, sorted((tmp_path / "out").iterdir()))
    assert second.schema == first.schema
    assert second.to_pylist() == [{"n": 2, "at": day, "note": None}]


def test_partitions_that_another_writer_spelled(tmp_path):
    old = pa.table({"city": ["New York", "Oslo", None], "v": [1, 2, 3]})
    pq.write_to_dataset(old, tmp_path / "out", partition_cols=["city"])
    (tmp_path / "out/_metadata").write_text("It would hide the new files from Dask.")
    new = {"city": ["New York", None], "v": [4, 5]}
    put(new, tmp_path / "out", partition_by="city", overwrite="partitions")
    assert load(tmp_path / "out") == {"v": [4, 2, 5], "city": ["New York", "Oslo", None]}
    assert len(os.listdir(tmp_path / "out")) == 3


def test_wrong_modes(tmp_path):
    for name, options in [
        ("out", {"append": True, "overwrite": True}),
        ("out", {"overwrite": "partition"}),
        ("out", {"overwrite": "partitions"}),
        ("out.parquet", {"append": True}),
    ]:
        with pytest.raises(OptionError):
            write(ParquetSink, batch(0), tmp_path / name, **options)


def race(monkeypatch, writers):
    """Each writer's error or None. They all come to publish at the same moment."""
    barrier, committing = threading.Barrier(len(writers), timeout=60), Destination.committing

    def together(self):
        barrier.wait()
        return committing(self)

    monkeypatch.setattr(Destination, "committing", together)
    with ThreadPoolExecutor(len(writers)) as pool:
        return [future.exception() for future in [pool.submit(writer) for writer in writers]]


def racers(out, count=4, **options):
    return [lambda n=n: put(batch(n, range(8)), out, **options) for n in range(count)]


def test_of_racing_writers_of_a_new_path_one_wins(tmp_path, monkeypatch):
    errors = race(monkeypatch, racers(tmp_path / "out"))
    assert sorted(type(error).__name__ for error in errors) == ["NoneType", *["OutputError"] * 3]
    assert rows(tmp_path / "out") == [(errors.index(None), day) for day in range(8)]
    assert os.listdir(tmp_path) == ["out"]


def test_racing_appends_all_arrive(tmp_path, monkeypatch):
    assert race(monkeypatch, racers(tmp_path / "out", append=True)) == [None] * 4
    assert rows(tmp_path / "out") == list(itertools.product(range(4), range(8)))
    assert race(monkeypatch, racers(tmp_path / "out", overwrite="partitions")) == [None] * 4
    found = rows(tmp_path / "out")
    assert found == [(found[0][0], day) for day in range(8)]


def test_racing_first_appends_must_fit_each_other(tmp_path, monkeypatch):
    tables = batch(0), {"batch": ["x"], "day": [1]}
    writers = [lambda x=x: put(x, tmp_path / "out", append=True) for x in tables]
    errors = race(monkeypatch, writers)
    assert errors.count(None) == 1
    assert load(tmp_path / "out") == tables[errors.index(None)]


KILLED = """
import os, sys
sys.path.insert(0, sys.argv[1])
from reading import write
from dxjoin.io import ParquetSink

def die(event, _):
    global left
    if event in ("os.rename", "os.remove") and left is not None and (left := left - 1) < 0:
        os._exit(9)

left = None
sys.addaudithook(die)
for steps, out, mode in zip(*[iter(sys.argv[2:])] * 3):
    if not os.fork():
        left = int(steps)
        options = {"append": True} if mode == "append" else {"overwrite": mode}
        write(ParquetSink, {"batch": [1] * 2, "day": [2, 3]}, out, partition_by="day", **options)
        os._exit(0)
    print(os.wait()[1], flush=True)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_writer_killed_at_each_step_leaves_its_batch_whole_or_absent(tmp_path):
    cases = [
        (steps, tmp_path / f"{mode}{steps}" / "out", mode)
        for mode in ("append", "partitions")
        for steps in range(9)
    ]
    for _, out, _ in cases:
        put(batch(0, [1, 2]), out)
    command = [sys.executable, "-c", KILLED, os.path.dirname(__file__)]
    command += [str(part) for case in cases for part in case]
    codes = subprocess.run(command, capture_output=True, check=True, timeout=120).stdout.split()
    assert codes[8] == codes[-1] == b"0"  # So no step is left untried.
    before, outcomes = [(0, 1), (0, 2)], set()
    for (_, out, mode), code in zip(cases, codes, strict=True):
        after = [*(before if mode == "append" else before[:1]), (1, 2), (1, 3)]
        meanwhile = sorted(zip(*load(out).values(), strict=True))
        assert meanwhile == after or (meanwhile == before and int(code))
        outcomes.add((meanwhile == after, bool(int(code))))
        put(batch(2, [9]), out, append=True)
        assert rows(out) == [*meanwhile, (2, 9)]
        assert not list(out.parent.rglob(".*"))
    assert outcomes == {(False, True), (True, True), (True, False)}


def test_a_failure_while_publishing_is_undone_at_once(tmp_path, monkeypatch):
    put(batch(0), tmp_path / "out")
    move = Staging.move

    def failing(self, name, target):
        if "day=5" in target:
            raise OSError(28, "No space left on device")
        move(self, name, target)

    monkeypatch.setattr(Staging, "move", failing)
    with pytest.raises(OutputError, match="No space"):
        put(batch(1, [3, 4, 5]), tmp_path / "out", overwrite="partitions")
    assert rows(tmp_path / "out") == [(0, 1), (0, 2), (0, 3)]
    assert sorted(os.listdir(tmp_path / "out")) == ["day=1", "day=2", "day=3"]


def test_the_claim_of_a_writer_on_another_host_lapses(tmp_path, monkeypatch):
    fs = Destination(tmp_path / "out", (), "create", False, None).fs
    monkeypatch.setattr(lock, "_MOST_WAIT_SECONDS", 0)
    with lock.locked(fs, str(tmp_path), "out", "out"):
        [claim] = tmp_path.iterdir()
        foreign = claim.rename(tmp_path / claim.name.replace(owners._host(), "0" * 8))
    with pytest.raises(OutputError, match="another writer"):
        put(batch(0), tmp_path / "out")
    os.utime(foreign, (0, 0))
    put(batch(0), tmp_path / "out")


@pytest.mark.parametrize("ignores_case", [False, True])
def test_any_name_and_value_makes_its_own_folder(tmp_path, monkeypatch, ignores_case):
    monkeypatch.setattr(Staging, "ignores_case", lambda _: ignores_case)
    values = ["__HIVE_DEFAULT_PARTITION__", None, "NULL", "", "a", "A", "Inc", "Inc.", "é", "É"]
    table = {".p": values, "v": list(range(len(values)))}
    put(table, tmp_path / "out", partition_by=".p")
    put(
        {".p": ["A", "INC"], "v": [5, 10]},
        tmp_path / "out",
        partition_by=".p",
        overwrite="partitions",
    )
    found = load(tmp_path / "out")
    assert dict(zip(found["v"], found[".p"], strict=True)) == dict(enumerate([*values, "INC"]))
    assert len(found["v"]) == 11
    names = {name.lower().rstrip(".") for name in os.listdir(tmp_path / "out")}
    assert len(names) == (11 if ignores_case else 8)
    assert scan(tmp_path / "out").schema.names == ["v", ".p"]
    assert folder.kept_apart(["k=a/j=1", "k=A/j=2"], []) == {
        "k=a/j=1": "k=a/j=1",
        "k=A/j=2": "k=%41/j=2",
    }


@pytest.mark.parametrize("place", ["a mount point", "another file system"])
def test_a_folder_that_cannot_be_renamed(tmp_path, monkeypatch, place):
    out = tmp_path if place == "a mount point" else f"memory://{tmp_path.name}/out"
    monkeypatch.setattr(os.path, "ismount", lambda path: path == str(tmp_path))
    inode = tmp_path.stat().st_ino
    put(batch(0), out)
    put(batch(1, [1, 2]), out, overwrite=True)
    put(batch(2, [2]), out, overwrite="partitions")
    put(batch(3, [2]), out, append=True)
    assert load(out) == {"batch": [1, 2, 3], "day": [1, 2, 2]}
    assert tmp_path.stat().st_ino == inode
    assert not list(tmp_path.rglob(".*"))


def test_a_listing_that_meets_an_append_has_all_of_it_or_none(tmp_path, monkeypatch):
    put(batch(0), tmp_path / "out")
    os.utime(tmp_path / "out", (0, 0))
    walk, pending = listing._walk, [batch(1)]

    def interrupted(fs, path):
        if path.endswith("day=2") and pending:
            put(pending.pop(), tmp_path / "out", append=True)
        return walk(fs, path)

    monkeypatch.setattr(listing, "_walk", interrupted)
    assert sorted(load(tmp_path / "out")["batch"]) == [0, 0, 0, 1, 1, 1]


def test_a_value_that_no_folder_name_gives_back_is_refused(tmp_path):
    with pytest.raises(OutputError, match="partition by 'day'"):
        put({"day": pa.array([2**31 - 1], pa.date32()), "v": [1]}, tmp_path / "out")
