"""Experiment I: two tables, joined by shuffle, broadcast and Bloom filter.

With no arguments it runs the study's grid, larger tables and the two Bloom filters.
`--sweeps ratio workers` varies the ratio of the tables' sizes and the number of workers.
"""

import logging
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import generators
from dxjoin.errors import OptionError
from dxjoin.options import METHODS
from experiments import command
from experiments.design import BUDGET, Case, Experiment, Trial, Variant
from experiments.harness import grid, variants
from generators import checks
from reports import published, questions
from reports.questions import DD_MERGE

USUAL = (*METHODS, "auto", DD_MERGE)
SWEEPS = ("study", "large", "filters")
FURTHER_SWEEPS = ("ratio", "workers")
_STUDY_KEYS = {"key_type": "string", "skew": 0}
_RATIOS, _COINCIDES, _WORKERS = (1, 4, 16, 64), (1, 10, 50, 100), (2, 4, 8, 16)
_MOST_WORKERS = 64
_BUDGET_FOR_ALL = 400
_QUICK_ROWS = 8000
"""Few enough that a first run has little to compile."""


def flags(parser: ArgumentParser) -> None:
    grid.add_tables(parser, "core_kb", "rows", "coincide", "duplicate", "skew")
    grid.add_choices(parser, "--methods", USUAL, "pybloom, or ")
    grid.add_broadcast_limit(parser, "650MB")
    add = partial(parser.add_argument, nargs="+")
    add("--sweeps", choices=SWEEPS + FURTHER_SWEEPS, help=f"default: {' '.join(SWEEPS)}")
    add("--ratios", type=int, metavar="N", help="of the sweep ratio; default: 1 4 16 64")
    add("--worker-counts", type=int, metavar="N", help="of the sweep workers; default: 2 4 8 16")


def cases(given: Namespace) -> list[Case]:
    if given.rows and given.core_kb:
        raise OptionError("--rows and --core-kb both set the tables' size. Give one of them.")
    implied = ["ratio"] * bool(given.ratios) + ["workers"] * bool(given.worker_counts)
    sweeps = [*(given.sweeps or ()), *implied] or SWEEPS
    found = _ratio_cases(given) if "ratio" in sweeps else []
    found += _worker_cases(given) if "workers" in sweeps else []
    return (_grid_cases(given, sweeps) if set(sweeps) & set(SWEEPS) else []) + found


def _grid_cases(given: Namespace, sweeps: Sequence[str]) -> list[Case]:
    def case(sweep: str, parameters: dict[str, Any], usual: Sequence[str] = USUAL) -> Case:
        dataset = generators.chain(2, seed=given.seed, **parameters)
        if sweep != "custom" and _costly(dataset) and not _affords_all(given):
            usual = [name for name in usual if name != DD_MERGE]
        methods = [_variant(name, given) for name in grid.names(given.methods, usual)]
        return Case(sweep, parameters, dataset, methods)

    if grid.is_custom(given):
        base = {"rows": None, "coincide": 50, "duplicate": 2} if given.rows else published.BASE
        return [case("custom", each) for each in grid.around(given, base | _STUDY_KEYS)]

    chosen: list[dict[str, Any]] = [each | _STUDY_KEYS for each, _, _ in published.EXPERIMENT_1]
    if given.quick:
        smallest = min(chosen, key=lambda each: each["core_kb"])
        chosen = [smallest, *(smallest | {"core_kb": 100, "coincide": c} for c in (50, 100))]
        large, filtered = [(_QUICK_ROWS, 10)], [2000]
    else:
        large = [(10**6, 10), (3 * 10**6, 10), (10**7, 1), (10**7, 10), (10**7, 100)]
        filtered = [10**4, 3 * 10**4, 10**5]
    found = [
        *(case("study", each, USUAL[:-1] if given.quick else USUAL) for each in chosen),
        *(case("large", _integers(*each)) for each in large),
    ]
    if not given.methods or "pybloom" in given.methods or given.sweeps:
        found += [case("filters", _integers(rows, 10), ("bloom", "pybloom")) for rows in filtered]
    return [each for each in found if each.sweep in sweeps]


