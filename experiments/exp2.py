"""Experiment II: chains of tables, ordered by Naive, Greedy and DP under each join method.

With no arguments it runs the study's grid, every tree of its five-table chain, and larger chains
on which the order matters more.
"""

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import generators
from dxjoin.errors import OptionError
from dxjoin.options import METHODS, ORDERS
from experiments import command
from experiments.design import BUDGET, Case, Experiment, Trial, Variant
from experiments.harness import grid, variants
from reports import chains, published, questions
from reports.questions import DD_MERGE

USUAL_METHODS = (*METHODS, "auto")
SWEEPS = ("study", "trees", "large")
_STUDY_KEYS = {"key_type": "string", "skew": 0}
_MOST_RUN_TABLES = 7
"""A chain of 7 has 132 trees."""


def flags(parser: ArgumentParser) -> None:
    grid.add_tables(parser, "tables", "core_kb", "coincide", "duplicate", "skew", "fanout")
    grid.add_choices(parser, "--orders", ORDERS, "auto, or ")
    grid.add_choices(parser, "--methods", USUAL_METHODS, f"{DD_MERGE}, or ")
    grid.add_broadcast_limit(parser, "1GB")
    grid.add_schedulers(parser)
    add = parser.add_argument
    add("--sweeps", nargs="+", choices=SWEEPS, help="parts of the default grid")
    text = "force each method on the default grid's long and large chains too"
    add("--every-method", action="store_true", help=text)


def cases(given: Namespace) -> list[Case]:
    def case(sweep: str, parameters: dict[str, Any], every_method: bool) -> Case:
        dataset = generators.chain(seed=given.seed, **parameters)
        usual = USUAL_METHODS if every_method or given.every_method else ["auto"]
        # dd.merge alone would take a fifth of the sweep's time on the study's ten tables.
        beside = [] if sweep == "study" else [DD_MERGE]
        chosen = _trees(given, dataset) if sweep == "trees" else _variants(given, usual, beside)
        return Case(sweep, parameters, dataset, chosen, facts=partial(span_rows, dataset))

    if grid.is_custom(given):
        base = (
            {"tables": 5} | published.BASE | _STUDY_KEYS | ({"fanout": 0} if given.fanout else {})
        )
        sweep = "trees" if given.sweeps == ["trees"] else "custom"
        return [case(sweep, each, True) for each in grid.around(given, base)]

    five, *tens = [each | _STUDY_KEYS for each, _, _ in published.EXPERIMENT_2]
    if given.quick:
        five, tens = five | {"core_kb": 10}, [tens[-1] | {"core_kb": 2}]
    large = [(800, 9)] if given.quick else [(1_000_000, fanout) for fanout in (1, 3, 9)]
    found = [case("study", five, not given.quick), *(case("study", ten, False) for ten in tens)]
    if "trees" in (given.sweeps or ()) or not (given.orders or given.methods):
        found.append(case("trees", five, False))
    found += [case("large", _dangling(*each), False) for each in large]
    return [each for each in found if each.sweep in (given.sweeps or SWEEPS)]


def span_rows(dataset: generators.Joins, trial: Trial) -> dict[str, Any]:
    """The true rows of the join of tables i to j, as `span_rows[i][j - i]`.

    Only core rows survive two joins, so the generator's arithmetic gives all but the pairs that
    a fanout multiplies. Those are counted.
    """
    count = len(dataset.tables)
    if count > chains.MOST_TABLES:
        return {}

    def rows(first: int, last: int) -> int:
        tables = dataset.tables[first : last + 1]
        if first == last:
            return dataset.table_rows[tables[0].name]
        if len(tables) == 2 and dataset.fanout:
            return variants.natural_join({t.name: trial.tables[t.name] for t in tables}).count()
        return replace(dataset, tables=tables, fanout=0).result_rows

    return {"span_rows": [[rows(i, j) for j in range(i, count)] for i in range(count)]}


def _dangling(rows: int, fanout: int) -> dict[str, Any]:
    """Only the last table has no padding, so the written order starts at the wrong end."""
    return {
        "tables": 5,
        "rows": rows,
        "coincide": [5, 5, 5, 5, 100],
        "duplicate": 1,
        "fanout": fanout,
        "key_type": "integer",
        "skew": 0,
    }


def _variants(given: Namespace, usual: Sequence[str], beside: list[str]) -> list[Variant]:
    """Every order under every method. Unless either is chosen, also auto and `beside`."""
    limit: dict[str, Any] = {"broadcast_limit": grid.broadcast_limit(given)}
    methods = grid.names(given.methods, usual)
    pairs = [(o, m) for o in grid.orders(given) for m in methods if m != DD_MERGE]
    if not given.orders and not given.methods:
        pairs.append(("auto", "auto"))
        methods += beside
    found = [
        variants.engine(
            "auto" if order == method == "auto" else f"{order} + {method}",
            order=order,
            method=method,
            **({} if method == "auto" else limit),
        )
        for order, method in pairs
    ]
    return [*found, variants.dd_merge()] if DD_MERGE in methods else found


def _trees(given: Namespace, dataset: generators.Joins) -> list[Variant]:
    """Every tree of the chain, and the schedulers beside them, to see which tree each takes."""
    if (count := len(dataset.tables)) > _MOST_RUN_TABLES:
        raise OptionError(
            f"A chain of {count} tables has too many trees to run. Give at most "
            f"{_MOST_RUN_TABLES} tables, or leave out --sweeps trees to have them counted."
        )
    found = []
    for tree in chains.trees(0, count - 1):
        text = chains.written(tree)
        variant = variants.engine(text, order=tree)
        found.append(replace(variant, settings={"tree": text}))
    return found + [variants.engine(order, order=order) for order in grid.orders(given)]


EXPERIMENT = Experiment("exp2", __doc__, cases, flags, budget=BUDGET, questions=questions.orders)

if __name__ == "__main__":
    command.main(EXPERIMENT)
