"""dxjoin with its default settings, through SQL, the Python calls or the command line."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import dxjoin as dx
from dxjoin import execution
from experiments.peers import engines
from experiments.peers.engines import COMPRESSION, Result, Run, Unsupported
from experiments.peers.queries import Job, Joined

COMMAND = (sys.executable, "-m", "dxjoin")


@contextmanager
def start(limit: int | None, interface: str = "sql", workers: bool = False) -> Iterator[Run]:
    execution.warm_up()
    if interface == "cli":
        yield _command_line
    elif workers:
        share = limit and limit // engines.WORKERS
        with execution.local_cluster(engines.WORKERS, share, engines.WORKER_THREADS) as client:
            client.run(execution.warm_up)
            yield engines.counting_deaths(partial(_run, interface, None), client)
    else:
        yield partial(_run, interface, limit)


def _run(interface: str, limit: int | None, job: Job) -> Result:
    read = engines.pandas_frame if job.source == "frame" else str
    tables = {name: read(path) for name, path in job.tables.items()}
    if interface == "python" and isinstance(job.query, Joined):
        query = _python_calls(job.query, tables)
    else:
        query = dx.sql(engines.spelling(job, [job.query.sql]), tables=tables)
    query = query.options(memory_limit=limit, **job.options)
    if not job.output:
        return Result(query.to_arrow())
    run = query.to_parquet(job.output, compression=COMPRESSION)
    return Result(None, {"tasks": run.tasks, "bytes_spilled": run.bytes_spilled})


def _python_calls(query: Joined, tables: dict[str, Any]) -> Any:
    result = dx.scan(tables[query.first], name=query.first)
    for step in query.steps:
        other = dx.scan(tables[step.table], name=step.table)
        result = result.join(other, on=list(step.on), how=step.how)
    if query.group_by:
        return result.group_by(query.group_by).agg(total=f"sum({query.summed})")
    return result.sort(query.sort_by) if query.sort_by else result


def command_for(job: Job) -> list[str]:
    tables = [part for name, path in job.tables.items() for part in ("-t", f"{name}={path}")]
    output = ["-o", str(job.output), "--compression", COMPRESSION]
    return [*COMMAND, "sql", job.query.sql, *tables, *output]


def _command_line(job: Job) -> Result:
    if job.source == "frame":
        raise Unsupported("a command reads files, not frames")
    done = subprocess.run(command_for(job), capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr.strip())
    return Result()
