"""The families of workloads, each by name. At scale 1 they have their full size."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from experiments.peers import inputs
from experiments.peers.inputs import Store
from experiments.peers.ordered import INTERVALS, SERIES, intervals, series
from experiments.peers.queries import Joined, Step, Tpcds, Tpch, Workload
from generators import Joins, chain, core_keys, cycle, star
from generators.dataset import FILE_ROWS

MEMORY_LIMIT = 10**9
INTEGERS: dict[str, Any] = {"key_type": "integer"}
_GROWN = ("keyed-interval", "overlap", "interval-sum", "asof-by-key", "asof-no-key", "moving-sum")
_MIXED: dict[str, Any] = {
    "duplicate": [2, 1, 3, 3, 1, 1, 2, 2, 3, 1],
    "coincide": [55, 80, 10, 27, 36, 72, 64, 72, 34, 72],
}


def scaled(scale: float, count: float) -> int:
    return max(10, round(count * scale))


def natural_join(dataset: Joins, file_rows: int = FILE_ROWS, **settings: Any) -> Workload:
    first, *others = dataset.tables
    seen, steps = set(first.key_columns), []
    for table in others:
        steps.append(Step(table.name, tuple(key for key in table.key_columns if key in seen)))
        seen.update(table.key_columns)
    tables = partial(Store.generated, dataset=dataset, file_rows=file_rows)
    return Workload(Joined(first.name, tuple(steps)), tables, dataset=dataset, **settings)


def five_gigabytes(scale: float, coincide: int = 100) -> Joins:
    """Two tables of 32 M rows with text keys."""
    return chain(2, keys=scaled(scale, 320_000 * coincide), coincide=coincide, duplicate=1)


def plain(scale: float) -> dict[str, Workload]:
    n = partial(scaled, scale)
    facts: dict[str, Any] = {"duplicate": [40, 1, 1, 1, 1], "coincide": [40, 50, 50, 50, 50]}
    datasets = {
        "pair-10": chain(2, keys=n(500_000), coincide=10, **INTEGERS),
        "pair-100": chain(2, keys=n(2_500_000), coincide=100, **INTEGERS),
        "pair-text": chain(2, keys=n(1_250_000), coincide=50),
        "chain-5": chain(5, keys=n(100_000), coincide=50, **INTEGERS),
        "chain-10-mixed": chain(10, keys=n(core_keys(1000)), **_MIXED),
        "star": star(5, keys=n(100_000), **facts, **INTEGERS),
        "zipf": chain(2, keys=n(1_000_000), duplicate=[8, 1], coincide=80, skew=1.1, **INTEGERS),
        "composite": cycle(2, keys=n(1_250_000), coincide=50, **INTEGERS),
    }
    workloads = {name: natural_join(dataset) for name, dataset in datasets.items()}
    tables = partial(Store.made, make=inputs.db_benchmark, settings=(n(10**7),))
    for name, key, how in [
        ("db-small", "id1", "inner"),
        ("db-medium", "id2", "inner"),
        ("db-medium-left", "id2", "left"),
        ("db-medium-text", "id5", "inner"),
        ("db-big", "id3", "inner"),
    ]:
        workloads[name] = Workload(Joined("x", (Step(f"by_{key}", (key,), how),)), tables)
    return workloads


def multiplying(scale: float) -> dict[str, Workload]:
    n = partial(scaled, scale)
    dying: dict[str, Any] = {"coincide": 1, "duplicate": 1, "fanout": 10}
    workloads = {
        "dangling-4": natural_join(chain(4, keys=n(40_000), **dying, **INTEGERS)),
        "dangling-3-text": natural_join(chain(3, keys=n(20_000), **dying)),
    }
    for count, matches in [(5, 4), (3, 15)]:
        steps = tuple(Step(f"t{table}", (f"k{table}",)) for table in range(1, count))
        query = Joined("t0", steps, group_by="g0", summed=f"v{count - 1}")
        tables = partial(Store.made, make=inputs.many_to_many, settings=(count, n(10**6), matches))
        workloads[f"grouped-sum-{count}"] = Workload(query, tables, to_parquet=False)
    return workloads


def tpch(scale: float) -> dict[str, Workload]:
    # Below 0.01 there are too few suppliers to give each part four different ones.
    tables = partial(Store.tpch, scale=max(0.01, round(10 * scale, 6)))
    with_a_join = [number for number in range(1, 23) if number not in (1, 6)]
    return {f"q{n}": Workload(Tpch(n), tables, to_parquet=False) for n in with_a_join}


def tpcds(scale: float, queries: Path) -> dict[str, Workload]:
    """`queries` is a folder of numbered .sql files."""
    tables = partial(Store.tpcds, scale=max(0.01, round(10 * scale, 6)))
    return {
        f"ds{file.stem}": Workload(Tpcds(file.read_text()), tables, to_parquet=False)
        for file in sorted(queries.glob("*.sql"))
    }


def ordered(scale: float) -> dict[str, Workload]:
    settings = (scaled(scale, 5 * 10**6),)
    return {
        query.name: Workload(query, partial(Store.made, make=make, settings=settings))
        for make, queries in ((intervals, INTERVALS), (series, SERIES))
        for query in queries
    }


def growth(scale: float) -> dict[str, Workload]:
    """Some of `ordered`, at 2 M rows and at ten times that."""
    sizes = {"1x": ordered(0.4 * scale), "10x": ordered(4 * scale)}
    return {f"{name}-{size}": own[name] for size, own in sizes.items() for name in _GROWN}


def memory(scale: float) -> dict[str, Workload]:
    return {
        f"spill-{coincide}": natural_join(
            five_gigabytes(scale, coincide), memory_limit=MEMORY_LIMIT
        )
        for coincide in (100, 20)
    }


FAMILIES: dict[str, Callable[[float], dict[str, Workload]]] = {
    family.__name__: family for family in (plain, multiplying, ordered, growth, tpch, memory)
}
