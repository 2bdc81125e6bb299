import datetime as dt
import os
import subprocess
import sys
from decimal import Decimal

import dask.dataframe as dd
import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest
from reading import load, read, scan, write, write_frames

from dxjoin.errors import OptionError, OutputError
from dxjoin.io import CsvSink, ParquetSink
from dxjoin.io.output import staging
from dxjoin.io.parquet import parquet_sink

TABLE = pa.table(
    {
        "k": range(40),
        "text": [None, "", 'a,"b"\nc', "007"] * 10,
        "real": [0.1, None, 1e-20, 2.0] * 10,
        "day": [dt.date(2024, 1, 2), None] * 20,
        "at": pa.array(range(40), pa.timestamp("us", "UTC")),
    }
)
RICH = TABLE.append_column("money", pa.array([Decimal("1.50")] * 40)).append_column(
    "bytes", pa.array([b"\xff"] * 40)
)
OLD, NEW = {"k": [1, 2]}, {"k": [3]}


@pytest.mark.parametrize("name", ["out", "out.parquet"])
@pytest.mark.parametrize(
    "table", [RICH, RICH.append_column("list", pa.array([[1]] * 40)), RICH[:0]]
)
def test_every_reader_gets_the_rows_in_order(tmp_path, monkeypatch, name, table):
    monkeypatch.setattr(parquet_sink, "BATCH_BYTES", 100)
    out = tmp_path / name
    write(ParquetSink, table, out, rows=3)
    assert os.listdir(tmp_path) == [name]
    assert out.is_file() == name.endswith(".parquet")
    assert pq.read_table(out).equals(table)
    assert read(scan(out), rows=7).equals(table)
    assert pl.read_parquet(out).equals(pl.from_arrow(table))
    assert (
        duckdb.read_parquet(str(out if out.is_file() else out / "*"))
        .to_arrow_table()
        .cast(table.schema)
        .equals(table)
    )
    assert dd.read_parquet(out).k.compute().tolist() == table["k"].to_pylist()


@pytest.mark.parametrize("compression", ["snappy", "zstd", "gzip", "lz4", "brotli", None])
def test_small_batches_share_a_row_group(tmp_path, compression):
    sink = ParquetSink(tmp_path / "out", pa.schema({"k": pa.int64()}), compression=compression)
    writer = sink.begin()
    write_frames(writer, iter([pl.DataFrame({"c": [-1]})]))  # An attempt whose worker was lost.
    sink.commit(
        [
            write_frames(writer, (pl.DataFrame({"c": [k]}) for k in range(99))),
            write_frames(writer, iter([])),
        ]
    )
    [path] = (tmp_path / "out").iterdir()
    assert pq.read_metadata(path).num_row_groups == 1
    codec = pq.read_metadata(path).row_group(0).column(0).compression
    assert codec.startswith((compression or "uncompressed").upper())
    assert pq.read_table(path)["k"].to_pylist() == list(range(99))


@pytest.mark.parametrize("key", ["text", "real", "day", "at", "money", "digits"])
def test_partitions_read_back_with_their_types(tmp_path, key):
    table = RICH.append_column("digits", pa.array(["7", "8"] * 20))[:8]
    write(ParquetSink, table, tmp_path / "out", rows=3, partition_by=key)
    assert read(scan(tmp_path / "out")).select(table.column_names).sort_by("k").equals(table)


def test_partition_values_stay_inside_the_output(tmp_path):
    keys = ["../x", "a b", "a=b/c", "%20", None]
    write(ParquetSink, {"k": keys, "v": range(5)}, tmp_path / "out", partition_by=["k"])
    assert os.listdir(tmp_path) == ["out"]
    assert (
        pq.read_table(tmp_path / "out", partitioning=pa.dataset.partitioning(flavor="hive"))
        .sort_by("v")["k"]
        .to_pylist()
        == keys
    )
    with pytest.raises(OptionError, match="Did you mean 'text'"):
        ParquetSink(tmp_path / "other", TABLE.schema, partition_by="txt")


@pytest.mark.parametrize("name", ["out", "out.csv", "out.tsv", "out.csv.gz"])
def test_csv_reads_back(tmp_path, name):
    write(CsvSink, TABLE, tmp_path / name, rows=7)
    assert read(scan(tmp_path / name)).equals(TABLE)
    write(CsvSink, TABLE[:0], tmp_path / name, overwrite=True)
    assert load(tmp_path / name) == TABLE[:0].to_pydict()
    write(CsvSink, {"k": [1, None, 2]}, tmp_path / name, overwrite=True)
    assert load(tmp_path / name) == {"k": [1, None, 2]}


