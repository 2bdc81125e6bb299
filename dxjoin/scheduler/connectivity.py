"""Which sets of tables can be joined without a cross product.

`neighbours[i]` is the set of tables that share a key with table `i`.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import reduce

from dxjoin.scheduler.problem import Costs, Tree, members, tables_of


def adjacent(neighbours: Sequence[int], tables: int) -> int:
    """The tables outside the set that share a key with one inside it."""
    found = 0
    for table in members(tables):
        found |= neighbours[table]
    return found & ~tables


def component(neighbours: Sequence[int], table: int) -> int:
    """The table, and all that a chain of keys leads to from it."""
    tables = 1 << table
    while more := adjacent(neighbours, tables):
        tables |= more
    return tables


def cross_product(trees: Iterable[Tree], costs: Costs) -> Tree:
    """One tree from trees that share no key, the smallest first."""
    parts = list(trees)
    if len(parts) > 1:
        parts.sort(key=lambda tree: costs.rows(tables_of(tree)))
    return left_deep(parts)


def left_deep(trees: Iterable[Tree]) -> Tree:
    return reduce(lambda left, right: (left, right), trees)


def connected_pairs(neighbours: Sequence[int]) -> Iterator[tuple[int, int]]:
    """Every two disjoint connected sets with a key between them, once: the csg-cmp pairs.

    This is DPccp's enumeration (Moerkotte and Neumann, VLDB 2006). It is lazy, and the work between
    two pairs is small, so a caller may stop early on a graph that has too many.
    """

    def grown(tables: int, around: int, barred: int) -> Iterator[tuple[int, int]]:
        """The set and its connected supersets that avoid `barred`, each with its neighbours."""
        yield tables, around
        frontier = around & ~barred
        added = 0
        while added := (added - frontier) & frontier:
            wider = around | adjacent(neighbours, added)
            yield from grown(tables | added, wider, barred | frontier)

    for first in reversed(range(len(neighbours))):
        earlier = (2 << first) - 1
        for left, around in grown(1 << first, neighbours[first], earlier):
            barred = left | earlier
            for table in members(around & ~barred):
                barred |= 1 << table
                for right, _ in grown(1 << table, neighbours[table], barred):
                    yield left, right
