import datetime as dt
import pickle
from decimal import Decimal

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from reading import batches, load, read, scan, select

import dxjoin as dx
from dxjoin import io
from dxjoin.errors import InputError
from dxjoin.io.frames import convert

COLUMNS = {
    "big": [2**53 + 1, None, 3],
    "text": [None, "a", "NA"],
    "flag": [True, None, False],
    "day": [None, None, dt.date(9999, 1, 1)],
    "money": [Decimal("1.5"), None, Decimal("100.25")],
    "list": [[2**53 + 1], None, [None]],
}


def objects():
    return pd.DataFrame({name: pd.Series(values, dtype=object) for name, values in COLUMNS.items()})


@pytest.mark.parametrize(
    "make",
    [
        objects,
        lambda: pa.table(COLUMNS),
        lambda: pl.DataFrame(COLUMNS),
        lambda: pl.LazyFrame(COLUMNS),
    ],
)
def test_frames_of_every_library(make):
    source = scan(make())
    assert read(source, rows=2).to_pydict() == COLUMNS
    assert len(read(source, [], rows=2)) == 3
    assert source.bounds("big") == (3, 2**53 + 1)


def test_polars_types_that_are_not_storage():
    frame = pl.DataFrame(
        {"c": pl.Series(["x"], dtype=pl.Categorical), "i": pl.Series([2**70], dtype=pl.Int128)}
    )
    frame = frame.with_columns(z=pl.datetime(2024, 1, 1, time_zone="Asia/Tokyo"))
    assert load(frame) == frame.to_dict(as_series=False)


def test_pandas_labels_indexes_and_nan():
    index = pd.MultiIndex.from_tuples([("a", 1), ("b", 2)], names=["k", None])
    frame = pd.DataFrame({0: [1.5, np.nan], "c": pd.Categorical(["x", None]), "n": [1, 2]}, index)
    source = scan(frame)
    frame.loc[:, "n"] = 9
    assert read(source).to_pydict() == {
        "k": ["a", "b"],
        "0": [1.5, None],
        "c": ["x", None],
        "n": [1, 2],
    }


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (pd.DataFrame({"k": [1, "a"]}), "'k' has no one Arrow type"),
        (pd.DataFrame([[1, 2]], columns=["k", "k"]), "two columns named 'k'"),
        (5, "type int"),
    ],
)
def test_frames_that_are_no_table(data, message):
    with pytest.raises(InputError, match=message):
        scan(data)


def test_a_split_sends_only_its_rows():
    source = scan(pa.table({"k": range(50_000), "s": [f"{n:030}" for n in range(50_000)]}))
    assert len(pickle.dumps(source.splits(select(source), 10)[7])) < 10_000


def test_a_dask_frame_is_typed_by_its_data():
    with dask.config.set({"dataframe.convert-string": False}):
        source = scan(dd.from_pandas(objects().rename_axis("row"), npartitions=3))
    for names in (source.schema.names, ["row"], ["money"], []):
        selection = select(source, names)
        parts = dask.get(*source.graph(selection))
        frames = map(pickle.loads(pickle.dumps(source.converter(selection))), parts)
        table = io.to_arrow(list(frames), pa.schema(map(source.schema.field, names)))
        assert len(table) == 3
        assert table.to_pydict() == {name: (COLUMNS | {"row": [0, 1, 2]})[name] for name in names}


def test_pandas_dtypes_depend_on_the_schema_alone():
    extra = {
        "real": [0.5, 1, 2],
        "at": pa.array([1, None, 2], pa.timestamp("ms", "Asia/Tokyo")),
        "none": pa.nulls(3),
    }
    source = scan(pa.table(COLUMNS | extra))
    selection = select(source)
    frame = io.to_pandas(batches(source.splits(selection, 2), selection), source.schema)
    assert frame.dtypes.equals(io.to_pandas([], source.schema).dtypes)
    assert list(map(str, frame.dtypes[["big", "text", "flag", "real"]])) == [
        "Int64",
        "str",
        "boolean",
        "float64",
    ]
    assert load(frame) == read(source).to_pydict()
    frame.loc[0, ["big", "real"]] = 7
    assert frame.loc[0, "big"] == frame.loc[0, "real"] == 7


def test_arrow_output_is_chunked_by_the_bytes_it_will_take(monkeypatch):
    monkeypatch.setattr(convert, "_CHUNK_BYTES", 50_000)
    for value, type in [("x" * 1000, pa.string()), (["x" * 1000], pa.list_(pa.string()))]:
        frame = pl.DataFrame({"s": [value]})[[0] * 400]
        column = io.to_arrow([frame], pa.schema({"s": type}))["s"]
        assert column.to_pylist() == [value] * 400
        assert all(10_000 < chunk.nbytes <= 50_000 for chunk in column.chunks)


GRADES = ["low", "mid", "high", "unused"]


@pytest.mark.parametrize("kind", ["pandas", "dask", "polars", "arrow"])
def test_ordered_categories_keep_their_own_order(kind):
    grades = pd.Categorical(["high", "low", None, "mid"], GRADES, ordered=True)
    frame = pd.DataFrame({"g": grades})
    table = dx.scan(
        {
            "pandas": frame,
            "dask": dd.from_pandas(frame, npartitions=2),
            "polars": pl.DataFrame(
                {"g": pl.Series(["high", "low", None, "mid"], dtype=pl.Enum(GRADES))}
            ),
            "arrow": pa.table(frame),
        }[kind]
    )
    result = table.filter("g >= 'mid'").sort("g").to_pandas().g
    assert list(result) == ["mid", "high"]
    assert result.cat.ordered
    assert list(result.cat.categories) == GRADES
    assert table.to_polars().schema["g"] == pl.Enum(GRADES)
    assert (
        dx.sql("select max(g) m from t", tables={"t": table}).to_arrow()["m"][0].as_py() == "high"
    )
    assert list(table.filter("false").to_pandas().g.cat.categories) == GRADES


@pytest.mark.parametrize("kind", ["pandas", "dask", "arrow"])
def test_invalid_text_is_refused_by_name(kind, tmp_path):
    text = pa.array([b"fine", b"\xff\xfe"]).view(pa.string())
    frame = pd.DataFrame({"note": pd.arrays.ArrowExtensionArray(text)})
    with pytest.raises(dx.InputError, match="'note'"):
        data = pa.table({"note": text}) if kind == "arrow" else frame
        if kind == "dask":
            data = dd.from_map(lambda _: frame, [0], meta=frame.iloc[:0], enforce_metadata=False)
        dx.scan(data).to_parquet(tmp_path / "out")


def test_lone_surrogates_are_refused_by_name():
    with pytest.raises(dx.InputError, match="'note'"):
        dx.scan(pd.DataFrame({"note": pd.Series(["\udcff"], dtype=object)})).to_arrow()
