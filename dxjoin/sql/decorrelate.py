"""Turn a subquery's references to the enclosing query into the conditions of a join with it.

Correlated predicates rise to the top of the subquery's plan. An equality passes an aggregate by
becoming a key of it. Where something cannot rise, the plan is joined there with the distinct outer
values, which then rise as equalities (Neumann and Kemper, "Unnesting Arbitrary Queries", 2015).
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from dxjoin.expr import aggregate, call, literal
from dxjoin.expr.parse import refuse
from dxjoin.expr.tree import Call, Column, Expr, columns_of, conjunction, conjuncts, substitute
from dxjoin.plan.building import where
from dxjoin.plan.derive import column_for, extended
from dxjoin.plan.logical import Aggregate, Filter, Join, Limit, Node, Project, Sort, SortKey
from dxjoin.plan.traverse import fresh, walk
from dxjoin.sql.grouping import Grouping

Pulled = tuple[Node, list[Expr]]
"""A plan that does not read the outer row, and the predicates that match its rows to that row."""

Restated = dict[Column, Expr]


def free_columns(plan: Node) -> set[Column]:
    """The columns that the plan reads and does not produce."""
    nodes = list(walk(plan))
    read = columns_of(*(value for node in nodes for value in _expressions(node)))
    return set(read).difference(*(node.columns for node in nodes))


def _expressions(node: Node) -> Iterator[Expr | None]:
    match node:
        case Filter():
            yield node.predicate
        case Project():
            yield from (value for _, value in node.exprs)
        case Join():
            yield node.condition
        case Aggregate():
            yield from (one.arg for _, one in node.aggregates)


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
        what = "LIMIT" if isinstance(node, Limit) else "UNION, or a RIGHT or FULL join,"
        refuse(f"{what} in a subquery that refers to the enclosing query")

    def join_aggregate(
        self, node: Aggregate, first_by: Sequence[SortKey] = ()
    ) -> tuple[Node, Restated]:
        """The outer rows, each with its row of an aggregate that has no keys.

        With `first_by`, the aggregate sees only the rows that tie for first in that order.
        """
        grouped, rising = self._grouped(node)
        for key in first_by:
            grouped = replace(grouped, child=_first_rows(grouped.child, grouped.keys, key))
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
        """The aggregate, with the inner operands of the rising equalities as further keys."""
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
        calls = tuple(
            (column, replace(one, arg=one.arg and substitute(one.arg, new)))
            for column, one in node.aggregates
        )
        return Aggregate(child, tuple(dict.fromkeys((*node.keys, *keys.values()))), calls), above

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
        read = [value for value in _expressions(reader) if value and self._reads_outer(value)]
        if not read and not force:
            return plan, rising, {}
        values, new = self._outer_values([*rising, *read])
        condition = conjunction(substitute(predicate, new) for predicate in rising)
        return Join(plan, values, "inner", condition), _same_values(new), new

    def _outer_values(self, readers: Sequence[Expr]) -> tuple[Node, Restated]:
        """At least the distinct values of the outer columns that are read, under new ids."""
        wanted = [column for column in columns_of(*readers) if column in self.columns]
        copy, new = fresh(_origin(self.outer, set(wanted)))
        return Aggregate(copy, tuple(new[c] for c in wanted)), {c: new[c] for c in wanted}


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


def _first_rows(plan: Node, keys: Sequence[Column], order: SortKey) -> Node:
    """The rows that no other row with the same keys sorts before."""
    copy, new = fresh(plan)
    grouping, value = Grouping(), new[order.column]
    for key in keys:
        grouping.add_key(new[key])
    best: Expr = grouping.add_call(aggregate("max" if order.descending else "min", value))
    if not order.nulls_last:
        rows, known = (grouping.add_call(aggregate("count", arg)) for arg in (None, value))
        best = call("case", call("eq", rows, known), best, literal(None))
    same = [*_same_values({key: new[key] for key in keys}), *_same_values({order.column: best})]
    return Join(plan, grouping.over(copy), "semi", conjunction(same))


def _twin(column: Column) -> Column:
    return Column.new(column.name, column.type)


def _same_values(copies: Restated) -> list[Expr]:
    return [call("not_distinct", copy, column) for column, copy in copies.items()]


def _counts_from_zero(node: Aggregate) -> Restated:
    """A left join gives null for a group with no rows, which is right for all but count."""
    return {
        column: call("coalesce", column, literal(0))
        for column, one in node.aggregates
        if one.function == "count"
    }
