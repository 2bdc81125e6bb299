"""`dx.accelerate` takes over what it can, and the answer is Dask's."""

import datetime
import sys
import uuid
import warnings

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from dask_programs import assert_same

import dxjoin as dx
from dxjoin import thresholds
from dxjoin.dataframe import compatibility, run_script

pytestmark = pytest.mark.filterwarnings("ignore:Merging dataframes with", "ignore:You are merging")

SALES = pd.DataFrame(
    {
        "shop": np.arange(40) % 7,
        "units": np.arange(40) * 7 % 41,
        "price": np.where(np.arange(40) % 9, np.arange(40) / 10, np.nan),
        "day": pd.date_range("2024-01-01", periods=40),
        "kind": pd.Categorical(["tea", "jam"] * 20, ["tea", "oil", "jam"]),
    }
)
SHOPS = pd.DataFrame(
    {"shop": range(6), "town": [*"abcab", None], "staff": range(6), "open": [True, False] * 3}
)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    dd.from_pandas(SALES, npartitions=3).to_parquet(folder / "sales", write_index=False)
    dd.from_pandas(SALES, npartitions=2).to_parquet(folder / "hive", partition_on="kind")
    dd.from_pandas(SHOPS, npartitions=2).to_parquet(folder / "shops", write_index=False)
    return folder


@pytest.fixture
def sales(files):
    return dd.read_parquet(files / "sales")


@pytest.fixture
def shops(files):
    return dd.read_parquet(files / "shops")


def both(program):
    with dask.config.set({"dataframe.shuffle.method": "tasks"}):
        expected = program().compute()
        with dx.accelerate():
            return program().compute(), expected


def left(a, b):
    return a.merge(b, how="left")


def best_shops(a, b):
    totals = a.merge(b).groupby("shop").price.sum().reset_index()
    return totals[totals.price == totals.price.max()]


def with_function(a, b):
    merged = a.merge(b)
    return merged.assign(x=merged.units.apply(str, meta=("units", "str")))[["x", "units", "town"]]


