"""DuckDB, free to reorder rows, with each thread writing a file of its own."""

from collections.abc import Iterator
from contextlib import contextmanager
from tempfile import gettempdir
from typing import Any

import duckdb
from dask.system import CPU_COUNT

from experiments.peers.engines import COMPRESSION, Result, Run, spelling
from experiments.peers.queries import Job, Spelled


@contextmanager
def start(limit: int | None) -> Iterator[Run]:
    config: dict[str, Any] = {
        "threads": CPU_COUNT,
        "preserve_insertion_order": False,
        "temp_directory": f"{gettempdir()}/duckdb",
        "autoinstall_known_extensions": False,
    }
    with duckdb.connect(config=config | ({"memory_limit": f"{limit}B"} if limit else {})) as db:
        db.execute("set enable_progress_bar = false")

        def run(job: Job) -> Result:
            for name, path in job.tables.items():
                db.read_parquet(f"{path}/*.parquet").create_view(name)
            others = job.query.for_duckdb if isinstance(job.query, Spelled) else ()
            sql = spelling(job, [*others, job.query.sql])
            if not job.output:
                return Result(db.sql(sql).to_arrow_table())
            settings = f"format parquet, compression {COMPRESSION}, per_thread_output"
            db.execute(f"copy ({sql}) to ? ({settings})", [job.output])
            return Result()

        yield run
