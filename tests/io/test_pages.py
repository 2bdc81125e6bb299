"""The page reader and writer, against pyarrow, Polars and DuckDB."""

import datetime as dt
from contextlib import suppress
from decimal import Decimal

import cloudpickle
import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from oracle import assert_matches_duckdb
from reading import scan

import dxjoin as dx
from dxjoin import io, thresholds
from dxjoin.errors import InputError
from dxjoin.io.parquet import parquet_sink
from dxjoin.io.parquet.pages import snappy, writer
from dxjoin.io.ranges import Fetcher
from dxjoin.io.source import Selection
from dxjoin.kernels.memory import buffer
from dxjoin.kernels.rows import Rows

ROWS = 9000


@pytest.fixture(autouse=True)
def always_paged(monkeypatch):
    monkeypatch.setattr(thresholds, "PAGED_TABLE_ROWS", 0)
    monkeypatch.setattr(thresholds, "PAGED_WRITE_ROWS", 1)


@pytest.fixture(scope="module")
def table():
    random = np.random.default_rng(0)
    few, many = random.integers(-3, 4, ROWS), random.integers(-(2**31), 2**31, ROWS)
    return pa.table(
        {
            "id": np.arange(ROWS),
            "few": few.astype(np.int32),
            "byte": (many % 256 - 128).astype(np.int8),
            "short": many.astype(np.uint16),
            "wide": many * 2**32,
            "runs": np.arange(ROWS) // 37,
            "same": np.zeros(ROWS, np.int64),
            "float": np.array([0.0, -0.0, 1.5, np.inf, -2, 3, 4], np.float32)[few],
            "double": many / 8,
            "date": [dt.date(1969, 12, 1) + dt.timedelta(int(n) % 90) for n in many],
            "time": pa.array(many, pa.timestamp("us", "UTC")),
            "money": pa.array([Decimal(int(n)).scaleb(-2) for n in many], pa.decimal128(15, 2)),
            "cents": pa.array([Decimal(int(n)).scaleb(-2) for n in few], pa.decimal128(5, 2)),
            "word": np.array(
                ["", "a", "twelve bytes", "thirteen byte", "é✓", "x" * 300, "a\0"], object
            )[few],
            "text": [str(n) * (abs(n) % 3) for n in many],
        }
    )


def by_pyarrow(**settings):
    defaults = {"row_group_size": 4000, "data_page_size": 2000, "store_decimal_as_integer": True}
    defaults["data_page_version"] = "1.0"
    return lambda table, path: pq.write_table(table, path, **defaults | settings)


def by_duckdb(table, path):
    duckdb.sql(f"copy (from \"table\") to '{path}' (row_group_size 4096)")


def required(table, path):
    by_pyarrow()(table.cast(pa.schema(f.with_nullable(False) for f in table.schema)), path)


WRITERS = [
    by_pyarrow(),
    by_pyarrow(use_dictionary=False, compression="none"),
    by_pyarrow(data_page_version="2.0", compression="zstd", write_page_checksum=True),
    by_pyarrow(data_page_version="2.0", store_decimal_as_integer=False),
    by_pyarrow(dictionary_pagesize_limit=3000, compression="gzip", write_statistics=False),
    lambda table, path: pl.DataFrame(table).write_parquet(path, compression="snappy"),
    by_duckdb,
]


def late(path, rows=ROWS):
    source = scan(path)
    selection = Selection({name: name for name in source.schema.names})
    return [part for split in source.splits(selection, rows) for part in split.read_late(selection)]


NULLS = {
    "none": np.zeros(ROWS, bool),
    "scattered": np.random.default_rng(3).random(ROWS) < 0.3,
    "one": np.arange(ROWS) == 4100,
    "stretches": np.arange(ROWS) // 1500 % 4 < 3,
    "all": np.ones(ROWS, bool),
    "nearly all": np.random.default_rng(4).random(ROWS) < 0.97,
}


def with_nulls(table, nulls):
    return table.take(pa.array(np.arange(len(table)), mask=NULLS[nulls][: len(table)]))


