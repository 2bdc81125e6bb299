"""The DP scheduler: the cheapest bushy tree, or the best that a search budget allows."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import islice

from dxjoin.scheduler.connectivity import adjacent, connected_pairs, cross_product
from dxjoin.scheduler.greedy import greedy_forest
from dxjoin.scheduler.problem import Costs, Graph, Tree, tables_of

BUDGET = 250_000
"""Enough for every graph of the Join Order Benchmark, whose largest has 17 tables."""

JoinCost = Callable[[int, int], float]


def dp(graph: Graph, costs: Costs, budget: int = BUDGET) -> Tree:
    """The cheapest tree, if the graph has at most `budget` pairs of connected sets to cost.

    Otherwise Greedy's tree, improved with what Greedy left of the budget.
    """
    pairs = list(islice(connected_pairs(graph.neighbours), budget + 1))
    if len(pairs) <= budget:
        return cross_product(_cheapest(range(len(graph.names)), pairs, costs.join), costs)
    cost = cache(costs.join)
    forest = greedy_forest(graph, cost)
    return cross_product(_improved(graph, forest, cost, budget - cost.cache_info().misses), costs)


def _cheapest(units: Sequence[Tree], pairs: list[tuple[int, int]], cost: JoinCost) -> list[Tree]:
    """The cheapest tree of each connected component. A pair's bits number `units`."""
    best = {1 << i: (0.0, tables_of(unit), unit) for i, unit in enumerate(units)}
    for left, right in sorted(pairs, key=lambda pair: (pair[0] | pair[1]).bit_count()):
        left_cost, left_tables, left_tree = best[left]
        right_cost, right_tables, right_tree = best[right]
        total = left_cost + right_cost + cost(left_tables, right_tables)
        known = best.get(left | right)
        if known is None or total < known[0]:
            best[left | right] = total, left_tables | right_tables, (left_tree, right_tree)
    covered, components = 0, []
    for chosen in reversed(best):  # from the largest sets down
        if not chosen & covered:
            covered |= chosen
            components.append(best[chosen][2])
    return components[::-1]


def _improved(graph: Graph, forest: list[Tree], cost: JoinCost, budget: int) -> list[Tree]:
    """Cuts the trees into the widest fragments that the budget allows, and reorders each exactly.

    A result's size does not depend on the order that made it, so fragments do not affect each
    other; and each one's search includes its present order, so nothing gets worse.
    """

    def pairs_of(units: Sequence[Tree]) -> Iterator[tuple[int, int]]:
        sets = [tables_of(unit) for unit in units]
        arounds = [adjacent(graph.neighbours, tables) for tables in sets]
        return connected_pairs(
            [sum(1 << i for i, other in enumerate(sets) if other & around) for around in arounds]
        )

    def all_pairs(trees: Sequence[Tree], width: int) -> Iterator[tuple[int, int]]:
        for tree in trees:
            if isinstance(tree, tuple):
                units = _fragment(tree, width)
                yield from pairs_of(units)
                yield from all_pairs(units, width)

    def too_wide(width: int) -> bool:
        return next(islice(all_pairs(forest, width), budget, None), None) is not None

    def reordered(tree: Tree, width: int) -> Tree:
        if isinstance(tree, int):
            return tree
        units = [reordered(unit, width) for unit in _fragment(tree, width)]
        return _cheapest(units, list(pairs_of(units)), cost)[0]

    if budget <= 0 or too_wide(3):
        return forest
    width = bisect_left(range(len(graph.names) + 1), True, lo=4, key=too_wide) - 1
    return [reordered(tree, width) for tree in forest]


def _fragment(tree: Tree, width: int) -> list[Tree]:
    """At most `width` subtrees that make up the tree, found by undoing its last joins."""
    tables: list[Tree] = []
    joins = [tree]
    while joins and len(tables) + len(joins) < width:
        unit = joins.pop(0)
        if isinstance(unit, int):
            tables.append(unit)
        else:
            joins.extend(unit)
    return sorted(tables + joins, key=lambda unit: tables_of(unit) & -tables_of(unit))
