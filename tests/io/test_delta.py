import json
import sys
from datetime import UTC, datetime
from pathlib import Path

import pyarrow as pa
import pytest
from lake_tables import (
    KEYS,
    assert_joins_as,
    batch,
    delete_with_vector,
    delta_actions,
    delta_commit,
)
from oracle import assert_same_rows, rows

import dxjoin as dx
from dxjoin.io.lake import lake_source

deltalake = pytest.importorskip("deltalake")
DeltaTable, write = deltalake.DeltaTable, deltalake.write_deltalake


def own_rows(*args, **kwargs):
    return pa.table(DeltaTable(*args, **kwargs).scan())


def eventful(root, options=None):
    """Written, updated, deleted from, given a column, and compacted."""
    write(root, batch(0, 60), partition_by=["part", "day"], storage_options=options)
    write(root, batch(60, 120), mode="append", storage_options=options)
    table = DeltaTable(root, storage_options=options)
    table.update({"small": "small + 1000"}, predicate="id < 10")
    table.delete("id % 7 = 0")
    wider = batch(120, 150).append_column("extra", pa.array([1.5] * 30))
    write(table, wider, mode="append", schema_mode="merge")
    table.create_checkpoint()
    table.optimize.compact()


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("delta") / "sales é"
    eventful(root)
    return root


@pytest.mark.parametrize("version", [None, 3])
def test_each_version_has_the_librarys_rows(root, version, both_paths):
    assert_joins_as(dx.scan(root, version=version), own_rows(root, version), partition_rows=50)


@pytest.mark.parametrize("method", ["shuffle", "broadcast", "bloom"])
def test_a_table_object_on_workers(root, client, method):
    assert_joins_as(dx.scan(DeltaTable(root, 4)), own_rows(root, 4), method=method)


def test_versions_by_number_and_time(root):
    table = DeltaTable(root)
    assert dx.scan(table, version=0).count() == 60
    assert table.version() == 5
    assert dx.scan(root, version=datetime.now(UTC)).count() == len(own_rows(root))
    for version in (99, datetime(2001, 1, 1)):
        with pytest.raises(dx.InputError, match="version"):
            dx.scan(root, version=version)
    for version in (-1, True, 1.5, "main"):
        with pytest.raises(dx.OptionError, match="version"):
            dx.scan(root, version=version)


def test_on_s3_with_either_spelling_of_the_options(lake_bucket):
    eventful("s3://lake/sales", lake_bucket["deltalake"])
    table = DeltaTable("s3://lake/sales", storage_options=lake_bucket["deltalake"])
    expected = pa.table(table.scan())
    assert_joins_as(dx.scan("s3://lake/sales", storage_options=lake_bucket["fsspec"]), expected)
    by_url = dx.scan("s3://lake/sales/", storage_options=lake_bucket["deltalake"])
    for same in (by_url, dx.scan(table)):
        assert_same_rows(same.select("id", "part"), expected.select(["id", "part"]))


def test_rounded_statistics_lose_no_row(tmp_path):
    for n in range(3):
        write(tmp_path, batch(n + 1, n + 2), mode="append")
    table = dx.scan(tmp_path)
    for condition in (
        "\"at\" = timestamptz '2024-01-01 00:00:00.002002+00'",
        "price = 100000000000000000.02",
        f"text = '{'long ' * 20}002'",
        "part is null",
    ):
        assert rows(table.filter(condition).select("id")) == [(2,)], condition


def test_a_query_keeps_its_snapshot_until_that_is_vacuumed(tmp_path):
    write(tmp_path, batch(0, 10))
    before = dx.scan(tmp_path)
    write(tmp_path, batch(0, 3), mode="overwrite")
    assert (before.count(), dx.scan(tmp_path).count()) == (10, 3)
    DeltaTable(tmp_path).vacuum(0, dry_run=False, enforce_retention_duration=False)
    with pytest.raises(dx.InputError, match="vacuumed"):
        before.to_arrow()


