"""How each engine runs a job, in its best set-up.

Each module has `start(memory_limit, **settings)`, a context manager that gives a function from a
job to its result. A module is imported only in the engine's own process.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Final, TypeVar

from dask.system import CPU_COUNT

from experiments.peers.queries import Job

T = TypeVar("T")

COMPRESSION: Final = "snappy"
WORKERS = 2
WORKER_THREADS = max(1, CPU_COUNT // WORKERS)


@dataclass(frozen=True)
class Engine:
    """`library` must be installed. A `slow` engine may be given fewer workloads."""

    module: str
    library: str
    settings: dict[str, Any] = field(default_factory=dict)
    slow: bool = False


ENGINES = {
    "duckdb": Engine("with_duckdb", "duckdb"),
    "polars": Engine("with_polars", "polars"),
    "dxjoin": Engine("with_dxjoin", "dxjoin"),
    "dask": Engine("with_dask", "dask", slow=True),
    "spark": Engine("with_spark", "pyspark", slow=True),
    "dxjoin-workers": Engine("with_dxjoin", "dxjoin", {"workers": True}, slow=True),
    "dask-workers": Engine("with_dask", "dask", {"workers": True}, slow=True),
}


@dataclass(frozen=True)
class Result:
    """An Arrow table or a pandas frame, unless the job has an output; and fields for the record."""

    table: Any = None
    details: dict[str, Any] = field(default_factory=dict)


class Unsupported(Exception):
    """The benchmark has no version of this job for the engine."""


Run = Callable[[Job], Result]


def spelling(job: Job, ways: Sequence[T]) -> T:
    if job.spelling >= len(ways):
        raise Unsupported("there is no other way to write it")
    return ways[job.spelling]


@cache
def pandas_frame(path: str) -> Any:
    import pandas as pd

    return pd.read_parquet(path)


def counting_deaths(run: Run, client: Any) -> Run:
    """`run`, which also reports how many of the cluster's workers died meanwhile."""

    def deaths() -> int:
        return sum(event.get("action") == "remove-worker" for _, event in client.get_events("all"))

    reported = 0

    def counted(job: Job) -> Result:
        nonlocal reported
        result = run(job)
        before, reported = reported, deaths()
        return Result(result.table, result.details | {"workers_killed": reported - before})

    return counted