@pytest.mark.parametrize("nulls", NULLS)
@pytest.mark.parametrize("write", WRITERS)
def test_rows_are_chosen_from_their_pages(tmp_path, table, write, nulls):
    table = with_nulls(table.select(["id", "few", "wide", "runs", "same", "word", "money"]), nulls)
    write(table, tmp_path / "t.parquet")
    expected, chosen = pl.DataFrame(table), 0
    for name in table.column_names:
        for one_in in (1, 2, 50):

            def test(values, one_in=one_in):
                return ((values.hash() % one_in == 0) & values.is_not_null()).to_numpy()

            [rows] = late(tmp_path / "t.parquet")
            if (found := rows.matching(name, test)) is not None:
                chosen += 1
                assert found.numbers.tolist() == np.flatnonzero(test(expected[name])).tolist()
                assert found.frame(expected.columns).equals(expected.filter(test(expected[name])))
    assert chosen == 21 or nulls == "none"


@pytest.mark.parametrize("nulls", ["none", "scattered", "stretches"])
@pytest.mark.parametrize(
    "sql",
    [
        "select id from t where few is null or few = 2",
        "select id from t where coalesce(word, 'a') = 'a' and runs < 100",
        "select id, n from t join (values (3, 1), (3, 2), (9, 3)) d(runs, n) using (runs)",
        "select id from t join (values (3), (null)) d(r) on runs is not distinct from r",
        "select id from t where word in (select word from t where id = 7)",
        "select id, n from t left join (values (3, 1)) d(runs, n) using (runs)",
        "select a.id, b.few from t a join t b using (id) where a.few = 1 and b.few >= 1",
        "select a.id from t a join t b using (id) where a.few = 1 and b.few = 2",
        "select a.id from t a join t b using (id) where a.few = 1 and b.runs = 1",
        "select a.id from t a join t b on a.id = b.id + 1 where a.few = 1 and b.few = 1",
    ],
)
def test_filters_and_joins_on_pages(tmp_path, table, nulls, sql, both_paths):
    table = with_nulls(table, nulls)
    by_pyarrow()(table, tmp_path / "t.parquet")
    assert_matches_duckdb(dx.sql(sql, tables={"t": tmp_path / "t.parquet"}), sql, t=table)


