import gc
from datetime import datetime, time
from decimal import Decimal

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from oracle import assert_same_rows, rows
from polars.testing import assert_frame_equal

import dxjoin as dx
from dxjoin.io import arrow_stream

NUMBERS = pa.table({"k": range(100), "g": [n % 3 for n in range(100)]})


def counted(seen):
    """NUMBERS in ten partitions, with a note of each batch that is computed."""

    def note(batch):
        seen.append(len(batch))
        return batch

    return dx.scan(NUMBERS).options(partition_rows=10).map_batches(note, NUMBERS.schema)


@pytest.mark.parametrize("convert", [pa.table, pl.from_arrow, pa.RecordBatch.to_pandas, None])
def test_map_batches_between_a_filter_and_a_join(convert):
    def twice(batch):
        assert batch.schema.names == ["id"]
        ids = pa.concat_arrays([batch["id"], pc.negate(batch["id"])])
        result = pa.record_batch({"text": ids.cast(pa.string()), "k": ids})
        return convert(result) if convert else result.to_pydict()

    query = (
        dx.scan(NUMBERS)
        .filter("k between 1 and 30")
        .select(id="k")
        .map_batches(twice, {"k": "integer", "text": "varchar"})
        .filter("k < 0")
        .join({"k": [-3, -30, -31, 3]}, on="k")
        .options(partition_rows=7)
    )
    assert query.schema.types == [pa.int32(), pa.string()]
    assert_same_rows(query, [(-3, "-3"), (-30, "-30")])


def test_map_batches_on_workers_keeps_order_and_raises_the_users_error(client):
    query = dx.scan(NUMBERS).options(partition_rows=30).sort("k", descending=True)
    halves = query.map_batches(lambda b: {"h": pc.divide(b["k"], 2.0)}, {"h": "double"})
    assert rows(halves) == [(k / 2,) for k in reversed(range(100))]
    assert halves.count() == 100
    with pytest.raises(ZeroDivisionError):
        query.map_batches(lambda b: 1 // 0, {"h": "double"}).count()


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (None, "returned a NoneType"),
        ({"y": [1]}, r"columns \['y'\]"),
        ({"x": [1.5]}, "'x' as DOUBLE"),
        ({"x": [300]}, "TINYINT"),
    ],
)
def test_a_function_that_breaks_its_schema(result, message):
    with pytest.raises(dx.EvaluationError, match=message):
        dx.scan(NUMBERS).map_batches(lambda _: result, {"x": "tinyint"}).to_arrow()


def test_persist_computes_once_and_keeps_names_order_and_options():
    seen = []
    kept = counted(seen).sort("k", descending=True).alias("t").persist()
    assert rows(kept.select("t.k")) == [(k,) for k in reversed(range(100))]
    assert kept.join(kept.alias("u"), on="g").count() == 34**2 + 2 * 33**2
    assert sum(seen) == 100
    assert kept.settings.partition_rows == 10
    assert kept.filter("k < 0").persist().to_arrow() == NUMBERS.slice(0, 0)


@pytest.mark.parametrize("count", [0, 2])
def test_to_polars_is_what_polars_makes_of_the_arrow_table(count):
    moments = [datetime(2024, 1, 1, 9), None]
    table = pa.table(
        {
            "text": ["a", None],
            "zoned": pa.array(moments, pa.timestamp("us", "Asia/Tokyo")),
            "seconds": pa.array(moments, pa.timestamp("s")),
            "time": [time(1), None],
            "money": [Decimal("1.50"), None],
            "kind": pa.array(["x", "y"]).dictionary_encode(),
            "nested": [[{"a": 1}], None],
        }
    )
    frame = dx.scan(table).options(partition_rows=1).sort("text").limit(count).to_polars()
    assert_frame_equal(frame, pl.from_arrow(table.slice(0, count)))


def test_other_libraries_take_a_query_as_it_is():
    query = dx.scan(NUMBERS).join({"g": [0, 1], "w": ["a", "b"]}, on="g").sort("k")
    query = query.options(partition_rows=10)
    expected = query.to_arrow()
    assert pa.table(query) == expected
    assert pl.DataFrame(query).rows() == rows(expected)
    assert pd.DataFrame.from_arrow(query).to_dict("list") == expected.to_pydict()
    assert duckdb.sql("select * from query where w = 'b'").fetchall() == rows(query.filter("g = 1"))
    assert len(pa.table(query.limit(0))) == 0


def test_a_stream_is_computed_as_it_is_read():
    seen = []
    reader = pa.RecordBatchReader.from_stream(counted(seen).options(partition_rows=1))
    assert not seen
    assert reader.read_next_batch()["k"][0].as_py() == 0
    assert 0 < sum(seen) < 100
    reader.close()
    gc.collect()
    with pytest.raises(pa.ArrowException, match="not a valid INTEGER"):
        pa.table(dx.scan({"t": ["x"]}).select("cast(t as int)"))


@pytest.mark.parametrize("held", [arrow_stream.HELD_BYTES, 100])
def test_a_stream_in_is_read_once_and_can_be_used_many_times(monkeypatch, held):
    monkeypatch.setattr(arrow_stream, "HELD_BYTES", held)
    table = NUMBERS.append_column("text", pc.cast(NUMBERS["k"], pa.string()))
    query = dx.scan(table.to_reader(7))
    assert query.to_arrow() == table
    assert query.join(duckdb.sql("select 2::bigint as g"), on="g").count() == 33


def test_a_stream_that_fails_is_an_input_error():
    def batches():
        yield from NUMBERS.to_batches()
        raise OSError("the connection dropped")

    with pytest.raises(dx.InputError, match="connection dropped"):
        dx.scan(pa.RecordBatchReader.from_batches(NUMBERS.schema, batches()))


def test_parameters_stay_values():
    text = "x' or '1' = '1"
    table = {"t": [text, "other"], "n": [1, 2]}
    query = dx.sql(
        "select n + $more from t where t = $t", {"t": table}, parameters={"t": text, "more": 2}
    )
    assert rows(query) == [(3,)]
    assert rows(dx.sql("select t from t where n = ?", t=table, parameters=[2])) == [("other",)]


def test_ordered_categories_keep_their_order_through_each_call():
    sizes = pl.Enum(["low", "mid", "high"])
    table = dx.scan(pl.DataFrame({"size": ["mid", "high", "low"]}, {"size": sizes}))
    query = table.map_batches(lambda batch: batch, table.schema).persist().sort("size")
    assert query.to_polars().schema == {"size": sizes}
    assert query.to_polars()["size"].to_list() == ["low", "mid", "high"]
    assert pa.table(query).schema == query.schema == query.to_arrow().schema
    with pytest.raises(dx.EvaluationError, match="not among"):
        table.map_batches(lambda _: {"size": ["huge"]}, table.schema).count()
