"""`dx.merge_asof` gives what `pandas.merge_asof` gives for the sorted inputs."""

import inspect

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from dask_programs import assert_same

import dxjoin as dx


def table(seed, rows, name):
    rng = np.random.default_rng(seed)
    times = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(30, size=rows), unit="s")
    symbols = pd.array(rng.choice(["a", "b", "c"], rows), "string[pyarrow]")
    return pd.DataFrame({"time": times, "symbol": symbols, name: np.arange(rows)})


TRADES, QUOTES = table(0, 50, "trade"), table(1, 30, "quote")
SORTED = [x.sort_values("time", kind="stable", ignore_index=True) for x in (TRADES, QUOTES)]
CASES = [
    {},
    {"by": "symbol"},
    {"by": "symbol", "direction": "forward", "allow_exact_matches": False},
    {"by": "symbol", "direction": "nearest", "tolerance": pd.Timedelta("1s")},
]


def lazy(frames):
    return [dd.from_pandas(frame, npartitions=3) for frame in frames]


def test_the_signature_is_dasks():
    *ours, _ = inspect.signature(dx.merge_asof).parameters.values()
    theirs = inspect.signature(dd.merge_asof, follow_wrapped=False).parameters.values()
    assert [(p.name, p.default) for p in ours] == [(p.name, p.default) for p in theirs]


@pytest.mark.parametrize("method", ["shuffle", "broadcast"])
@pytest.mark.parametrize("arguments", CASES, ids=str)
def test_unsorted_inputs(arguments, method):
    merged = dx.merge_asof(*lazy([TRADES, QUOTES]), "time", **arguments, method=method)
    assert_same(merged.compute(), pd.merge_asof(*SORTED, "time", **arguments), ordered=True)


def test_indexes_pandas_inputs_and_later_steps():
    indexed = [x.set_index("time") for x in SORTED]
    on = {"left_index": True, "right_index": True, "by": "symbol"}
    expected = pd.merge_asof(*indexed, **on)
    assert_same(dx.merge_asof(*indexed, **on).compute(), expected, index=True, ordered=True)
    merged = dx.merge_asof(*lazy([TRADES, QUOTES]), on="time", by="symbol")
    assert merged.quote.sum().compute() == expected.quote.sum()
    assert len(merged.head(2)) == 2
    assert len(merged.persist()) == len(merged.to_delayed(optimize_graph=False)[0].compute()) + len(
        merged.partitions[1:]
    )


@pytest.mark.parametrize("arguments", CASES[1:3], ids=str)
def test_under_accelerate(arguments, runs):
    merged = dd.merge_asof(*lazy(SORTED), on="time", **arguments)
    with dx.accelerate():
        actual = merged.compute()
    assert runs.called
    assert_same(actual, pd.merge_asof(*SORTED, "time", **arguments), ordered=True)


def test_under_accelerate_unsorted_keys_are_still_refused():
    with dx.accelerate(), pytest.raises(ValueError, match="sorted"):
        dd.merge_asof(*lazy([TRADES, QUOTES]), on="time").compute()


def test_on_workers(client):
    merged = dx.merge_asof(*lazy([TRADES, QUOTES]), "time", by="symbol")
    assert_same(merged.compute(), pd.merge_asof(*SORTED, "time", by="symbol"), ordered=True)
