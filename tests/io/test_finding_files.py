"""Which files a path means, and which paths must not be taken as files."""

import ntpath
import os
import pickle
import shutil
import time
from types import SimpleNamespace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from reading import load, scan, write

from dxjoin.errors import InputError, OutputError
from dxjoin.io import CsvSink, ParquetSink, places
from dxjoin.io.files import Location

LOGS = {
    "Delta": "_delta_log/00000000000000000000.json",
    "Iceberg": "metadata/00001-7c9e6679-7425-40de-944b-e07fc1f90ae7.metadata.json",
    "Hudi": ".hoodie/hoodie.properties",
    "Spark streaming": "_spark_metadata/0",
}


def put(path, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns or {"k": [1]}), path)


@pytest.fixture(params=LOGS)
def logged(request, tmp_path):
    put(tmp_path / "lake/t/data/day=1/a.parquet")
    (log := tmp_path / "lake/t" / LOGS[request.param]).parent.mkdir()
    log.write_text("{}")
    (tmp_path / "link").symlink_to(tmp_path / "lake/t/data")
    (tmp_path / "links").mkdir()
    (tmp_path / "links/a.parquet").symlink_to(tmp_path / "lake/t/data/day=1/a.parquet")
    return f"lake/t is an? {request.param} table"


def test_no_path_into_a_logged_table_is_read_as_files(tmp_path, logged):
    file = "lake/t/data/day=1/a.parquet"
    paths = [file, "lake/t/data/day=1", "lake/t/data", "lake", "link", "links", "links/a.parquet"]
    paths += ["lake/t/**/*.parquet", "lake/t/*", "lake/*", "*/*/data/*/*.parquet"]
    for data in [*(tmp_path / path for path in paths), [tmp_path / file, tmp_path / "link"]]:
        with pytest.raises(InputError, match=logged):
            scan(data)


def test_nothing_is_written_into_or_over_a_logged_table(tmp_path, logged):
    before = sorted(tmp_path.rglob("*"))
    for path in ["lake/t/data/day=1", "lake/t/new/x.parquet", "lake/t", "lake", "link/day=2"]:
        for sink_type, mode in [(ParquetSink, "overwrite"), (CsvSink, "append")]:
            with pytest.raises(OutputError, match=logged):
                write(sink_type, {"k": [2]}, tmp_path / path, **{mode: True})
    assert [x for x in sorted(tmp_path.rglob("*")) if ".dxjoin" not in str(x)] == before


def test_a_folder_named_metadata_is_no_table(tmp_path):
    put(tmp_path / "metadata/a.parquet")
    (tmp_path / "metadata/survey.metadata.json").write_text("{}")
    assert load(tmp_path) == load(tmp_path / "metadata") == {"k": [1]}


@pytest.mark.parametrize(
    ("names", "values"),
    [
        (["1", "NULL"], [1, None]),
        (["", "1", "nan", "None"], [None, 1, None, None]),
        (["NULL", "US", "__HIVE_DEFAULT_PARTITION__"], ["NULL", "US", None]),
        (["NULL"], [None]),
    ],
)
def test_hive_nulls(tmp_path, names, values):
    for number, name in enumerate(names):
        put(tmp_path / f"y={name}/a.parquet", k=[number])
    found = load(tmp_path)
    assert dict(zip(found["k"], found["y"], strict=True)) == dict(enumerate(values))


def test_a_worker_may_have_its_own_copy_of_a_file(tmp_path):
    for host, text in [("client", "k\n1\n"), ("same", "k\n1\n"), ("other", "k\n2\n")]:
        (tmp_path / host).mkdir()
        (tmp_path / host / "t.csv").write_text(text)
        os.utime(tmp_path / host / "t.csv", (len(host), len(text) + len(host) + ord(host[0])))
    time.sleep(0.02)

    def mount(host):
        (tmp_path / "data").unlink(missing_ok=True)
        (tmp_path / "data").symlink_to(host)

    mount("client")
    [file] = Location((places.locate(tmp_path / "data", None),), None).list()[1]
    sent = pickle.loads(pickle.dumps(file))
    mount("same")
    sent.check()
    mount("other")
    with pytest.raises(InputError, match="changed"):
        sent.check()
    time.sleep(0.02)
    shutil.copy(tmp_path / "same/t.csv", tmp_path / "other/t.csv")
    with pytest.raises(InputError, match="changed"):
        sent.check()


def test_a_windows_path_gets_forward_slashes(monkeypatch):
    monkeypatch.setattr(places, "os", SimpleNamespace(path=ntpath, sep="\\", fspath=os.fspath))
    assert places.locate("C:\\data\\year=1\\..\\out", None)[1] == "C:/data/out"
