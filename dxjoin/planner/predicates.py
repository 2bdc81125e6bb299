"""What the predicates beside a join's keys mean for its estimates, order and filters."""

from collections.abc import Callable, Iterator, Sequence

from dxjoin.cost.bounds import share_within_bounds
from dxjoin.cost.link import End
from dxjoin.cost.profile import UNKNOWN_SELECTIVITY, Profile
from dxjoin.expr.inequalities import compares_columns, search_for
from dxjoin.expr.tree import Column, Expr, columns_of, conjunction, ids_of
from dxjoin.plan.logical import KeyClass
from dxjoin.plan.physical import Node, Problem, Reach
from dxjoin.planner.bound_filters import reach_of_left, reaches, share_within
from dxjoin.scheduler import members
from dxjoin.scheduler.connectivity import component


class Predicates:
    def __init__(
        self,
        problem: Problem,
        profiles: Sequence[Profile],
        classes: Sequence[tuple[KeyClass, int]],
        owners: Callable[[tuple[Column, ...]], int],
    ) -> None:
        self._problem, self._profiles, self._classes = problem, profiles, classes
        self.placed = [
            (predicate, owners(columns_of(predicate)) if len(profiles) > 2 else 3)
            for predicate in problem.predicates
        ]
        """Each predicate, with the set of tables that must be joined before it applies."""
        self.bounded = sorted(
            {tables for p, tables in self.placed if compares_columns(p) and tables.bit_count() == 2}
        )
        """The pairs of tables that have an inequality between them."""

    def shares(self) -> list[tuple[int, float]]:
        """For each set of tables with predicates on it, the share of its join that they leave."""
        by_tables: dict[int, list[Expr]] = {}
        for predicate, tables in self.placed:
            by_tables.setdefault(tables, []).append(predicate)
        return [(tables, self._share(tables, parts)) for tables, parts in by_tables.items()]

    def linking(self, by_keys: tuple[int, ...]) -> tuple[int, ...]:
        """Each table's neighbours. An inequality links two that no chain of keys does."""
        neighbours = list(by_keys)
        for a, b in map(members, self.bounded):
            if not component(by_keys, a) >> b & 1:
                neighbours[a] |= 1 << b
                neighbours[b] |= 1 << a
        return tuple(neighbours)

    def reaches(self, may_filter: Callable[[int], bool]) -> Iterator[tuple[int, int, Reach, float]]:
        """Each source and target's best filter by bounds, and the share of rows that it leaves."""
        nearest, pairs = self._problem.nearest, [tuple(members(both)) for both in self.bounded]
        for source, target in [(0, 1)] if nearest else pairs + [pair[::-1] for pair in pairs]:
            ends = self._profiles[target], self._profiles[source]
            found = reach_of_left(nearest) if nearest else reaches(self._problem.predicates, *ends)
            if may_filter(target) and (shares := {r: share_within(r, *ends) for r in found}):
                best = min(shares, key=shares.__getitem__)
                yield source, target, best, shares[best]

    def _share(self, tables: int, predicates: list[Expr]) -> float:
        inputs, pair = self._problem.inputs, list(members(tables))
        bounded = tables in self.bounded and not self._problem.nearest
        own_names = ids_of(inputs[pair[0]].columns) if bounded else ()
        if (search := search_for(conjunction(predicates), own_names)) is None:
            return UNKNOWN_SELECTIVITY ** len(predicates)
        classes = [cls for cls, owners in self._classes if owners & tables == tables]
        own, other = (
            End(
                self._profiles[table],
                tuple(first_in(cls.columns, inputs[table]) for cls in classes),
                tuple(cls.nulls_equal for cls in classes),
            )
            for table in pair
        )
        return share_within_bounds(own, other, search)


def first_in(columns: tuple[Column, ...], node: Node) -> Column:
    present = set(node.columns)
    return next(column for column in columns if column in present)
