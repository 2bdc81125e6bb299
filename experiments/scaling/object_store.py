"""TPC-H joins on a local S3 server that adds 30 ms to each request: seconds, requests and bytes."""

import io
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import dask
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

import dxjoin as dx
from experiments.design import Case, Trial, Variant
from experiments.peers.answers import Answer
from experiments.peers.engines import tpch_dask, tpch_polars
from experiments.peers.inputs import Store, Tables
from experiments.peers.queries import Tpch
from experiments.scaling.s3_server import BUCKET, Server, serving
from reports.records import OK, WRONG

DELAY = 0.030
QUERIES = (3, 5, 12, 14)
_OBJECT_ROWS = 500_000


@dataclass(frozen=True)
class Bout:
    """One query, and its tables in the bucket."""

    server: Server
    query: Tpch
    tables: list[str]
    needed_bytes: int
    """Of the columns that the query names, and of the footers."""
    answer: Answer


def cases(scale: float, quick: bool = False) -> list[Case]:
    """`scale` is TPC-H's."""
    variants = [Variant(name, partial(_variant, name)) for name in ENGINES]
    return [
        Case("object store", {"query": n, "scale": scale}, None, variants, partial(_bout, n, scale))
        for n in QUERIES[: 1 if quick else None]
    ]


@contextmanager
def _bout(number: int, scale: float, trial: Trial) -> Iterator[Bout]:
    with serving(DELAY) as server:
        with TemporaryDirectory(dir=Path(trial.output).parent) as folder:
            bout = uploaded(server, Tpch(number), Store(Path(folder), trial.seed).tpch(scale))
        for engine in ENGINES:  # No recorded run pays for imports or connections.
            measure(engine, bout)
        yield bout


def _variant(engine: str, trial: Trial) -> dict[str, Any]:
    return measure(engine, trial.context)


def uploaded(server: Server, query: Tpch, tables: Tables) -> Bout:
    """Puts the query's tables in the bucket, written with pyarrow's default settings.

    Each is many objects, since moto reads a whole object to serve any part of it.
    """
    import duckdb
    import s3fs

    words, needed, objects = set(re.findall(r"\w+", query.sql)), 0, {}
    with duckdb.connect() as database:
        for name in (names := sorted(words & tables.keys())):
            table = pq.read_table(tables[name])
            table = table.cast(
                pa.schema(x.with_type(tpch_dask.plain(x.type)) for x in table.schema)
            )
            database.register(name, table)
            for number, start in enumerate(range(0, len(table), _OBJECT_ROWS)):
                data = io.BytesIO()
                pq.write_table(table.slice(start, _OBJECT_ROWS), data)
                objects[f"{BUCKET}/{name}/part-{number:04}.parquet"] = data.getvalue()
                needed += _needed(pq.read_metadata(data), words)
        answer = Answer.of_table(database.sql(query.sql).to_arrow_table())
    s3fs.S3FileSystem(**server.storage_options).pipe(objects)
    return Bout(server, query, names, needed, answer)


def _needed(footer: pq.FileMetaData, names: set[str]) -> int:
    groups = map(footer.row_group, range(footer.num_row_groups))
    chunks = (group.column(leaf) for group in groups for leaf in range(footer.num_columns))
    sizes = (chunk.total_compressed_size for chunk in chunks if chunk.path_in_schema in names)
    return int(footer.serialized_size + sum(sizes))


def measure(engine: str, bout: Bout) -> dict[str, Any]:
    """One run, from the tables' URLs to the answer in memory. The server does the counting."""
    bout.server.served()
    start = time.perf_counter()
    table, own = ENGINES[engine](bout)
    seconds, (requests, size) = time.perf_counter() - start, bout.server.served()
    return {
        "status": OK if Answer.of_table(table).agrees_with(bout.answer) else WRONG,
        "seconds": seconds,
        "requests": requests,
        "bytes_served": size,
        "bytes_needed": bout.needed_bytes,
        **own,
    }


def _with_dxjoin(bout: Bout) -> tuple[pa.Table, dict[str, Any]]:
    options = bout.server.storage_options
    tables = {x: dx.scan(f"s3://{BUCKET}/{x}", storage_options=options) for x in bout.tables}
    with TemporaryDirectory() as folder:
        run = dx.sql(bout.query.sql, tables=tables).to_parquet(path := Path(folder, "r.parquet"))
        return pq.read_table(path), {"bytes_read": run.bytes_read, "tasks": run.tasks}


def _with_dask(arrow: bool, bout: Bout) -> tuple[pa.Table, dict[str, Any]]:
    import dask.dataframe as dd

    store: dict[str, Any] = {"storage_options": bout.server.storage_options}
    if arrow:
        store = {"filesystem": bout.server.arrow_file_system()}

    def read(table: str, columns: str, *filters: tuple[str, str, Any]) -> Any:
        prefix = f"{table[0]}_"
        names = {prefix + name: name for name in columns.split()}
        return dd.read_parquet(
            f"{'' if arrow else 's3://'}{BUCKET}/{table}",
            columns=list(names),
            filters=[(prefix + name, op, value) for name, op, value in filters] or None,
            arrow_to_pandas={"date_as_object": False},
            **store,
        ).rename(columns=names)

    with dask.config.set({"scheduler": "threads", "dataframe.shuffle.method": "tasks"}):
        [frame] = dask.compute(tpch_dask.QUERIES[bout.query.number](read))
    return pa.Table.from_pandas(frame, preserve_index=False), {}


def _with_polars(bout: Bout) -> tuple[pa.Table, dict[str, Any]]:
    options = bout.server.polars_options
    scans = {
        name: pl.scan_parquet(
            f"s3://{BUCKET}/{name}/", storage_options=options, credential_provider=None
        )
        for name in bout.tables
    }
    return tpch_polars.query(bout.query, scans).collect(engine="streaming").to_arrow(), {}


ENGINES: dict[str, Callable[[Bout], tuple[pa.Table, dict[str, Any]]]] = {
    "dxjoin": _with_dxjoin,
    "polars": _with_polars,
    "dask": partial(_with_dask, False),
    "dask-arrow": partial(_with_dask, True),
}
