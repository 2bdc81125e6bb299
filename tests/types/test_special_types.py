"""UUIDs, ordered categories and infinite dates, from the files that other libraries write."""

import pickle
import uuid

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from oracle import assert_same_rows, rows

import dxjoin as dx
from dxjoin import types
from dxjoin.errors import QueryError

pytestmark = pytest.mark.usefixtures("both_paths")

IDS = [uuid.UUID(int=number * (2**125 + 12345)) for number in range(1, 5)]
LEVELS = ["low", "mid", "high"]
VALUES = ["mid", "high", None, "low", "high"]


@pytest.fixture
def ids(tmp_path):
    listed = ", ".join(f"('{id}'::uuid, {number})" for number, id in enumerate(IDS))
    duckdb.sql(f"from (values {listed}) t(id, n)").to_parquet(path := f"{tmp_path}/ids.parquet")
    return path


def test_a_uuid_equals_its_text(ids):
    table = dx.scan(ids)
    assert rows(table.filter(f"id = '{IDS[2]}'")) == [(IDS[2], 2)]
    assert rows(table.filter(f"id in ('{IDS[0].hex}', '{str(IDS[3]).upper()}')").select("n")) == [
        (0,),
        (3,),
    ]
    assert rows(dx.sql("select max(id), min(id::varchar) from t", {"t": ids})) == [
        (IDS[3], str(IDS[0]))
    ]
    assert rows(dx.sql("select n from t where id = ?", {"t": ids}, parameters=[IDS[1]])) == [(1,)]
    with pytest.raises(QueryError, match="'7' with a UUID"):
        table.filter("id = '7'")


@pytest.mark.parametrize("method", ["broadcast", "shuffle", "bloom"])
def test_a_uuid_joins_to_a_csv_of_the_same_ids(ids, tmp_path, method):
    (tmp_path / "more.csv").write_text(f"id,v\n{IDS[1]},a\nnone,b\n{str(IDS[2]).upper()},c\n")
    tables = {"t": ids, "u": tmp_path / "more.csv"}
    for on in ("t.id = u.id", "t.id = try_cast(u.id as uuid)", "t.id::varchar = lower(u.id)"):
        query = dx.sql(f"select n, v from t join u on {on}", tables).options(method=method)
        assert_same_rows(query, [(1, "a"), (2, "c")])
    joined = dx.scan(ids).join(dx.scan(tables["u"]), on="id").options(method=method)
    assert_same_rows(joined.select("n", "v"), [(1, "a"), (2, "c")])


@pytest.fixture(params=["pandas", "polars", "pandas file", "polars file"])
def levels(request, tmp_path):
    path = tmp_path / "levels.parquet"
    if request.param.startswith("pandas"):
        frame = pd.DataFrame({"c": pd.Categorical(VALUES, LEVELS, ordered=True), "n": range(5)})
        frame.to_parquet(path)
    else:
        frame = pl.DataFrame({"c": pl.Series(VALUES, dtype=pl.Enum(LEVELS)), "n": range(5)})
        frame.write_parquet(path)
    return path if request.param.endswith("file") else frame


def test_ordered_categories_keep_their_own_order(levels):
    def run(text):
        return rows(dx.sql(text, {"t": levels}).options(partition_rows=2))

    assert run("select n from t order by c, n") == [(3,), (0,), (1,), (4,), (2,)]
    assert run("select min(c), max(c), arg_min(n, c), median(c) from t") == [
        ("low", "high", 3, "mid")
    ]
    assert run("select n from t where c >= 'mid' order by n") == [(0,), (1,), (4,)]
    assert run("select count(*) from t a join t b on a.c < b.c") == [(5,)]
    assert run("select distinct greatest(c, 'mid') g from t order by g") == [("mid",), ("high",)]
    assert run("select coalesce(c, 'low') k, count(*) from t group by k order by k desc") == [
        ("high", 2),
        ("mid", 1),
        ("low", 2),
    ]
    with pytest.raises(QueryError, match="not one of the column's ordered categories"):
        run("from t where c < 'medium'")


def test_an_ordered_type_is_its_categories():
    a, b = (types.Ordered(pa.array(names)) for names in (LEVELS, LEVELS[::-1]))
    assert pickle.loads(pickle.dumps(pa.schema([("c", a)]))).types[0] == a != b
    assert pa.struct([("c", a)]) != pa.struct([("c", b)])
    assert types.union_type(a, b) == pa.string()


def test_infinite_moments_are_written_and_joined(tmp_path):
    texts = "(values ('infinity'), ('-infinity'), ('2020-01-02'), (null)) t(x)"
    path = f"{tmp_path}/t.parquet"
    duckdb.sql(f"select x::date d, x::timestamp ts, x::timestamptz z from {texts}").to_parquet(path)
    query = dx.sql("select a.d::text, b.ts::text from t a join t b on a.d = b.ts", {"t": path})
    finite = ("2020-01-02", "2020-01-02 00:00:00")
    assert_same_rows(query, [("infinity",) * 2, ("-infinity",) * 2, finite])
    assert rows(dx.sql("select max(z)::text, min(d)::text from t", {"t": path})) == [
        ("infinity", "-infinity")
    ]
    assert dx.scan(path).filter("d < 'infinity' and ts > '2000-01-01'").count() == 1