def _costly(dataset: generators.Joins) -> bool:
    """Two rounds of dd.merge on these would take the time that settles the other cases."""
    return dataset.result_rows > 5 * 10**6


def _affords_all(given: Namespace) -> bool:
    return bool(given.repeats) or (given.budget or BUDGET) >= _BUDGET_FOR_ALL


def _ratio_cases(given: Namespace) -> list[Case]:
    ratios = given.ratios or (_RATIOS[::2] if given.quick else _RATIOS)
    usual = {
        "rows": [_QUICK_ROWS if given.quick else 3_000_000],
        "coincide": _COINCIDES[1::2] if given.quick else _COINCIDES,
    }
    methods = [_variant(name, given) for name in grid.names(given.methods, USUAL[:-1])]
    return [
        _unequal("ratio", each | {"ratio": ratio}, methods, given)
        for each in grid.combinations(given, usual)
        for ratio in ratios
    ]


def _worker_cases(given: Namespace) -> list[Case]:
    counts = given.worker_counts or ((2, 4) if given.quick else _WORKERS)
    for count in counts:
        checks.require(
            1 < count <= _MOST_WORKERS, "--worker-counts", count, f"2 to {_MOST_WORKERS}"
        )
    rows, coincide = (
        (given.rows or [_QUICK_ROWS if given.quick else 10**6])[0],
        given.coincide or [10],
    )
    checks.whole("rows", rows)
    # Enough partitions that every worker has a part in the join, and the same at every count.
    pieces = max(1, rows // (4 * max(counts)))
    names = grid.names(given.methods, METHODS)
    methods = [_variant(name, given, partition_rows=pieces) for name in names]
    tables = {"rows": rows, "coincide": coincide[0], "ratio": 4}
    return [
        replace(
            _unequal("workers", tables | {"workers": count}, methods, given),
            setting=partial(_own_cluster, count),
            timed=False,
        )
        for count in counts
    ]


def _unequal(
    sweep: str, parameters: dict[str, Any], methods: Sequence[Variant], given: Namespace
) -> Case:
    """The larger table has `ratio` rows for each key, and the smaller has one."""
    if given.core_kb or given.duplicate or given.skew or given.key_type:
        raise OptionError(f"Of the tables' flags, the sweep {sweep} takes --rows and --coincide.")
    checks.whole("--ratios", parameters["ratio"])
    checks.percentage("coincide", parameters["coincide"])
    dataset = generators.chain(
        2,
        rows=parameters["rows"],
        coincide=parameters["coincide"],
        duplicate=[parameters["ratio"], 1],
        key_type="integer",
        seed=given.seed,
    )
    larger, smaller = (rows * dataset.row_bytes(name) for name, rows in dataset.table_rows.items())
    sizes = {"larger_bytes": larger, "smaller_bytes": smaller}
    sizes["result_bytes"] = dataset.result_rows * dataset.row_bytes()
    return Case(sweep, parameters, dataset, methods, facts=lambda _: sizes)


@contextmanager
def _own_cluster(workers: int, _: Trial) -> Iterator[None]:
    from dxjoin import execution

    with execution.local_cluster(workers) as client:
        yield
        # So many workers close slowly, and each would log the heartbeat that it misses meanwhile.
        client.run(logging.disable)


def _integers(rows: int, coincide: int) -> dict[str, Any]:
    return {"rows": rows, "coincide": coincide, "duplicate": 1, "key_type": "integer", "skew": 0}


def _variant(name: str, given: Namespace, **options: Any) -> Variant:
    if name == DD_MERGE:
        return variants.dd_merge()
    if name != "auto":
        options["broadcast_limit"] = grid.broadcast_limit(given)
    if name == "pybloom":
        return variants.engine(name, method="bloom", bloom_filter=name, **options)
    return variants.engine(name, method=name, **options)


EXPERIMENT = Experiment("exp1", __doc__, cases, flags, budget=BUDGET, questions=questions.methods)

if __name__ == "__main__":
    command.main(EXPERIMENT)
