"""Dask knows of every held row. These also pin the private parts that dask_internals.py uses."""

import asyncio
import gc
import itertools
import os
import pickle
import time
from collections import Counter

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from distributed import Client, LocalCluster, SchedulerPlugin
from oracle import assert_matches_duckdb

import dxjoin as dx
from dxjoin import execution
from dxjoin.exchange.piece import held_queries

ROWS, TABLES = 4000, 5
LOOPBACK = {
    "host": "127.0.0.1",
    "protocol": "tcp://",
    "dashboard_address": "127.0.0.1:0",
    "worker_dashboard_address": "127.0.0.1:0",
}


class Finishes(SchedulerPlugin):
    def __init__(self):
        self.counts, self.started = Counter(), []

    def transition(self, key, start, finish, *_, **__):
        if isinstance(key, tuple) and not key[0].startswith("dxjoin_"):
            self.counts[key] += finish == "memory"
            self.started += [(finish, key[0])] * (finish in ("processing", "memory"))

    @property
    def redone(self):
        return sum(count - 1 for count in self.counts.values() if count)


@pytest.fixture
def four():
    """Workers on threads of this process, which start at once but still send over TCP."""
    options = {"n_workers": 4, "threads_per_worker": 1, "processes": False, "memory_limit": 0}
    with LocalCluster(**options, **LOOPBACK) as cluster, Client(cluster) as client:
        client.finishes = Finishes()
        cluster.scheduler.add_plugin(client.finishes)
        yield client


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    """Table n maps k{n} to k{n+1} = 7 k{n} + 1, modulo the rows."""
    folder = tmp_path_factory.mktemp("chain")
    for n in range(TABLES):
        keys = np.random.default_rng(n).permutation(ROWS)
        frame = pd.DataFrame({f"k{n}": keys, f"k{n + 1}": (7 * keys + 1) % ROWS})
        frame.to_parquet(folder / f"t{n}.parquet", row_group_size=ROWS // 8)
    return sorted(folder.iterdir())


def chain(paths, **options):
    plan = {"method": "shuffle", "order": "naive", "partition_rows": ROWS // 8, "buckets": 8}
    return dx.chain(paths).options(**plan | options)


def assert_right(frame, tables=TABLES):
    assert sorted(frame["k0"]) == list(range(ROWS))
    for n in range(tables):
        assert (frame[f"k{n + 1}"] == (7 * frame[f"k{n}"] + 1) % ROWS).all()


def in_last_stage(event):
    waiting = [event]
    return execution.progress(
        lambda name, *_: name.endswith("collect") and waiting and waiting.pop()()
    )


def lose_a_worker(client):
    scheduler = client.cluster.scheduler
    client.sync(scheduler.remove_worker, min(scheduler.workers), stimulus_id="test")


def held_bytes(client):
    return sum(worker.nbytes for worker in client.cluster.scheduler.workers.values())


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        gc.collect()
        time.sleep(0.05)


@pytest.mark.parametrize("memory_limit", [None, "200kB"])
def test_a_lost_worker_costs_only_its_own_pieces(four, paths, memory_limit):
    lost = []

    def lose():
        held = four.cluster.scheduler.workers[min(four.nthreads())].has_what
        lost.extend(task.key for task in held if not task.prefix.name.startswith("dxjoin_"))
        lose_a_worker(four)

    with in_last_stage(lose):
        assert_right(chain(paths, memory_limit=memory_limit).to_pandas())
    assert lost and {key for key, count in four.finishes.counts.items() if count > 1} == set(lost)


@pytest.mark.parametrize("memory_limit", [None, "200kB"])
def test_a_retired_worker_costs_nothing(four, paths, memory_limit):
    with in_last_stage(lambda: four.retire_workers([min(four.nthreads())])):
        assert_right(chain(paths, memory_limit=memory_limit).to_pandas())
    assert (len(four.nthreads()), four.finishes.redone) == (3, 0)


def test_the_two_sides_of_a_join_are_split_at_the_same_time(four, paths):
    def slowly(batch):
        time.sleep(0.2)
        return batch

    sides = [dx.scan(path) for path in paths[:2]]
    left, right = (side.map_batches(slowly, side.schema) for side in sides)
    assert left.join(right, on="k1", method="shuffle").count() == ROWS
    splits = [event for event, name in four.finishes.started if name.startswith("split_")]
    assert splits[:2] == ["processing", "processing"] and len(splits) == 4


def test_held_bytes_are_known_to_dask_and_go_with_the_result(four, paths):
    before = held_queries()
    frame = chain(paths[:2], memory_limit="1kB").to_dask()
    assert held_bytes(four) > 2 * ROWS * 16
    assert_right(frame.compute(), 2)
    assert four.finishes.redone == 0
    del frame
    wait_until(lambda: not four.cluster.scheduler.tasks and held_queries() <= before)


def test_a_lazy_result_stands_alone(four, paths):
    frame = chain(paths[:3]).to_dask()
    assert_right(frame.compute(scheduler="threads"), 3)
    stored = pickle.dumps(frame)
    del frame
    wait_until(lambda: not four.cluster.scheduler.tasks)
    assert_right(pickle.loads(stored).compute(), 3)


def test_a_lazy_result_outlives_a_restart(client, paths):
    frame = chain(paths[:2]).to_dask()
    client.restart()
    assert_right(frame.compute(), 2)


def test_a_lazy_result_made_without_a_cluster_runs_on_one(paths, request):
    frame = chain(paths[:2], memory_limit="20kB").to_dask()
    request.getfixturevalue("four")
    assert_right(pickle.loads(pickle.dumps(frame)).compute(), 2)


def test_an_input_that_gives_other_rows_the_second_time_is_an_error(four):
    def numbers(_):
        return pd.DataFrame({"k": np.random.default_rng().integers(100, size=1000)})

    random = dx.scan(dd.from_map(numbers, range(8), meta={"k": "int64"}))
    query = random.join(pd.DataFrame({"k": range(100)}), on="k", method="shuffle")
    query = query.options(partition_rows=1000)
    with in_last_stage(lambda: lose_a_worker(four)), pytest.raises(dx.ClusterError, match="other"):
        query.to_arrow()


def test_a_passing_network_error_is_retried(four, paths):
    assert chain(paths[:2]).count() == ROWS
    worker, failures = four.cluster.workers[0], [None] * 3
    serve = worker.handlers["dxjoin_fetch"]

    async def flaky(comm, **request):
        if failures:
            failures.pop()
            comm.abort()
        return await serve(**request)

    worker.handlers["dxjoin_fetch"] = flaky
    assert_right(chain(paths).to_pandas())
    assert not failures and four.finishes.redone == 0


def test_a_task_that_kills_its_workers_fails_once_by_name(four, paths):
    scheduler = four.cluster.scheduler
    scheduler.allowed_failures = 1

    class Deadly(SchedulerPlugin):
        def transition(self, key, start, finish, *_, **__):
            if finish == "processing" and key[0].startswith("split_t1"):
                address = scheduler.tasks[key].processing_on.address
                scheduler.loop.add_callback(scheduler.remove_worker, address, stimulus_id="test")

    scheduler.add_plugin(Deadly())
    with pytest.raises(dx.ClusterError, match="split_t1 was on 2 workers when they died"):
        chain(paths[:2], partition_rows=ROWS).to_arrow()
    assert len(scheduler.workers) == 2


@pytest.mark.parametrize("method", ["broadcast", "bloom"])
def test_no_worker_sends_twice_the_mean(four, tmp_path, method):
    keys = np.arange(200_000) * 1_000_003
    pd.DataFrame({"k": keys, "v": keys}).to_parquet(tmp_path / "small.parquet")
    large = pd.DataFrame({"k": np.tile(keys, 2)})
    query = dx.scan(large).join(dx.scan(tmp_path / "small.parquet").limit(len(keys)), on="k")
    query = query.options(method=method, partition_rows=50_000, buckets=8)
    run = query.to_parquet(tmp_path / "out")
    assert pq.read_table(tmp_path / "out").num_rows == len(large)
    assert sum(run.sent_by_worker.values()) == run.bytes_sent
    assert max(run.sent_by_worker.values()) < 2 * run.bytes_sent / 4


def test_an_asynchronous_client_is_left_alone(paths):
    async def main():
        options = {"n_workers": 1, "processes": False, "asynchronous": True}
        async with Client(**options, **LOOPBACK):
            return chain(paths[:2]).count(), await asyncio.to_thread(chain(paths[:2]).count)

    assert asyncio.run(main()) == (ROWS, ROWS)


QUERIES = [
    "select a.g, count(*), sum(b.x), max(b.s) from a join b using (k) group by 1 order by 1",
    "select k, rank() over (partition by g order by x), sum(x) over (order by k) from a",
    "select a.k, b.k from a join b on a.g = b.g and a.x between b.x and b.x + 2",
    "select a.k, b.s from a asof join b on a.g = b.g and a.x >= b.k",
    "select * from (select * from a order by k limit 900) a full join b using (s, k)",
    "select s, median(x), count(distinct g) from a where k not in (select x from b) group by 1",
]


@pytest.mark.parametrize("seed", range(int(os.environ.get("DXJOIN_LOSS_SEEDS", len(QUERIES)))))
def test_every_operator_outlives_losses(four, seed):
    rng, sql = np.random.default_rng(seed), QUERIES[seed % len(QUERIES)]
    tables = {}
    for name in "ab":
        columns = {"k": rng.permutation(1500), "g": rng.zipf(1.5, 1500) % 9}
        columns |= {
            "x": rng.integers(1500, size=1500),
            "s": rng.integers(50, size=1500).astype(str),
        }
        tables[name] = pa.table(columns)
    method = ["shuffle", "auto"][seed // len(QUERIES) % 2]
    query = dx.sql(sql, tables=tables).options(method=method, partition_rows=400, buckets=4)
    events = []
    with execution.progress(lambda *_: events.append(None)):
        query.to_arrow()
    moments, seen = set(rng.choice(len(events), 2, replace=False)), itertools.count()
    with execution.progress(lambda *_: next(seen) in moments and lose_a_worker(four)):
        assert_matches_duckdb(query, sql, **tables)
    assert len(four.nthreads()) < 4


def test_a_computed_merge_leaves_nothing_without_waiting_for_the_garbage_collector(four, paths):
    first, second, third = map(dd.read_parquet, paths[:3])
    gc.disable()
    try:
        inner = dx.merge(first, second, method="shuffle").map_partitions(lambda frame: frame)
        assert_right(dx.merge(inner, third, method="shuffle").compute(), 3)
        deadline = time.monotonic() + 30
        while four.cluster.scheduler.tasks:
            assert time.monotonic() < deadline
            time.sleep(0.05)
    finally:
        gc.enable()
