"""From the `order` option to a tree."""

from collections.abc import Iterator
from typing import Any

from dxjoin.scheduler import Costs, Graph, Tree, dp, greedy, naive, resolve

_LEAST_PAIRS = 40
_ROWS_PER_PAIR = 10_000
"""Costing a pair of sets takes about as long as joining this many rows does."""


def order_joins(graph: Graph, costs: Costs, order: Any, input_rows: float) -> Tree:
    """`input_rows` are those that the joins are given, after all filters."""
    match order:
        case "auto":
            return dp(graph, costs, budget=max(_LEAST_PAIRS, int(input_rows / _ROWS_PER_PAIR)))
        case "dp":
            return dp(graph, costs)
        case "greedy":
            return greedy(graph, costs)
        case "naive":
            return naive(graph, costs)
    if callable(order):
        return resolve(order(graph, costs), graph)
    # A query may have several join graphs, with outer joins or aggregates between them.
    own = _restricted(order, {name.lower() for name in graph.names})
    return naive(graph, costs) if own is None else resolve(own, graph)


def named_tables(order: Any) -> Iterator[str]:
    """The names in an explicit order."""
    for part in order if isinstance(order, tuple | list) else ():
        yield from [part] if isinstance(part, str) else named_tables(part)


def _restricted(tree: Any, names: set[str]) -> Any:
    if not isinstance(tree, tuple | list):
        return None if isinstance(tree, str) and tree.lower() not in names else tree
    parts = [own for part in tree if (own := _restricted(part, names)) is not None]
    return tuple(parts) if len(parts) > 1 else parts[0] if parts else None
