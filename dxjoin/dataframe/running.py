"""Runs a region, and gives Dask an expression for its result."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd
import pyarrow as pa
from dask.dataframe.dask_expr import from_graph
from dask.task_spec import DataNode

from dxjoin import execution
from dxjoin.dataframe import internals
from dxjoin.dataframe.assembly import Assembly, Output
from dxjoin.dataframe.columns.value import Gap, Value
from dxjoin.dataframe.finishing import finished
from dxjoin.dataframe.frame import Numbering
from dxjoin.dataframe.internals import DaskExpr
from dxjoin.dataframe.scope import Scope
from dxjoin.dataframe.translation import Subprogram
from dxjoin.expr.tree import Column
from dxjoin.options import Options
from dxjoin.plan.logical import Limit, Node, Project


@dataclass(frozen=True)
class Delivery:
    """What the rest of the program needs of a region's rows."""

    in_order: bool
    divisions: tuple[Any, ...] | None
    """None if they become one pandas frame, and so may come in any number of partitions."""
    even: bool
    """Whether they must be spread over the partitions, as `head` reads only the first."""


def plan_of(scope: Scope, region: Subprogram, values: Sequence[Value], in_order: bool) -> Node:
    """A plan with one column for each value."""
    rows = region.frame.rows
    if rows and in_order:
        plan, made, _ = scope.in_order(rows, values)
    else:
        plan, made = scope.computed(rows, values)
    names = [getattr(value.expr, "name", "") for value in made]
    pairs = ((Column.new(name, x.expr.type), x.expr) for name, x in zip(names, made, strict=True))
    return finished(Project(plan, tuple(pairs)))


class Runner:
    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._gaps: dict[Gap, bool] = {}

    def result(
        self, region: Subprogram, places: Sequence[int], options: Options, delivery: Delivery
    ) -> DaskExpr:
        """The columns at these places."""
        frame, root, divisions = region.frame, region.root, delivery.divisions
        values = [*(frame.columns[place] for place in places), *frame.levels]
        outputs = tuple(self._output(value, options) for value in values)
        plan = plan_of(self._scope, region, values, delivery.in_order)
        schema = pa.schema((column.id, column.type) for column in plan.columns)
        if frame.rows is None:
            [array] = Assembly(frame.meta, schema, outputs).arrays(
                execution.collect(plan, options)[0]
            )
            return _scalar(root, pd.Series(array).iloc[0])
        meta = frame.meta.iloc[:, list(places)] if frame.meta.ndim == 2 else frame.meta
        counted = frame.index is Numbering.IN_ORDER and self._scope.partitions[root._name] == 1
        partitions = 1 if counted else len(divisions) - 1 if divisions else None
        assembly, even = Assembly(meta, schema, outputs), delivery.even and (partitions or 0) > 1
        result = execution.lazy(plan, options, assembly, meta, partitions, even)
        if divisions and divisions[0] is not None:
            name = meta.index.name
            result = result.set_index(result.index.to_series(), divisions=list(divisions))
            result = result.rename_axis(index=name)
        return result.expr

    def _output(self, value: Value, options: Options) -> Output:
        gaps = () if value.shows_gaps else value.gaps
        widened = any(gap.possible and self._has_rows(gap, options) for gap in gaps)
        return Output(value.dtype if value.categories is None else value.categories.answer, widened)

    def _has_rows(self, gap: Gap, options: Options) -> bool:
        if gap not in self._gaps:
            plan = finished(Project(Limit(gap.rows, 1), ()))
            self._gaps[gap] = bool(execution.count(plan, replace(options, order="auto")))
        return self._gaps[gap]


def _scalar(root: DaskExpr, value: Any) -> DaskExpr:
    key = f"dxjoin_scalar-{uuid.uuid4().hex}", 0
    value = int(value) if internals.kind(root) == "reductions.Len" else value
    return from_graph({key: DataNode(key, value)}, root._meta, (None, None), [key], "scalar").expr
