"""Planning one group of joins: its filters, then its order, then each join's method."""

import math
from collections.abc import Callable, MutableMapping
from functools import cache

from dxjoin.cost.estimator import Edge, Estimator
from dxjoin.cost.link import mean
from dxjoin.cost.model import Model, Size
from dxjoin.cost.profile import UNKNOWN_SELECTIVITY, Profile, joined
from dxjoin.expr.tree import Column, columns_of, conjunction
from dxjoin.joins import JoinFacts
from dxjoin.joins.method import Ordered
from dxjoin.options import Options
from dxjoin.plan.logical import Key, Project, Scan
from dxjoin.plan.physical import (
    Choice,
    HashJoin,
    Node,
    Operator,
    Problem,
    Region,
    Transfer,
    preserves,
)
from dxjoin.planner.bound_filters import pays
from dxjoin.planner.methods import Chooser
from dxjoin.planner.ordering import order_joins
from dxjoin.planner.predicates import Predicates, first_in
from dxjoin.planner.transfers import Reduction, filter_keys
from dxjoin.scheduler import Graph, Tree, greedy, members, tables_of

_LEAST_SAMPLE_VISITS = 6_000_000
_CLEARLY_CHEAPER = 0.8
"""Filters also make a plan safe against wrong estimates, so they keep a close call."""


