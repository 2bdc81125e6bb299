import shutil
import uuid
from datetime import UTC, datetime
from pathlib import Path

import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from lake_tables import KEYS, add_delete_file, assert_joins_as, batch
from oracle import assert_same_rows, rows

import dxjoin as dx

SqlCatalog = pytest.importorskip("pyiceberg.catalog.sql").SqlCatalog
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def catalog_in(folder, **properties):
    properties = {"warehouse": f"file://{folder}", **properties}
    catalog = SqlCatalog("test", uri=f"sqlite:///{folder}/catalog.db", **properties)
    catalog.create_namespace("db")
    return catalog


def eventful(catalog):
    """Written, partitioned anew, deleted from, and with columns swapped, widened and replaced."""
    from pyiceberg.types import IntegerType, LongType, StringType

    table = catalog.create_table("db.sales", batch(1, 2).schema)
    table.append(batch(0, 40))
    table.manage_snapshots().create_tag(table.current_snapshot().snapshot_id, "first").commit()
    with table.update_spec() as spec:
        spec.add_identity("part")
    table.append(batch(40, 80))
    table.delete("id >= 30 and id < 50")
    table.overwrite(batch(70, 90), overwrite_filter="id >= 70")
    with table.update_schema() as update:
        update.rename_column("text", "was_text").rename_column("record.items.element.z", "y")
        update.update_column("small", LongType()).delete_column("record.a").delete_column("price")
    with table.update_schema() as update:
        update.rename_column("day", "text").add_column("price", StringType())
        update.add_column(("record", "a"), IntegerType())
    added = [{"id": 99, "small": 2**40, "price": "free", "record": {"a": 1}, "part": "007"}]
    table.append(pa.Table.from_pylist(added, table.schema().as_arrow()))
    return table


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return eventful(catalog_in(tmp_path_factory.mktemp("iceberg")))


def test_a_table_its_folder_and_its_metadata_file(table, both_paths):
    expected = table.scan().to_arrow()
    for given in (table, table.location().removeprefix("file://"), table.metadata_location):
        assert dx.scan(given).name == "sales"
        assert_joins_as(dx.scan(given), expected, partition_rows=30)


def test_each_snapshot_on_workers(table, client):
    for snapshot in table.snapshots()[1::2]:
        expected = table.scan(snapshot_id=snapshot.snapshot_id).to_arrow()
        assert_joins_as(dx.scan(table, version=snapshot.snapshot_id), expected)


def test_versions_by_tag_and_time(table):
    assert dx.scan(table, version="first").count() == 40
    assert dx.scan(table, version=datetime.now(UTC)).count() == table.scan().count()
    for version in (3, "other", datetime(2001, 1, 1)):
        with pytest.raises(dx.InputError, match="no snapshot"):
            dx.scan(table, version=version)


@pytest.mark.parametrize(
    ("condition", "ids"),
    [
        ("small = 3 or small > 5000000000", [3, 99]),
        ("price is not null", [99]),
        ("part = '007' and id > 80", [83, 87, 99]),
        (f"was_text = '{'long ' * 20}055'", [55]),
        ("\"at\" = timestamptz '2024-01-01 00:00:00.002002+00'", [2]),
        ("text = date '2024-01-02' and id < 4", [1, 3]),
    ],
)
def test_statistics_follow_a_column_through_its_changes(table, condition, ids):
    assert dx.scan(table).filter(condition).sort("id").to_arrow()["id"].to_pylist() == ids


def test_on_s3(tmp_path, lake_bucket):
    table = eventful(catalog_in(tmp_path, warehouse="s3://lake/ice", **lake_bucket["pyiceberg"]))
    expected = table.scan().to_arrow()
    assert_joins_as(dx.scan(table), expected)
    by_url = dx.scan(table.location(), storage_options=lake_bucket["fsspec"])
    assert_same_rows(by_url.select("id", "part"), expected.select(["id", "part"]))


def test_position_deletes_are_applied_and_equality_deletes_refused(tmp_path):
    table = catalog_in(tmp_path).create_table("db.t", batch(1, 2).schema)
    assert dx.scan(table).count() == 0
    table.append(batch(0, 30))
    [task] = table.scan().plan_files()
    for positions in ([0, 3, 29], [3, 4]):
        deletes = pa.table({"file_path": [task.file.file_path] * len(positions), "pos": positions})
        add_delete_file(table, deletes, "POSITION_DELETES")
    assert dx.scan(table).count() == 26
    assert_joins_as(dx.scan(table), table.scan().to_arrow(), partition_rows=4)
    add_delete_file(table, pa.table({"id": [5]}), "EQUALITY_DELETES")
    with pytest.raises(dx.InputError, match="uses equality deletes"):
        dx.scan(table)


def test_files_that_were_added_without_field_ids(tmp_path):
    data = batch(0, 9).select(["id", "text", "record"])
    pq.write_table(data, tmp_path / "plain.parquet")
    table = catalog_in(tmp_path).create_table("db.t", data.schema)
    table.add_files([str(tmp_path / "plain.parquet")])
    with table.update_schema() as update:
        update.rename_column("text", "words").rename_column("record.a", "b")
    expected = table.scan().to_arrow()
    assert_joins_as(dx.scan(table), expected)
    table.overwrite(expected)  # pyiceberg compacts by rewriting.
    assert_joins_as(dx.scan(table), expected)


def test_a_folder_with_rival_metadata_files_is_refused(tmp_path):
    table = catalog_in(tmp_path).create_table("db.t", KEYS.schema)
    table.append(KEYS)
    current = Path(table.metadata_location.removeprefix("file://"))
    shutil.copy(current, current.with_name(f"00001-{uuid.uuid4()}.metadata.json"))
    with pytest.raises(dx.InputError, match="Only its catalog knows"):
        dx.scan(table.location())
    table.append(KEYS)
    assert dx.scan(table.location()).count() == 2 * len(KEYS)


@pytest.mark.parametrize("format", ["parquet", "ipc"])
def test_a_pyarrow_dataset_keeps_its_partitions_and_its_filter(tmp_path, format):
    data = batch(0, 40).select(["id", "text", "day"])
    by_day = ds.partitioning(data.select(["day"]).schema)
    ds.write_dataset(data, tmp_path, format=format, partitioning=by_day)
    dataset = ds.dataset(tmp_path, format=format, partitioning=by_day)
    assert_joins_as(dx.scan(dataset), dataset.to_table())
    assert dx.scan(dataset).filter("day = '2024-01-02'").count() == 20
    assert rows(dx.scan(dataset.filter(ds.field("id") == 5)).select("id")) == [(5,)]
