"""`dx.merge` gives what `dd.merge` and `pd.merge` give."""

import datetime
import inspect
from decimal import Decimal

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import dxjoin as dx

pytestmark = pytest.mark.filterwarnings("ignore:Merging dataframes with", "ignore:You are merging")

LEFT = pd.DataFrame(
    {
        "k": [1, 2, 2, 3, 5, 8],
        "s": ["a", "b", None, "a", "c", None],
        "v": [1.5, np.nan, 2.5, 3.5, 4.5, 5.5],
        "flag": [True, False] * 3,
    },
    index=pd.Index([1, 2, 3, 4, 5, 5], name="id"),
)
RIGHT = pd.DataFrame(
    {"k": [2, 2, 3, 4, 9], "s": ["b", None, "a", "z", "a"], "v": range(5), "j": [1, 1, 4, 7, 8]},
    index=pd.Index([2, 3, 3, 5, 9], name="id"),
)
KINDS = ("inner", "left", "right", "outer")


def lazy(frame, npartitions=2):
    return dd.from_pandas(frame, npartitions=npartitions, sort=False)


def assert_same(actual, expected, index=False):
    """Equal as multisets of rows, in labels and in dtypes."""

    def ordered(frame):
        rows = frame.itertuples(index=index, name=None)
        order = np.argsort([repr(row) for row in rows], kind="stable")
        return frame.iloc[order] if index else frame.iloc[order].reset_index(drop=True)

    pd.testing.assert_frame_equal(ordered(actual), ordered(expected), check_categorical=False)


def test_the_signature_is_dasks():
    *ours, _ = inspect.signature(dx.merge).parameters.values()
    theirs = inspect.signature(dd.merge, follow_wrapped=False).parameters.values()
    assert [(p.name, p.default) for p in ours] == [(p.name, p.default) for p in theirs]


@pytest.mark.parametrize("how", KINDS)
@pytest.mark.parametrize(
    "arguments",
    [
        {"on": "k"},
        {"on": "s", "suffixes": (None, "_other"), "indicator": True},
        {"on": ["k", "s"], "indicator": "side"},
        {"left_on": "k", "right_on": "j"},
        {"left_on": ["k", "s"], "right_on": ["j", "s"]},
        {"left_index": True, "right_index": True},
        {"left_on": "k", "right_index": True},
        {"left_index": True, "right_on": "j"},
        {"on": "id"},
        {"left_on": "id", "right_on": "j"},
    ],
    ids=str,
)
def test_arguments(how, arguments):
    left, right = lazy(LEFT), lazy(RIGHT)
    ours = dx.merge(left, right, how=how, **arguments)
    theirs = dd.merge(left, right, how=how, **arguments)
    assert isinstance(ours, dd.DataFrame)
    pd.testing.assert_frame_equal(ours._meta, theirs._meta)
    has_index = arguments.get("on") == "id" or any(name.endswith("index") for name in arguments)
    result = ours.compute()
    assert_same(result, pd.merge(left.compute(), right.compute(), how=how, **arguments), has_index)
    if how == "inner":
        assert_same(result, theirs.compute(), has_index)


@pytest.mark.parametrize("method", ["shuffle", "broadcast", "bloom"])
@pytest.mark.parametrize("how", ["inner", "left", "right", "leftsemi"])
def test_methods(how, method):
    left, right = lazy(LEFT), lazy(RIGHT)
    ours = dx.merge(left, right, how=how, on="s", method=method, buckets=3)
    assert_same(ours.compute(), dd.merge(left, right, how=how, on="s").compute())


def test_on_worker_processes(client):
    left, right = lazy(LEFT), lazy(RIGHT)
    ours = dx.merge(left, right, how="outer", on="k", npartitions=3)
    assert ours.npartitions == 3
    assert_same(ours.compute(), dd.merge(left, right, how="outer", on="k").compute())


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"how": "leftsemi", "left_on": "k", "right_on": "j"},
        {"left_on": "k", "right_index": True},
    ],
    ids=str,
)
def test_pandas_inputs(arguments):
    right = RIGHT.drop(columns="v")
    for pair in ((LEFT, lazy(right)), (lazy(LEFT), right), (LEFT, right)):
        expected = dd.merge(*pair, **arguments).compute()
        assert_same(dx.merge(*pair, **arguments).compute(), expected, "right_index" in arguments)


def test_merges_chain():
    def twice(merge):
        first = merge(lazy(LEFT), lazy(RIGHT), on="k", how="left")
        return merge(first, lazy(RIGHT[["j"]]), on="j", how="left").compute()

    assert_same(twice(dx.merge), twice(dd.merge))


