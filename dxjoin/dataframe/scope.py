"""What the translation of one step can ask: for its operands, and for plans over them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

from dxjoin.dataframe import internals
from dxjoin.dataframe.columns.value import Gap, Value, require
from dxjoin.dataframe.frame import AlignedRows, Frame, OrderKey
from dxjoin.dataframe.inputs import Input, InputField, Resolve
from dxjoin.dataframe.internals import DaskExpr
from dxjoin.expr import call, show
from dxjoin.expr.tree import AggregateCall, Column, Expr, columns_of
from dxjoin.plan.derive import column_for, shared
from dxjoin.plan.logical import Aggregate, Filter, Join, Node, Project, Sort, SortKey
from dxjoin.plan.traverse import fresh, settled

Step = Callable[["Scope", DaskExpr], Frame]

_DEEPEST = 200


@dataclass
class Scope:
    steps: Mapping[str, Step]
    resolve: Resolve
    frames: dict[str, Frame] = field(default_factory=dict)
    """By the name of Dask's expression: those that a step above may take in."""
    partitions: dict[str, int] = field(default_factory=dict)
    methods: dict[str, Any] = field(default_factory=dict)
    """The method of each merge that has to run here, as `dx.merge` was given options."""
    inputs: dict[str, Input] = field(default_factory=dict)
    used: dict[str, bool] = field(default_factory=dict)
    """The operands that the present step has asked for, and whether it took each as an input."""
    _read: dict[str, Frame] = field(default_factory=dict)
    _reductions: dict[Column, tuple[AlignedRows, AggregateCall]] = field(default_factory=dict)

    def translated(self, expr: DaskExpr) -> Frame:
        require(internals.kind(expr) in self.steps, "it has no translation")
        frame = self.steps[internals.kind(expr)](self, expr)
        depths = (getattr(value.expr, "depth", 0) for value in frame.columns)
        require(max(depths, default=0) <= _DEEPEST, "its expression is too deep")
        return replace(frame, meta=expr._meta)

    def frame(self, expr: DaskExpr) -> Frame:
        if expr._name in self.frames:
            self.used[expr._name] = False
            return self.frames[expr._name]
        if expr._name not in self._read:
            self._read[expr._name] = self.read(expr)[0]
        self.used[expr._name] = True
        return self._read[expr._name]

    def input(self, expr: DaskExpr) -> Input:
        if expr._name not in self.inputs:
            require(not internals.is_scalar(expr), "an operand is a scalar that Dask computes")
            labelled = hasattr(expr._meta, "index") and hasattr(expr._meta, "iloc")
            require(labelled, "an operand is not a pandas frame or series")
            self.inputs[expr._name] = Input(expr, self.resolve, len(self.inputs) + 1)
        return self.inputs[expr._name]

    def read(self, expr: DaskExpr, *more: InputField) -> tuple[Frame, list[Value]]:
        """The expression as an input, even if it could be translated."""
        source = self.input(expr)
        self.used[expr._name] = True
        frame, values = source.frame(*more)
        if not (source.in_memory or source.parquet):
            frame = replace(frame, rows=replace(frame.own_rows, plan=shared(frame.own_rows.plan)))
        return frame, values

    def operand(self, operand: Any, rows: AlignedRows | None, wider: bool = False) -> Any:
        """A series or a scalar as a Value over these rows; anything else as it is.

        With `wider` it may have more rows, from which pandas would pick these by their labels.
        """
        if not internals.is_expr(operand):
            return operand
        frame = self.frame(operand)
        require(len(frame.columns) == 1 and operand.ndim < 2, "an operand is a frame")
        aligned = frame.rows is rows or (wider and rows and frame.rows and rows.within(frame.rows))
        require(frame.rows is None or aligned, "an operand stays with Dask, or has other rows")
        value = frame.columns[0]
        return value if frame.rows is rows or not value.gaps else replace(value, shows_gaps=False)

    def reduction(self, rows: AlignedRows, aggregate: AggregateCall) -> Column:
        """A scalar's column. `plan` adds it where it is used, with the others of the same rows."""
        column = column_for_aggregate(aggregate)
        self._reductions[column] = rows, aggregate
        return column

    def plan(self, rows: AlignedRows | None, exprs: Iterable[Expr | None]) -> Node:
        """The rows, with every scalar that the expressions read."""
        present = set(rows.plan.columns) if rows else set()
        wanted: dict[AlignedRows, dict[Column, AggregateCall]] = {}
        for column in columns_of(*exprs):
            if column not in present:
                over, aggregate = self._reductions[column]
                wanted.setdefault(over, {})[column] = aggregate
        plans = [rows.plan] if rows else []
        for over, aggregates in wanted.items():
            below = self.plan(over, (aggregate.arg for aggregate in aggregates.values()))
            plans.append(shared(Aggregate(below, (), tuple(aggregates.items()))))
        return reduce(lambda a, b: settled(Join(a, b, "inner")), plans)

    def gap(self, rows: AlignedRows | None, value: Value) -> frozenset[Gap]:
        missing = call("is_null", value.expr)
        return frozenset([Gap(Filter(self.plan(rows, [missing]), missing))])

    def computed(
        self, rows: AlignedRows | None, values: Sequence[Value], anew: bool = False
    ) -> tuple[Node, list[Value]]:
        """A plan whose columns are the values. With `anew` it shares no id with any other."""
        columns = {value.expr: column_for(value.expr) for value in values}
        plan: Node = Project(self.plan(rows, columns), tuple((c, e) for e, c in columns.items()))
        if anew:
            plan, renamed = fresh(plan)
            columns = {expr: renamed[column] for expr, column in columns.items()}
        return settled(plan), [replace(value, expr=columns[value.expr]) for value in values]

    def in_order(
        self, rows: AlignedRows, values: Sequence[Value], anew: bool = False
    ) -> tuple[Node, list[Value], tuple[OrderKey, ...]]:
        """Like `computed`, but sorted, and with the order in terms of the new plan."""
        keys = [key.value.cleaned() for key in rows.order]
        plan, made = self.computed(rows, [*values, *keys], anew)
        order = rekeyed(rows.order, made[len(values) :])
        by: dict[Expr, SortKey] = {}
        for key in order:
            column = column_for(key.value.expr)
            by.setdefault(column, SortKey(column, key.descending, key.missing_last))
        return Sort(plan, tuple(by.values())) if by else plan, made[: len(values)], order


def rekeyed(order: Sequence[OrderKey], values: Sequence[Value]) -> tuple[OrderKey, ...]:
    return tuple(replace(key, value=value) for key, value in zip(order, values, strict=True))


def column_for_aggregate(aggregate: AggregateCall) -> Column:
    return Column.new(show(aggregate), aggregate.type)
