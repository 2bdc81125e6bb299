"""The Naive scheduler: join from left to right."""

from dxjoin.scheduler.connectivity import adjacent, cross_product
from dxjoin.scheduler.problem import Costs, Graph, Tree, members


def naive(graph: Graph, costs: Costs) -> Tree:
    """Left-deep, in written order. A table waits until it shares a key with what is joined."""
    waiting = (1 << len(graph.names)) - 1
    components: list[Tree] = []
    while waiting:
        first = next(members(waiting))
        tree: Tree = first
        joined = 1 << first
        while ready := adjacent(graph.neighbours, joined):
            table = next(members(ready))
            tree, joined = (tree, table), joined | 1 << table
        components.append(tree)
        waiting &= ~joined
    return cross_product(components, costs)
