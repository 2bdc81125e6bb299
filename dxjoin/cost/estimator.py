"""The rows in the join of any set of tables. It is a property of the set, not of an order.

The samples are counted along a spanning tree, as in Yannakakis' algorithm, without being joined:
each table tells its parent how many partners each row has below. That sees skew, and filters and
keys that are correlated. Large graphs multiply the selectivities of pairs instead.
"""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from dxjoin.cost.link import End, Link, Weights, mean
from dxjoin.cost.profile import Profile
from dxjoin.plan.logical import KeyClass

Edge = tuple[int, int, frozenset[int]]
"""A source table, a target table, and the key classes on which they are compared."""

_MOST_TABLES_COUNTED = 12
_FEW_ROWS = 3


class Estimator:
    def __init__(
        self,
        profiles: Sequence[Profile],
        classes: Sequence[KeyClass],
        predicates: Sequence[tuple[int, float]],
        *,
        budget: float = math.inf,
        study: bool = False,
        known: Callable[[int], float | None] = lambda _: None,
        count: Callable[[int], float] | None = None,
    ) -> None:
        """`predicates` has each one's set of tables, and the share of their join that it leaves.

        `budget` is the most sample rows to visit. `known` overrides an estimate. `count` is asked
        for what the samples cannot give exactly.
        """
        self.profiles, self._classes, self._predicates = profiles, classes, predicates
        self._budget, self._study, self._known, self._count = budget, study, known, count
        self.columns = [
            {n: c for n, cls in enumerate(classes) for c in cls.columns if c in profile.facts}
            for profile in profiles
        ]
        """For each table, its column in each key class that it has."""
        self._has = [frozenset(columns) for columns in self.columns]
        self.neighbours = tuple(
            sum(1 << j for j, other in enumerate(self._has) if j != i and own & other)
            for i, own in enumerate(self._has)
        )
        self._links: dict[Edge, Link] = {}
        self._messages: dict[tuple[Edge, frozenset[Edge]], Weights] = {}
        self._rows: dict[int, float] = {}
        self._products: dict[int, float] = {0: 1.0}

    def shared(self, a: int, b: int) -> frozenset[int]:
        return self._has[a] & self._has[b]

    def link(self, edge: Edge) -> Link:
        if edge not in self._links:
            order = sorted(edge[2])
            nulls_equal = tuple(self._classes[n].nulls_equal for n in order)
            source, target = (
                End(self.profiles[t], tuple(self.columns[t][n] for n in order), nulls_equal)
                for t in edge[:2]
            )
            self._links[edge] = Link(source, target)
        return self._links[edge]

    def rows(self, tables: int) -> float:
        if tables not in self._rows:
            rows = self._known(tables)
            self._rows[tables] = self._estimate(tables) if rows is None else float(rows)
        return self._rows[tables]

    def _estimate(self, tables: int) -> float:
        predicates = [share for needed, share in self._predicates if needed & tables == needed]
        large = len(self.profiles) > _MOST_TABLES_COUNTED and self._count is None
        if self._study or self._budget <= 0 or large:
            rows = self._product(tables)
        else:
            rows, exact = self._counted([t for t in range(len(self.profiles)) if tables >> t & 1])
            if self._count and (predicates or not exact):
                return self._count(tables)
        return rows * math.prod(predicates)

    def _product(self, tables: int) -> float:
        if tables not in self._products:
            last = tables.bit_length() - 1
            rest = tables ^ 1 << last
            rows = self._product(rest) * self.profiles[last].rows
            linked = rest & self.neighbours[last]
            others = [t for t in range(linked.bit_length() - 1, -1, -1) if linked >> t & 1]
            for edge in self._edges(last, others):
                rows *= self._selectivity(edge)
            self._products[tables] = min(rows, 1e200)
        return self._products[tables]

    def _selectivity(self, edge: Edge) -> float:
        source, target, classes = edge
        if self._study:
            link = self.link(edge)
            return 1 / max(link.source.distinct, link.target.distinct)
        if self._roughness(source) > self._roughness(target):
            source, target = target, source
        return self.link((source, target, classes)).selectivity

    def _edges(self, table: int, placed: Sequence[int]) -> Iterator[Edge]:
        """Edges to placed tables that cover each shared class once, the widest first."""
        left = self._has[table]
        while placed:
            other = max(placed, key=lambda t: len(left & self._has[t]))
            if not (classes := left & self._has[other]):
                return
            yield table, other, classes
            left -= classes

    def _roughness(self, table: int) -> tuple[float, float]:
        """The table whose sample shows least should ask the others, not be asked."""
        profile = self.profiles[table]
        return (-profile.sample.share if profile.sample else -2, profile.rows)

    def _counted(self, waiting: list[int]) -> tuple[float, bool]:
        """The estimate, and whether it is exact."""
        samples = [self.profiles[table].sample for table in waiting]
        exact = all(sample and sample.share == 1 for sample in samples)
        rows, placed, roots = 1.0, list[int](), []
        below: dict[int, list[Edge]] = {table: [] for table in waiting}
        while waiting:
            table = max(
                waiting,
                key=lambda t: (
                    max((len(self.shared(t, other)) for other in placed), default=0),
                    self._roughness(t),
                ),
            )
            edges = list(self._edges(table, placed))
            if edges:
                below[edges[0][1]].append(edges[0])
                link = self.link(edges[0])
                exact &= bool(link.source.sample and link.target.sample)
            else:
                roots.append(table)
            for edge in edges[1:]:  # It closes a cycle.
                rows, exact = rows * self._selectivity(edge), False
            placed.append(table)
            waiting.remove(table)
        for root in roots:
            messages = [self._message(edge, below)[0] for edge in below[root]]
            rows *= self._total(self.profiles[root], messages)
        return rows, exact

    def _message(self, edge: Edge, below: dict[int, list[Edge]]) -> tuple[Weights, frozenset[Edge]]:
        inputs = [self._message(child, below) for child in below[edge[0]]]
        subtree = frozenset([edge]).union(*(edges for _, edges in inputs))
        if (edge, subtree) not in self._messages:
            message = self.link(edge).partners(math.prod((m for m, _ in inputs), start=1.0))
            self._messages[edge, subtree] = message
            self._budget -= 4 * np.size(message)
        return self._messages[edge, subtree], subtree

    def _total(self, root: Profile, messages: Sequence[Weights]) -> float:
        weights = math.prod(messages, start=1.0)
        self._budget -= np.size(weights) * len(messages)
        rows = root.rows * mean(weights)
        if root.sample and root.sample.share < 1 and np.count_nonzero(weights) < _FEW_ROWS:
            # The sample shows only that few rows survive. Independence says how few.
            independent = root.rows * math.prod(map(mean, messages))
            fanout = math.prod(float(np.sum(m)) / (int(np.count_nonzero(m)) or 1) for m in messages)
            return max(rows, min(independent, fanout / root.sample.share))
        return rows
