"""Dask DataFrame running one of `experiments.programs`, with or without `dx.accelerate()`."""

import ctypes
import ctypes.util
import gc
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import dask
import dask.dataframe as dd
import pandas as pd
import pyarrow as pa

from experiments.peers.engines import Result, Run, with_dask
from experiments.peers.queries import Job
from experiments.programs import tpch, untidy

_PROGRAMS = tpch.PROGRAMS | {k: v for own in untidy.PROGRAMS.values() for k, v in own.items()}


@dataclass(frozen=True)
class Program:
    """With no name, the job only gives back the memory that the last one left."""

    name: str | None
    sql: str = ""
    """The tables that it may read."""


@contextmanager
def start(limit: int | None, workers: bool, stock: bool, accelerated: bool) -> Iterator[Run]:
    with ExitStack() as stack:
        others = stack.enter_context(with_dask.start(limit, workers))
        if stock:
            stack.enter_context(dask.config.set({"dataframe.shuffle.method": None}))
        if accelerated:
            import dxjoin as dx
            from dxjoin.execution import warm_up

            stack.enter_context(dx.accelerate())
            _everywhere(workers, warm_up)
        yield partial(_run, others, workers)


def _run(others: Run, workers: bool, job: Job) -> Result:
    query: Any = job.query
    if not isinstance(query, Program):
        return others(job)
    if query.name is None:
        _everywhere(workers, _release_memory)
        return Result()
    answer = _PROGRAMS[query.name](lambda table: read(job.tables[table])).compute()
    return Result(answer if isinstance(answer, pd.DataFrame) else pd.DataFrame({"x": [answer]}))


def read(path: str) -> dd.DataFrame:
    """Dask cannot sum Arrow's decimals, or compare its dates with times, so they are converted."""
    frame = dd.read_parquet(path)
    held = {k: x.pyarrow_dtype for k, x in frame.dtypes.items() if isinstance(x, pd.ArrowDtype)}
    wanted = {name: "float64" for name, type in held.items() if pa.types.is_decimal(type)}
    wanted |= {name: "datetime64[us]" for name, type in held.items() if pa.types.is_date(type)}
    # Not the frame's `astype`: Dask would move a later filter below it, onto the stored types.
    return frame.assign(**{name: frame[name].astype(dtype) for name, dtype in wanted.items()})


def _everywhere(workers: bool, function: Any) -> None:
    function()
    if workers:
        from distributed import Client

        Client.current().run(function)


def _release_memory() -> None:
    gc.collect()
    pa.default_memory_pool().release_unused()
    if trim := getattr(ctypes.CDLL(ctypes.util.find_library("c")), "malloc_trim", None):
        trim(0)