def test_csv_spells_what_has_no_plain_text(tmp_path):
    table = {
        "l": [[1, None]],
        "b": [b"a\xff"],
        "d": [dt.timedelta(1)],
        "t": [dt.time(1)],
        "n": [None],
    }
    write(CsvSink, table, tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text() == 'l,b,d,t,n\n"[1, null]",a\\xFF,P1D,01:00:00,\n'


@pytest.fixture(params=[(ParquetSink, "out"), (ParquetSink, "out.parquet"), (CsvSink, "out.csv")])
def existing(request, tmp_path):
    sink_type, name = request.param
    write(sink_type, OLD, tmp_path / name, rows=1)
    return sink_type, tmp_path / name


def test_overwriting(existing):
    sink_type, out = existing
    with pytest.raises(OutputError, match="overwrite=True"):
        write(sink_type, NEW, out)
    assert load(out) == OLD
    write(sink_type, NEW, out, overwrite=True)
    assert load(out) == NEW
    assert os.listdir(out.parent) == [out.name]


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_full_disk_leaves_the_old_output(existing, monkeypatch):
    sink_type, out = existing
    sink = sink_type(out, pa.schema({"k": pa.int64()}), overwrite=True)
    writer = sink.begin()
    monkeypatch.setattr(staging.Staging, "open", lambda *_: open("/dev/full", "wb"))  # noqa: SIM115
    for rows in (1, 100_000):
        with pytest.raises(OutputError, match=f"{out.name}: No space left"):
            write_frames(writer, iter([pl.DataFrame({"c": range(rows)})]))
    sink.abort()
    assert load(out) == OLD
    assert os.listdir(out.parent) == [out.name]


def test_a_killed_run_is_invisible_and_is_cleared(tmp_path):
    write(ParquetSink, OLD, tmp_path / "out")
    script = """
import os, sys, polars, pyarrow
from dxjoin.io import ParquetSink
from dxjoin.kernels.rows import Rows
sink = ParquetSink(sys.argv[1], pyarrow.schema({"k": "int64"}), overwrite=True)
sink.begin()(iter([Rows.of(polars.DataFrame({"c": [9]}))]), ["c"])
os._exit(0)
"""
    subprocess.run([sys.executable, "-c", script, tmp_path / "out"], check=True)
    assert len(os.listdir(tmp_path)) == 2
    assert load(tmp_path) == OLD
    assert duckdb.read_parquet(f"{tmp_path}/**/*.parquet").fetchall() == [(1,), (2,)]
    live = ParquetSink(tmp_path / "live", pa.schema({"k": pa.int64()}))
    writer = live.begin()
    write(ParquetSink, NEW, tmp_path / "other")
    live.commit([write_frames(writer, iter([pl.DataFrame({"c": [3]})]))])
    assert sorted(os.listdir(tmp_path)) == ["live", "other", "out"]


def test_a_failure_half_way_through_the_swap(tmp_path, monkeypatch):
    write(ParquetSink, OLD, tmp_path / "out")
    rename = os.rename

    def failing(source, target):
        if source.endswith("/new"):
            raise KeyboardInterrupt
        rename(source, target)

    monkeypatch.setattr(os, "rename", failing)
    with pytest.raises(KeyboardInterrupt):
        write(ParquetSink, NEW, tmp_path / "out", overwrite=True)
    assert load(tmp_path / "out") == OLD
    assert os.listdir(tmp_path) == ["out"]


def test_an_input_is_never_replaced(tmp_path):
    data = tmp_path / "data"
    write(ParquetSink, OLD, data / "in")
    (tmp_path / "link").symlink_to(data)
    [file] = (data / "in").iterdir()
    (tmp_path / "alias.parquet").symlink_to(file)
    for source in (
        data / "in",
        tmp_path / "link/in",
        tmp_path / "alias.parquet",
        dd.read_parquet(data / "in"),
    ):
        for out in (file, data / "in", data, tmp_path / "link/in", data / "in/../in/"):
            with pytest.raises(OutputError, match="would replace the input"):
                ParquetSink(out, TABLE.schema, inputs=scan(source).paths, overwrite=True)
    write(ParquetSink, data / "in", data / "in2")


@pytest.mark.parametrize("name", ["notes.txt", "other/table.parquet", ".git/config"])
def test_overwrite_spares_a_folder_with_other_things(tmp_path, name):
    (tmp_path / "out" / name).parent.mkdir(parents=True)
    (tmp_path / "out" / name).write_text("mine")
    with pytest.raises(OutputError, match=name):
        write(ParquetSink, NEW, tmp_path / "out", overwrite=True)
    assert (tmp_path / "out" / name).read_text() == "mine"
