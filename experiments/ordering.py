"""Join ordering: does DP win with good estimates, and what does each order hold at its peak?

Runs each order under the study's, sampled and exact estimates, with and without Reduce, on the
study's chains and on a chain, a star and a cycle. Then it writes one query in many random orders.
"""

import random
from argparse import ArgumentParser, Namespace
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import product
from typing import Any

from dxjoin.options import ORDERS
from experiments import command
from experiments.design import BUDGET, Case, Experiment, Variant
from experiments.harness import grid, variants
from generators import Joins, checks
from generators.joins import SHAPES
from reports import published, questions

ESTIMATES = ("study", "sample", "exact")
SWEEPS = ("study", "shapes", "written")
_WRITTEN_ORDERS = 20


def flags(parser: ArgumentParser) -> None:
    grid.add_tables(parser, "tables", "core_kb", "coincide", "duplicate", "skew", "fanout")
    grid.add_choices(parser, "--orders", ORDERS)
    grid.add_choices(parser, "--estimates", ESTIMATES)
    grid.add_choices(parser, "--methods", ["auto"], "shuffle, broadcast, bloom, or ")
    grid.add_schedulers(parser)
    add = parser.add_argument
    add("--reduce", nargs="+", choices=("off", "on"), help="default: both")
    add("--shapes", nargs="+", choices=list(SHAPES), help="default: all three")
    add("--written", type=int, metavar="N", help=f"random orders; default: {_WRITTEN_ORDERS}")
    add("--sweeps", nargs="+", choices=SWEEPS, help="parts of the default grid")


def cases(given: Namespace) -> list[Case]:
    def case(sweep: str, parameters: dict[str, Any]) -> Case:
        settings = {name: value for name, value in parameters.items() if name != "shape"}
        dataset = SHAPES[parameters["shape"]](seed=given.seed, **settings)
        chosen = _written(given, dataset) if sweep == "written" else _variants(given)
        return Case(sweep, parameters, dataset, chosen)

    shapes = given.shapes or (["star"] if given.quick else list(SHAPES))
    base = {
        "tables": 4 if given.quick else 6,
        "core_kb": 1 if given.quick else 1000,
        "coincide": None,
        "duplicate": 1,
        "skew": 0,
        "fanout": 6,
        "key_type": "integer",
    }
    graphs = [
        {"shape": shape} | _with_coincide(each)
        for shape in shapes
        for each in grid.around(given, base)
    ]
    found = [case("shapes", each) for each in graphs] + [case("written", graphs[0])]
    if given.sweeps or not (grid.is_custom(given) or given.shapes or given.quick):
        # Ten equal tables get a tenth of the study's core, which keeps the sizes' proportions.
        cores = (10, 0.5, 2) if given.quick else (1000, 100, 1000)
        chains = [
            {"shape": "chain"} | each | {"core_kb": core}
            for (each, _, _), core in zip(published.EXPERIMENT_2, cores, strict=True)
        ]
        found = [case("study", each) for each in chains] + found
    return [each for each in found if each.variants and each.sweep in (given.sweeps or SWEEPS)]


def written_order(dataset: Joins, seed: str) -> list[str]:
    """A random order of the tables in which each shares a key with an earlier one."""
    waiting = list(dataset.tables)
    random.Random(seed).shuffle(waiting)
    order = [waiting.pop()]
    while waiting:
        columns = {name for table in order for name in table.key_columns}
        order.append(next(table for table in waiting if columns & set(table.key_columns)))
        waiting.remove(order[-1])
    return [table.name for table in order]


def _with_coincide(parameters: dict[str, Any]) -> dict[str, Any]:
    """By default the tables shrink from first to last, so that the written order is a poor one."""
    if parameters["coincide"] is not None:
        return parameters
    checks.whole("tables", tables := parameters["tables"], 2)
    return parameters | {"coincide": [min(100, 2 + n) for n in range(tables - 1)] + [100]}


def _variants(given: Namespace) -> list[Variant]:
    methods = grid.names(given.methods, ["auto"])
    found = [
        variants.engine(
            " + ".join([order, estimates, *["Reduce"] * reduce, *[method] * (method != "auto")]),
            order=order,
            estimates=estimates,
            reduce=reduce,
            method=method,
        )
        for order, estimates, reduce, method in product(
            grid.orders(given),
            grid.names(given.estimates, ESTIMATES),
            [word == "on" for word in grid.names(given.reduce, ["off", "on"])],
            methods,
        )
    ]
    return [*found, variants.engine("auto", order="auto", method="auto")]


def _written(given: Namespace, dataset: Joins) -> list[Variant]:
    """The written orders are variants of one case, so that they take turns."""
    count = (3 if given.quick else _WRITTEN_ORDERS) if given.written is None else given.written
    checks.whole("--written", count, 0)
    found = []
    for number in range(count):
        names = written_order(dataset, f"{given.seed}/{number}")
        for order in grid.names([*(given.orders or ["naive"]), "auto"], ()):
            variant = variants.engine(
                f"{order} + written {number + 1}", partial(_join_as_written, names), order=order
            )
            settings = {**variant.settings, "written": " ".join(names)}
            found.append(Variant(variant.name, variant.run, settings))
    return found


def _join_as_written(names: Sequence[str], tables: Mapping[str, str]) -> Any:
    return variants.natural_join({name: tables[name] for name in names})


EXPERIMENT = Experiment(
    "ordering", __doc__, cases, flags, budget=BUDGET, questions=questions.estimates
)

if __name__ == "__main__":
    command.main(EXPERIMENT)
