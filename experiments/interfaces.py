"""Time Python, SQL, dx.merge and the command line against Dask DataFrame, on many shapes."""

import os
import subprocess
import time
from argparse import ArgumentParser, Namespace
from functools import partial
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import polars as pl

from experiments import command
from experiments.design import Case, Experiment, Trial, Variant
from experiments.peers import arena
from experiments.peers.engines import ENGINES, Engine, with_dxjoin
from experiments.peers.inputs import Frames, Store
from experiments.peers.queries import Job, Joined, Step, Workload
from experiments.peers.workloads import natural_join, scaled
from generators import chain
from generators.values import key_column
from reports.records import OK

INTERFACES = {
    "dask": ENGINES["dask"],
    "python": Engine("with_dxjoin", "dxjoin", {"interface": "python"}),
    "sql": ENGINES["dxjoin"],
    "merge": Engine("with_dask", "dxjoin", {"swap_merge": True}),
    "cli": Engine("with_dxjoin", "dxjoin", {"interface": "cli"}),
}
SIZES = ("small", "large", "start-up")
_SMALL_ROWS, _LARGE_ROWS = 1000, 10**7
_HEAVY = ("200-columns", "long-strings")
"""Their rows are some 20 times as wide, so their large tables have a twentieth of the rows."""
_QUICK_SHAPES = ("full", "group-by")


def pair(rng: np.random.Generator, rows: int, columns: int, text_parts: int) -> Frames:
    """Table a, and b with half as many rows and a unique key. Half of a's rows have a partner."""
    keys = {"a": rng.integers(rows, size=rows), "b": rng.permutation(rows)[: rows // 2]}
    for name, key in keys.items():
        values = {f"{name}{n}": rng.integers(1000, size=len(key)) for n in range(columns)}
        frame = pl.DataFrame({"k": key} | values)
        if text_parts:
            parts = [key_column(name, key, "string", seed) for seed in range(text_parts)]
            frame = frame.with_columns(pl.concat_str(parts).alias(f"{name}_text"))
        yield name, frame


def shapes(rows: int) -> dict[str, Workload]:
    def workload(
        how: str = "inner",
        settings: tuple[int, int] = (2, 0),
        source: str = "parquet",
        file_rows: int = 500_000,
        **then: str,
    ) -> Workload:
        format = "csv" if source == "csv" else "parquet"
        tables = partial(
            Store.made, make=pair, settings=(rows, *settings), file_rows=file_rows, format=format
        )
        return Workload(Joined("a", (Step("b", ("k",), how),), **then), tables, source=source)

    return {
        **{how: workload(how) for how in ("inner", "left", "full")},
        "200-columns": workload(settings=(100, 0)),
        "long-strings": workload(settings=(1, 28)),
        "csv": workload(source="csv"),
        "frames": workload(source="frame"),
        "many-files": workload(file_rows=max(1, rows // 2000)),
        "group-by": workload(group_by="a0", summed="b0"),
        "sort": workload(sort_by="a0"),
    }


def flags(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--shapes", nargs="+", choices=shapes(_SMALL_ROWS), help="default: all")
    add("--interfaces", nargs="+", choices=INTERFACES, default=INTERFACES, help="default: all")
    add("--sizes", nargs="+", choices=SIZES, default=SIZES, help="default: all")
    arena.flags(parser)


def cases(given: Namespace) -> list[Case]:
    ring = arena.Arena(given)
    engines = {name: engine for name, engine in INTERFACES.items() if name in given.interfaces}
    found = []
    for size in ("small", "large"):
        for shape in given.shapes or (_QUICK_SHAPES if given.quick else shapes(_SMALL_ROWS)):
            large = scaled(ring.scale, _LARGE_ROWS / (20 if shape in _HEAVY else 1))
            rows = _SMALL_ROWS if size == "small" else large
            parameters = {"shape": shape, "rows": rows}
            found.append(ring.case(size, parameters, shapes(rows)[shape], engines))
    help_ = Variant("cli", lambda _: {"status": OK, **_timed([*with_dxjoin.COMMAND, "--help"])})
    found.append(Case("start-up", {"command": "dxjoin --help"}, None, [help_]))
    tiny = chain(2, keys=_SMALL_ROWS // 4, seed=given.seed)
    first = Variant("cli", partial(_first_query, natural_join(tiny)))
    found.append(Case("start-up", {"command": "first query, nothing compiled"}, tiny, [first]))
    return [case for case in found if case.sweep in given.sizes]


def _first_query(workload: Workload, trial: Trial) -> dict[str, Any]:
    job = Job(workload.query, dict(trial.tables), trial.output)
    with TemporaryDirectory() as empty:
        return _timed(with_dxjoin.command_for(job), NUMBA_CACHE_DIR=empty)


def _timed(arguments: list[str], **environment: str) -> dict[str, Any]:
    start = time.perf_counter()
    subprocess.run(arguments, env=os.environ | environment, check=True, capture_output=True)
    return {"seconds": time.perf_counter() - start, "peak_memory_bytes": None}


EXPERIMENT = Experiment(
    "interfaces",
    __doc__,
    cases,
    flags,
    repeats=3,
    patience=3,
    workers=0,
    cluster=arena.Arena.running,
)

if __name__ == "__main__":
    command.main(EXPERIMENT)
