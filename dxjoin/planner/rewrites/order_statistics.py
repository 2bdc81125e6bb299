"""Quantiles and the mode, from a window over the sorted values.

No task ever holds a group's values, so a group may be larger than memory. Values that are likely
to repeat are first counted by a group-by, and a running sum then says which is at which position.
"""

from collections.abc import Callable
from decimal import Decimal

import pyarrow as pa

from dxjoin import types
from dxjoin.expr import aggregate, call, cast, literal, sort_key, struct
from dxjoin.expr.aggregates import QUANTILES
from dxjoin.expr.functions.base import BIGINT, DOUBLE
from dxjoin.expr.tree import AggregateCall, Column, Expr
from dxjoin.plan.derive import column_for, extended
from dxjoin.plan.logical import Node, SortKey, Window
from dxjoin.plan.window_calls import Edge, WindowCall, WindowFrame

ORDER_STATISTICS = (*QUANTILES, "mode")
_RUNNING = WindowFrame("rows")
_WHOLE = WindowFrame("rows", end=Edge("following"))
_PLACES = 15


def needs_no_counts(call: AggregateCall) -> bool:
    """Whether it is a quantile of values that seldom repeat, so that counting would not repay."""
    if call.function not in QUANTILES or call.distinct or call.arg is None:
        return False
    return types.is_float(call.arg.type) or types.is_timestamp(call.arg.type)


class OrderStatistics:
    """Of `value`. If `counted`, the plan has a row for each distinct value, with its `count`."""

    def __init__(self, keys: tuple[Column, ...], value: Column, counted: bool) -> None:
        self.keys, self.value, self.counted = keys, value, counted
        self.count = Column.new("count", BIGINT)
        self._weights: dict[Column, Expr] = {}
        self._windows: dict[WindowCall, Column] = {}

    def result(self, wanted: AggregateCall, add: Callable[[AggregateCall], Expr]) -> Expr:
        """The statistic, from plain aggregates, which `add` computes over the plan of `ranked`."""
        weight = self._weight(wanted.distinct)
        if wanted.function == "mode":
            candidate = struct({"rarity": call("neg", weight), "value": self.value})
            return call("field", add(aggregate("min", candidate)), literal("value"))
        assert wanted.fraction is not None
        fraction, descending = abs(wanted.fraction), wanted.fraction < 0
        if self.counted:
            through, total = (self._window("sum", frame, weight) for frame in (_RUNNING, _WHOLE))
        else:
            through, total = (
                self._window("row_number", WindowFrame()),
                self._window("count", _WHOLE, self.value),
            )

        def at(position: Expr) -> Expr:
            """Positions count from 1."""
            if descending:
                position = call("sub", call("add", total, literal(1)), position)
            here = call("eq", position, through)
            if self.counted:
                before = call("sub", through, weight)
                here = call("and", call("lt", before, position), call("le", position, through))
            return add(aggregate("any", call("case", here, self.value, literal(None))))

        if wanted.function == "quantile_disc":
            exact = literal(round(Decimal(fraction), _PLACES), pa.decimal128(_PLACES + 1, _PLACES))
            reached = cast(call("ceil", call("mul", total, exact)), BIGINT)
            return at(call("greatest", reached, literal(1)))

        def place(count: Expr) -> Expr:
            return call("mul", call("sub", cast(count, DOUBLE), literal(1)), literal(fraction))

        ends = (call("add", call(end, place(total)), literal(1)) for end in ("floor", "ceil"))
        low, high = (at(cast(end, BIGINT)) for end in ends)
        share = call("mod", place(add(aggregate("any", total))), literal(1))
        return call("interpolate", cast(low, wanted.type), cast(high, wanted.type), share)

    def ranked(self, child: Node) -> Node:
        order = column_for(sort_key(self.value))
        plan = extended(child, [*self._weights.items(), (order, sort_key(self.value))])
        calls = tuple((column, one) for one, column in self._windows.items())
        return Window(plan, self.keys, (SortKey(order),), calls) if calls else plan

    def _weight(self, distinct: bool) -> Column:
        if not distinct:
            return self.count
        if not self._weights:
            self._weights[Column.new("once", BIGINT)] = call("least", self.count, literal(1))
        return next(iter(self._weights))

    def _window(self, function: str, frame: WindowFrame, *args: Column) -> Column:
        wanted = WindowCall(function, args, BIGINT, frame)
        return self._windows.setdefault(wanted, Column.new(function, BIGINT))