COLUMNS = {
    "Int64": pd.array([2**53 + 1, None, 3], "Int64"),
    "uint8": np.array([1, 2, 3], "uint8"),
    "float": [0.0, np.nan, 1.5],
    "boolean": pd.array([True, None, False], "boolean"),
    "seconds": pd.to_datetime(["2024-01-01", None, "2500-01-01"]).as_unit("s"),
    "zoned": pd.to_datetime(["2024-01-01", None, "2024-06-01"]).tz_localize("Asia/Kolkata"),
    "timedelta": pd.to_timedelta([1, None, 3], unit="D"),
    "category": pd.Categorical(["b", None, "a"], categories=["z", "b", "a"], ordered=True),
    "period": pd.PeriodIndex(["2024-01", None, "2024-03"], freq="M"),
    "dates": np.array([datetime.date(2024, 1, 1), np.nan, datetime.date(2024, 1, 2)]),
    "mixed": np.array([1, "1", Decimal("1.50")]),
    "arrow": pd.array([Decimal("1.5"), None, Decimal("2.5")], pd.ArrowDtype(pa.decimal128(5, 1))),
}


@pytest.mark.parametrize("name", COLUMNS)
def test_dtypes_as_keys_and_as_payload(name):
    left = pd.DataFrame({"k": COLUMNS[name], "a": COLUMNS[name]})
    right = left.iloc[[1, 2, 2]].rename(columns={"a": "b"})
    with dask.config.set({"dataframe.convert-string": False}):
        result = dx.merge(lazy(left), right, on="k", how="left").compute()
    assert_same(result, pd.merge(left, right, on="k", how="left"))


@pytest.mark.parametrize("how", ["inner", "right", "outer"])
@pytest.mark.parametrize(
    ("left", "right"),
    [
        (pd.array([1, 2, None], "Int64"), [2, 3, 4]),
        ([1, 2, 3], [1.0, 2.5, np.nan]),
        (np.array([1, 2, 3], "int32"), [2, 3, 2**40]),
        (pd.Categorical(["a", "b", None]), pd.Categorical(["c", "b", None])),
        (pd.Categorical(["a", "b", "c"]), ["b", "c", "d"]),
    ],
)
def test_keys_of_unlike_dtypes(left, right, how):
    left, right = (lazy(pd.DataFrame({"k": keys, "v": [1, 2, 3]})) for keys in (left, right))
    expected = pd.merge(left.compute(), right.compute(), on="k", how=how)
    declared = dd.merge(left, right, on="k", how=how).dtypes["k"]
    if declared == "category":  # pandas keeps categories or not, depending on which rows match.
        expected = expected.astype({"k": declared})
    assert_same(dx.merge(left, right, on="k", how=how).compute(), expected)


def test_unknown_categories():
    left = lazy(LEFT).astype({"s": "category"})
    result = dx.merge(left, RIGHT[["s", "j"]], on="s").compute()
    expected = pd.merge(LEFT, RIGHT[["s", "j"]], on="s")
    assert sorted(zip(result.k, result.j, strict=True)) == sorted(
        zip(expected.k, expected.j, strict=True)
    )
    assert dx.merge(left, RIGHT[["k"]], on="k").compute().s.dtype == "category"


def test_python_objects_and_odd_labels_pass_unchanged():
    objects = [{1, 2}, None, {"a": [1]}, 2**80, 1j, float]
    left = pd.DataFrame({0: range(6), "A": objects, "a": range(6), "x y.z": 1})
    with dask.config.set({"dataframe.convert-string": False}):
        merged = dx.merge(left, pd.DataFrame({0: range(6)}), on=0, method="shuffle")
        result = merged.compute().sort_values(0)
    assert list(result.columns) == [0, "A", "a", "x y.z"]
    assert list(result["A"]) == objects


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"on": "kk"}, "Did you mean 'k'"),
        ({"on": "k", "how": "cross"}, "how='cross'"),
        ({"left_on": "k"}, "right_on"),
        ({"left_on": "k", "right_on": "s"}, "cannot be merged"),
        ({"on": "k", "how": "outer", "method": "broadcast"}, "full join"),
        ({"on": "k", "methd": "bloom"}, "Did you mean 'method'"),
    ],
)
def test_errors(arguments, message):
    with pytest.raises(dx.DxjoinError, match=message):
        dx.merge(lazy(LEFT), lazy(RIGHT), **arguments)
