"""Hive's GBY inside one task: each aggregate's partial, merge and final step.

A state is a frame of the keys and, for each aggregate, a column with its output's name. m2 also
carries a count and means, and merges by Chan's formula, which does not cancel. Groups come out in
the order in which they first appear.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
import polars as pl

from dxjoin import types
from dxjoin.errors import EvaluationError
from dxjoin.expr.tree import AggregateCall, Column
from dxjoin.kernels.fold import ColumnFolder
from dxjoin.kernels.frames import assemble
from dxjoin.kernels.groups import Groups
from dxjoin.kernels.moments import moments
from dxjoin.kernels.operand import Operand
from dxjoin.kernels.rows import Rows

_OPERATIONS: dict[str, tuple[np.ufunc, int]] = {
    "bit_and": (np.bitwise_and, -1),
    "bit_or": (np.bitwise_or, 0),
    "bit_xor": (np.bitwise_xor, 0),
    "product": (np.multiply, 1),
}
_MOMENT_PARTS = {"n": pl.Int64(), "mean": pl.Float64(), "mean2": pl.Float64()}


@dataclass(frozen=True)
class Aggregation:
    keys: tuple[str, ...]
    calls: tuple[tuple[Column, AggregateCall], ...]

    @cached_property
    def inputs(self) -> tuple[str, ...]:
        arguments = (_argument(call) for _, call in self.calls if call.arg is not None)
        return tuple(dict.fromkeys([*self.keys, *arguments]))

    @cached_property
    def state(self) -> dict[str, pl.DataType]:
        """The state's columns after the keys."""
        dtypes: dict[str, pl.DataType] = {}
        for column, call in self.calls:
            dtypes[column.id] = types.storage(call.type)
            if call.function == "m2":
                parts = list(_MOMENT_PARTS.items())[: 1 + _variables(call)]
                dtypes |= {column.id + part: dtype for part, dtype in parts}
        return dtypes

    def partial(self, rows: Rows) -> pl.DataFrame:
        """The state of each group of input rows."""
        keyed = rows.read(self.keys)
        return self._states(rows, keyed, self._groups(keyed), _partial)

    def unaggregated(self, frame: pl.DataFrame) -> pl.DataFrame:
        """A state for each input row, for when grouping does not reduce."""
        rows = Rows.of(frame)
        return self._states(rows, rows, Groups.each(frame.height), _partial)

    def merge(self, states: pl.DataFrame, by_sort: bool = False) -> pl.DataFrame:
        """One state for each group. `by_sort` says that a group's states are together."""
        rows = Rows.of(states.rechunk())
        runs = by_sort and self.keys and states.height
        groups = Groups.runs(states.select(self.keys)) if runs else self._groups(rows)
        return states if groups.singletons else self._states(rows, rows, groups, _merge)

    def final(self, states: pl.DataFrame) -> pl.DataFrame:
        names = [*self.keys, *(column.id for column, _ in self.calls)]
        return pl.DataFrame([states[name] for name in names]) if names else pl.DataFrame(height=1)

    def _groups(self, rows: Rows) -> Groups:
        return Groups.by(rows, self.keys) if self.keys else Groups.one(rows.height)

    def _states(self, rows: Rows, keyed: Rows, groups: Groups, step: "_Step") -> pl.DataFrame:
        @cache
        def folder(name: str) -> ColumnFolder:
            source = keyed if name in self.keys else rows
            return ColumnFolder(groups, Operand(*source.encoded(name)))

        firsts = keyed if groups.singletons else keyed.take(groups.firsts)
        columns = [firsts.column(key) for key in self.keys]
        for column, call in self.calls:
            try:
                columns += step(column, call, groups, folder)
            except OverflowError:
                raise EvaluationError(
                    f"A sum overflows: {column.name}, a {types.describe(column.type)}. "
                    "Cast its argument to DOUBLE."
                ) from None
        return assemble(dict(zip([*self.keys, *self.state], columns, strict=True)), groups.count)


_Folders = Callable[[str], ColumnFolder]
_Step = Callable[[Column, AggregateCall, Groups, _Folders], list[pl.Series]]


def _partial(
    column: Column, call: AggregateCall, groups: Groups, folder: _Folders
) -> list[pl.Series]:
    if call.arg is None:
        return [pl.Series(groups.sizes)]
    values = folder(_argument(call))
    match call.function:
        case "count":
            return [pl.Series(values.counts)]
        case "list":
            return [values.listed()]
        case "m2":
            rows = values.operand.whole()
            variables = rows.struct.unnest().get_columns() if _variables(call) > 1 else [rows]
            return moments(groups, variables)
    return [_reduced(call, values)]


def _merge(
    column: Column, call: AggregateCall, groups: Groups, folder: _Folders
) -> list[pl.Series]:
    states = folder(column.id)
    match call.function:
        case "list":
            return [states.concatenated()]
        case "m2":
            parts = list(_MOMENT_PARTS)[: 1 + _variables(call)]
            counts, *means = (folder(column.id + part).operand.whole() for part in parts)
            return moments(groups, means, counts, states.operand.whole())
    return [_reduced(call, states)]


def _reduced(call: AggregateCall, values: ColumnFolder) -> pl.Series:
    """An aggregate whose results merge as its values do. Counts merge as a sum."""
    if call.function in ("sum", "count"):
        return values.sum(call.type)
    if call.function == "any":
        return values.first()
    if call.function in _OPERATIONS:
        return values.folded_by(*_OPERATIONS[call.function], call.type)
    assert call.function in ("min", "max"), call.function
    return values.extreme(call.type, call.function == "max")


def _variables(call: AggregateCall) -> int:
    return 2 if call.arg is not None and types.is_struct(call.arg.type) else 1


def _argument(call: AggregateCall) -> str:
    assert isinstance(call.arg, Column)
    return call.arg.id
