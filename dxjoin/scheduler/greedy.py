"""The Greedy scheduler: like Huffman coding, always take the cheapest join next."""

import heapq
from collections.abc import Callable

from dxjoin.scheduler.connectivity import adjacent, cross_product
from dxjoin.scheduler.problem import Costs, Graph, Tree


def greedy(graph: Graph, costs: Costs) -> Tree:
    """Joins the cheapest two results that share a key, until one is left. It may be bushy."""
    return cross_product(greedy_forest(graph, costs.join), costs)


def greedy_forest(graph: Graph, cost: Callable[[int, int], float]) -> list[Tree]:
    """Greedy's tree for each connected component. No pair is costed twice."""
    trees: dict[int, Tree] = {}
    candidates: list[tuple[float, int, int]] = []

    def add(tables: int, tree: Tree) -> None:
        around = adjacent(graph.neighbours, tables)
        for other in trees:
            if other & around:
                left, right = (
                    (other, tables) if other & -other < tables & -tables else (tables, other)
                )
                heapq.heappush(candidates, (cost(left, right), left, right))
        trees[tables] = tree

    for table in range(len(graph.names)):
        add(1 << table, table)
    while candidates:
        _, left, right = heapq.heappop(candidates)
        if left in trees and right in trees:
            add(left | right, (trees.pop(left), trees.pop(right)))
    return list(trees.values())