@pytest.mark.parametrize("mode", ["name", "id"])
def test_renamed_columns_and_one_dropped_and_added_again(tmp_path, mode):
    write(
        tmp_path,
        batch(0, 20),
        partition_by="part",
        configuration={"delta.columnMapping.mode": mode},
    )
    [metadata] = delta_actions(tmp_path, "metaData")
    schema = json.loads(metadata["schemaString"])
    fields = {field["name"]: field for field in schema["fields"]}
    fields["text"]["name"], fields["day"]["name"], fields["part"]["name"] = "day", "text", "region"
    fields["record"]["type"]["fields"][1]["type"]["elementType"]["fields"][0]["name"] = "y"
    fields["small"]["metadata"] = {
        "delta.columnMapping.id": 99,
        "delta.columnMapping.physicalName": "col-new",
    }
    metadata |= {"schemaString": json.dumps(schema), "partitionColumns": ["region"]}
    metadata["configuration"]["delta.columnMapping.maxColumnId"] = "99"
    delta_commit(tmp_path, {"metaData": metadata})
    table = dx.scan(tmp_path)
    assert_joins_as(table, own_rows(tmp_path))
    found = table.filter("region = '007' and id = 3").select("text", "small", "record")
    assert rows(found) == [(batch(3, 4)["day"][0].as_py(), None, {"a": 3, "items": [{"y": 3}]})]


def test_deletion_vectors_drop_rows_before_any_expression_sees_them(tmp_path, both_paths):
    texts = ["bad" if n in (0, 7, 8, 49) else str(n) for n in range(50)]
    data = pa.table({"id": range(50), "text": texts, "part": ["a b%"] * 50})
    write(
        tmp_path, data, partition_by="part", configuration={"delta.enableDeletionVectors": "true"}
    )
    delete_with_vector(tmp_path, delta_actions(tmp_path, "add")[0], [0, 7, 8, 49])
    table = dx.scan(tmp_path).options(partition_rows=6)
    assert_joins_as(table, own_rows(tmp_path))
    assert table.count() == table.filter("cast(text as int) >= 0").count() == 46


def test_only_the_footers_of_wanted_files_are_opened(tmp_path, monkeypatch):
    write(
        tmp_path,
        pa.table({"id": range(4000), "p": [n // 40 for n in range(4000)]}),
        partition_by="p",
    )
    opened, read_footers = [], lake_source.read_footers

    def noted(files, run):
        opened.extend(Path(file.path).parent.name for file in files)
        return read_footers(files, run)

    monkeypatch.setattr(lake_source, "read_footers", noted)
    table = dx.scan(tmp_path)
    assert opened == []
    assert table.filter("p % 50 = 1").join(KEYS, on="id").count() == 13
    assert table.filter("id = 3999").count() == 1
    assert sorted(opened) == ["p=1", "p=51", "p=99"]


def test_a_sample_of_many_files_opens_few(tmp_path):
    ids = pa.array(range(400_000))
    write(tmp_path, pa.table({"id": ids, "p": pa.compute.divide(ids, 4000)}), partition_by="p")
    source = dx.scan(tmp_path).node.source
    selection = lake_source.Selection({"c": "id", "d": "p"})
    drawn = [frame for split in source.sample(selection, 800, 0) for frame in split.read(selection)]
    assert sum(frame.height for frame in drawn) == 800
    assert all((frame["c"] // 4000 == frame["d"]).all() for frame in drawn)
    assert len(source._footers) <= 16
    assert source.bounds("id") == (0, 399_999)


def test_an_empty_table_and_types_of_ones_own(tmp_path):
    DeltaTable.create(tmp_path, batch(1, 2).schema, partition_by=["part"])
    assert dx.scan(tmp_path).join(KEYS, on="id").to_arrow().num_rows == 0
    write(tmp_path, batch(3, 4), mode="append")
    table = dx.scan(tmp_path, types={"id": "varchar", "part": "int"})
    assert rows(table.filter("id = '3' and part = 7").select("id", "part")) == [("3", 7)]


def test_an_unknown_feature_is_refused_by_name(tmp_path):
    write(tmp_path, batch(0, 2))
    features = {"readerFeatures": ["timeWarp"], "writerFeatures": ["timeWarp"]}
    delta_commit(tmp_path, {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **features}})
    with pytest.raises(dx.InputError, match="timeWarp"):
        dx.scan(tmp_path)


def test_an_output_cannot_replace_the_table(root):
    with pytest.raises(dx.OutputError):
        dx.scan(root).to_parquet(root, overwrite=True)


def test_a_missing_extra_gets_its_install_line(root, monkeypatch):
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(dx.InputError, match=r"pip install 'dxjoin\[delta\]'"):
        dx.scan(root)
