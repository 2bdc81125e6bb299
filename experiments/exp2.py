"""Experiment II: chains of tables, ordered by Naive, Greedy and DP under each join method.

With no arguments it runs the study's grid, and then larger chains on which the order matters more.
"""

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from typing import Any

import generators
from dxjoin.options import METHODS, ORDERS
from experiments import command
from experiments.design import Case, Experiment, Variant
from experiments.harness import grid, variants
from experiments.harness.variants import DD_MERGE
from reports import published

USUAL_METHODS = (*METHODS, "auto")
SWEEPS = ("study", "large")
_STUDY_KEYS = {"key_type": "string", "skew": 0}


def flags(parser: ArgumentParser) -> None:
    grid.add_tables(parser, "tables", "core_kb", "coincide", "duplicate", "skew", "fanout")
    grid.add_choices(parser, "--orders", ORDERS, "auto, or ")
    grid.add_choices(parser, "--methods", USUAL_METHODS, f"{DD_MERGE}, or ")
    grid.add_broadcast_limit(parser, "1GB")
    parser.add_argument("--sweeps", nargs="+", choices=SWEEPS, help="parts of the default grid")


def cases(given: Namespace) -> list[Case]:
    def case(sweep: str, parameters: dict[str, Any]) -> Case:
        dataset = generators.chain(seed=given.seed, **parameters)
        # dd.merge alone would take a fifth of the sweep's time on the study's ten tables.
        beside = [] if sweep == "study" else [DD_MERGE]
        usual = ["auto"] if sweep == "study" and given.quick else USUAL_METHODS
        return Case(sweep, parameters, dataset, _variants(given, usual, beside))

    if grid.is_custom(given):
        base = (
            {"tables": 5} | published.BASE | _STUDY_KEYS | ({"fanout": 0} if given.fanout else {})
        )
        return [case("custom", each) for each in grid.around(given, base)]

    chosen = [each | _STUDY_KEYS for each, _, _ in published.EXPERIMENT_2]
    rows, fanouts = 1_000_000, [1, 3, 9]
    if given.quick:
        chosen, rows, fanouts = chosen[:1], 20_000, [9]
    found = [case("study", each) for each in chosen]
    found += [case("large", _dangling(rows, fanout)) for fanout in fanouts]
    return [each for each in found if each.sweep in (given.sweeps or SWEEPS)]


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
    pairs = [(o, m) for o in grid.names(given.orders, ORDERS) for m in methods if m != DD_MERGE]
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


EXPERIMENT = Experiment("exp2", __doc__, cases, flags, repeats=3, patience=4)

if __name__ == "__main__":
    command.main(EXPERIMENT)
