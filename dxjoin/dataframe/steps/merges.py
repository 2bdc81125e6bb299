"""`merge` and `join`. Missing keys match each other, as in pandas."""

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd
import pyarrow as pa

from dxjoin.dataframe.columns.value import Gap, Value, require
from dxjoin.dataframe.encoding import dtypes
from dxjoin.dataframe.frame import AlignedRows, Arrangement, Frame, Numbering, OrderKey
from dxjoin.dataframe.internals import DaskExpr
from dxjoin.dataframe.layout import Origin, origins
from dxjoin.dataframe.scope import Scope
from dxjoin.dataframe.steps.merge_keys import MergedKey, Side, described, merge_sides
from dxjoin.expr import call, literal
from dxjoin.expr.tree import Column, Expr
from dxjoin.plan.derive import extended
from dxjoin.plan.logical import Join, Node
from dxjoin.plan.traverse import settled

_KINDS = {"inner": "inner", "left": "left", "right": "right", "outer": "full", "leftsemi": "semi"}


def _merge(scope: Scope, expr: DaskExpr) -> Frame:
    how, (ours, theirs) = expr.how, described(expr)
    layout = origins(ours, theirs, "inner" if how == "leftsemi" else how, expr.suffixes)
    declared = dtypes(expr._meta)
    width = len(expr._meta.columns) - bool(expr.indicator)
    indicator = declared.pop(width) if expr.indicator else None
    require(len(layout) == len(declared), "its labels are unusual")
    merged = {
        place: MergedKey((origin.left, origin.right), declared[place])
        for place, origin in enumerate(layout)
        if origin.left is not None and origin.right is not None
    }
    if how in ("right", "outer"):
        merged = {n: _widened(scope, expr, key) for n, key in merged.items()}
    left, right = merge_sides(scope, expr, [ours.keys(), theirs.keys()], merged)
    condition = call("and", *map(_equality, left.keys, right.keys))
    left_plan, on_left = _marked(left.plan, expr.indicator and how in ("right", "outer"))
    right_plan, on_right = _marked(right.plan, expr.indicator and how in ("left", "outer"))
    method = scope.methods.get(expr._name)
    plan = settled(Join(left_plan, right_plan, _KINDS[how], condition, method=method))
    left, right = (
        _joined(left, right, condition, how in ("left", "outer"), how in ("right", "outer")),
        _joined(right, left, condition, how in ("right", "outer"), how in ("left", "outer")),
    )
    fields = [_field(place, origin, left, right, how) for place, origin in enumerate(layout)]
    columns = [value for value in fields[:width] if value]
    if expr.indicator:
        left_only, right_only, both = (literal(code, pa.int32()) for code in range(3))
        which = call("case", call("not", on_right), left_only, on_left, both, right_only)
        columns.append(Value(which, indicator, False))
    index = tuple(value for value in fields[width:] if value)
    require(len(index) in (0, len(layout) - width), "its index is partly row numbers")
    rows = _rows(scope, expr, plan, (left, right), layout[width], index)
    numbering = Numbering.IN_ORDER if rows.order else Numbering.ANY
    for side, position in ((left, layout[width].left), (right, layout[width].right)):
        if position is not None and side.frame.index is not Numbering.ANY:
            numbering = Numbering.LOST
    return Frame(rows, tuple(columns), index or numbering)


def _widened(scope: Scope, expr: DaskExpr, key: MergedKey) -> MergedKey:
    """A key of two dtypes has the left one in a partition with no row from the right alone."""
    a, b = (dtypes(x._meta)[i] for x, i in zip((expr.left, expr.right), key.positions, strict=True))
    if a == b or not all(x.kind in "iuf" for x in (a, b)):
        return key
    common = pd.concat([pd.Series([], dtype=a), pd.Series([], dtype=b)]).dtype
    require(common == a or expr._name in scope.methods, "its key's dtype depends on the rows")
    return replace(key, dtype=common)


def _equality(a: Value, b: Value) -> Expr:
    return call("not_distinct" if a.nullable and b.nullable else "eq", a.expr, b.expr)


def _marked(plan: Node, wanted: bool) -> tuple[Node, Expr]:
    """The plan, and a test of whether a joined row has one of its rows."""
    if not wanted:
        return plan, literal(True)
    marker = Column.new("matched", pa.bool_())
    return extended(plan, [(marker, literal(True))]), call("is_not_null", marker)


def _joined(side: Side, other: Side, condition: Expr, preserved: bool, padded: bool) -> Side:
    side = side if preserved else side.thinned()
    return side.padded(Gap(Join(other.plan, side.plan, "anti", condition))) if padded else side


def _field(place: int, origin: Origin, left: Side, right: Side, how: str) -> Value | None:
    """None for row numbers."""
    if place not in left.shown:
        side, position = (left, origin.left) if origin.left is not None else (right, origin.right)
        return None if position is None or position >= len(side.fields) else side.fields[position]
    a, b = left.shown[place], right.shown[place]
    if how in ("inner", "left", "leftsemi"):
        return replace(a, shows_gaps=a.shows_gaps and how == "left")
    if how == "right":
        return replace(b, gaps=a.gaps | b.gaps, shows_gaps=False)
    return replace(
        a,
        expr=call("coalesce", a.expr, b.expr),
        nullable=bool(a.nullable or b.nullable),
        nan=a.nan or b.nan,
        gaps=a.gaps | b.gaps,
        shows_gaps=a.shows_gaps and b.shows_gaps,
    )


def streamed_side(scope: Scope, expr: DaskExpr) -> int | None:
    """If Dask merges each partition of one side as it is, 0 for the left or 1 for the right."""
    left, right = (scope.partitions[side._name] for side in (expr.left, expr.right))
    if right == 1 and expr.how in ("inner", "left", "leftsemi"):
        return 0
    return 1 if left == 1 and (right == 1 or expr.how in ("inner", "right")) else None


def _rows(
    scope: Scope,
    expr: DaskExpr,
    plan: Node,
    sides: Sequence[Side],
    level: Origin,
    index: tuple[Value, ...],
) -> AlignedRows:
    """pandas keeps the order of the left rows, or in a right merge that of the right."""
    by_index = tuple(map(OrderKey, index))
    on_indexes = (level.left, level.right) == tuple(len(side.frame.columns) for side in sides)
    if on_indexes and index and all(side.frame.own_rows.divided for side in sides):
        return AlignedRows(plan, sides[0].frame.own_rows.arrangement, by_index, divided=True)
    if (streamed := streamed_side(scope, expr)) is None:
        return AlignedRows(plan, Arrangement.FREE)
    side = sides[streamed]
    rows = side.frame.own_rows
    if rows.divided and index and (level.left, level.right)[streamed] == len(side.frame.columns):
        return AlignedRows(plan, rows.arrangement, by_index, divided=True)
    if streamed == 1 and expr.how != "right":
        return AlignedRows(plan, Arrangement.ARRANGED if rows.is_arranged else Arrangement.STORED)
    return AlignedRows(plan, rows.arrangement, side.order if rows.chosen_order else ())


STEPS = {"merge.Merge": _merge}