# Whether the index and the order of the rows are part of the answer, and the program.
TAKEN = {
    "filled gaps stay float": (False, lambda a, b: left(a, b)[["staff"]].fillna(0)),
    "no gaps stay whole": (False, lambda a, b: left(a[a.shop < 6], b)[["staff"]].fillna(0)),
    "dropped gaps": (False, lambda a, b: left(a, b).dropna()[["staff", "open"]]),
    "sum of gaps": (True, lambda a, b: left(a, b).groupby("shop", sort=True).staff.sum()),
    "NaN is unequal": (False, lambda a, b: left(a, b).query("price != 0.1 and not price > 3")),
    "categories": (True, lambda a, b: a.merge(b).groupby("kind").units.sum()),
    "unobserved": (True, lambda a, b: a.merge(b).groupby("kind", observed=False).units.sum()),
    "numbered then sorted": (
        True,
        lambda a, b: (
            a.merge(b).groupby("town", sort=True).units.sum().reset_index().sort_values("units")
        ),
    ),
    "tail": (True, lambda a, b: a.merge(b).set_index("units").tail(3, compute=False)[["town"]]),
    "running total": (True, lambda a, b: a.merge(b).set_index("day").units.cumsum()),
    "slice": (True, lambda a, b: a.merge(b).set_index("day").loc["2024-01-09":"2024-01-30"]),
    "equal to its own maximum": (False, best_shops),
    "function beside": (False, with_function),
    "wrong meta": (
        False,
        lambda a, b: a.assign(u=a.units.map(lambda x: x / 2, meta=("u", "int64"))).merge(b),
    ),
    "gaps through a function": (
        False,
        lambda a, b: left(a, b).map_partitions(pd.DataFrame.copy).merge(b[["shop"]], how="left"),
    ),
    "wraps": (False, lambda a, b: a.merge(b).units.astype("int8") * 100 // 7),
    "persisted": (False, lambda a, b: a.persist().merge(b)),
    "join": (False, lambda a, b: a.join(b.set_index("shop"), on="shop").staff.sum()),
    **{
        f"{function} of missing keys, dropna={dropna}": (
            False,
            lambda a, b, f=function, d=dropna: getattr(
                a.merge(b).groupby("town", dropna=d).units, f
            )().reset_index(),
        )
        for function, dropna in [("mean", None), ("std", None), ("mean", True), ("sum", None)]
    },
    "median": (False, lambda a, b: a.merge(b).groupby("town").units.median().reset_index()),
}


@pytest.mark.parametrize("name", TAKEN)
def test_programs(name, sales, shops, runs):
    exact, program = TAKEN[name]
    actual, expected = both(lambda: program(sales, shops))
    assert runs.called
    assert_same(actual, expected, index=exact, ordered=exact)


LEFT_ALONE = {
    "one partition": lambda a, b: a.merge(b).partitions[1],
    "first rows of a lookup": lambda a, b: left(a, b.repartition(npartitions=1)).head(
        compute=False
    ),
    "running total of a lookup": lambda a, b: left(a, SHOPS).units.cumsum(),
    "shuffled on purpose": lambda a, b: (
        a.shuffle("units").merge(SHOPS).map_partitions(lambda part: part.nlargest(1, "units"))
    ),
}


@pytest.mark.parametrize("name", LEFT_ALONE)
def test_a_step_that_relies_on_dasks_rows_keeps_them(name, sales, shops, runs):
    actual, expected = both(lambda: LEFT_ALONE[name](sales, shops))
    assert not runs.called
    assert_same(actual, expected, index=True, ordered=True)


def test_a_sort_survives_a_lookup(sales, runs):
    actual, expected = both(lambda: left(sales.sort_values("units"), SHOPS))
    assert runs.called
    assert_same(actual, expected, ordered=True)


@pytest.mark.parametrize(
    "arguments",
    [
        {"filters": [("units", ">", 9), ("kind", "==", "jam")]},
        {
            "filters": [[("price", ">=", 3.0)], [("shop", "in", [1, 2])]],
            "columns": ["shop", "kind"],
        },
        {"dtype_backend": "pyarrow"},
        {"dtype_backend": "numpy_nullable"},
        {"index": "day"},
    ],
    ids=str,
)
def test_ways_of_reading(arguments, files, shops, runs):
    assert_same(*both(lambda: dd.read_parquet(files / "hive", **arguments).merge(shops)))
    assert runs.called


def test_results_line_up_and_keep_their_partitions(sales, shops):
    merged = sales[sales.day > "2024-02-01"].merge(shops)
    with dx.accelerate():
        units, days = dask.compute(merged.units, merged.day)
        held = merged.persist()
        assert len(merged) == len(merged.to_dask_array(lengths=True)) == len(units) == 7
    assert (
        dict(zip(days, units, strict=True)).items() <= dict(SALES[["day", "units"]].values).items()
    )
    assert held.npartitions == merged.npartitions
    assert len(held.head(1)) == len(held.tail(1)) == 1


def test_on_workers(client, sales, shops, tmp_path, runs):
    held = sales.persist()
    assert_same(*both(lambda: held.merge(shops).groupby("town").units.sum()), index=True)
    with dx.accelerate():
        sales.merge(shops).sort_values("units").to_parquet(tmp_path, write_index=False)
        count = client.compute(sales.merge(shops).units.count()).result()
    expected = SALES.merge(SHOPS).units
    assert list(pd.read_parquet(tmp_path).units) == sorted(expected)
    assert count == len(expected)
    assert runs.call_count >= 3


def test_it_can_be_undone(sales, shops, runs):
    own = dask._expr.optimize_until
    outer = dx.accelerate()
    with dx.accelerate():
        pass
    len(sales.merge(shops))
    outer.undo()
    outer.undo()
    len(sales.merge(shops))
    assert runs.call_count == 1
    assert dask._expr.optimize_until is own


def test_small_inputs_are_left_alone(monkeypatch):
    monkeypatch.setattr(thresholds, "TAKEN_OVER_ROWS", 100)
    explanation = dx.explain(dd.from_pandas(SALES, npartitions=1).merge(SHOPS))
    assert ("Merge", "its inputs are small") in explanation.left_to_dask


def test_a_bare_merge_of_wide_single_partitions_is_left_alone(tmp_path):
    wide = pd.DataFrame({f"c{n}": np.arange(60_000, dtype=np.int8) for n in range(70)})
    wide.assign(k=np.arange(60_000)).to_parquet(tmp_path / "wide.parquet")
    merged = dd.read_parquet(tmp_path / "wide.parquet").merge(pd.DataFrame({"k": [1, 2], "v": 3}))
    assert "wide rows" in str(dx.explain(merged))
    assert "takes over 0 of 1" in str(dx.explain(merged.reset_index(drop=True)))
    assert "takes over 1 of 1" in str(dx.explain(merged[["c1", "v"]]))


@pytest.mark.parametrize(("name", "value"), [("__version__", "2031.1.0"), ("_expr", None)])
def test_an_unknown_dask_is_left_alone(name, value, sales, shops, runs, monkeypatch):
    monkeypatch.setattr(compatibility, "_said", set())
    if name == "_expr":
        monkeypatch.setattr(compatibility, "_SHAPE", "other parameters")
    else:
        monkeypatch.setattr(dask, name, value)
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        with dx.accelerate(), dx.accelerate():
            assert len(dx.merge(sales, shops)) == len(SALES.merge(SHOPS))
    assert len([x for x in said if "does not know" in str(x.message)]) == 1
    assert not runs.called


def test_explain(sales, shops):
    merged = sales[sales.units > 3].merge(shops).map_partitions(pd.DataFrame.copy)
    explanation = dx.explain(merged.merge(shops[["shop"]]).groupby("town").units.sum())
    assert (explanation.merges_taken_over, explanation.merges) == (2, 2)
    assert "scan sales where units > 3" in repr(explanation)
    assert [step for step, _ in explanation.left_to_dask] == ["MapPartitions"]
    with pytest.raises(dx.InputError, match="Dask DataFrame"):
        dx.explain(SALES)


def test_a_script_runs_as_python_would_run_it(tmp_path, capsys):
    (tmp_path / "beside.py").write_text("NAME = 'beside'")
    script = tmp_path / "script.py"
    script.write_text(
        "import sys, dask._expr, beside\n"
        "print(__name__, sys.argv[1:], beside.NAME, dask._expr.optimize_until.__module__)"
    )
    run_script(str(script), ["--flag"])
    del sys.modules["beside"]
    assert capsys.readouterr().out == "__main__ ['--flag'] beside dxjoin.dataframe.acceleration\n"


def test_some_of_dasks_own_tests(runs):
    from dask.dataframe.dask_expr.tests import test_merge as theirs

    with dx.accelerate():
        for how in ("left", "right", "inner", "outer"):
            theirs.test_merge(how, "tasks")
        theirs.test_merge_len()
        theirs.test_merge_optimize_subset_strings()
    assert runs.call_count >= 6


def test_dx_merge_is_lazy_and_takes_in_its_neighbours(files, sales, shops, runs):
    merged = dx.merge(sales[sales.units > 3], shops).merge(SHOPS[["shop"]])
    totals = merged.repartition(npartitions=2).groupby("town").units.sum()
    assert repr(totals) and merged.repartition(npartitions=2).npartitions == 2
    assert not runs.called
    expected = SALES[SALES.units > 3].merge(SHOPS).groupby("town").units.sum()
    assert totals.compute().to_dict() == expected.to_dict()
    [((_, region, *_), _)] = runs.call_args_list
    assert region.root._name == totals.expr._name
    assert len(region.merges) == 2
    assert len(merged.persist()) == len(merged.compute())
    assert runs.call_count == 3
    with pytest.raises(ValueError, match="Cannot overwrite"):
        merged.to_parquet(files / "sales", overwrite=True)


@pytest.mark.parametrize("method", [None, "shuffle"])
def test_dx_merge_agrees_with_dask_on_odd_keys(method):
    options = {"method": method} if method else {}
    for keys in (
        [datetime.date(2024, 1, day) for day in (1, 2, 3)],
        [uuid.UUID(int=n) for n in range(3)],
    ):
        frame = pd.DataFrame({"k": keys, "v": range(3)})
        pair = dd.from_pandas(frame, npartitions=2), frame
        merged = dx.merge(*pair, on="k", **options).compute()
        assert len(merged) == 3
        assert_same(merged, dd.merge(*pair, on="k").compute())
    times = pd.DataFrame({"t": pd.date_range("2024", periods=4, tz="Asia/Tokyo")})
    pair = [dd.from_pandas(x, 2) for x in (times, times.t[1:].dt.tz_convert("CET").to_frame())]
    for how in ("inner", "right"):
        assert_same(dx.merge(*pair, how, **options).compute(), dd.merge(*pair, how).compute())
    pair = [dd.from_pandas(x, 3) for x in (SALES[["units"]], SALES[["shop"]].iloc[::2])]
    on = {"left_index": True, "right_index": True}
    ours, theirs = dx.merge(*pair, **on, **options), dd.merge(*pair, **on)
    assert ours.divisions == theirs.divisions
    assert_same(ours.loc[5:21].compute(), theirs.loc[5:21].compute(), index=True, ordered=True)
