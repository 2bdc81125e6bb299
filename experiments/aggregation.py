"""Group-by: hash, sort and adaptive aggregation, against the number of groups and their skew."""

from argparse import ArgumentParser, Namespace
from collections.abc import Mapping
from typing import Any

import dxjoin as dx
import generators
from experiments import command
from experiments.design import BUDGET, Case, Experiment
from experiments.harness import grid, variants
from generators import checks
from generators.command import number
from generators.values import KEY_TYPES

USUAL = ("hash", "sort", "adaptive")


def flags(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--rows", type=number, nargs="+", metavar="N", help="in the table; default: 10000000")
    add("--groups", type=number, nargs="+", metavar="N", help="default: from 10 to one a row")
    add("--skew", type=number, nargs="+", metavar="S", help="Zipf exponents; default: 0 0.8 1.2")
    add("--key-type", choices=KEY_TYPES, nargs="+", help="default: integer")
    add("--methods", choices=USUAL, nargs="+", help="default: all three")


def cases(given: Namespace) -> list[Case]:
    methods = [
        variants.engine(name, query, aggregation=name) for name in grid.names(given.methods, USUAL)
    ]
    defaults: dict[str, list[Any]] = {
        "rows": [8000 if given.quick else 10_000_000],
        "skew": [0, 1.2],
        "key_type": ["integer"],
    }
    found = []
    for table in grid.combinations(given, defaults):
        for groups in given.groups or _group_counts(table["rows"], given.quick):
            parameters: dict[str, Any] = table | {"groups": groups}
            dataset = generators.Groups(seed=given.seed, **parameters)
            found.append(Case("groups", parameters, dataset, methods))
    return found


def query(tables: Mapping[str, str]) -> Any:
    return dx.scan(tables["t0"], name="t0").group_by("g").agg(n="count(*)", total="sum(v)")


def _group_counts(rows: int, quick: bool) -> list[int]:
    """Closer together towards one group a row, where a partial aggregate stops paying."""
    checks.whole("rows", rows)
    divisors = (100, 1) if quick else (10_000, 100, 10, 3, 1)
    return sorted({min(10, rows), *(max(1, rows // divisor) for divisor in divisors)})


EXPERIMENT = Experiment("aggregation", __doc__, cases, flags, budget=BUDGET)

if __name__ == "__main__":
    command.main(EXPERIMENT)
