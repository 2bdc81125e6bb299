import datetime as dt
import itertools
import os
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from reading import batches, load, public_table, read, same, scan, select, write

from dxjoin.errors import InputError, OptionError
from dxjoin.io import ParquetSink
from dxjoin.io.source import KeyRanges


def put(path, columns, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path, **options)
    return path


def planned_rows(source, **selected):
    return sum(split.rows for split in source.splits(select(source, **selected), 1000))


def test_public_files_are_read_and_written_unchanged(public_data, tmp_path):
    paths = sorted((public_data / "parquet-testing").glob("*.parquet"))
    assert len(paths) == 60
    for path in paths:
        expected = public_table(path)
        same(read(scan(path), rows=max(len(expected) // 3, 2)), expected)
        write(ParquetSink, path, tmp_path / path.name, rows=max(len(expected) // 2, 2))
        same(pq.read_table(tmp_path / path.name), expected)


@pytest.mark.parametrize("rows", [1, 3, 25, 1000])
@pytest.mark.parametrize("names", [["k"], ["k", "nested"], []])
def test_splits_cover_every_row_once_in_order(tmp_path, rows, names):
    for number, (start, stop) in enumerate([(0, 0), (0, 1), (1, 2), (2, 40), (40, 43)]):
        keys = pa.array(range(start, stop), pa.int64())
        nested = pa.array([[k] for k in range(start, stop)], pa.list_(pa.int64()))
        put(tmp_path / f"p{number + 8}.parquet", {"k": keys, "nested": nested}, row_group_size=16)
    source = scan(tmp_path)
    selection = select(source, names)
    splits = source.splits(selection, rows)
    assert [len(x) for x in batches(splits, selection)] == [split.rows for split in splits]
    assert max(split.rows for split in splits) <= rows * 1.25
    assert len(splits) <= 2 * -(-43 // rows)
    table = read(source, names, rows=rows)
    expected = {"k": list(range(43)), "nested": [[k] for k in range(43)]}
    assert (len(table), table.to_pydict()) == (43, {name: expected[name] for name in names})


def test_samples_are_seeded_runs_from_all_over(tmp_path):
    source = scan(put(tmp_path / "t.parquet", {"k": range(10_000)}, row_group_size=700))
    selection = select(source)

    def runs(rows, seed):
        read = batches(source.sample(selection, rows, seed), selection)
        values = [value for batch in read for value in batch["id0"]]
        return [values[start : start + rows // 8] for start in range(0, len(values), rows // 8)]

    found = runs(800, 1)
    assert found == runs(800, 1) != runs(800, 2)
    assert [run[0] // 1250 for run in found] == list(range(8))
    assert all(run == list(range(run[0], run[0] + 100)) for run in found)
    assert [value for run in runs(10_000, 1) for value in run] == list(range(10_000))


def test_hive_folders(tmp_path):
    for value, k in enumerate(["007", "7", "__HIVE_DEFAULT_PARTITION__", "a%2Fb"]):
        put(tmp_path / f"k={k}" / f"n={value - 1}" / "day=2024-01-02" / "000000_0", {"v": [value]})
    source = scan(tmp_path)
    assert read(source).to_pydict() == {
        "v": [0, 1, 2, 3],
        "k": ["007", "7", None, "a/b"],
        "n": [-1, 0, 1, 2],
        "day": [dt.date(2024, 1, 2)] * 4,
    }
    assert planned_rows(source, where=("like", "k", "%7")) == 2
    assert read(source, ["k"], ("is_null", "k")).to_pydict() == {"k": [None]}
    assert source.bounds("n") == (-1, 2)
    assert load(str(tmp_path / "k=*7/*/*/*"))["k"] == ["007", "7"]
    assert load([tmp_path / "k=7", tmp_path / "k=007"], types={"k": "int"})["k"] == [7, 7]


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_schema_drift(tmp_path, order):
    parts = [{"k": pa.nulls(1)}, {"K": pa.array([1], pa.int32())}, {"w": ["x"], "k": [2**40]}]
    table = read(scan([put(tmp_path / f"{i}.parquet", parts[i]) for i in order]))
    columns = {name.lower(): values for name, values in table.to_pydict().items()}
    assert columns == {
        "k": [[None, 1, 2**40][i] for i in order],
        "w": [[None, None, "x"][i] for i in order],
    }


def test_drift_in_units_scales_structs_and_dictionaries(tmp_path):
    first = {"t": pa.array([1], pa.timestamp("ms")), "d": [Decimal("1.5")], "s": [{"a": 1}]}
    second = {"t": pa.array([1], pa.timestamp("us")), "d": [Decimal("0.25")], "s": [{"b": "x"}]}
    put(tmp_path / "a.parquet", first | {"c": pa.array(["x"]).dictionary_encode()})
    put(tmp_path / "b.parquet", second | {"c": pa.array(["y"]).dictionary_encode()})
    assert load(tmp_path) == {
        "t": [dt.datetime(1970, 1, 1, microsecond=us) for us in (1000, 1)],
        "d": [Decimal("1.50"), Decimal("0.25")],
        "s": [{"a": 1, "b": None}, {"a": None, "b": "x"}],
        "c": ["x", "y"],
    }


def test_drift_with_no_union_names_both_files(tmp_path):
    put(tmp_path / "a.parquet", {"k": [1]})
    put(tmp_path / "b.parquet", {"k": ["x"]})
    with pytest.raises(InputError, match=r"BIGINT in .*a\.parquet but VARCHAR in .*b\.parquet"):
        scan(tmp_path)
    assert load(tmp_path, types={"k": "varchar"}) == {"k": ["1", "x"]}
    with pytest.raises(InputError, match=r"'k' of .*b\.parquet cannot be read as BIGINT.*'x'"):
        load(tmp_path, types={"k": "bigint"})
    with pytest.raises(OptionError, match="Did you mean 'varchar'"):
        scan(tmp_path, types={"k": "varchr"})


def test_markers_are_ignored_and_damage_is_named(tmp_path):
    data = put(tmp_path / "p0.parquet", {"k": range(50)}).read_bytes()
    for name in ("_SUCCESS", ".p0.parquet.crc", "_metadata", "README.md"):
        (tmp_path / name).write_bytes(data[:20])
    put(tmp_path / "_temporary" / "p1.parquet", {"k": [-1]})
    assert load(tmp_path) == load(str(tmp_path / "*")) == {"k": list(range(50))}
    for damaged in (data[:-30], b"", data[:4] + b"\xff" * 60 + data[64:]):
        (tmp_path / "p2.parquet").write_bytes(damaged)
        with pytest.raises(InputError, match=r"p2\.parquet"):
            load(tmp_path)


def test_paths_that_lead_nowhere(tmp_path):
    put(tmp_path / "orders.parquet", {"k": [1]})
    (tmp_path / "empty").mkdir()
    (tmp_path / "delta" / "_delta_log").mkdir(parents=True)
    for path, message in [
        ("order.parquet", "does not exist. Did you mean 'orders.parquet'"),
        ("empty", "holds no Parquet or CSV files"),
        ("*.pq", "No files match"),
        ("delta", "Delta"),
    ]:
        with pytest.raises(InputError, match=message):
            scan(tmp_path / path)


def test_odd_paths_and_names(tmp_path, monkeypatch):
    columns = {"^a.*$": [1], "*": [2], "a.b": [3], "": [4], "a": [{"b": 5}]}
    put(tmp_path / "data [1]" / "x[0].parquet", columns)
    (tmp_path / "linked").mkdir()
    (tmp_path / "linked" / "part").symlink_to(tmp_path / "data [1]")
    monkeypatch.chdir(tmp_path)
    sources = [
        scan(x) for x in ("data [1]", "data [1]/x[0].parquet", "data [1]/*.parquet", "linked")
    ]
    monkeypatch.chdir("/")
    assert [source.name for source in sources] == ["data [1]", "x[0]", "data [1]", "linked"]
    for source in sources:
        assert read(source.current()).to_pydict() == columns
        assert read(source, list(columns)[:4]).to_pydict() == dict(list(columns.items())[:4])


PRUNED = {
    "signed": (pa.int32(), [-5, -1, 0, 3, 9]),
    "unsigned": (pa.uint64(), [0, 1, 2**63 - 1, 2**63 + 5, 2**64 - 1]),
    "real": (pa.float64(), [-1.5, -0.0, 0.0, 2.5, float("nan")]),
    "text": (pa.string(), ["", "a", "z", "é", "😀"]),
    "money": (pa.decimal128(9, 2), [Decimal(x) for x in ("-1.25", "0", "0.5", "2.56", "700")]),
    "day": (pa.date32(), [dt.date(1960 + 5 * i, 1, 1) for i in range(5)]),
    "moment": (pa.timestamp("s"), [dt.datetime(1969 + i, 1, 1, 0, 0, i) for i in range(5)]),
}


@pytest.mark.parametrize("name", PRUNED)
@pytest.mark.parametrize("statistics", [True, False])
def test_pruning_changes_no_result(tmp_path, name, statistics):
    type, values = PRUNED[name]
    picks = [0, 0, 0, 1, 1, 4, None, None, 2, None, 3, 4, 4, 4]
    table = pa.table(
        {"x": pa.array([None if i is None else values[i] for i in picks], type), "n": range(14)}
    )
    source = scan(put(tmp_path / "t.parquet", table, row_group_size=2, write_statistics=statistics))
    database = duckdb.connect()
    database.from_arrow(table).create("t")
    operators = {"eq": "=", "ne": "<>", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
    for (function, operator), i in itertools.product(operators.items(), (1, 3, 4)):
        query = f"select n from t where x {operator} (select x from t where n = {picks.index(i)})"
        expected = sorted(n for (n,) in database.sql(query).fetchall())
        assert read(source, where=(function, "x", values[i]))["n"].to_pylist() == expected
    assert read(source, where=("is_null", "x"))["n"].to_pylist() == [6, 7, 9]
    assert planned_rows(source, where=("lt", "x", values[1])) <= (8 if statistics else 14)


def test_key_ranges_skip_row_groups(tmp_path):
    source = scan(put(tmp_path / "t.parquet", {"k": range(-50, 50)}, row_group_size=10))
    for low, high, rows in [([-99, 9], [-50, 10], 30), ([], [], 0), ([50], [60], 0)]:
        ranges = KeyRanges(np.array(low, np.int64), np.array(high, np.int64))
        assert planned_rows(source, ranges=[("k", ranges)]) == rows
    assert source.bounds("k") == (-50, 49)


def test_width_sees_through_dictionaries(tmp_path):
    columns = {"short": ["ab"] * 200, "mid": ["x" * 40] * 200, "long": ["x" * 10_000] * 200}
    source = scan(put(tmp_path / "t.parquet", columns))
    assert [round(source.width(name)) for name in columns] == [16, 56, 10_016]


def test_pandas_indexes(tmp_path):
    pd.DataFrame({"v": [1, 2]}, pd.RangeIndex(10, 14, 2, name="k")).to_parquet(
        tmp_path / "a.parquet"
    )
    pd.DataFrame({"v": [1, 2]}, [7, 3]).iloc[[0, 1, 0]].to_parquet(tmp_path / "b.parquet")
    assert read(scan(tmp_path / "a.parquet"), rows=1).to_pydict() == {"v": [1, 2], "k": [10, 12]}
    assert load(tmp_path / "b.parquet") == {"v": [1, 2, 1]}


@pytest.mark.parametrize(
    "values", [pa.array([253402214400 * 10**6], "timestamp[us]"), pa.array([1001], "timestamp[ns]")]
)
def test_int96_keeps_far_dates_and_nanoseconds(tmp_path, values):
    path = put(
        tmp_path / "t.parquet",
        {"t": values},
        use_deprecated_int96_timestamps=True,
        store_schema=False,
    )
    assert read(scan(path))["t"].chunk(0).equals(values)


def test_types_of_polars_and_duckdb(tmp_path):
    frame = pl.DataFrame(
        {"e": pl.Series(["b", "a"], dtype=pl.Enum(["b", "a"])), "t": [dt.time(1), None]}
    )
    frame = frame.with_columns(z=pl.datetime(2024, 1, 1, time_zone="Asia/Tokyo"), d=dt.timedelta(1))
    frame.write_parquet(tmp_path / "a.parquet")
    assert load(tmp_path / "a.parquet") == frame.to_dict(as_series=False)
    duckdb.sql("select 1 k, uuid() u, '{}'::json j, map {'a': 1} m").to_parquet(
        str(tmp_path / "b.parquet")
    )
    same(read(scan(tmp_path / "b.parquet")), pq.read_table(tmp_path / "b.parquet"))


def test_a_file_that_changes(tmp_path):
    path = put(tmp_path / "t.parquet", {"k": [1, 2]})
    source = scan(tmp_path)
    assert source.current() is source
    put(path, {"k": [3, 4]})
    os.utime(path, (1, 1))
    with pytest.raises(InputError, match=r"t\.parquet changed"):
        read(source)
    assert read(source.current()).to_pydict() == {"k": [3, 4]}
    put(path, {"k": ["a"]})
    with pytest.raises(InputError, match="Scan it again"):
        source.current()


def test_types_that_make_polars_panic_are_read_quietly(tmp_path, capfd):
    for values in (pa.array([1], pa.timestamp("ms", "+05:30")), pa.array([1], pa.decimal256(50))):
        source = scan(put(tmp_path / "t.parquet", {"k": [1], "x": values}))
        assert read(source, ["k"]).to_pydict() == {"k": [1]}
        assert read(source)["x"].chunk(0).equals(values)
    assert not capfd.readouterr().err


def test_splits_follow_rows_that_grow_wide(tmp_path):
    put(tmp_path / "a.parquet", {"s": ["x"] * 50_000}, row_group_size=5000)
    put(tmp_path / "b.parquet", {"s": [f"{n:5000}" for n in range(200)]}, row_group_size=50)
    source = scan(tmp_path)
    selection = select(source)
    splits = source.splits(selection, round(200_000 / source.width("s")))
    sizes = [frame["id0"].str.len_bytes().sum() for frame in batches(splits, selection)]
    assert sum(sizes) == 1_050_000 and max(sizes) <= 500_000 and len(sizes) < 25


def test_which_columns_may_have_nulls(tmp_path):
    put(tmp_path / "y=1" / "a.parquet", {"full": [1], "holed": [1], "missing": [1]})
    put(tmp_path / "y=2" / "a.parquet", {"full": [1, 2], "holed": [1, None]})
    source = scan(tmp_path)
    assert [x for x in source.schema.names if source.may_have_nulls(x)] == ["holed", "missing"]
