"""Dask DataFrame on threads or on worker processes; or the same code with `dx.merge` swapped in."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import dask
import dask.dataframe as dd
from dask.system import CPU_COUNT

from experiments.peers import engines
from experiments.peers.engines import COMPRESSION, Result, Run, Unsupported, tpch_dask
from experiments.peers.queries import Job, Joined, Tpch

_ONE_PARTITION_ROWS = 1_000_000
_TINY_FILE_BYTES = 2**20
_PARTITION_BYTES = 16 * 2**20


@contextmanager
def start(limit: int | None, workers: bool = False, swap_merge: bool = False) -> Iterator[Run]:
    merge: Any = dd.merge
    if swap_merge:
        import dxjoin as dx

        merge = dx.merge
    if not workers and not limit:
        # Without a cluster the default is to shuffle through the disk, which is slower.
        with dask.config.set({"scheduler": "threads", "dataframe.shuffle.method": "tasks"}):
            yield partial(_run, merge)
        return
    from distributed import Client, LocalCluster

    # Only a cluster can spill. One worker has the whole limit and sends nothing.
    count = engines.WORKERS if workers else 1
    cluster = LocalCluster(
        n_workers=count,
        threads_per_worker=max(1, CPU_COUNT // count),
        memory_limit=limit // count if limit else "auto",
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        worker_dashboard_address="127.0.0.1:0",
        silence_logs=logging.CRITICAL,
    )
    with cluster, Client(cluster) as client:
        yield engines.counting_deaths(partial(_run, merge), client)


def _run(merge: Callable[..., Any], job: Job) -> Result:
    if isinstance(job.query, Joined):
        tables = {name: _read(path, job.source) for name, path in job.tables.items()}
        frame = _joined(job.query, tables, merge)
    elif isinstance(job.query, Tpch):
        frame = tpch_dask.query(job.query, job.tables)
    else:
        raise Unsupported("not written for Dask DataFrame")
    if not job.output:
        return Result(dask.compute(frame)[0])
    frame.to_parquet(job.output, compression=COMPRESSION, write_index=False)
    return Result()


def _read(path: str, source: str) -> Any:
    if source == "frame":
        frame = engines.pandas_frame(path)
        return dd.from_pandas(
            frame, npartitions=CPU_COUNT if len(frame) > _ONE_PARTITION_ROWS else 1
        )
    if source == "csv":
        return dd.read_csv(f"{path}/*.csv")
    frame = dd.read_parquet(path)  # faster on local files than filesystem="arrow"
    # A shuffle of thousands of tiny partitions would be nearly all overhead.
    stored = sum(file.stat().st_size for file in Path(path).iterdir())
    if frame.npartitions > CPU_COUNT and stored / frame.npartitions < _TINY_FILE_BYTES:
        return frame.repartition(npartitions=min(frame.npartitions, 1 + stored // _PARTITION_BYTES))
    return frame


def _joined(query: Joined, tables: dict[str, Any], merge: Callable[..., Any]) -> Any:
    frame = tables[query.first]
    for step in query.steps:
        how = "outer" if step.how == "full" else step.how
        frame = merge(frame, tables[step.table], on=list(step.on), how=how)
    if query.group_by:
        return frame.groupby(query.group_by)[query.summed].sum().rename("total").reset_index()
    return frame.sort_values(query.sort_by) if query.sort_by else frame
