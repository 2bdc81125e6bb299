"""What must hold however a result is divided among tasks and batches."""

import threading
from types import SimpleNamespace

import dask
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import dxjoin as dx
from dxjoin import execution
from dxjoin.exchange import activity


@pytest.mark.parametrize("options", [{}, {"partition_size": "300kB"}, {"partition_rows": 7000}])
def test_a_streamed_result_keeps_its_order(options):
    table = pa.table({"x": np.random.default_rng(0).permutation(500_000)})
    query = dx.scan(table).sort("x").options(**options)
    streamed = pl.concat(execution.stream(query.node, query.settings))
    assert np.array_equal(streamed.to_series().to_numpy(), np.arange(500_000))


@pytest.mark.parametrize("key", ["k", "k * 1000003", "cast(k as varchar)"])
def test_a_filter_below_a_group_by_never_leaves_part_of_a_group(tmp_path, key):
    """Every key has two rows, far apart. The filter drops almost none of the first batches."""
    keys = np.arange(400_000)
    order = np.r_[keys[:200_000], keys[200_000:], np.random.default_rng(0).permutation(keys)]
    order[5:200_000:100], order[200_005:400_000:100] = keys[200_005::100], keys[5:200_000:100]
    dx.sql(f"select {key} k from t", t=pa.table({"k": order})).to_parquet(tmp_path / "t")
    wanted = dx.sql(f"select {key} k from t", t=pa.table({"k": keys[:200_000]})).to_arrow()
    query = dx.sql(
        "select sum(v) from (select k, 10 // (count(*) - 1) v from t group by k) join w using (k)",
        t=pq.read_table(tmp_path / "t"),
        w=wanted,
    )
    result = query.options(reduce=True, partition_rows=60_000).to_arrow()
    assert result[0].to_pylist() == [10 * 200_000]


def test_phases_add_up_to_the_time(tmp_path):
    table = pa.table({"k": np.arange(50_000)})
    run = dx.scan(table).join(table, on="k", method="bloom").to_parquet(tmp_path / "out")
    assert sum(run.phases.values()) == pytest.approx(run.seconds)
    assert all(run.phases[name] > 0 for name in ("filtering", "exchanging", "joining", "writing"))


@pytest.mark.parametrize("partitions", [1, 3, 50])
def test_a_lazy_result_has_the_partitions_that_were_asked_for(partitions):
    query = dx.scan(pa.table({"x": np.arange(1000)[::-1]})).sort("x").options(buckets=7)
    result = execution.defer(query.node, query.settings, list, partitions)
    parts = dask.get(dict(result), result.results)
    assert len(parts) == partitions
    assert [x for part in parts for frame in part for x in frame.to_series()] == list(range(1000))


def test_an_even_result_has_rows_at_both_ends():
    query = dx.scan(pa.table({"x": np.arange(1000)})).filter("x between 500 and 509")
    result = execution.defer(query.node, query.options(partition_rows=100).settings, list, 4, True)
    sizes = [sum(map(len, part)) for part in dask.get(dict(result), result.results)]
    assert (len(sizes), sum(sizes)) == (4, 10) and min(sizes) >= 2


def test_an_idle_process_gives_its_memory_back(monkeypatch):
    released = threading.Event()
    monkeypatch.setattr(activity, "_IDLE_SECONDS", 0.01)
    pool = SimpleNamespace(release_unused=released.set)
    arrow = SimpleNamespace(default_memory_pool=lambda: pool, allocate_buffer=bytes)
    monkeypatch.setattr(activity, "pa", arrow)
    assert dx.scan(pa.table({"k": [1, 1]})).group_by("k").agg(n="count(*)").count() == 1
    assert released.wait(30)
