"""Each feature as dxjoin and DuckDB would each be asked for it, over the same files.

DuckDB reads lake tables through their libraries' Arrow readers, which needs no extension.
"""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import dxjoin as dx

_JOIN = "select id, day, amount, region from sales join shops using (shop)"
_TOTALS = "select region, count(*) n, sum(amount) total from {} join shops using (shop) group by 1"


def _sorted_rows(table: Any) -> list[tuple[Any, ...]]:
    return sorted(tuple(row.values()) for row in pa.table(table).to_pylist())


@dataclass(frozen=True)
class Contest:
    ours: Callable[[], Any]
    theirs: Callable[[], Any]
    answer: Callable[[Any], Any] = lambda result: result
    """Makes the two results comparable. It is not timed."""
    peer: str = "DuckDB"


class Inputs:
    """Sales, of which a tenth name no known shop, and the shops. Each copy is made when needed."""

    def __init__(self, root: Path, rows: int) -> None:
        import duckdb

        self.root, self.outputs, self._rows = root, root / "outputs", rows
        root.mkdir(parents=True, exist_ok=True)
        self.tables = {
            "sales": self.made("sales.parquet", lambda path: self._sales.write_parquet(path)),
            "shops": self.made("shops.parquet", lambda path: self._shops.write_parquet(path)),
        }
        self.duck: Any = duckdb.connect()
        for name, path in self.tables.items():
            self.duck.read_parquet(path).create_view(name)

    def made(self, name: str, write: Callable[[Path], Any]) -> str:
        if not (done := self.root / f"{name}.done").exists():
            shutil.rmtree(self.root / name, ignore_errors=True)
            write(self.root / name)
            done.touch()
        return str(self.root / name)

    def output(self, name: str) -> str:
        self.outputs.mkdir(exist_ok=True)
        return str(self.outputs / name)

    def ours(self, sql: str, **tables: Any) -> dx.Query:
        return dx.sql(sql, self.tables | tables)

    def arrow(self) -> pa.Table:
        return pq.read_table(self.tables["sales"])

    @cached_property
    def _sales(self) -> pl.DataFrame:
        random, ids = np.random.default_rng(0), np.arange(self._rows)
        shop = random.integers(self._rows // 100, size=self._rows)
        amount = random.integers(1000, size=self._rows)
        day = ids * 10 // self._rows
        return pl.DataFrame({"id": ids, "day": day, "shop": shop, "amount": amount})

    @cached_property
    def _shops(self) -> pl.DataFrame:
        shops = pl.DataFrame({"shop": np.arange(self._rows // 100 * 9 // 10)})
        return shops.with_columns(region=pl.format("région {}", pl.col("shop") % 20))

    def records(self) -> pl.DataFrame:
        return self._sales.select(
            "id", sale=pl.struct("shop", "amount"), stops=pl.concat_list("shop", "day")
        )


def _totals(inputs: Inputs, ours: Callable[[], Any], theirs: Callable[[], Any]) -> Contest:
    def duck() -> pa.Table:
        inputs.duck.register("t", theirs())
        return inputs.duck.sql(_TOTALS.format("t")).to_arrow_table()

    return Contest(
        lambda: inputs.ours(_TOTALS.format("t"), t=ours()).to_arrow(), duck, _sorted_rows
    )


def _same_sql(inputs: Inputs, sql: str, path: str, read: Callable[[str], Any]) -> Contest:
    def duck() -> pa.Table:
        inputs.duck.register("t", read(path))
        return inputs.duck.sql(sql).to_arrow_table()

    return Contest(lambda: inputs.ours(sql, t=path).to_arrow(), duck, _sorted_rows)


def delta(inputs: Inputs) -> Contest:
    from deltalake import DeltaTable, write_deltalake

    path = inputs.made("delta", lambda at: write_deltalake(at, inputs.arrow(), partition_by="day"))
    return _totals(inputs, lambda: path, lambda: DeltaTable(path).to_pyarrow_dataset())


def iceberg(inputs: Inputs) -> Contest:
    from pyiceberg.catalog.sql import SqlCatalog

    def catalog(at: Path) -> SqlCatalog:
        at.mkdir(exist_ok=True)
        return SqlCatalog("local", uri=f"sqlite:///{at}/catalog.db", warehouse=at.as_uri())

    def write(at: Path) -> None:
        catalog(at).create_namespace("db")
        rows = inputs.arrow()
        catalog(at).create_table("db.sales", rows.schema).append(rows)

    table = catalog(Path(inputs.made("iceberg", write))).load_table("db.sales")
    scan = table.scan(selected_fields=("shop", "amount"))
    return _totals(inputs, lambda: table, scan.to_arrow_batch_reader)


def stream_in(inputs: Inputs) -> Contest:
    rows = inputs.arrow()
    return _totals(inputs, rows.to_reader, rows.to_reader)


def json_lines(inputs: Inputs) -> Contest:
    path = inputs.made("sales.jsonl", lambda at: inputs.records().drop("stops").write_ndjson(at))
    sql = _TOTALS.format("(select sale.shop shop, sale.amount amount from t)")
    return _same_sql(inputs, sql, path, inputs.duck.read_json)


def unnest(inputs: Inputs) -> Contest:
    path = inputs.made("records.parquet", lambda at: inputs.records().write_parquet(at))
    sql = _TOTALS.format("(select unnest(stops) shop, sale.amount amount from t)")
    return _same_sql(inputs, sql, path, inputs.duck.read_parquet)


def parameters(inputs: Inputs) -> Contest:
    sql, values = _TOTALS.format("(from sales where day >= $day)"), {"day": 5}
    return Contest(
        lambda: dx.sql(sql, inputs.tables, parameters=values).to_arrow(),
        lambda: inputs.duck.sql(sql, params=values).to_arrow_table(),
        _sorted_rows,
    )


def persist(inputs: Inputs) -> Contest:
    sql = "select region, sum(amount) total from kept group by 1"

    def duck() -> pa.Table:
        inputs.duck.execute(f"create or replace temp table kept as {_JOIN}")
        return inputs.duck.sql(sql).to_arrow_table()

    return Contest(
        lambda: dx.sql(sql, kept=inputs.ours(_JOIN).persist()).to_arrow(), duck, _sorted_rows
    )


def map_batches(inputs: Inputs) -> Contest:
    def doubled(batch: pa.RecordBatch) -> dict[str, Any]:
        return {"shop": batch["shop"], "amount": pc.multiply(batch["amount"], 2)}

    def ours() -> dx.Query:
        sales = dx.scan(inputs.tables["sales"]).select("shop", "amount")
        return sales.map_batches(doubled, sales.schema)

    inputs.duck.create_function("twice", lambda x: pc.multiply(x, 2), [int], int, type="arrow")
    return _totals(
        inputs, ours, lambda: inputs.duck.sql("select shop, twice(amount) amount from sales")
    )


def to_polars(inputs: Inputs) -> Contest:
    return Contest(
        lambda: inputs.ours(_JOIN).to_polars(),
        lambda: inputs.duck.sql(_JOIN).pl(),
        lambda frame: frame.hash_rows().sum(),
    )


def stream_out(inputs: Inputs) -> Contest:
    def total(stream: Any) -> int:
        batches = pa.RecordBatchReader.from_stream(stream)
        return sum(pc.sum(batch["amount"]).as_py() or 0 for batch in batches)

    return Contest(lambda: total(inputs.ours(_JOIN)), lambda: total(inputs.duck.sql(_JOIN)))


def _written(inputs: Inputs, mode: str, **settings: Any) -> Contest:
    def ours() -> str:
        inputs.ours(_JOIN).to_parquet(path := inputs.output("a"), partition_by="day", **settings)
        return path

    def duck() -> str:
        path = inputs.output("b")
        options = f"format parquet, partition_by day, {mode}"
        inputs.duck.execute(f"copy ({_JOIN}) to $path ({options})", {"path": path})
        return path

    def answer(path: str) -> Any:
        return pl.scan_parquet(f"{path}/*/*.parquet").select(pl.sum("amount")).collect().item()

    return Contest(ours, duck, answer)


def spreadsheet_csv(inputs: Inputs) -> Contest:
    """DuckDB writes no byte order mark, so it has three bytes less to do."""

    def ours() -> str:
        path = inputs.output("a.csv")
        inputs.ours(_JOIN).to_csv(path, overwrite=True, encoding="utf-8-sig")
        return path

    def duck() -> str:
        inputs.duck.sql(_JOIN).write_csv(path := inputs.output("b.csv"))
        return path

    return Contest(ours, duck, lambda path: pl.scan_csv(path).select(pl.sum("id")).collect().item())


def diagnose(inputs: Inputs) -> Contest:
    """DuckDB is given the queries that yield the report's figures and examples."""

    def ours() -> Any:
        [join] = inputs.ours(_JOIN).diagnose().joins
        lost = [(*example.key, example.rows) for example in join.left.examples]
        return join.left.matched, join.right.matched, lost

    def duck() -> Any:
        run = inputs.duck.execute
        for side, table in (("l", "sales"), ("r", "shops")):
            counted = f"select shop, count(*) n from {table} group by 1"
            run(f"create or replace temp table {side} as {counted}")
            run(f"select sum(n), count(shop), count_if(n > 1) from {side}").fetchall()
            run(f"from {side} where n > 1 order by n desc, shop limit 5").fetchall()
        matched = run(
            "select sum(l.n), sum(r.n), sum(l.n * r.n) from l join r using (shop)"
        ).fetchall()
        lost = run("from l anti join r using (shop) order by n desc, shop limit 5").fetchall()
        return *(count or 0 for count in matched[0][:2]), lost

    return Contest(ours, duck)


FEATURES: dict[str, Callable[[Inputs], Contest]] = {
    "delta": delta,
    "iceberg": iceberg,
    "append": lambda inputs: _written(inputs, "append", append=True),
    "overwrite-partitions": lambda x: _written(x, "overwrite_or_ignore", overwrite="partitions"),
    "json-lines": json_lines,
    "unnest": unnest,
    "persist": persist,
    "parameters": parameters,
    "map-batches": map_batches,
    "to-polars": to_polars,
    "stream-in": stream_in,
    "stream-out": stream_out,
    "spreadsheet-csv": spreadsheet_csv,
    "diagnose": diagnose,
}
