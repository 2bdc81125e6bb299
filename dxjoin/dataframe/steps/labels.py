"""Steps that choose, name and move columns, and leave the rows alone."""

from dataclasses import replace
from typing import Any

import pandas as pd
from pandas.api.types import is_list_like

from dxjoin.dataframe.columns.value import Value, constant, require
from dxjoin.dataframe.frame import Frame, Numbering, dtypes_of
from dxjoin.dataframe.internals import REQUESTED, DaskExpr
from dxjoin.dataframe.scope import Scope


def listed(labels: Any) -> list[Any]:
    return list(labels) if is_list_like(labels) and not isinstance(labels, tuple) else [labels]


def column(frame: Frame, label: Any, levels: bool = False) -> Value:
    """With `levels`, the label may name a level of the index."""
    labels = frame.labels + (list(frame.meta.index.names) if levels and frame.levels else [])
    require(pd.api.types.is_hashable(label), "a key is not a label")
    require(labels.count(label) == 1, f"{label!r} is not one column")
    return frame.fields[labels.index(label)]


def _same(scope: Scope, expr: DaskExpr) -> Frame:
    return scope.frame(expr.frame)


def _chosen(scope: Scope, expr: DaskExpr) -> Frame:
    frame, meta = scope.frame(expr.frame), expr._meta
    require(frame.rows and frame.meta.ndim == 2 and expr.ndim, "it picks rows by their labels")
    require(frame.meta.columns.is_unique, "two columns have one label")
    places = {label: place for place, label in enumerate(frame.labels)}
    labels = list(meta.columns) if meta.ndim == 2 else [meta.name]
    require(all(label in places for label in labels), "it picks a level of the labels")
    return replace(frame, columns=tuple(frame.columns[places[label]] for label in labels))


def _renamed_series(scope: Scope, expr: DaskExpr) -> Frame:
    name = expr.operand("index")
    require(name is None or pd.api.types.is_scalar(name), "it changes the index")
    return scope.frame(expr.frame)


def _assigned(scope: Scope, expr: DaskExpr) -> Frame:
    frame = scope.frame(expr.frame)
    require(frame.meta.columns.is_unique and frame.meta.columns.nlevels == 1, "its labels repeat")
    columns = dict(zip(frame.labels, frame.columns, strict=True))
    for label, given in zip(expr.keys, expr.vals, strict=True):
        value = scope.operand(given, frame.rows, wider=True)
        columns[label] = value if isinstance(value, Value) else constant(value)
    return replace(frame, columns=tuple(columns[label] for label in expr._meta.columns))


def _reset_index(scope: Scope, expr: DaskExpr) -> Frame:
    frame = scope.frame(expr.frame)
    require(expr.drop or frame.levels, "it makes a column of row numbers")
    rows = replace(frame.own_rows, filtered=None, divided=False, order=frame.own_rows.chosen_order)
    columns = frame.columns if expr.drop else frame.levels + frame.columns
    require(len(columns) == len(dtypes_of(expr)), "its columns are not as declared")
    return Frame(rows, columns, Numbering.IN_ORDER if rows.order else Numbering.ANY)


_RENAMING = "RenameFrame ColumnsSetter RenameAxis ToFrame AddPrefix AddSuffix _DeepCopy"
STEPS = {
    **{f"expr.{name}": _same for name in _RENAMING.split()},
    REQUESTED: _same,
    "expr.Projection": _chosen,
    "expr.Drop": _chosen,
    "expr.RenameSeries": _renamed_series,
    "expr.Assign": _assigned,
    "expr.ResetIndex": _reset_index,
}
