"""Group-bys, distinct rows and reductions to a scalar."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from dxjoin.dataframe import internals
from dxjoin.dataframe.columns.aggregating import aggregated
from dxjoin.dataframe.columns.comparing import keeps_nan
from dxjoin.dataframe.columns.value import ORDERED, Value, require
from dxjoin.dataframe.frame import AlignedRows, Arrangement, Frame, Numbering, OrderKey, dtypes_of
from dxjoin.dataframe.internals import DaskExpr
from dxjoin.dataframe.scope import Scope, Step, column_for_aggregate
from dxjoin.dataframe.steps.labels import column, listed
from dxjoin.dataframe.steps.rows import kept, present
from dxjoin.expr.tree import AggregateCall, Column
from dxjoin.plan.derive import column_for, extended, shared
from dxjoin.plan.logical import Aggregate


@dataclass(frozen=True)
class _Wanted:
    function: str
    value: Value | None
    dtype: Any
    ddof: int = 1


def _grouped(
    scope: Scope, frame: Frame, keys: Sequence[Value], wanted: Sequence[_Wanted], dropna: bool
) -> Frame:
    """The keys are the index. The rows are in no order yet."""
    for key in keys:
        require(key.kind in (*ORDERED, "category"), f"it groups by {key.dtype}")
        require(key.kind != "bool" or not key.may_widen, "its booleans may have become objects")
    keys = [key.cleaned() for key in keys]
    if dropna and any(key.nullable for key in keys):
        frame = kept(scope, frame, present(keys))
        keys = [replace(key, nullable=False, shows_gaps=False) for key in keys]
    calls: dict[AggregateCall, Column] = {}

    def register(call: AggregateCall) -> Column:
        return calls.setdefault(call, column_for_aggregate(call))

    values = [aggregated(x.function, x.dtype, x.value, register, x.ddof) for x in wanted]
    columns = {key.expr: column_for(key.expr) for key in keys}
    plan = scope.plan(frame.rows, [*columns, *(call.arg for call in calls)])
    plan = extended(plan, ((made, expr) for expr, made in columns.items()))
    aggregates = tuple((made, call) for call, made in calls.items())
    plan = shared(Aggregate(plan, tuple(columns.values()), aggregates))
    index = tuple(replace(key, expr=columns[key.expr]) for key in keys)
    return Frame(AlignedRows(plan, Arrangement.FREE), tuple(values), index)


def _group_by(scope: Scope, expr: DaskExpr, wanted: Sequence[_Wanted]) -> Frame:
    frame = scope.frame(expr.frame)
    keys = [
        scope.operand(key, frame.rows) if internals.is_expr(key) else column(frame, key, True)
        for key in expr.by
    ]
    unobserved = not expr.observed and any(key.kind == "category" for key in keys)
    require(not unobserved, "it makes a row for each category that does not occur")
    # Dask's `nunique` always drops missing keys. Its `mean`, `var` and `std` do only if told to.
    distinct = internals.kind(expr) == "groupby.NUnique"
    usual = not internals.is_a(expr, "groupby.GroupByReduction")
    dropna = distinct or (usual if expr.dropna is None else expr.dropna)
    result = _grouped(scope, frame, keys, wanted, dropna)
    shuffled = distinct and expr.operand("split_out") is True
    if expr.sort or (scope.partitions[expr._name] == 1 and not shuffled):
        order = tuple(map(OrderKey, result.levels))
        result = replace(result, rows=replace(result.own_rows, order=order))
    return result


def _single(function: str, scope: Scope, expr: DaskExpr) -> Frame:
    frame, meta = scope.frame(expr.frame), expr._meta
    given = expr.operand("chunk_kwargs") if "chunk_kwargs" in expr._parameters else None
    require(set(given or ()) <= {"numeric_only"}, "it has arguments")
    labels = list(meta.columns) if meta.ndim == 2 else [meta.name]
    if function == "size":
        values: Sequence[Value | None] = [None]
    elif frame.meta.ndim == 1:
        values = frame.columns
    else:
        values = [column(frame, label) for label in labels]
    ddof = expr.ddof if "ddof" in expr._parameters else 1
    pairs = zip(values, dtypes_of(expr), strict=True)
    return _group_by(scope, expr, [_Wanted(function, *pair, ddof) for pair in pairs])


def _several(scope: Scope, expr: DaskExpr) -> Frame:
    frame, dtypes = scope.frame(expr.frame), dtypes_of(expr)
    require(len(expr.spec) == len(dtypes), "its columns are not as declared")
    wanted = []
    for (_, function, label), dtype in zip(expr.spec, dtypes, strict=True):
        require(isinstance(function, str), "it calls a Python function")
        value = frame.columns[0] if frame.meta.ndim == 1 else column(frame, label)
        wanted.append(_Wanted(function, None if function == "size" else value, dtype))
    return _group_by(scope, expr, wanted)


def _value_counts(scope: Scope, expr: DaskExpr) -> Frame:
    frame = scope.frame(expr.frame)
    require(expr.ndim == frame.meta.ndim == 1 and not expr.normalize, "it gives shares")
    require(frame.columns[0].kind != "category", "it counts categories that do not occur")
    wanted = [_Wanted("size", None, expr._meta.dtype)]
    result = _grouped(scope, frame, frame.columns, wanted, expr.dropna)
    order = OrderKey(result.columns[0], not expr.ascending), OrderKey(result.levels[0])
    return replace(result, rows=replace(result.own_rows, order=order if expr.sort else ()))


def _distinct(scope: Scope, expr: DaskExpr) -> Frame:
    frame, index = scope.frame(expr.frame), Numbering.ANY
    if internals.kind(expr) == "reductions.DropDuplicates":
        whole = expr.subset is None or set(listed(expr.subset)) == set(frame.labels)
        require(whole and expr.keep, "which row it keeps depends on their order")
        if frame.index is not Numbering.ANY and not expr.ignore_index:
            index = Numbering.LOST
    result = _grouped(scope, frame, frame.columns, [], dropna=False)
    arrangement = Arrangement.FREE
    if scope.partitions[expr._name] == 1:
        rows = frame.own_rows
        arrangement = Arrangement.ARRANGED if rows.is_arranged else rows.arrangement
    return Frame(AlignedRows(result.own_rows.plan, arrangement), result.levels, index)


def _reduction(function: str, scope: Scope, expr: DaskExpr) -> Frame:
    require(expr.frame.ndim == 1 and expr.ndim == 0, "it reduces a frame")
    require("skipna" not in expr._parameters or expr.skipna, "it does not skip missing values")
    frame = scope.frame(expr.frame)
    (value,) = frame.columns
    require(not keeps_nan(value), "Arrow does not skip NaN")
    register = partial(scope.reduction, frame.own_rows)
    result = aggregated(function, dtypes_of(expr)[0], value, register)
    if function in ("min", "max", "mean"):
        require(isinstance(value.dtype, np.dtype), f"it reduces {value.dtype}")
        result = replace(result, nullable=True)
    return Frame(None, (result,))


def _length(scope: Scope, expr: DaskExpr) -> Frame:
    counted = expr.frame.frame if internals.kind(expr.frame) == "expr.Index" else expr.frame
    require(internals.kind(expr) == "reductions.Len" or counted.ndim == 1, "it counts cells")
    register = partial(scope.reduction, scope.frame(counted).own_rows)
    return Frame(None, (aggregated("size", np.dtype("int64"), None, register),))


_SINGLE = ("Sum", "Min", "Max", "Count", "Size", "Mean", "Var", "Std", "NUnique")
_SCALAR = ("Sum", "Min", "Max", "Mean", "Count")
STEPS: dict[str, Step] = {
    **{f"groupby.{name}": partial(_single, name.lower()) for name in _SINGLE},
    **{f"reductions.{name}": partial(_reduction, name.lower()) for name in _SCALAR},
    "groupby.GroupbyAggregation": _several,
    "reductions.ValueCounts": _value_counts,
    "reductions.Unique": _distinct,
    "reductions.DropDuplicates": _distinct,
    "reductions.Len": _length,
    "reductions.Size": _length,
}