class RegionPlanner:
    """It is also the `Costs` that schedulers are given."""

    def __init__(
        self,
        problem: Problem,
        profiles: MutableMapping[int, Profile],
        options: Options,
        model: Model,
        count: Callable[[Problem, int], float],
    ) -> None:
        self._problem, self._profiles = problem, profiles
        self._options, self._model = options, model
        self._inputs = [profiles[node.id] for node in problem.inputs]
        self._everything = (1 << len(problem.inputs)) - 1
        self._owner = {c: 1 << n for n, node in enumerate(problem.inputs) for c in node.columns}
        self._classes = [(cls, self._owners(cls.columns)) for cls in problem.classes]
        self._predicates = Predicates(problem, self._inputs, self._classes, self._owners)
        self._work = sum(profile.work for profile in self._inputs)
        exact = options.estimates == "exact"
        self._estimator = Estimator(
            self._inputs,
            problem.classes,
            self._predicates.shares(),
            budget=max(_LEAST_SAMPLE_VISITS, self._work / 8) if options.is_thrifty else math.inf,
            study=options.estimates == "study",
            known=self._given,
            count=(lambda tables: count(problem, tables)) if exact else None,
        )
        self._output_widths = [
            profile.width([column for column in problem.columns if column in profile.facts])
            for profile in self._inputs
        ]
        widths = [
            p.width(node.columns) for p, node in zip(self._inputs, problem.inputs, strict=True)
        ]
        self._reduction = Reduction(self._estimator, widths, model)
        self._reducing = options.enabled("reduce") and problem.method in (None, "auto")
        self._chooser = Chooser(problem.method or options.method, self._reducing)
        self._size = cache(self._sized)
        self._within: dict[int, float] = {}
        """For a table with a filter on its bounds, the share of its rows that are left."""

    def plan(self) -> Region:
        problem, options = self._problem, self._options
        self._estimator.rows(self._everything)  # First, while the estimator's budget is whole.
        graph = Graph(
            tuple("+".join(names) for names in problem.names),
            self._predicates.linking(self._estimator.neighbours),
        )
        by_bounds: list[Transfer] = []
        if self._reducing:
            self._reduction.plan(self._may_filter, always=options.reduce is True)
            by_bounds = self._bound_filters()
        tree = self._ordered(graph)
        if self._reduction.edges and options.reduce is not True:
            tree = self._cheaper_with_or_without_filters(graph, tree)
        root = self._built(tree)
        assert isinstance(root, HashJoin)
        kept = {node.id: self.rows(1 << n) for n, node in enumerate(problem.inputs)}
        transfers = tuple(map(self._transfer, self._reduction.edges, self._reduction.source_rows))
        transfers += tuple(by_bounds)
        region = Region(problem.columns, root.rows, root.label, problem, transfers, root, kept)
        self._profiles[region.id] = self._profiles[root.id]
        return region

    def rows(self, tables: int) -> float:
        return self._size(tables).rows

    def join(self, left: int, right: int) -> float:
        return self._chooser.seconds(self._facts(left, right))

    def _ordered(self, graph: Graph) -> Tree:
        if len(graph.names) == 2:
            return 0, 1
        rows = sum(self.rows(1 << table) for table in range(len(graph.names)))
        return order_joins(graph, self, self._options.order, rows + self.rows(self._everything))

    def _cheaper_with_or_without_filters(self, graph: Graph, tree: Tree) -> Tree:
        """Each filter seemed to pay, but an order that starts from few rows may need none."""
        reduction = self._reduction
        if reduction.spares_work_below():
            return tree
        reduced, size = self._seconds(tree) + reduction.seconds(), self._size
        self._reduction, self._size = reduction.without_filters(), cache(self._sized)
        trees = [tree]
        if self._options.order in ("auto", "dp", "greedy") and len(graph.names) > 2:
            trees.append(greedy(graph, self))
        best = min(trees, key=self._seconds)
        # Where joins multiply rows, a wrong estimate costs far more than the filters do.
        if self._seconds(best) < _CLEARLY_CHEAPER * reduced and not self._multiplies(best):
            return self._ordered(graph)
        self._reduction, self._size = reduction, size
        return tree

    def _multiplies(self, tree: Tree) -> bool:
        """Whether a join before the last gives more rows than went into it."""
        parts = (
            [part for part in tree if isinstance(part, tuple)] if isinstance(tree, tuple) else []
        )
        return any(
            self.rows(tables_of(part)) > sum(self.rows(tables_of(own)) for own in part)
            or self._multiplies(part)
            for part in parts
        )

    def _seconds(self, tree: Tree) -> float:
        if isinstance(tree, int):
            return 0
        return self.join(tables_of(tree[0]), tables_of(tree[1])) + sum(map(self._seconds, tree))

    def _may_filter(self, table: int) -> bool:
        return not preserves(self._problem.how, "right" if table else "left")

    def _bound_filters(self) -> list[Transfer]:
        transfers = []
        for source, target, reach, share in self._predicates.reaches(self._may_filter):
            rows, given = (
                self._inputs[t].rows * self._reduction.kept(1 << t) for t in (target, source)
            )
            if self._options.reduce is True or pays(share, rows, given, self._model):
                self._within[1 << target] = min(self._within.get(1 << target, 1), share)
                inputs = self._problem.inputs
                transfers.append(Transfer(inputs[source], inputs[target], (), given, reach))
        return transfers

    def _given(self, tables: int) -> float | None:
        if tables == 3 and self._problem.nearest:
            return self._estimator.rows(1) * self._share_with_key(0)
        if not callable(estimates := self._options.estimates):
            return None
        return estimates(frozenset(n for t in members(tables) for n in self._problem.names[t]))

    def _owners(self, columns: tuple[Column, ...]) -> int:
        return sum({self._owner[column] for column in columns if column in self._owner})

    def _sized(self, tables: int) -> Size:
        rows = self._estimator.rows(tables) * self._reduction.kept(tables)
        if tables & (tables - 1) == 0:
            table, rows = tables.bit_length() - 1, rows * self._within.get(tables, 1)
            return Size(rows, self._inputs[table].width(self._problem.inputs[table].columns))
        return Size(rows, 8 + sum(self._output_widths[table] for table in members(tables)))

    def _facts(self, left: int, right: int) -> JoinFacts:
        pairs = self.rows(left | right)
        problem, sizes = self._problem, (self._size(left), self._size(right))
        if problem.totals:
            pairs = min(pairs, sizes[0].rows)
        if not (problem.nearest or any(t & left and t & right for t in self._predicates.bounded)):
            return JoinFacts(problem.how, *sizes, pairs, self._model)
        keyed = any(tables & left and tables & right for _, tables in self._classes)
        ordered: Ordered = "as-of" if problem.nearest else "totals" if problem.totals else "range"
        return JoinFacts(problem.how, *sizes, pairs, self._model, ordered, keyed)

    def _built(self, tree: Tree) -> Node:
        problem = self._problem
        if isinstance(tree, int):
            return problem.inputs[tree]
        left, right = self._built(tree[0]), self._built(tree[1])
        a, b = tables_of(tree[0]), tables_of(tree[1])
        keys = tuple(
            Key(first_in(cls.columns, left), first_in(cls.columns, right), cls.nulls_equal)
            for cls, tables in self._classes
            if tables & a and tables & b
        )
        condition = conjunction(
            predicate
            for predicate, tables in self._predicates.placed
            if not tables & ~(a | b) and tables & a and tables & b
        )
        facts = self._facts(a, b)
        filtered = any(
            (1 << source | 1 << target) & a and (1 << source | 1 << target) & b
            for source, target, _ in self._reduction.edges
        )
        columns = self._needed(a | b, left.columns + right.columns)
        rows = facts.pairs if problem.how == "inner" else self._outer_rows(facts.pairs)
        filters = self._reduction.sent_bytes if a | b == self._everything else 0
        choice = self._chooser.choose(facts, filtered)
        small = left if choice.build == "left" else right
        sent = 0 if self._is_read_by_all(choice, small) else self._chooser.sent_bytes(facts)
        join = HashJoin(
            columns,
            rows,
            _label(left, right),
            left,
            right,
            problem.how,
            keys,
            condition,
            problem.mark,
            choice,
            self._chooser.seconds(facts),
            problem.nearest,
            problem.totals,
            sent + filters,
        )
        inputs = [self._profiles[left.id], self._profiles[right.id]]
        self._profiles[join.id] = joined(inputs, rows, columns)
        return join

    def _is_read_by_all(self, choice: Choice, small: Node) -> bool:
        """Workers read a table for themselves, unless filters leave little of it."""
        if choice.forced or choice.method.name != "broadcast" or small not in self._problem.inputs:
            return False
        table = self._problem.inputs.index(small)
        while isinstance(small, Operator) and isinstance(small.logical, Project):
            small = small.inputs[0]
        if not (isinstance(small, Operator) and isinstance(small.logical, Scan)):
            return False
        filtered = any(target == table for _, target, _ in self._reduction.edges)
        stored = small.logical.source.kind == "parquet"
        return stored and not filtered and small.rows > self._inputs[table].work / 2

    def _needed(self, tables: int, available: tuple[Column, ...]) -> tuple[Column, ...]:
        """The columns that the parent, or a join still to come, reads."""
        if tables == self._everything:
            return self._problem.columns
        needed, present = set(self._problem.columns), set(available)
        for cls, owners in self._classes:
            if owners & tables and owners & ~tables:
                own = [column for column in cls.columns if column in present]
                needed.update([] if needed.intersection(own) else own[:1])
        for predicate, owners in self._predicates.placed:
            if owners & ~tables:
                needed.update(columns_of(predicate))
        return tuple(column for column in available if column in needed)

    def _outer_rows(self, pairs: float) -> float:
        how = self._problem.how
        left, right = (self._estimator.rows(tables) for tables in (1, 2))
        if how in ("semi", "anti", "mark"):
            matched = self._matched(0, pairs)
            return {"semi": matched, "anti": left - matched, "mark": left}[how]
        return (
            pairs
            + (left - self._matched(0, pairs) if preserves(how, "left") else 0)
            + (right - self._matched(1, pairs) if preserves(how, "right") else 0)
        )

    def _matched(self, table: int, pairs: float) -> float:
        """Rows of one of two inputs that find a partner."""
        rows = self._estimator.rows(1 << table) * self._share_with_key(table)
        if self._predicates.bounded and rows and not self._problem.totals:
            rows *= -math.expm1(-pairs / rows)  # As if the pairs fell on the rows at random.
        elif self._predicates.placed and not self._predicates.bounded:
            rows *= 1 - UNKNOWN_SELECTIVITY
        return min(rows, pairs)

    def _share_with_key(self, table: int) -> float:
        if not (classes := self._estimator.shared(0, 1)):
            return 1.0
        return mean(self._estimator.link((1 - table, table, classes)).partners(1.0, True))

    def _transfer(self, edge: Edge, rows: float) -> Transfer:
        link, inputs = self._estimator.link(edge), self._problem.inputs
        return Transfer(inputs[edge[0]], inputs[edge[1]], filter_keys(link, rows), rows)


def _label(left: Node, right: Node) -> str:
    label = f"{left.label}_{right.label}"
    return label if len(label) <= 40 else label[:36].removesuffix("_etc") + "_etc"
