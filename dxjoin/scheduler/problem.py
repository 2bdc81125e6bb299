"""What a scheduler is given, and what it returns.

A set of tables is an int with one bit for each: table 0 is 1, table 1 is 2, both are 3.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol

Tree = int | tuple["Tree", "Tree"]
"""A table's number, or the join of two trees."""


@dataclass(frozen=True)
class Graph:
    """Tables in written order, and for each the set of those that it shares a key with."""

    names: tuple[str, ...]
    neighbours: tuple[int, ...]


class Costs(Protocol):
    def rows(self, tables: int) -> float:
        """Estimated rows in the join of this set of tables."""

    def join(self, left: int, right: int) -> float:
        """Estimated seconds to join two results, by the best method. It is symmetric."""


Scheduler = Callable[[Graph, Costs], Tree]


def members(tables: int) -> Iterator[int]:
    """The numbers of the tables in a set, ascending."""
    while tables:
        lowest = tables & -tables
        yield lowest.bit_length() - 1
        tables ^= lowest


def tables_of(tree: Tree) -> int:
    return 1 << tree if isinstance(tree, int) else tables_of(tree[0]) | tables_of(tree[1])
