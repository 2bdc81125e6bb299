"""The two sides of a merge, with keys that the engine finds equal just when pandas does."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd
import pyarrow as pa

from dxjoin.dataframe.columns.comparing import identical
from dxjoin.dataframe.columns.converting import as_float
from dxjoin.dataframe.columns.value import ORDERED, Gap, Refused, Value, has_gaps, require
from dxjoin.dataframe.encoding import engine_type, is_native, known_categories
from dxjoin.dataframe.frame import Frame, OrderKey
from dxjoin.dataframe.inputs import InputField, united
from dxjoin.dataframe.internals import DaskExpr
from dxjoin.dataframe.layout import MergeSide
from dxjoin.dataframe.scope import Scope, rekeyed
from dxjoin.dataframe.steps.labels import listed
from dxjoin.expr import cast
from dxjoin.plan.logical import Node


@dataclass(frozen=True)
class MergedKey:
    """A field of the result that shows a key of either side."""

    positions: tuple[int, int]
    dtype: Any


@dataclass(frozen=True)
class Side:
    """One input of a join, with everything that the join reads of it as a column of `plan`."""

    frame: Frame
    plan: Node
    fields: list[Value]
    keys: list[Value]
    shown: dict[int, Value]
    """By place in the result: this side's key, in the dtype that the merged key has."""
    order: tuple[OrderKey, ...]

    def thinned(self) -> "Side":
        """As it is when the join may drop some of its rows."""
        fields = [replace(x, shows_gaps=False) if x.gaps else x for x in self.fields]
        return replace(self, fields=fields)

    def padded(self, gap: Gap) -> "Side":
        """As it is when the join has rows from the other side alone."""

        def pad(value: Value) -> Value:
            if not has_gaps(value.dtype):
                return replace(value, nullable=True)
            shows = value.shows_gaps or not value.may_widen
            return replace(value, nullable=True, gaps=value.gaps | {gap}, shows_gaps=shows)

        return replace(self, fields=list(map(pad, self.fields)))


def described(expr: DaskExpr) -> list[MergeSide]:
    found = []
    for side, on, by_index in (
        (expr.left, expr.left_on, expr.left_index),
        (expr.right, expr.right_on, expr.right_index),
    ):
        require(side.ndim == 2, "a side is a series")
        require(side._meta.columns.nlevels == 1, "its labels have several levels")
        require(bool(by_index) != (on is not None), "its keys are not given in one way")
        found.append(MergeSide(side._meta, None if by_index else listed(on)))
    return found


def fields_at(frame: Frame, positions: Sequence[int]) -> list[Value]:
    require(all(position < len(frame.fields) for position in positions), "it joins on row numbers")
    return [frame.fields[position] for position in positions]


def sides(
    scope: Scope,
    frames: Sequence[Frame],
    keys: Sequence[list[int]],
    merged: Mapping[int, MergedKey],
) -> list[Side]:
    compared = list(map(_comparable, *map(fields_at, frames, keys)))
    shown = {}
    for place, key in merged.items():
        a, b = (fields_at(x, [i])[0] for x, i in zip(frames, key.positions, strict=True))
        dtype = _merged_dtype(key.dtype, a.dtype, b.dtype)
        shown[place] = _as_merged(a, dtype), _as_merged(b, dtype)
    return [
        _side(scope, n, frame, [x[n] for x in compared], {p: x[n] for p, x in shown.items()})
        for n, frame in enumerate(frames)
    ]


def merge_sides(
    scope: Scope, expr: DaskExpr, keys: Sequence[list[int]], merged: Mapping[int, MergedKey]
) -> list[Side]:
    """Keys that only pandas can compare are prepared in pandas, so both sides become inputs."""
    try:
        return sides(scope, [scope.frame(expr.left), scope.frame(expr.right)], keys, merged)
    except Refused:
        inputs = [scope.input(expr.left), scope.input(expr.right)]
    pairs = []
    for i, j in zip(*keys, strict=True):
        a, b = inputs[0].dtypes[i], inputs[1].dtypes[j]
        dtype = a if is_native(a) and a == b else None
        pairs.append([InputField(i, dtype), InputField(j, dtype)])
    for key in merged.values():
        categories = None
        if isinstance(key.dtype, pd.CategoricalDtype):
            own = [source.field(i) for source, i in zip(inputs, key.positions, strict=True)]
            require(all(isinstance(x.dtype, pd.CategoricalDtype) for x in own), "a key is plain")
            categories = None if known_categories(key.dtype) else united(*own)
        pairs.append([InputField(position, key.dtype, categories) for position in key.positions])
    found, count = [], len(keys[0])
    for n, source in enumerate(inputs):
        frame, values = scope.read(source.expr, *(pair[n] for pair in pairs))
        shown = dict(zip(merged, values[count:], strict=True))
        found.append(_side(scope, n, frame, [x.cleaned() for x in values[:count]], shown))
    return found


def _side(scope: Scope, n: int, frame: Frame, keys: list[Value], shown: dict[int, Value]) -> Side:
    rows = frame.own_rows
    groups = [list(frame.fields), keys, list(shown.values()), [key.value for key in rows.order]]
    plan, made = scope.computed(rows, [value for group in groups for value in group], anew=n > 0)
    values = iter(made)
    fields, keys, merged, order = ([next(values) for _ in group] for group in groups)
    shown = dict(zip(shown, merged, strict=True))
    return Side(frame, plan, fields, keys, shown, rekeyed(rows.order, order))


def _comparable(a: Value, b: Value) -> tuple[Value, Value]:
    if a.kind == b.kind == "category" and a.categories is None and identical(a.dtype, b.dtype):
        return a, b
    a, b = a.decoded().cleaned(), b.decoded().cleaned()
    if {a.kind, b.kind} == {"int", "float"}:
        a, b = (replace(x, expr=as_float(x, pa.float64())) for x in (a, b))
    else:
        require(a.kind == b.kind and a.kind in ORDERED, "its keys are not of one kind")
    return a, b


def _merged_dtype(declared: Any, left: Any, right: Any) -> Any:
    """Dask's meta can be wrong, as it merges made-up rows."""
    zoned = all(isinstance(x, pd.DatetimeTZDtype) for x in (left, right))
    return left if identical(left, right) or (zoned and left.unit == right.unit) else declared


def _as_merged(value: Value, dtype: Any) -> Value:
    if identical(value.dtype, dtype) and value.categories is None:
        require(value.expr.type == engine_type(dtype), "its dtype depends on a sum")
        return value
    require(is_native(dtype), "its keys have unlike dtypes")
    value, type = value.decoded(), engine_type(dtype)
    expr = as_float(value, type) if pa.types.is_floating(type) else cast(value.expr, type)
    gaps = value.gaps if has_gaps(dtype) else frozenset()
    return replace(value, expr=expr, dtype=dtype, gaps=gaps)
