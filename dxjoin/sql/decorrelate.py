"""Turn a subquery's references to the enclosing query into the conditions of a join with it.

Correlated predicates rise to the top of the subquery's plan. An equality passes an aggregate or a
window by becoming a key of it, and a LIMIT is a window. Where something cannot rise, the plan is
joined there with the distinct outer values, which then rise as equalities (Neumann and Kemper,
"Unnesting Arbitrary Queries", 2015).
"""

from collections.abc import Sequence
from dataclasses import replace

from dxjoin.expr import call, literal
from dxjoin.expr.parse import refuse
from dxjoin.expr.tree import Call, Column, Expr, columns_of, conjunction, conjuncts, substitute
from dxjoin.plan.building import select, where
from dxjoin.plan.derive import column_for, extended, same_values
from dxjoin.plan.logical import (
    Aggregate,
    Filter,
    Join,
    Limit,
    Node,
    Project,
    Sort,
    SortKey,
    Unnest,
    Window,
    keeps_order,
)
from dxjoin.plan.traverse import children, expressions, fresh, walk, with_children
from dxjoin.plan.windowing import Over, first_rows

Pulled = tuple[Node, list[Expr]]
"""A plan that does not read the outer row, and the predicates that match its rows to that row."""

Restated = dict[Column, Expr]


def free_columns(plan: Node) -> set[Column]:
    """The columns that the plan reads and does not produce."""
    nodes = list(walk(plan))
    read = columns_of(*(value for node in nodes for value in expressions(node)))
    return set(read).difference(*(node.columns for node in nodes))


class Decorrelator:
    """For the subqueries that are evaluated on each row of `outer`."""

    def __init__(self, outer: Node) -> None:
        self.outer = outer
        self.columns = set(outer.columns)

    def is_correlated(self, plan: Node) -> bool:
        return not self.columns.isdisjoint(free_columns(plan))

    def pull(self, node: Node) -> Pulled:
        if not self.is_correlated(node):
            return node, []
        match node:
            case Sort():
                return self.pull(node.child)
            case Filter():
                child, rising = self.pull(node.child)
                local, more = self._divided(conjuncts(node.predicate))
                return where(child, local), rising + more
            case Project():
                child, rising, new = self._pinned(self.pull(node.child), node)
                exprs = {column: substitute(value, new) for column, value in node.exprs}
                needed = [c for c in columns_of(*rising) if c in child.columns and c not in exprs]
                return Project(child, (*exprs.items(), *((c, c) for c in needed))), rising
            case Aggregate(keys=()):
                return self._row_for_each(node)
            case Aggregate():
                return self._grouped(node)
            case Join(how="inner" | "left" | "semi" | "anti" | "mark"):
                return self._pull_join(node)
            case Limit():
                child, order = _with_order(node.child)
                over = Over((), tuple((k.column, k.descending, k.nulls_last) for k in order))
                return self.pull(
                    select(first_rows(child, over, node.count, node.offset), node.columns)
                )
            case Window(keys=(), order=()) if _with_order(node.child)[1]:
                refuse("OVER () of sorted rows, in a subquery that refers to the enclosing query,")
            case Window() | Unnest() if not any(map(self._reads_outer, expressions(node))):
                if isinstance(node, Unnest):
                    child, rising = self.pull(node.child)
                    return replace(node, child=child), rising
                child, rising, keys, _ = self._keyed(node)
                return replace(node, child=child, keys=keys), rising
        refuse(
            "A UNION, a RIGHT, FULL or ASOF join, or a window or unnest of an outer column, in a "
            "subquery that refers to the enclosing query,"
        )

    def join_aggregate(self, node: Aggregate) -> tuple[Node, Restated]:
        """The outer rows, each with its row of an aggregate that has no keys."""
        grouped, rising = self._grouped(node)
        plan = Join(self.outer, grouped, "left" if rising else "inner", conjunction(rising))
        return plan, _counts_from_zero(node) if rising else {}

    def _reads_outer(self, value: Expr | None) -> bool:
        return not self.columns.isdisjoint(columns_of(value))

    def _divided(self, predicates: Sequence[Expr]) -> tuple[list[Expr], list[Expr]]:
        """Those that do not read the outer row, and those that do."""
        rising = [predicate for predicate in predicates if self._reads_outer(predicate)]
        return [predicate for predicate in predicates if predicate not in rising], rising

    def _pull_join(self, node: Join) -> Pulled:
        left, rising = self.pull(node.left)
        right, from_right = self.pull(node.right)
        parts = conjuncts(node.condition) + from_right
        if node.how == "inner":
            local, more = self._divided(parts)
            return replace(
                node, left=left, right=right, condition=conjunction(local)
            ), rising + more
        node = replace(node, right=right, condition=conjunction(parts))
        left, rising, new = self._pinned((left, rising), node)
        condition = conjunction(substitute(part, new) for part in parts)
        return replace(node, left=left, condition=condition), rising

    def _grouped(self, node: Aggregate) -> tuple[Aggregate, list[Expr]]:
        child, rising, keys, new = self._keyed(node)
        calls = tuple(
            (column, replace(one, arg=one.arg and substitute(one.arg, new)))
            for column, one in node.aggregates
        )
        return Aggregate(child, keys, calls), rising

    def _keyed(
        self, node: Aggregate | Window
    ) -> tuple[Node, list[Expr], tuple[Column, ...], Restated]:
        """Its child, what rises above it, and its keys with those equalities' inner operands."""
        child, rising = self.pull(node.child)
        stuck = any(self._inner_operands(predicate, child) is None for predicate in rising)
        child, rising, new = self._pinned((child, rising), node, force=stuck)
        keys: dict[Expr, Column] = {}
        above: list[Expr] = []
        for predicate in rising:
            for operand in self._inner_operands(predicate, child) or ():
                key = keys.setdefault(operand, column_for(operand))
                assert isinstance(predicate, Call)
                args = tuple(key if arg == operand else arg for arg in predicate.args)
                predicate = replace(predicate, args=args)
            above.append(predicate)
        child = extended(child, ((column, operand) for operand, column in keys.items()))
        return child, above, tuple(dict.fromkeys((*node.keys, *keys.values()))), new

    def _inner_operands(self, predicate: Expr, inner: Node) -> list[Expr] | None:
        """What to group by so that the predicate can rise; None if no grouping will do."""
        own = set(inner.columns)
        if own.isdisjoint(columns_of(predicate)):
            return []
        if isinstance(predicate, Call) and predicate.function in ("eq", "not_distinct"):
            for operand, other in (predicate.args, predicate.args[::-1]):
                if not self._reads_outer(operand) and own.isdisjoint(columns_of(other)):
                    return [operand]
        return None

    def _row_for_each(self, node: Aggregate) -> Pulled:
        """An aggregate without keys has a row even for an outer value that matches nothing."""
        raw = replace(node, aggregates=tuple((_twin(c), one) for c, one in node.aggregates))
        grouped, rising = self._grouped(raw)
        values, new = self._outer_values(rising)
        joined = Join(values, grouped, "left", conjunction(substitute(p, new) for p in rising))
        counts = _counts_from_zero(raw)
        exprs = [(c, counts.get(r, r)) for c, r in zip(node.columns, raw.columns, strict=True)]
        return extended(joined, exprs), _same_values(new)

    def _pinned(
        self, pulled: Pulled, reader: Node, *, force: bool = False
    ) -> tuple[Node, list[Expr], Restated]:
        """Give the plan its own copy of the outer values, if `reader`, above it, needs them."""
        plan, rising = pulled
        read = [value for value in expressions(reader) if value and self._reads_outer(value)]
        if not read and not force:
            return plan, rising, {}
        values, new = self._outer_values([*rising, *read])
        condition = conjunction(substitute(predicate, new) for predicate in rising)
        return Join(plan, values, "inner", condition), _same_values(new), new

    def _outer_values(self, readers: Sequence[Expr]) -> tuple[Node, Restated]:
        return distinct_values(self.outer, [c for c in columns_of(*readers) if c in self.columns])


