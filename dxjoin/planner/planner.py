"""The walk from a rewritten logical plan to a physical one."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Protocol

from dxjoin.cost.model import Model
from dxjoin.cost.profile import Profile, joined, stacked
from dxjoin.errors import OptionError, suggest
from dxjoin.expr.tree import Column, columns_of
from dxjoin.options import Options
from dxjoin.plan import logical, physical
from dxjoin.plan.logical import KeyClass, SortKey
from dxjoin.plan.physical import Operator, Problem, Region
from dxjoin.plan.traverse import children, walk
from dxjoin.planner.ordering import named_tables
from dxjoin.planner.problems import bounded_columns, problem_of
from dxjoin.planner.region import RegionPlanner
from dxjoin.planner.rewrites.aggregate_early import aggregate_early
from dxjoin.planner.rewrites.group_first import group_first
from dxjoin.planner.rewrites.join_totals import is_of_totals, join_totals
from dxjoin.planner.rewrites.total_ranges import total_ranges

_MULTIPLYING = 2
"""Aggregate below joins that give this many times the rows that they are given."""
_MANY_ROWS, _LARGE_PARTITION = 2**19, 16
"""With fewer rows, in all or in a partition, a window's own exchange is the cheaper."""
_ELEMENTS = 4
"""Taken to be in a list."""


class Measurer(Protocol):
    def __call__(
        self, scans: list[logical.Scan], wanted: set[Column], keys: list[tuple[Column, ...]]
    ) -> Mapping[logical.Scan, Profile]:
        """Profile the scans, with samples of the wanted columns, thinned by one of their keys."""