@pytest.mark.parametrize(
    ("write", "nulls"), [(required, "none"), *((w, nulls) for w in WRITERS for nulls in NULLS)]
)
def test_any_rows_are_decoded_without_a_library(tmp_path, table, write, nulls, monkeypatch):
    write(with_nulls(table, nulls), tmp_path / "t.parquet")
    expected = pl.DataFrame(pq.read_table(tmp_path / "t.parquet"))
    monkeypatch.setattr("dxjoin.io.parquet.column.LibraryRows", None)
    random = np.random.default_rng(1)
    picks = [
        [],
        [0],
        [ROWS - 1],
        np.sort(random.integers(ROWS, size=700)),
        random.permutation(ROWS),
    ]
    [reused] = late(tmp_path / "t.parquet")
    for numbers in (np.array(pick, np.uint32) for pick in picks):
        for rows in (reused, *late(tmp_path / "t.parquet")):
            assert rows.take(numbers).frame(expected.columns).equals(expected[numbers])
    for size in (ROWS, 1300):
        parts = [part.frame(expected.columns) for part in late(tmp_path / "t.parquet", size)]
        assert pl.concat(parts).equals(expected)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"data_page_version": "2.0"},
        {"use_dictionary": False, "column_encoding": {"n": "DELTA_BINARY_PACKED"}},
    ],
)
def test_nulls_that_no_statistics_show_and_other_encodings_are_read(tmp_path, settings):
    table = pa.table(
        {"n": range(ROWS), "v": [*range(ROWS - 1), None], "s": ["a", None] * (ROWS // 2)}
    )
    by_pyarrow(write_statistics=False, **settings)(table, tmp_path / "t.parquet")
    parts = [part.frame(table.column_names) for part in late(tmp_path / "t.parquet", 1300)]
    assert pl.concat(parts).equals(pl.DataFrame(table))


def test_public_files_read_as_they_do_through_the_libraries(public_data, monkeypatch):
    paths = sorted((public_data / "parquet-testing").glob("*.parquet"))
    paged = [dx.scan(path).to_arrow() for path in paths]
    monkeypatch.setattr(thresholds, "PAGED_TABLE_ROWS", 10**9)
    for path, found in zip(paths, paged, strict=True):
        for mine, theirs in zip(found, dx.scan(path).to_arrow(), strict=True):
            # NaN is unequal to itself, but prints alike.
            assert mine.equals(theirs) or str(mine.to_pylist()) == str(theirs.to_pylist()), path


@pytest.mark.parametrize("nulls", ["none", "scattered"])
@pytest.mark.parametrize("compression", ["snappy", "none"])
def test_damage_never_reads_outside_its_buffers(tmp_path, table, compression, nulls, monkeypatch):
    monkeypatch.setattr("dxjoin.io.parquet.column.LibraryRows", None)
    small = with_nulls(table.select(["runs", "word", "text"]).slice(0, 300), nulls)
    by_pyarrow(compression=compression, data_page_size=200, write_batch_size=50)(
        small, tmp_path / "t.parquet"
    )
    whole = (tmp_path / "t.parquet").read_bytes()
    pages = len(whole) - 8 - int.from_bytes(whole[-8:-4], "little")
    random, refused = np.random.default_rng(2), 0
    for _ in range(150):
        damaged = np.frombuffer(whole, np.uint8).copy()
        damaged[random.integers(4, pages, 3)] = random.integers(256, size=3)
        (tmp_path / "t.parquet").write_bytes(damaged.tobytes())
        with suppress(InputError):
            [rows] = late(tmp_path / "t.parquet")
            found = rows.matching("runs", lambda values: values.is_not_null().to_numpy())
            assert found is None or found.numbers.max(initial=0) < 300
        try:
            [rows] = late(tmp_path / "t.parquet")
            assert len(rows.frame(small.column_names).rows()) == 300
        except InputError:
            refused += 1
    assert refused > 50


@pytest.mark.parametrize("size", [0, 1, 15, 17, 61, 70_000, 200_000])
@pytest.mark.parametrize("alphabet", [1, 3, 256])
def test_snappy_agrees_with_pyarrow(size, alphabet):
    data = np.random.default_rng(size).integers(alphabet, size=size, dtype=np.uint8)
    assert pa.decompress(snappy.deflate(data), size, "snappy", asbytes=True) == data.tobytes()
    theirs = np.frombuffer(pa.compress(data, "snappy"), np.uint8)
    packed, out = buffer(len(theirs)), buffer(size)
    packed[: len(theirs)] = theirs
    assert snappy.inflate(np.array([[packed.ctypes.data, len(theirs), out.ctypes.data, size]]))
    assert (out[:size] == data).all()


@pytest.mark.parametrize("count", [0, 1, 2, 3, 40])
def test_snappy_blocks_of_unequal_sizes_do_not_touch_their_neighbours(count):
    random = np.random.default_rng(count)
    sizes = random.choice([0, 3, 130, 5000, 90_000], count)
    steps = [random.integers(random.choice([2, 50, 10**6]), size=size) for size in sizes]
    pages = [x.cumsum().view(np.uint8)[: len(x)].tobytes() for x in steps]
    packed = [pa.compress(page, "snappy", asbytes=True) for page in pages]
    stored = np.array([len(page) for page in packed], np.int64)
    raw, out = np.frombuffer(b"".join(packed) + bytes(64), np.uint8), np.zeros(10**7, np.uint8)
    starts = raw.ctypes.data + stored.cumsum() - stored, out.ctypes.data + sizes.cumsum() - sizes
    assert snappy.inflate(np.column_stack([starts[0], stored, starts[1], sizes]))
    assert out.tobytes() == b"".join(pages).ljust(len(out), b"\0")


@pytest.mark.parametrize("compression", ["snappy", "zstd", "gzip", "lz4", "brotli", "none"])
@pytest.mark.parametrize("picked", [None, "repeats", "few", "spread"])
def test_what_is_written_reads_back_in_every_library(
    tmp_path, table, compression, picked, monkeypatch
):
    monkeypatch.setattr(writer, "_PAGE_BYTES", 5000)
    monkeypatch.setattr(writer, "_GROUP_ROWS", 7000)
    random = np.random.default_rng(3)
    frame = pl.DataFrame(table.drop_columns("short")).with_columns(
        shared=pl.format("a long start, then {}", "text"),
        flag=pl.col("few") > 0,
        tiny=pl.col("few").cast(pl.Int8),
        nan=pl.col("float") * 0,
    )
    holes = [pl.when(pl.col("id") % 5 > 0).then(pl.col(c)).alias(f"{c}?") for c in frame.columns]
    frame = frame.with_columns(*holes, never=pl.lit(None, pl.String))
    numbers = {
        None: np.arange(ROWS),
        "repeats": np.repeat(random.integers(ROWS, size=400), random.integers(1, 70, 400)),
        "few": random.integers(3, size=50),
        "spread": random.permutation(ROWS)[:600],
    }[picked].astype(np.uint32)
    expected, path = frame[numbers], tmp_path / "out.parquet"
    sink = io.ParquetSink(path, frame.to_arrow().schema, compression=compression)
    monkeypatch.setattr(parquet_sink, "Appender", None)
    sink.commit(
        [sink.begin()(iter([Rows.of(frame).take(numbers if picked else None)]), frame.columns)]
    )
    categories = pq.read_table(path, read_dictionary=["word", "text?"])
    for found in (
        pl.read_parquet(path),
        pl.DataFrame(categories),
        duckdb.read_parquet(str(path)).pl(),
    ):
        assert found.cast(expected.schema).equals(expected)
    bits = [own["float"].to_numpy().tobytes() for own in (pl.read_parquet(path), expected)]
    assert bits[0] == bits[1]
    group = pq.read_metadata(path).row_group(0)
    for number, column in enumerate(expected.head(group.num_rows)):
        statistics = group.column(number).statistics
        assert statistics.null_count == column.null_count()
        if statistics.has_min_max:
            assert (statistics.min, statistics.max) == (column.min(), column.max())


def test_a_column_that_a_query_reads_twice_is_decoded_once(tmp_path, table, monkeypatch):
    reads, read = [], Fetcher.read
    monkeypatch.setattr(Fetcher, "read", lambda *given: reads.append(1) or read(*given))
    by_pyarrow()(table, tmp_path / "t.parquet")
    sql = "select count(*) from t where wide > (select avg(wide) from t)"
    query = dx.sql(sql, t=tmp_path / "t.parquet")
    for run in (1, 2):
        assert_matches_duckdb(query.to_arrow(), sql, t=table)
        assert len(reads) == run


@pytest.mark.parametrize("nulls", ["none", "scattered"])
@pytest.mark.parametrize("method", ["auto", "shuffle", "bloom"])
def test_queries_on_late_columns_match_duckdb(tmp_path, table, method, nulls):
    table = with_nulls(table, nulls)
    by_pyarrow()(pa.concat_tables([table] * 3), tmp_path / "t.parquet")
    tables = {"t": pa.concat_tables([table] * 3), "u": table.slice(0, 2000)}
    for sql in [
        "select t.*, u.word as w from t left join u on t.text = u.text and u.text <> '' "
        "where t.few > -2",
        "select t.word, u.date, count(*), sum(t.money), min(t.date), max(u.wide), "
        "count(u.id), sum(u.few) "
        "from t left join u on t.runs = u.id * 2 "
        "where t.word like '%e%' or t.date < '1970-01-09' group by all",
        "select upper(t.word), sum(t.double * u.few), sum(t.wide), max(t.cents) "
        "from t join u using (id, few) group by 1",
        "select a.id, b.word, b.byte from t a join t b on a.id = b.runs "
        "where a.few = 1 and b.wide > (select avg(wide) from t where few = 2)",
        "select runs, sum(nullif(few, 1)), min(nullif(same, 0)), avg(cents) from t group by runs",
    ]:
        query = dx.sql(sql, tables={"t": tmp_path / "t.parquet", "u": tables["u"]})
        query.options(method=method).to_parquet(tmp_path / "out", overwrite=True)
        assert_matches_duckdb(pq.read_table(tmp_path / "out"), sql, **tables)


def test_a_lazy_result_can_be_sent_to_another_process(tmp_path, table):
    by_pyarrow()(table, tmp_path / "t.parquet")
    lazy = dx.scan(tmp_path / "t.parquet").join(table.select(["id"]), on="id").to_dask()
    assert sorted(cloudpickle.loads(cloudpickle.dumps(lazy)).compute()["id"]) == list(range(ROWS))
