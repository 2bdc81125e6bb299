"""Which bytes of a Parquet table are read: on disk, and from an object store that counts them."""

import datetime as dt
import io
from decimal import Decimal

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from oracle import assert_matches_duckdb
from reading import scan, select

import dxjoin as dx
from dxjoin import types
from dxjoin.errors import InputError
from dxjoin.io import pruning
from dxjoin.io.files import File, locate
from dxjoin.io.held import Range
from dxjoin.io.ranges import merged
from dxjoin.io.source import KeyRanges, late_rows
from experiments.peers.inputs import Store, tpch_generator
from experiments.peers.queries import Tpch
from experiments.scaling import object_store, s3_server

ROWS = 40_000


@pytest.fixture(scope="module")
def server():
    pytest.importorskip("moto.server")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        with s3_server.serving(0) as started:
            yield started


@pytest.fixture(scope="module")
def table():
    random = np.random.default_rng(0)
    wide = random.integers(2**62, size=ROWS)
    return pa.table(
        {
            "id": np.arange(ROWS),
            "pad": [f"{n:x}" * 4 for n in wide],
            "k": random.integers(100, size=ROWS),
            "v": pa.array(wide, mask=wide % 7 == 0),
            "flag": wide % 2 == 0,
        }
    )


@pytest.fixture(params=["disk", "s3", "memory"])
def put(request, tmp_path):
    """Writes a table, and gives its source."""
    options, url = {}, str(tmp_path / "t.parquet")
    if request.param != "disk":
        url = f"{request.param}://bucket/{tmp_path.name}.parquet"
    if request.param == "s3":
        options = request.getfixturevalue("server").storage_options
    fs, path = locate(url, options)

    def write(table, **settings):
        pq.write_table(table, data := io.BytesIO(), **settings)
        fs.pipe(path, data.getvalue())
        return scan(url, storage_options=options), pq.read_metadata(data)

    yield write
    fs.rm(path)


def stored_bytes(footer, *names):
    groups = map(footer.row_group, range(footer.num_row_groups))
    chunks = [group.column(n) for group in groups for n in range(group.num_columns)]
    return sum(chunk.total_compressed_size for chunk in chunks if chunk.path_in_schema in names)


def metered(source, selection, rows=ROWS):
    """The selected rows, and the bytes that were read for them."""
    sizes, splits = [], source.splits(selection, rows)
    parts = [x for split in splits for x in late_rows(split, selection, sizes.append)]
    frame = pl.concat([part.frame(selection.columns) for part in parts])
    return frame.rename(dict(selection.columns)), sum(sizes)