class Planner:
    def __init__(
        self,
        options: Options,
        model: Model,
        measure: Measurer,
        count: Callable[[logical.Node], float],
    ) -> None:
        self._options, self._model, self._measure, self._count = options, model, measure, count
        self.profiles: dict[int, Profile] = {}
        """By physical node id."""
        self.wanted: set[Column] = set()
        """The columns that estimates depend on."""
        self._keys: list[tuple[Column, ...]] = []
        """Sets of columns that joins make equal."""
        self._scans: dict[logical.Scan, Profile] = {}
        self._shared: dict[str, physical.Node] = {}
        self._physical: dict[tuple[logical.Node, tuple[SortKey, ...]], physical.Node] = {}
        self._logical: dict[int, logical.Node] = {}
        self._aggregated_early: set[logical.Node] = set()

    def plan(self, root: logical.Node) -> physical.Node:
        nodes = list(walk(root))
        self._check_order(nodes)
        self._note_columns(nodes)
        scans = [n for n in nodes if isinstance(n, logical.Scan) and n not in self._scans]
        self._scans.update(self._measure(scans, self.wanted, self._keys))
        return self._plan(root)

    def solve(self, problem: Problem) -> Region:
        planner = RegionPlanner(problem, self.profiles, self._options, self._model, self._rows)
        region = planner.plan()
        vars(planner).clear()  # Its estimator refers back to it, and both would keep the inputs.
        return region

    def _plan(self, node: logical.Node, order: tuple[SortKey, ...] = ()) -> physical.Node:
        """`order` is wanted by a Sort above. An aggregate on those columns can provide it."""
        # A node that is planned another way keeps most of what is below it.
        if (node, order) not in self._physical:
            planned = self._physical[node, order] = self._planned(node, order)
            self._logical[planned.id] = node
        return self._physical[node, order]

    def _planned(self, node: logical.Node, order: tuple[SortKey, ...]) -> physical.Node:
        match node:
            case logical.Scan():
                return self._operator(node, (), self._scans[node])
            case logical.Join() | logical.AsOfJoin() | logical.JoinGraph():
                return self.solve(problem_of(node, tuple(map(self._plan, children(node)))))
            case logical.Shared():
                if node.token not in self._shared:
                    self._shared[node.token] = self._plan(node.plan)
                plan = self._shared[node.token]
                renamed = list(zip(node.columns, plan.columns, strict=True))
                return self._operator(node, (plan,), self._of(plan).projected(renamed, self.wanted))
            case logical.Union():
                inputs = tuple(map(self._plan, node.inputs))
                profile = stacked([(self._of(i), i.columns) for i in inputs], node.columns)
                return self._operator(node, inputs, profile)
            case logical.Checked():
                inputs = self._plan(node.child), self._plan(node.offenders)
                return self._operator(node, inputs, self._of(inputs[0]))
            case logical.Filter():
                child = self._plan(node.child, order)
                return self._operator(node, (child,), self._of(child).filtered(node.predicate))
            case logical.Project():
                exprs = dict(node.exprs)
                below = [
                    replace(key, column=c)
                    for key in order
                    if isinstance(c := exprs[key.column], Column)
                ]
                child = self._plan(node.child, tuple(below) if len(below) == len(order) else ())
                profile = self._of(child).projected(node.exprs, self.wanted)
                return self._operator(node, (child,), profile)
            case logical.Sort():
                child = self._plan(node.child, node.keys)
                return self._operator(node, (child,), self._of(child))
            case logical.Limit():
                if isinstance(sort := node.child, logical.Sort) and node.count is not None:
                    unsorted = self._plan(sort.child)  # Top-k is cheaper than any full sort.
                    child = self._operator(sort, (unsorted,), self._of(unsorted))
                else:
                    child = self._plan(node.child)
                profile = self._of(child)
                rows = max(profile.rows - node.offset, 0)
                rows = rows if node.count is None else min(rows, node.count)
                return self._operator(node, (child,), profile.derived(rows, rows, profile.unique))
            case logical.Aggregate():
                return self._aggregate(node, order)
            case logical.Window() | logical.Unnest() | logical.MapBatches():
                child = self._plan(node.child)
                profile = self._of(child)
                if isinstance(node, logical.Window) and self._has_few_totals(node, profile):
                    return self.plan(join_totals(node))
                rows = profile.rows * (_ELEMENTS if isinstance(node, logical.Unnest) else 1)
                return self._operator(node, (child,), joined([profile], rows, node.columns))

    def _aggregate(self, node: logical.Aggregate, order: tuple[SortKey, ...]) -> physical.Node:
        child = self._plan(node.child)
        if early := self._in_steps(node, child):
            self._aggregated_early.update(walk(early))
            return self.plan(early)
        first = [key.column for key in order]
        serves = bool(order) and set(first) <= set(node.keys)
        if self._options.aggregation == "sort" or (serves and self._options.aggregation != "hash"):
            rest = tuple(SortKey(key) for key in node.keys if not serves or key not in first)
            order = (order if serves else ()) + rest
        else:
            order = ()
        profile = self._of(child).grouped(node.keys, [column for column, _ in node.aggregates])
        return self._operator(node, (child,), profile, order)

    def _in_steps(self, node: logical.Aggregate, child: physical.Node) -> logical.Node | None:
        """A plan that aggregates some of the rows sooner, if one is cheaper."""
        if node in self._aggregated_early or not self._options.enabled("early_aggregate"):
            return None
        while isinstance(child, Operator) and isinstance(child.logical, logical.Project):
            child = child.inputs[0]
        if not isinstance(child, Region):
            return None
        if self._pays_early(child) and (early := total_ranges(node) or aggregate_early(node)):
            return early
        return group_first(node, child.rows, [self._of(own) for own in child.problem.inputs])

    def _pays_early(self, child: Region) -> bool:
        stages = 2 * len(child.kept) * self._model.constants.stages
        floor = (
            stages / self._model.constants.missed_rows if self._model.constants.missed_rows else 0
        )
        multiplies = (
            child.rows
            > max(_MULTIPLYING * sum(child.kept.values()), self._of(child).work / 2) + floor
        )
        return multiplies or self._options.early_aggregate is True

    def _has_few_totals(self, node: logical.Window, rows: Profile) -> bool:
        if not (is_of_totals(node) and self._options.enabled("early_aggregate")):
            return False
        if self._options.early_aggregate:
            return True
        return rows.rows > _MANY_ROWS and rows.distinct(node.keys) * _LARGE_PARTITION < rows.rows

    def _operator(
        self,
        node: logical.Node,
        inputs: tuple[physical.Node, ...],
        profile: Profile,
        order: tuple[SortKey, ...] = (),
    ) -> Operator:
        label = node.name if isinstance(node, logical.Scan) else inputs[0].label
        operator = Operator(node.columns, profile.rows, label, node, inputs, order)
        self.profiles[operator.id] = profile
        return operator

    def _of(self, node: physical.Node) -> Profile:
        return self.profiles[node.id]

    def _rows(self, problem: Problem, tables: int) -> float:
        """Count the inner join of some of a problem's inputs, by running it."""
        inputs = [node for n, node in enumerate(problem.inputs) if tables >> n & 1]
        present = {column for node in inputs for column in node.columns}
        plan: logical.Node = self._as_logical(inputs[0])
        if len(inputs) > 1:
            own = [
                KeyClass(tuple(c for c in cls.columns if c in present), cls.nulls_equal)
                for cls in problem.classes
            ]
            plan = logical.JoinGraph(
                tuple(map(self._as_logical, inputs)),
                tuple(f"table{n}" for n in range(len(inputs))),
                tuple(cls for cls in own if len(cls.columns) > 1),
                tuple(p for p in problem.predicates if present.issuperset(columns_of(p))),
                (),
            )
        return self._count(plan)

    def _as_logical(self, node: physical.Node) -> logical.Node:
        if not isinstance(node, physical.HashJoin):
            return self._logical[node.id]
        left, right = self._as_logical(node.left), self._as_logical(node.right)
        return logical.Join(left, right, node.how, node.condition, node.keys)

    def _note_columns(self, nodes: list[logical.Node]) -> None:
        """Parents come first, so a wanted result makes the columns that it is made of wanted."""
        for node in nodes:
            match node:
                case logical.Join() | logical.AsOfJoin():
                    self._keys += [(key.left, key.right) for key in node.keys]
                    self.wanted.update(bounded_columns(node))
                case logical.JoinGraph():
                    self._keys += [cls.columns for cls in node.classes]
                    self.wanted.update(bounded_columns(node))
                case logical.Aggregate() | logical.Window():
                    self.wanted.update(node.keys)
                case logical.Union() | logical.Shared():
                    self.wanted.update(*self._keys)
                    for below in node.inputs if isinstance(node, logical.Union) else (node.plan,):
                        pairs = zip(node.columns, below.columns, strict=True)
                        self.wanted.update([own for column, own in pairs if column in self.wanted])
                case logical.Filter():
                    self.wanted.update(columns_of(node.predicate))
                case logical.Project():
                    self.wanted.update(*self._keys)
                    self.wanted.update(columns_of(*(e for c, e in node.exprs if c in self.wanted)))
        self.wanted.update(*self._keys)

    def _check_order(self, nodes: list[logical.Node]) -> None:
        known = [n.name for n in nodes if isinstance(n, logical.Scan)]
        known += [name for n in nodes if isinstance(n, logical.JoinGraph) for name in n.names]
        for name in named_tables(self._options.order):
            if name.lower() not in map(str.lower, known):
                raise OptionError(
                    f"order names {name!r}, which is not in this query. {suggest(name, known)}"
                )
