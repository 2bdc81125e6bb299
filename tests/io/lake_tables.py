"""Tables that deltalake and pyiceberg write, and the deletes that only other engines do."""

import json
import struct
import uuid
import zlib
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from oracle import assert_matches_duckdb

import dxjoin as dx

KEYS = pa.table({"id": [*range(0, 400, 3), 9999], "note": [*map(str, range(0, 400, 3)), "none"]})


def batch(start, stop):
    ids = range(start, stop)
    first = datetime(2024, 1, 1, tzinfo=UTC)
    return pa.table(
        {
            "id": pa.array(ids, pa.int64()),
            "part": [("a b", "x/%41=é", None, "007")[n % 4] for n in ids],
            "day": [date(2024, 1, 1 + n % 2) for n in ids],
            "at": [first + timedelta(microseconds=1001 * n) for n in ids],
            "price": pa.array([Decimal(10**19 + n) / 100 for n in ids], pa.decimal128(30, 2)),
            "text": [f"{'long ' * 20}{n:03}" for n in ids],
            "small": pa.array(ids, pa.int32()),
            "record": [{"a": n, "items": [{"z": n}]} if n % 5 else None for n in ids],
        }
    )


def assert_joins_as(table, expected, **options):
    """`expected` has the rows that the table's own library reads."""
    assert table.columns == expected.column_names
    query = table.join(KEYS, on="id", how="left").options(**options)
    sql = "select * from t left join keys using (id)"
    plain = expected.set_column(*_without_zone(expected)) if "at" in table.columns else expected
    if "at" in table.columns:
        query = query.with_columns(at='cast("at" as timestamp)')
    assert_matches_duckdb(query, sql, t=plain, keys=KEYS)
    assert dx.scan(KEYS).join(table, on="id", how="semi").options(**options).count() == len(
        set(expected["id"].to_pylist()) & set(KEYS["id"].to_pylist())
    )


def _without_zone(table):
    return table.column_names.index("at"), "at", table["at"].cast(pa.timestamp("us"))


def delta_actions(root, kind):
    logs = sorted(Path(root, "_delta_log").glob("*.json"))
    actions = (json.loads(line) for log in logs for line in log.read_text().splitlines())
    return [action[kind] for action in actions if action.get(kind)]


def delta_commit(root, *actions):
    log = Path(root, "_delta_log")
    version = len(list(log.glob("*.json")))
    (log / f"{version:020}.json").write_text("\n".join(map(json.dumps, actions)))


def delete_with_vector(root, add, positions):
    from pyroaring import BitMap64

    data = struct.pack("<I", 1681511377) + BitMap64(positions).serialize()
    file = Path(root, f"deletion_vector_{uuid.uuid4()}.bin")
    file.write_bytes(b"\1" + struct.pack(">I", len(data)) + data + zlib.crc32(data).to_bytes(4))
    vector = {"storageType": "p", "pathOrInlineDv": file.as_uri(), "offset": 1}
    vector |= {"sizeInBytes": len(data), "cardinality": len(positions)}
    removal = {"path": add["path"], "dataChange": True, "deletionTimestamp": 1}
    delta_commit(root, {"remove": removal}, {"add": add | {"deletionVector": vector}})


def add_delete_file(table, rows, content):
    """Commits an Iceberg delete file to an unpartitioned table."""
    from pyiceberg import manifest as m
    from pyiceberg.table.update.snapshot import _FastAppendFiles
    from pyiceberg.typedef import Record

    class Writer(m.ManifestWriterV2):
        def content(self):
            return m.ManifestContent.DELETES

        @property
        def _meta(self):
            return super()._meta | {"content": "deletes"}

    class Append(_FastAppendFiles):
        def new_manifest_writer(self, spec):
            output = self.new_manifest_output()
            return Writer(spec, table.schema(), output, self._snapshot_id, "null")

    path = f"{table.location()}/data/deletes-{uuid.uuid4()}.parquet"
    with table.io.new_output(path).create() as stream:
        pq.write_table(rows, stream)
    file = m.DataFile.from_args(
        content=m.DataFileContent[content],
        file_path=path,
        file_format=m.FileFormat.PARQUET,
        partition=Record(),
        record_count=len(rows),
        file_size_in_bytes=len(table.io.new_input(path)),
    )
    file.spec_id = 0
    with table.transaction() as transaction:
        from pyiceberg.table.snapshots import Operation

        with Append(Operation.APPEND, transaction, table.io) as append:
            append.append_data_file(file)


@pytest.fixture
def lake_bucket(monkeypatch):
    """The bucket `lake` on a loopback server, and each library's options for it."""
    s3fs = pytest.importorskip("s3fs")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    server = pytest.importorskip("moto.server").ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    url, region = f"http://127.0.0.1:{server.get_host_and_port()[1]}", "eu-west-1"
    options = {"key": "dummy", "secret": "dummy", "endpoint_url": url}
    options["client_kwargs"] = {"region_name": region}
    fs = s3fs.S3FileSystem(use_listings_cache=False, **options)
    fs.mkdir("lake")
    yield {
        "fsspec": options,
        "deltalake": {
            "AWS_ACCESS_KEY_ID": "dummy",
            "AWS_SECRET_ACCESS_KEY": "dummy",
            "AWS_ENDPOINT_URL": url,
            "AWS_REGION": region,
            "AWS_ALLOW_HTTP": "true",
        },
        "pyiceberg": {
            "s3.access-key-id": "dummy",
            "s3.secret-access-key": "dummy",
            "s3.endpoint": url,
            "s3.region": region,
            "py-io-impl": "pyiceberg.io.fsspec.FsspecFileIO",
        },
    }
    fs.rm("lake", recursive=True)
    server.stop()