def distinct_values(plan: Node, columns: Sequence[Column]) -> tuple[Node, Restated]:
    """At least each combination of these columns, once, under new ids.

    The copy is joined back to the plan by value. `share_repeats` sees to it that they agree.
    """
    copy, new = fresh(_origin(plan, set(columns)))
    return Aggregate(copy, tuple(new[c] for c in columns)), {c: new[c] for c in columns}


def _origin(plan: Node, columns: set[Column]) -> Node:
    """The smallest input of the plan's joins that has every combination of these columns."""
    join = plan
    while isinstance(join, Filter):
        join = join.child
    if isinstance(join, Join):
        if join.how not in ("right", "full") and columns <= set(join.left.columns):
            return _origin(join.left, columns)
        if join.how in ("inner", "right") and columns <= set(join.right.columns):
            return _origin(join.right, columns)
    return plan


def _with_order(plan: Node) -> tuple[Node, tuple[SortKey, ...]]:
    """The plan, with the columns that it is sorted by even if it dropped them, and that order."""
    if isinstance(plan, Sort):
        return plan, plan.keys
    if not keeps_order(plan):
        return plan, ()
    child, order = _with_order(children(plan)[0])
    if isinstance(plan, Project):
        dropped = dict.fromkeys(key.column for key in order if key.column not in plan.columns)
        plan = replace(plan, exprs=(*plan.exprs, *((column, column) for column in dropped)))
    return with_children(plan, [child]), order


def _twin(column: Column) -> Column:
    return Column.new(column.name, column.type)


def _same_values(copies: Restated) -> list[Expr]:
    return same_values(copies.values(), copies)


def _counts_from_zero(node: Aggregate) -> Restated:
    """A left join gives null for a group with no rows, which is right for all but count."""
    return {
        column: call("coalesce", column, literal(0))
        for column, one in node.aggregates
        if one.function == "count"
    }
