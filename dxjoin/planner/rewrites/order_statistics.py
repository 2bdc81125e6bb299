"""Quantiles and the mode, from each distinct value's count.

No task ever holds a group's values, so a group may be larger than memory: they are counted by an
ordinary group-by, and a running sum over the sorted counts says which value is at which position.
"""

from collections.abc import Callable
from decimal import Decimal

import pyarrow as pa

from dxjoin.expr import aggregate, call, cast, literal, sort_key, struct
from dxjoin.expr.aggregates import QUANTILES
from dxjoin.expr.functions.base import BIGINT, DOUBLE
from dxjoin.expr.tree import AggregateCall, Column, Expr
from dxjoin.plan.derive import column_for, extended
from dxjoin.plan.logical import Node, SortKey, Window
from dxjoin.plan.window_calls import Edge, Frame, WindowCall

ORDER_STATISTICS = (*QUANTILES, "mode")
_RUNNING = Frame("rows")
_WHOLE = Frame("rows", end=Edge("following"))
_PLACES = 15


class OrderStatistics:
    """Of `value`, over a plan with a row for each of a group's values, and its `count`."""

    def __init__(self, keys: tuple[Column, ...], value: Column) -> None:
        self.keys, self.value = keys, value
        self.count = Column.new("count", BIGINT)
        self._weights: dict[Column, Expr] = {}
        self._sums: dict[WindowCall, Column] = {}

    def result(self, wanted: AggregateCall, add: Callable[[AggregateCall], Expr]) -> Expr:
        """The statistic, from plain aggregates, which `add` computes over the plan of `ranked`."""
        weight = self._weight(wanted.distinct)
        if wanted.function == "mode":
            candidate = struct({"rarity": call("neg", weight), "value": self.value})
            return call("field", add(aggregate("min", candidate)), literal("value"))
        assert wanted.fraction is not None
        fraction, descending = abs(wanted.fraction), wanted.fraction < 0
        through, total = self._sum(weight, _RUNNING), self._sum(weight, _WHOLE)
        before = call("sub", through, weight)

        def at(position: Expr) -> Expr:
            if descending:
                position = call("sub", call("sub", total, literal(1)), position)
            here = call("and", call("le", before, position), call("lt", position, through))
            return add(aggregate("any", call("case", here, self.value, literal(None))))

        if wanted.function == "quantile_disc":
            exact = literal(round(Decimal(fraction), _PLACES), pa.decimal128(_PLACES + 1, _PLACES))
            reached = cast(call("ceil", call("mul", total, exact)), BIGINT)
            return at(call("sub", call("greatest", reached, literal(1)), literal(1)))

        def place(count: Expr) -> Expr:
            return call("mul", cast(call("sub", count, literal(1)), DOUBLE), literal(fraction))

        low, high = (at(cast(call(end, place(total)), BIGINT)) for end in ("floor", "ceil"))
        share = call("mod", place(add(aggregate("any", total))), literal(1))
        return call("interpolate", cast(low, wanted.type), cast(high, wanted.type), share)

    def ranked(self, counted: Node) -> Node:
        order = column_for(sort_key(self.value))
        plan = extended(counted, [*self._weights.items(), (order, sort_key(self.value))])
        calls = tuple((column, one) for one, column in self._sums.items())
        return Window(plan, self.keys, (SortKey(order),), calls) if calls else plan

    def _weight(self, distinct: bool) -> Column:
        if not distinct:
            return self.count
        if not self._weights:
            self._weights[Column.new("once", BIGINT)] = call("least", self.count, literal(1))
        return next(iter(self._weights))

    def _sum(self, weight: Column, frame: Frame) -> Column:
        summed = WindowCall("sum", (weight,), BIGINT, frame)
        return self._sums.setdefault(summed, Column.new("rows", BIGINT))
