"""Polars' streaming engine, free to reorder rows and joins."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal

import polars as pl

from experiments.peers.engines import (
    COMPRESSION,
    Result,
    Run,
    Unsupported,
    ordered_polars,
    spelling,
    tpch_polars,
)
from experiments.peers.queries import Job, Joined, Spelled, Tpcds, Tpch


@contextmanager
def start(limit: int | None) -> Iterator[Run]:
    """The limit is in the process's environment, which Polars reads when it is imported."""
    yield _run


def _run(job: Job) -> Result:
    scans = {name: pl.scan_parquet(f"{path}/*.parquet") for name, path in job.tables.items()}
    engine: Literal["streaming", "in-memory"] = "streaming"
    match job.query:
        case Joined():
            frame = _joined(job.query, scans)
        case Tpch():
            frame = tpch_polars.query(job.query, scans)
        case Tpcds():
            try:
                frame = pl.SQLContext(scans).execute(job.query.sql)
                frame.collect_schema()
            except pl.exceptions.PolarsError as error:
                raise Unsupported(f"its SQL refuses the query: {error}"[:200]) from None
        case Spelled():
            ways = ordered_polars.ways(job.query.name, scans)
            frame, in_memory = spelling(job, [(way, own) for way in ways for own in (False, True)])
            engine = "in-memory" if in_memory else engine
    if not job.output:
        return Result(frame.collect(engine=engine).to_arrow())
    frame.sink_parquet(
        f"{job.output}/result.parquet",
        compression=COMPRESSION,
        maintain_order=False,
        mkdir=True,
        engine=engine,
    )
    return Result()


def _joined(query: Joined, scans: dict[str, Any]) -> pl.LazyFrame:
    frame = scans[query.first]
    for step in query.steps:
        frame = frame.join(scans[step.table], on=step.on, how=step.how, coalesce=True)
    if query.group_by:
        return frame.group_by(query.group_by).agg(total=pl.sum(str(query.summed)))
    return frame.sort(query.sort_by) if query.sort_by else frame
