"""The keys and aggregates of one GROUP BY."""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import cache

from dxjoin.errors import QueryError
from dxjoin.expr import show
from dxjoin.expr.tree import AggregateCall, Call, Column, Expr, columns_of
from dxjoin.plan.derive import column_for, extended
from dxjoin.plan.logical import Aggregate, Node


class Grouping:
    """Collects keys and calls while a query is bound. Each stands for a column of the Aggregate."""

    def __init__(self) -> None:
        self.keys: dict[Expr, Column] = {}
        self.calls: dict[AggregateCall, Column] = {}

    def add_key(self, value: Expr) -> None:
        if self.has_aggregate(value):
            raise QueryError(f"Cannot group by {show(value)}, which has an aggregate.")
        self.keys.setdefault(value, column_for(value))

    def add_call(self, call: AggregateCall) -> Column:
        if call.arg is not None and self.has_aggregate(call.arg):
            raise QueryError(f"Aggregates cannot be nested, as in {show(call)}. Use a subquery.")
        return self.calls.setdefault(call, Column.new(show(call), call.type))

    def has_aggregate(self, value: Expr) -> bool:
        return not set(self.calls.values()).isdisjoint(columns_of(value))

    def lift(self, value: Expr, inputs: Collection[Column]) -> Expr:
        """A value over the ungrouped `inputs`, restated over the Aggregate's columns."""

        @cache
        def lifted(part: Expr) -> Expr:
            if isinstance(part, Column | Call) and part in self.keys:
                return self.keys[part]
            if isinstance(part, Call):
                return replace(part, args=tuple(map(lifted, part.args)))
            if isinstance(part, Column) and part in inputs:
                raise ungrouped(part)
            return part

        return lifted(value)

    def over(self, plan: Node, resolve: Callable[[Expr], Expr] = lambda value: value) -> Aggregate:
        """The Aggregate. `resolve` restates a key or an argument over the plan's columns."""
        plan = extended(plan, ((column, resolve(value)) for value, column in self.keys.items()))
        calls = tuple(
            (column, replace(call, arg=call.arg and resolve(call.arg)))
            for call, column in self.calls.items()
        )
        return Aggregate(plan, tuple(self.keys.values()), calls)


def ungrouped(column: Column) -> QueryError:
    return QueryError(
        f"The column {column.name!r} is neither grouped nor aggregated. "
        f"Group by it, or write any_value({show(column)})."
    )
