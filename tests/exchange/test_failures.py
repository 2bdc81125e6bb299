"""Real worker processes: what crosses between them, and what happens when they go."""

import gc
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import dask.dataframe as dd
import numpy as np
import pandas as pd
import psutil
import pytest

import dxjoin as dx
from dxjoin import execution
from dxjoin.exchange.piece import held_queries

ROWS = 60_000


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")
    for number, name in enumerate("abc"):
        keys = np.random.default_rng(number).permutation(ROWS)
        keys = np.where(keys < ROWS // 20, keys, keys + (number + 1) * ROWS)
        frame = pd.DataFrame({"k": [f"key {key:032}" for key in keys], name: keys})
        frame.to_parquet(folder / f"{name}.parquet", row_group_size=ROWS // 6)
    return [folder / f"{name}.parquet" for name in "abc"]


def joined(tables, **options):
    query = dx.scan(tables[0]).join(tables[1], on="k").join(tables[2], left_on="a", right_on="c")
    return query.options(partition_rows=ROWS // 6, **options)


def assert_right(frame):
    assert sorted(frame["b"]) == list(range(ROWS // 20))
    assert (frame["a"] == frame["b"]).all()


def wait_until(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.fixture
def mortal(client):
    """Kills a worker. Its nanny starts another, which the next test needs."""

    def kill():
        victim, pid = min(client.run(os.getpid).items())
        os.kill(pid, signal.SIGKILL)
        victims.append(victim)

    victims = []
    yield kill
    wait_until(lambda: len(client.nthreads().keys() - set(victims)) == 2)


def test_bloom_sends_far_fewer_bytes_than_shuffle(client, tables, tmp_path):
    pair = dx.scan(tables[0]).join(tables[1], on="k").options(partition_rows=ROWS // 6)
    shuffle, bloom = (pair.options(method=m).to_parquet(tmp_path / m) for m in ("shuffle", "bloom"))
    assert shuffle.rows == bloom.rows == ROWS // 20
    assert 0 < 5 * bloom.bytes_sent < shuffle.bytes_sent
    wait_until(lambda: not any(client.run(held_queries).values()))


@pytest.mark.parametrize("bloom_filter", ["blocked", "pybloom"])
def test_spilled_rows_and_filters_cross_between_workers(client, tables, tmp_path, bloom_filter):
    options = {"memory_limit": "1MB", "broadcast_limit": "1MB", "bloom_filter": bloom_filter}
    run = joined(tables, method="bloom", **options).to_parquet(tmp_path / "out")
    assert run.bytes_spilled > 0 and run.bytes_sent > 0
    assert_right(pd.read_parquet(tmp_path / "out"))


@pytest.mark.parametrize(("method", "stage"), [("shuffle", 2), ("bloom", 6)])
def test_a_killed_worker_costs_no_rows(client, mortal, tables, tmp_path, method, stage):
    started = []

    def kill_once(name, done, total):
        if not done:
            started.append(name)
            if len(started) == stage + 1:
                mortal()

    with execution.progress(kill_once):
        joined(tables, method=method).to_parquet(tmp_path / "out")
    assert len(started) > stage
    assert_right(pd.read_parquet(tmp_path / "out"))


def test_a_lazy_result_survives_the_loss_of_what_it_reads(client, mortal, tables):
    from_files = joined(tables, method="shuffle").to_dask()
    frames = [dd.read_parquet(path, split_row_groups=True) for path in tables[:2]]
    from_frames = dx.merge(*frames, on="k", method="shuffle")
    mortal()
    assert_right(from_files.compute())
    assert_right(from_frames.compute())


def test_a_lazy_result_is_dropped_when_nothing_needs_it(client, tables):
    persisted = joined(tables, method="shuffle").to_dask().persist()
    assert_right(persisted.compute())
    del persisted
    gc.collect()
    wait_until(lambda: not any(client.run(held_queries).values()))


def test_two_queries_at_once_do_not_disturb_each_other(client, tables):
    def fails():
        with pytest.raises(dx.EvaluationError):
            joined(tables, method="shuffle").select("cast(k as integer)").to_arrow()

    with ThreadPoolExecutor(3) as pool:
        failing = pool.submit(fails)
        for frame in pool.map(lambda m: joined(tables, method=m).to_pandas(), ["shuffle", "bloom"]):
            assert_right(frame)
        failing.result()


KILLED_CLIENT = """
import os, sys, distributed, dxjoin as dx
from dxjoin import execution

def die(name, done, total):
    if name.endswith("write"):
        os._exit(9)

with distributed.Client(sys.argv[1]), execution.progress(die):
    dx.scan(sys.argv[2]).join(sys.argv[3], on="k", method="shuffle").to_parquet(sys.argv[4])
"""


def test_a_killed_client_leaves_no_output_and_nothing_on_the_workers(client, tables, tmp_path):
    arguments = [client.scheduler.address, *tables[:2], tmp_path / "out"]
    assert subprocess.run([sys.executable, "-c", KILLED_CLIENT, *arguments]).returncode == 9
    assert not (tmp_path / "out").exists()
    gc.collect()
    wait_until(lambda: not any(client.run(held_queries).values()))


def test_the_local_cluster_listens_on_loopback_only_and_a_retired_worker_costs_no_rows(tables):
    def listening():
        family = [psutil.Process(), *psutil.Process().children(recursive=True)]
        alive = [process for process in family if process.status() != psutil.STATUS_ZOMBIE]
        return {c.laddr.ip for p in alive for c in p.net_connections() if c.status == "LISTEN"}

    def retire_once(name, done, total):
        if name.endswith("collect") and len(client.nthreads()) == 2:
            client.retire_workers([min(client.nthreads())])

    with execution.local_cluster(2) as client, execution.progress(retire_once):
        assert listening() == {"127.0.0.1"}
        assert_right(joined(tables, method="shuffle").to_pandas())
        assert len(client.nthreads()) == 1


def test_a_query_runs_inside_a_task(client, tables):
    def inside(paths):
        query = dx.scan(paths[0]).join(dx.scan(paths[1]).limit(ROWS), on="k", method="shuffle")
        return query.to_pandas()

    assert_right(client.submit(inside, tables).result())


def test_a_slow_lazy_scan_is_not_taken_for_a_dead_clients(client, tables):
    def slowly(frames):
        time.sleep(1.5)
        return pd.DataFrame({"rows": [sum(map(len, frames))]})

    query = dx.scan(tables[0]).options(partition_rows=ROWS // 4)
    frame = execution.lazy(query.node, query.settings, slowly, pd.DataFrame({"rows": [0]}))
    gc.collect()
    assert frame.compute()["rows"].sum() == ROWS
