"""Every way to join a chain in which only neighbours are joined."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from dxjoin.scheduler import Tree, tables_of
from reports.trees import Plan

MOST_TABLES = 14
"""A chain of 14 has 742,900 trees."""

SpanRows = Sequence[Sequence[int]]
"""The rows of the join of tables i to j are at [i][j - i]."""


def trees(first: int, last: int) -> list[Tree]:
    if first == last:
        return [first]
    return [
        (left, right)
        for middle in reversed(range(first, last))
        for left in trees(first, middle)
        for right in trees(middle + 1, last)
    ]


def intermediate_rows(spans: SpanRows) -> np.ndarray:
    """For each of `trees`, in their order, the rows made by every join but the last."""

    @cache
    def below(first: int, last: int) -> np.ndarray:
        if first == last:
            return np.zeros(1)
        splits = reversed(range(first, last))
        sums = [np.add.outer(made(first, middle), made(middle + 1, last)) for middle in splits]
        return np.concatenate([each.ravel() for each in sums])

    def made(first: int, last: int) -> np.ndarray:
        return below(first, last) + (float(spans[first][last - first]) if first < last else 0)

    return below(0, len(spans) - 1)


def written(tree: Tree) -> str:
    """Such as "(t0 t1) t2". The side with the earlier table comes first."""
    if isinstance(tree, int):
        return f"t{tree}"
    sides = sorted(tree, key=lambda side: tables_of(side) & -tables_of(side))
    return " ".join(written(s) if isinstance(s, int) else f"({written(s)})" for s in sides)


def tree_of(plan: Plan) -> Tree:
    """The tree that a run over generated tables took."""
    match plan["children"]:
        case []:
            return int(plan["table"].removeprefix("t"))
        case [only]:
            return tree_of(only)
    left, right = plan["children"]
    return tree_of(left), tree_of(right)
