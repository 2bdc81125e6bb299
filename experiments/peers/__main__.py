"""Time dxjoin beside Dask DataFrame, DuckDB, Polars and PySpark, on the same files and cores."""

import math
import os
from argparse import ArgumentParser, Namespace
from dataclasses import replace
from pathlib import Path

from dxjoin.errors import OptionError, suggest
from experiments import command
from experiments.design import Case, Experiment
from experiments.peers import arena
from experiments.peers.engines import ENGINES
from experiments.peers.inputs import tpcds_generator, tpch_generator
from experiments.peers.queries import Workload
from experiments.peers.workloads import FAMILIES, tpcds
from experiments.peers.writers import WRITERS
from generators import checks

_QUICK_WORKLOADS = (
    "pair-10",
    "db-medium-left",
    "grouped-sum-3",
    "overlap",
    "q5",
    "q9",
    "spill-100",
)
_QUICK_ENGINES = ("duckdb", "polars", "dxjoin", "dask")
_SLOW_FIRST = ("pair-10", "chain-10-mixed", "dangling-4", "q5", "q9", "spill-100")
"""The workloads of each family that slow engines get first."""


def flags(parser: ArgumentParser) -> None:
    add = parser.add_argument
    names = [*FAMILIES, "tpcds"]
    add("--families", nargs="+", choices=names, default=names, help="default: all")
    where = "a folder of TPC-DS queries; default: $DXJOIN_TEST_DATA/tpcds-queries"
    add("--tpcds-queries", type=Path, metavar="DIR", help=where)
    add("--workloads", nargs="+", metavar="NAME", help="such as pair-10 or q9; default: all")
    add("--engines", nargs="+", choices=ENGINES, help="default: all")
    add("--writers", nargs="+", choices=WRITERS, help="read the inputs as these write them")
    slow = ", ".join(name for name, engine in ENGINES.items() if engine.slow)
    add("--slow-limit", type=int, metavar="N", help=f"workloads in each family for {slow}")
    arena.flags(parser)


def cases(given: Namespace) -> list[Case]:
    ring = arena.Arena(given)
    checks.whole("--slow-limit", given.slow_limit or 0, 0)
    families = {
        family: FAMILIES[family](ring.scale) if family in FAMILIES else _tpcds(given, ring.scale)
        for family in given.families
    }
    known = [name for workloads in families.values() for name in workloads]
    for name in given.workloads or ():
        if name not in known:
            raise OptionError(f"These families have no workload {name!r}. {suggest(name, known)}")
    wanted = given.workloads or (_QUICK_WORKLOADS if given.quick else known)
    chosen = given.engines or (_QUICK_ENGINES if given.quick else ENGINES)
    engines = {name: engine for name, engine in ENGINES.items() if name in chosen}
    if "tpch" in families and not given.data and not tpch_generator():
        print("Skipping TPC-H: tpchgen-cli is not installed.")
        del families["tpch"]
    found = []
    for family, workloads in families.items():
        names = [name for name in workloads if name in wanted]
        for_all = sorted(names, key=lambda name: name not in _SLOW_FIRST)[: given.slow_limit]
        for name in names:
            running = {n: e for n, e in engines.items() if name in for_all or not e.slow}
            if family == "growth":
                running = {n: e for n, e in running.items() if n == "dxjoin"}
            for writer in (given.writers or [None]) if running else ():
                sweep = f"{family}:{writer}" if writer else family
                workload = replace(workloads[name], writer=writer)
                found.append(ring.case(sweep, {"workload": name}, workload, running))
    return found


def _tpcds(given: Namespace, scale: float) -> dict[str, Workload]:
    folder = given.tpcds_queries
    if folder:
        checks.require(any(folder.glob("*.sql")), "--tpcds-queries", folder, "a folder of queries")
    elif public := os.environ.get("DXJOIN_TEST_DATA"):
        folder = Path(public, "tpcds-queries")
    if folder and (given.data or tpcds_generator()):
        return tpcds(scale, folder)
    if not (given.quick or given.workloads):
        print("Skipping TPC-DS: it needs tpcgen-cli, and --tpcds-queries.")
    return {}


EXPERIMENT = Experiment(
    "peers",
    __doc__,
    cases,
    flags,
    repeats=3,
    patience=math.inf,
    workers=0,
    cluster=arena.Arena.running,
)

if __name__ == "__main__":
    command.main(EXPERIMENT)