@pytest.mark.parametrize("indexed", [False, True])
def test_only_the_selected_columns_are_read(put, table, indexed, both_paths):
    source, footer = put(table, row_group_size=ROWS // 4, write_page_index=indexed)
    frame, size = metered(source, select(source, ["k", "v"]))
    assert frame.equals(pl.DataFrame(table)["k", "v"])
    assert size == stored_bytes(footer, "k", "v")


def test_row_groups_with_no_row_left_are_not_read(put, table, both_paths):
    source, footer = put(table, row_group_size=ROWS // 8, write_statistics=False)
    frame, size = metered(source, select(source, where=("in", "id", 7, ROWS - 1)))
    assert frame.equals(pl.DataFrame(table)[[7, ROWS - 1]])
    others = stored_bytes(footer, "pad", "k", "v", "flag")
    assert size < 1.1 * (stored_bytes(footer, "id") + others / 4)


@pytest.mark.parametrize("version", ["1.0", "2.0"])
def test_pages_are_skipped_by_their_index(put, table, version, large_paths):
    pages = {"max_rows_per_page": 1000, "use_dictionary": ["k"], "data_page_version": version}
    source, footer = put(table, write_page_index=True, **pages)
    ranges = KeyRanges(np.array([999, 30_500]), np.array([1000, 30_500]))
    for selection, rows in [
        (select(source, where=("in", "id", 999, 1000, 30_500)), [999, 1000, 30_500]),
        (select(source, ranges=[("id", ranges)]), [*range(2000), *range(30_000, 31_000)]),
    ]:
        for split_rows in (ROWS, 13_500):
            frame, size = metered(source, selection, split_rows)
            assert frame.equals(pl.DataFrame(table)[rows])
            assert size < 0.12 * stored_bytes(footer, *table.column_names)


@pytest.mark.parametrize("indexed", [False, True])
def test_the_splits_of_one_row_group_do_not_each_read_it(put, table, indexed, large_paths):
    source, footer = put(
        table, write_page_index=indexed, max_rows_per_page=500, use_dictionary=False
    )
    frame, size = metered(source, select(source), ROWS // 7)
    assert frame.equals(pl.DataFrame(table))
    assert size < 1.15 * stored_bytes(footer, *table.column_names)


@pytest.mark.parametrize(
    ("type", "value"),
    [
        (pa.string(), lambda n: f"a long shared start {n:05}é"),
        (pa.float32(), lambda n: (n - 100) / 3),
        (pa.date32(), lambda n: dt.date(1960, 1, 1) + dt.timedelta(n)),
        (pa.timestamp("ms", "UTC"), lambda n: dt.datetime(1969, 12, 31) + dt.timedelta(hours=n)),
        (pa.decimal128(20, 2), lambda n: Decimal(n - 500).scaleb(-2)),
    ],
)
def test_keys_of_any_type_skip_row_groups(tmp_path, type, value):
    keys = pa.array([*map(value, range(1000))], type)
    pq.write_table(pa.table({"k": keys}), tmp_path / "t.parquet", row_group_size=100)
    source, keys = scan(tmp_path), types.to_series(keys, type)
    wanted = keys.gather([99, None, 100, 750])
    assert pruning.has_ranges(type)
    selection = select(source, ranges=[("k", KeyRanges(*pruning.covering(wanted).T))])
    frame, _ = metered(source, selection)
    assert frame["k"].equals(keys[[*range(200), *range(700, 800)]])


@pytest.mark.parametrize("method", ["auto", "bloom"])
@pytest.mark.parametrize(
    "key",
    [
        "case when n % 500 = 7 then 'nan'::double else n / 4 end",
        "printf('%08x-0000-0000-0000-000000000000', n * 100000)::uuid",
        "printf('key %06d', n)",
    ],
)
def test_skipping_by_keys_changes_no_join(tmp_path, key, method, large_paths):
    paths = {name: tmp_path / f"{name}.parquet" for name in "tu"}
    rows = f"select n, {key} k from range(40000) r(n)"
    duckdb.sql(rows).to_parquet(str(paths["t"]), row_group_size=2048)
    duckdb.sql(f"{rows} where n in (7, 30000, 39999)").to_parquet(str(paths["u"]))
    [(last,)] = duckdb.sql(f"select k::varchar from '{paths['u']}' where n = 39999").fetchall()
    for sql in ("select t.n from t join u using (k)", f"select n from t where k = '{last}'"):
        database = duckdb.connect()
        for name, path in paths.items():
            database.read_parquet(str(path)).create(name)
        found = dx.sql(sql, tables=paths).options(method=method).to_arrow()["n"].to_pylist()
        assert sorted(found) == sorted(n for (n,) in database.sql(sql).fetchall())


def test_ranges_are_merged_while_that_adds_little():
    one, other = (File(None, name, 10**6, None) for name in "ab")
    sizes = [(0, 500), (400, 100), (550, 450), (1100, 100), (5000, 100)]
    found = merged([*(Range(one, *pair) for pair in sizes), Range(other, 1000, 100)])
    assert sorted((x.file.path, x.start, x.stop) for x in found) == [
        ("a", 0, 1000),
        ("a", 1100, 1200),
        ("a", 5000, 5100),
        ("b", 1000, 1100),
    ]


def test_an_object_that_changes_is_noticed_without_asking(server, table):
    fs, path = locate("s3://bucket/changing.parquet", server.storage_options)
    pq.write_table(table, path, filesystem=fs)
    source = scan(f"s3://{path}", storage_options=server.storage_options)
    server.served()
    metered(source, select(source, ["k", "v"]))
    assert server.served()[0] == 1
    pq.write_table(table.sort_by("k"), path, filesystem=fs)
    with pytest.raises(InputError, match="changed or went missing"):
        metered(source, select(source, ["k", "v"]))


def test_workers_read_many_footers_and_little_else(server, table, client, tmp_path, monkeypatch):
    monkeypatch.setattr("dxjoin.io.parquet.footer._AT_ONCE", 2)
    fs, path = locate("s3://bucket/many", server.storage_options)
    whole = pa.concat_tables([table] * 3)
    for number in range(8):
        part = whole.slice(number * len(whole) // 8, len(whole) // 8)
        pq.write_table(part, f"{path}/{number}.parquet", filesystem=fs)
    needed = sum(stored_bytes(pq.read_metadata(x, filesystem=fs), "id", "v") for x in fs.ls(path))
    server.served()
    sql, small = "select id, v from t join u using (id)", pa.table({"id": range(0, ROWS, 50)})
    big = dx.scan(f"s3://{path}", storage_options=server.storage_options)
    footers = server.served()[1]
    run = dx.sql(sql, t=big, u=small).to_parquet(tmp_path / "out")
    size = server.served()[1]
    assert_matches_duckdb(pq.read_table(tmp_path / "out"), sql, t=whole, u=small)
    assert 0 <= run.bytes_read - size <= 2 * small.nbytes
    assert footers + size < 1.3 * needed


@pytest.mark.skipif(not tpch_generator(), reason="tpchgen-cli is not installed")
def test_a_tpch_join_downloads_what_it_needs_and_says_so(server, tmp_path):
    bout = object_store.uploaded(server, Tpch(3), Store(tmp_path, 0).tpch(0.01))
    found = object_store.measure("dxjoin", bout)
    assert found["status"] == "ok"
    assert found["bytes_served"] < 1.3 * found["bytes_needed"]
    assert 0.97 * found["bytes_served"] < found["bytes_read"] < found["bytes_served"]
