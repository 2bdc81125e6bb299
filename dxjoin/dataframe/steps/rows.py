"""Steps that drop, order and stack rows."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from dask.dataframe.dask_expr import new_collection
from pandas.api.extensions import no_default
from pandas.api.types import is_list_like

from dxjoin.dataframe import internals
from dxjoin.dataframe.columns.comparing import identical, notna
from dxjoin.dataframe.columns.value import ORDERED, Value, holds, require
from dxjoin.dataframe.encoding import known_categories
from dxjoin.dataframe.frame import AlignedRows, Arrangement, Frame, Numbering, OrderKey
from dxjoin.dataframe.internals import DaskExpr
from dxjoin.dataframe.scope import Scope
from dxjoin.dataframe.steps import query_text
from dxjoin.dataframe.steps.labels import column, listed
from dxjoin.expr import call
from dxjoin.expr.tree import Column, Expr
from dxjoin.plan.derive import shared
from dxjoin.plan.logical import Filter, Limit, Project, Union
from dxjoin.plan.traverse import settled


def kept(scope: Scope, frame: Frame, test: Expr) -> Frame:
    rows, test = frame.own_rows, holds(test)
    plan = settled(Filter(scope.plan(rows, [test]), test))
    return frame.thinned(replace(rows, plan=plan, filtered=rows))


def _filtered(scope: Scope, frame: Frame, predicate: Any) -> Frame:
    require(internals.is_expr(predicate) and predicate.ndim == 1, "it picks rows by their labels")
    test = scope.operand(predicate, frame.rows, wider=True)
    require(test.kind == "bool" and not test.may_widen, "its condition may not be boolean")
    return kept(scope, frame, test.expr)


def _filter(scope: Scope, expr: DaskExpr) -> Frame:
    return _filtered(scope, scope.frame(expr.frame), expr.predicate)


def _loc(scope: Scope, expr: DaskExpr) -> Frame:
    require(expr.cindexer is None, "it picks columns too")
    return _filtered(scope, scope.frame(expr.frame), expr.iindexer)


def _query(scope: Scope, expr: DaskExpr) -> Frame:
    settings = dict(expr.expr_kwargs)
    variables = settings.pop("local_dict", None) or {}
    require(not settings, "it has arguments")
    frame = scope.frame(expr.frame)
    test = query_text.parsed(expr.operand("_expr"), new_collection(expr.frame), variables).expr
    own = {node._name for node in expr.frame.walk()}
    inner = replace(scope, frames={expr.frame._name: frame}, used={})
    for node in internals.bottom_up(test):
        if node._name not in own and internals.kind(node) != "expr._DelayedExpr":
            inner.frames[node._name] = inner.translated(node)
    return _filtered(inner, frame, test)


def present(values: Sequence[Value], how: str = "and") -> Expr:
    tests = [notna(np.dtype(bool), x).expr for x in values if how == "or" or x.may_be_missing]
    return call(how, *tests)


def _dropna(scope: Scope, expr: DaskExpr) -> Frame:
    frame = scope.frame(expr.frame)
    values, how = frame.columns, "and"
    if expr.ndim == 2:
        require(expr.thresh is None or expr.thresh is no_default, "it has a threshold")
        how = "or" if expr.how == "all" else "and"
        if expr.subset is not None:
            values = tuple(column(frame, label) for label in listed(expr.subset))
    result = kept(scope, frame, present(values, how))
    whole = {value.expr for value in values} if how == "and" else set()
    return result.with_fields(
        [replace(x, nullable=False, nan=False) if x.expr in whole else x for x in result.fields]
    )


def _sorted(frame: Frame, keys: Sequence[OrderKey]) -> Frame:
    """Ties keep the order that they had, where the plan knows it."""
    for key in keys:
        sortable = key.value.kind in ORDERED or known_categories(key.value.dtype)
        require(sortable, f"it sorts {key.value.dtype}")
    rows = frame.own_rows
    return frame.thinned(AlignedRows(rows.plan, Arrangement.FREE, (*keys, *rows.chosen_order)))


def _keys(frame: Frame, labels: Any, ascending: Any) -> list[OrderKey]:
    values = frame.columns
    if frame.meta.ndim == 2:
        values = tuple(column(frame, label, levels=True) for label in listed(labels))
    rising = ascending if is_list_like(ascending) else [ascending] * len(values)
    return [OrderKey(value, not up) for value, up in zip(values, rising, strict=True)]


def _sort_values(scope: Scope, expr: DaskExpr) -> Frame:
    custom = expr.operand("sort_function") or expr.operand("sort_function_kwargs")
    require(not custom, "it has a sort function")
    require(expr.na_position == "last", "Dask does not always put missing values first")
    frame = scope.frame(expr.frame)
    result = _sorted(frame, _keys(frame, expr.by, expr.ascending))
    return replace(result, index=Numbering.IN_ORDER) if expr.ignore_index else result


def _set_index(scope: Scope, expr: DaskExpr) -> Frame:
    frame, other = scope.frame(expr.frame), expr.operand("_other")
    require(not expr.append and expr.ascending, "it adds a level")
    require(not internals.is_expr(other), "its index is not a column")
    result = _sorted(frame, [OrderKey(column(frame, other))])
    place = frame.labels.index(other)
    columns = tuple(x for i, x in enumerate(result.columns) if i != place or not expr.drop)
    return Frame(replace(result.own_rows, divided=True), columns, (result.columns[place],))


def _first(scope: Scope, frame: Frame, count: Any) -> Frame:
    require(isinstance(count, int) and count >= 0, "it counts from the end")
    plan, fields, order = scope.in_order(frame.own_rows, frame.fields)
    rows = AlignedRows(shared(Limit(plan, count)), frame.own_rows.arrangement, order)
    result = frame.with_fields(fields).thinned(rows)
    return result if frame.levels else replace(result, index=frame.index)


def _head(scope: Scope, expr: DaskExpr) -> Frame:
    frame = scope.frame(expr.frame)
    rows = frame.own_rows
    free = rows.arrangement is Arrangement.FREE
    require(rows.chosen_order or free, "Dask reads only its first partitions")
    return _first(scope, frame, expr.n)


def _tail(scope: Scope, expr: DaskExpr) -> Frame:
    def turned(frame: Frame) -> Frame:
        order = tuple(key.reversed() for key in frame.own_rows.order)
        return replace(frame, rows=replace(frame.own_rows, order=order))

    frame = scope.frame(expr.frame)
    require(frame.own_rows.chosen_order, "Dask reads only its last partition")
    last = turned(_first(scope, turned(frame), expr.n))
    return replace(last, index=Numbering.LOST) if last.index is Numbering.IN_ORDER else last


def _top(scope: Scope, expr: DaskExpr) -> Frame:
    frame, kind = scope.frame(expr.frame), internals.kind(expr)
    ascending = expr.ascending if kind == "reductions.NFirst" else kind == "reductions.NSmallest"
    return _first(scope, _sorted(frame, _keys(frame, expr._columns, ascending)), expr.n)


def _repartition(scope: Scope, expr: DaskExpr) -> Frame:
    require(isinstance(expr.operand("new_partitions"), int), "it is not by a count")
    frame = scope.frame(expr.frame)
    return replace(frame, rows=replace(frame.own_rows, filtered=None))


def _concat(scope: Scope, expr: DaskExpr) -> Frame:
    require(expr.axis == 0 and not expr.interleave_partitions, "it aligns rows")
    frames = [scope.frame(operand) for operand in expr._frames]
    first = frames[0]
    require(all(x.meta.ndim == expr.ndim for x in frames), "it stacks frames and series")
    require(all(x.labels == first.labels for x in frames), "its frames have different columns")
    require(all(len(x.levels) == len(first.levels) for x in frames), "their indexes differ")
    parts = [scope.computed(x.rows, x.fields, anew=True) for x in frames]
    fields = [_stacked(values) for values in zip(*(values for _, values in parts), strict=True)]
    inputs = tuple(
        Project(plan, tuple((Column.new("", x.expr.type), x.expr) for x in values))
        for plan, values in parts
    )
    plan = Union(inputs, tuple(x.expr for x in fields if isinstance(x.expr, Column)))
    arranged = any(x.own_rows.is_arranged for x in frames)
    rows = AlignedRows(plan, Arrangement.ARRANGED if arranged else Arrangement.STORED)
    index = Numbering.ANY if all(x.index is Numbering.ANY for x in frames) else Numbering.LOST
    return replace(first, rows=rows, index=index).with_fields(fields)


def _stacked(values: Sequence[Value]) -> Value:
    first = values[0]
    for value in values:
        alike = identical(value.dtype, first.dtype) and value.expr.type == first.expr.type
        require(alike and value.categories is None, "its frames have different dtypes")
    return Value(
        Column.new(getattr(first.expr, "name", ""), first.expr.type),
        first.dtype,
        any(x.nullable for x in values),
        any(x.nan for x in values),
        frozenset().union(*(x.gaps for x in values)),
        all(x.shows_gaps for x in values),
    )


STEPS = {
    "expr.Filter": _filter,
    "indexing.Loc": _loc,
    "expr.Query": _query,
    "expr.DropnaFrame": _dropna,
    "expr.DropnaSeries": _dropna,
    "shuffle.SortValues": _sort_values,
    "shuffle.SetIndex": _set_index,
    "expr.Head": _head,
    "expr.Tail": _tail,
    "reductions.NLargest": _top,
    "reductions.NSmallest": _top,
    "reductions.NFirst": _top,
    "repartition.Repartition": _repartition,
    "concat.Concat": _concat,
}
