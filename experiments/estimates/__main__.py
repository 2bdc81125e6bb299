"""Measure the planner: row estimates, join orders against the best, and written orders."""

import os
import random
from argparse import ArgumentParser, Namespace
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import dxjoin as dx
from dxjoin.scheduler import Scheduler, dp, greedy, naive
from experiments import command
from experiments.design import Case, Experiment, Trial, Variant
from experiments.estimates import filtered
from experiments.estimates.job import job_queries
from experiments.harness import variants
from generators import Joins, chain, checks
from reports.records import OK, SKIPPED

ITEMS = ("q-error", "layers", "job", "many-tables", "written-orders")


def flags(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--items", nargs="+", choices=ITEMS, default=ITEMS, help="default: all")
    add("--queries", type=int, help="filtered joins for each data set; default: 100")
    where = "the Join Order Benchmark's graphs; default: $DXJOIN_TEST_DATA/job-cardinalities"
    add("--job", type=Path, metavar="DIR", help=where)


def cases(given: Namespace) -> list[Case]:
    queries = (8 if given.quick else 100) if given.queries is None else given.queries
    checks.whole("--queries", queries)
    found = []
    for name in filtered.SCHEMAS:
        run = partial(filtered.measure, name, queries, 0.01 if given.quick else 1)
        found.append(Case("q-error", {"data": name}, None, [Variant("dxjoin", run)]))
        layered = Variant("dxjoin", partial(run, layered=True))
        found.append(Case("layers", {"data": name}, None, [layered]))

    job = given.job
    if job:
        checks.require(any(job.glob("*.csv")), "--job", job, "a folder of the benchmark's graphs")
    elif public := os.environ.get("DXJOIN_TEST_DATA"):
        job = Path(public, "job-cardinalities")
    schedulers = [Variant(s.__name__, partial(_order_job, s, job)) for s in (naive, greedy, dp)]
    found.append(Case("job", {"data": "Join Order Benchmark"}, None, schedulers))

    tiny = chain(64, keys=20, duplicate=1, key_type="integer", seed=given.seed)
    found.append(_written_orders("many-tables", tiny, 2 if given.quick else 5))
    mixed = chain(
        6,
        keys=1000 if given.quick else 100_000,
        duplicate=[2, 1, 3, 1, 2, 1],
        coincide=[10, 80, 20, 5, 50, 30],
        fanout=3,
        key_type="integer",
        seed=given.seed,
    )
    found.append(_written_orders("written-orders", mixed, 3 if given.quick else 20))
    return [case for item in ITEMS for case in found if case.sweep == item in given.items]


def _order_job(scheduler: Scheduler, folder: Path | None, _: Trial) -> dict[str, Any]:
    if not (queries := job_queries(folder) if folder else []):
        return {"status": SKIPPED, "error": "Give --job, or set DXJOIN_TEST_DATA."}
    rows = [query.intermediate_rows(scheduler(query.graph, query)) for query in queries]
    return {"status": OK, "graphs": [query.name for query in queries], "rows_made": rows}


def _written_orders(sweep: str, dataset: Joins, count: int) -> Case:
    rng = random.Random(dataset.seed)
    orders = [
        variants.engine(f"order {number + 1}", partial(_sql, _shuffled_sql(dataset, rng)))
        for number in range(count)
    ]
    return Case(sweep, {"tables": len(dataset.tables)}, dataset, orders)


def _shuffled_sql(dataset: Joins, rng: random.Random) -> str:
    tables = rng.sample(dataset.tables, len(dataset.tables))
    owners: dict[str, str] = {}
    equalities = [
        f"{table.name}.{column} = {owner}.{column}"
        for table in tables
        for column in table.columns
        if (owner := owners.setdefault(column, table.name)) != table.name
    ]
    columns = ", ".join(f"{owner}.{column}" for column, owner in owners.items())
    names = ", ".join(table.name for table in tables)
    return f"select {columns} from {names} where {' and '.join(equalities)}"


def _sql(text: str, tables: Mapping[str, str]) -> Any:
    return dx.sql(text, tables=dict(tables))


EXPERIMENT = Experiment("estimates", __doc__, cases, flags, repeats=3, patience=2, workers=0)

if __name__ == "__main__":
    command.main(EXPERIMENT)
