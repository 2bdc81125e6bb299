"""`merge_asof`: each left row, in the order of its key, with the nearest right row."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from dask.dataframe.dask_expr import new_collection

from dxjoin.dataframe.columns.value import Gap, Value, require
from dxjoin.dataframe.frame import AlignedRows, Arrangement, Frame, Numbering, OrderKey
from dxjoin.dataframe.internals import DaskExpr
from dxjoin.dataframe.layout import MergeSide
from dxjoin.dataframe.scope import Scope
from dxjoin.dataframe.steps.labels import listed
from dxjoin.dataframe.steps.merge_keys import described, fields_at, sides
from dxjoin.expr import call
from dxjoin.expr.tree import Column
from dxjoin.plan.asof import asof_join
from dxjoin.plan.logical import Filter, Window
from dxjoin.plan.window_calls import WindowCall


def _by(side: MergeSide, labels: Any) -> list[int]:
    return [] if labels is None else MergeSide(side.meta, listed(labels)).keys()


def _in_own_order(scope: Scope, frame: Frame, on: Value) -> Frame:
    """Among right rows with one key, their order decides, so a sort below has to happen."""
    rows = frame.own_rows
    if all(key.value.expr == on.expr for key in rows.chosen_order):
        return frame
    plan, fields, _ = scope.in_order(rows, frame.fields)
    return replace(frame, rows=AlignedRows(plan, rows.arrangement)).with_fields(fields)


def _is_sorted(operand: DaskExpr, frame: Frame, place: int) -> bool:
    rows, (key,) = frame.own_rows, fields_at(frame, [place])
    if rows.order and rows.order[0].value.expr == key.expr and not rows.order[0].descending:
        return not (key.may_be_missing and _computed(operand, frame, place, _has_missing))
    return rows.arrangement is not Arrangement.FREE and _computed(operand, frame, place, _rises)


def _computed(operand: DaskExpr, frame: Frame, place: int, test: Callable[[Any], Any]) -> bool:
    side = new_collection(operand)
    keys = side[frame.labels[place]] if place < len(frame.columns) else side.index.to_series()
    return bool(test(keys).compute())


def _has_missing(keys: Any) -> Any:
    return keys.count() < keys.size


def _rises(keys: Any) -> Any:
    return keys.is_monotonic_increasing


def _merge_asof(scope: Scope, expr: DaskExpr) -> Frame:
    ours, theirs = described(expr)
    places = [ours.keys() + _by(ours, expr.left_by), theirs.keys() + _by(theirs, expr.right_by)]
    frames = [scope.frame(expr.left), scope.frame(expr.right)]
    if expr._name not in scope.methods:
        for operand, frame, place in zip((expr.left, expr.right), frames, places, strict=True):
            require(_is_sorted(operand, frame, place[0]), "Dask refuses keys that are not sorted")
    frames[1] = _in_own_order(scope, frames[1], fields_at(frames[1], places[1])[0])
    left, right = sides(scope, frames, places, {})
    left_plan, ties = left.plan, left.order
    if not ties:
        number = Column.new("row", pa.int64())
        left_plan = Window(left_plan, (), (), ((number, WindowCall("row_number", (), pa.int64())),))
        ties = (OrderKey(Value(number, np.dtype("int64"), False)),)
    equal = [
        (a.expr, b.expr, bool(a.nullable and b.nullable))
        for a, b in zip(left.keys[1:], right.keys[1:], strict=True)
    ]
    on = left.keys[0].expr, right.keys[0].expr
    strict, method = not expr.allow_exact_matches, scope.methods.get(expr._name)
    plan = asof_join(
        left_plan,
        right.plan,
        "left",
        equal,
        on,
        expr.direction,
        strict,
        expr.tolerance,
        None,
        method,
    )
    right = right.thinned().padded(Gap(Filter(plan, call("is_null", on[1]))))
    own, other = frames[0].labels, frames[1].labels
    merged = {j for i, j in zip(*places, strict=True) if own[i : i + 1] == other[j : j + 1]}
    added = [value for j, value in enumerate(right.fields[: len(other)]) if j not in merged]
    columns = (*left.fields[: len(own)], *added)
    require(len(columns) == len(expr._meta.columns), "its columns are unusual")
    rows = AlignedRows(plan, Arrangement.FREE, (OrderKey(left.keys[0]), *ties))
    if not (expr.left_index or expr.right_index):
        return Frame(rows, columns, Numbering.ANY)
    return Frame(rows, columns, tuple(left.fields[len(own) :]) or frames[0].index)


STEPS = {"merge_asof.MergeAsof": _merge_asof}
