"""Experiment I: two tables, joined by shuffle, broadcast and Bloom filter.

With no arguments it runs the study's grid, then larger tables, then the two Bloom filters.
"""

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from typing import Any

import generators
from dxjoin.errors import OptionError
from dxjoin.options import METHODS
from experiments import command
from experiments.design import Case, Experiment, Variant
from experiments.harness import grid, variants
from experiments.harness.variants import DD_MERGE
from reports import published

USUAL = (*METHODS, "auto", DD_MERGE)
SWEEPS = ("study", "large", "filters")
_STUDY_KEYS = {"key_type": "string", "skew": 0}


def flags(parser: ArgumentParser) -> None:
    grid.add_tables(parser, "core_kb", "rows", "coincide", "duplicate", "skew")
    grid.add_choices(parser, "--methods", USUAL, "pybloom, or ")
    grid.add_broadcast_limit(parser, "650MB")
    parser.add_argument("--sweeps", nargs="+", choices=SWEEPS, help="parts of the default grid")


def cases(given: Namespace) -> list[Case]:
    def case(sweep: str, parameters: dict[str, Any], usual: Sequence[str] = USUAL) -> Case:
        dataset = generators.chain(2, seed=given.seed, **parameters)
        methods = [_variant(name, given) for name in grid.names(given.methods, usual)]
        return Case(sweep, parameters, dataset, methods)

    if grid.is_custom(given):
        if given.rows and given.core_kb:
            raise OptionError("--rows and --core-kb both set the tables' size. Give one of them.")
        base = {"rows": None, "coincide": 50, "duplicate": 2} if given.rows else published.BASE
        return [case("custom", each) for each in grid.around(given, base | _STUDY_KEYS)]

    chosen: list[dict[str, Any]] = [each | _STUDY_KEYS for each, _, _ in published.EXPERIMENT_1]
    if given.quick:
        chosen = [each for each in chosen if each["core_kb"] <= 1000 and each["coincide"] >= 50]
        large, filtered = [(80_000, 10), (80_000, 100)], [5000]
    else:
        large = [(10**6, 10), (3 * 10**6, 10), (10**7, 1), (10**7, 10), (10**7, 100)]
        filtered = [10**4, 10**5, 10**6]
    found = [
        *(case("study", each, USUAL[:-1] if given.quick else USUAL) for each in chosen),
        *(case("large", _integers(*each)) for each in large),
    ]
    if not given.methods or "pybloom" in given.methods or given.sweeps:
        found += [case("filters", _integers(rows, 10), ("bloom", "pybloom")) for rows in filtered]
    return [each for each in found if each.sweep in (given.sweeps or SWEEPS)]


def _integers(rows: int, coincide: int) -> dict[str, Any]:
    return {"rows": rows, "coincide": coincide, "duplicate": 1, "key_type": "integer", "skew": 0}


def _variant(name: str, given: Namespace) -> Variant:
    limit = grid.broadcast_limit(given)
    if name == DD_MERGE:
        return variants.dd_merge()
    if name == "auto":
        return variants.engine(name, method=name)
    if name == "pybloom":
        return variants.engine(name, method="bloom", bloom_filter=name, broadcast_limit=limit)
    return variants.engine(name, method=name, broadcast_limit=limit)


EXPERIMENT = Experiment("exp1", __doc__, cases, flags, repeats=4, patience=13)

if __name__ == "__main__":
    command.main(EXPERIMENT)
