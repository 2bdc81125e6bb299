"""Hive's GBY inside one task: each aggregate's partial, merge and final step.

A state is a frame of the keys and, for each aggregate, a column with its output's name. m2 also
carries a count and a mean, and merges by Chan's formula, which does not cancel.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from dxjoin import types
from dxjoin.errors import EvaluationError
from dxjoin.expr.tree import AggregateCall, Column
from dxjoin.kernels.fold import folded
from dxjoin.kernels.rows import Rows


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
                dtypes |= {f"{column.id}n": pl.Int64(), f"{column.id}mean": pl.Float64()}
        return dtypes

    def partial(self, rows: Rows) -> pl.DataFrame:
        """The state of each group of input rows."""
        folds = {
            c.id: (call.function, _argument(call) if call.arg else None) for c, call in self.calls
        }
        if (states := folded(rows, self.keys, folds)) is not None:
            return self._typed(states)
        frame, exprs = rows.frame(self.inputs), []
        for column, call in self.calls:
            if call.arg is None:
                exprs.append(pl.len().alias(column.id))
                continue
            series = frame[_argument(call)]
            value = pl.col(series.name)
            if call.function == "count":
                exprs.append(value.count().alias(column.id))
            elif call.function == "m2":
                exprs += [
                    (value.var(ddof=0) * value.count()).alias(column.id),
                    value.count().alias(f"{column.id}n"),
                    value.mean().alias(f"{column.id}mean"),
                ]
            else:
                exprs += _reduce(call.function, series, column.id)
        return self._grouped(frame, exprs, by_sort=False)

    def unaggregated(self, frame: pl.DataFrame) -> pl.DataFrame:
        """A state for each input row, for when grouping does not reduce."""
        columns = [frame[key] for key in self.keys]
        for _, call in self.calls:
            if call.arg is None:
                columns.append(pl.repeat(1, frame.height, dtype=pl.Int64, eager=True))
            elif call.function == "count":
                columns.append(frame[_argument(call)].is_not_null())
            elif call.function == "m2":
                value = frame[_argument(call)]
                columns += [value * 0.0, value.is_not_null(), value]
            else:
                columns.append(frame[_argument(call)])
        named = zip([*self.keys, *self.state], columns, strict=True)
        return self._typed(pl.DataFrame(dict(named)))

    def merge(self, states: pl.DataFrame, by_sort: bool = False) -> pl.DataFrame:
        """One state for each group. Merged by sort, the groups come out in the states' order."""
        folds = {c.id: (call.function.replace("count", "sum"), c.id) for c, call in self.calls}
        if not by_sort and (merged := folded(Rows.of(states), self.keys, folds)) is not None:
            return self._typed(merged)
        exprs = []
        for column, call in self.calls:
            if call.function == "m2":
                m2, n, mean = (pl.col(column.id + part) for part in ("", "n", "mean"))
                origin = mean.drop_nulls().first()
                overall = origin + ((mean - origin) * n).sum() / n.sum()
                spread = m2.sum() + (n * (mean - overall) ** 2).sum()
                exprs += [
                    pl.when(n.sum() > 0).then(spread).alias(column.id),
                    n.sum(),
                    overall.alias(f"{column.id}mean"),
                ]
            elif call.function == "count":
                exprs.append(pl.col(column.id).sum())
            else:
                exprs += _reduce(call.function, states[column.id], column.id)
        return self._grouped(states, exprs, by_sort)

    def final(self, states: pl.DataFrame) -> pl.DataFrame:
        names = [*self.keys, *(column.id for column, _ in self.calls)]
        return pl.DataFrame([states[name] for name in names]) if names else pl.DataFrame(height=1)

    def _grouped(self, frame: pl.DataFrame, exprs: list[pl.Expr], by_sort: bool) -> pl.DataFrame:
        if not (self.keys or exprs):
            return pl.DataFrame(height=1)
        lazy = frame.lazy()
        if not self.keys:
            lazy = lazy.select(exprs)
        elif by_sort:
            # The rows are sorted, so a group ends where the key changes.
            run = pl.struct(self.keys).rle_id().set_sorted().alias("run")
            keys = [pl.col(key).first() for key in self.keys]
            lazy = lazy.group_by(run, maintain_order=True).agg(*keys, *exprs).drop("run")
        else:
            lazy = lazy.group_by(self.keys).agg(exprs)
        try:
            return self._typed(lazy.collect())
        except pl.exceptions.ComputeError as error:
            if "overflow" not in str(error):
                raise
            raise _overflow(c for c, call in self.calls if call.function == "sum") from None

    def _typed(self, frame: pl.DataFrame) -> pl.DataFrame:
        columns = [frame[key] for key in self.keys]
        for name, dtype in self.state.items():
            series = frame[name]
            typed = series if series.dtype == dtype else series.cast(dtype, strict=False)
            wrapped = f"{name}wrapped" in frame and frame[f"{name}wrapped"].any()
            if wrapped or typed.null_count() > series.null_count():
                raise _overflow(column for column, _ in self.calls if column.id == name)
            columns.append(typed)
        return pl.DataFrame(columns)


def _overflow(sums: Iterable[Column]) -> EvaluationError:
    named = " or ".join(f"{column.name}, a {types.describe(column.type)}" for column in sums)
    return EvaluationError(f"A sum overflows: {named}. Cast its argument to DOUBLE.")


def _argument(call: AggregateCall) -> str:
    assert isinstance(call.arg, Column)
    return call.arg.id


def _reduce(function: str, series: pl.Series, name: str) -> list[pl.Expr]:
    """An aggregate that merges its own results: sum, min, max or any."""
    value = pl.col(series.name)
    if function == "sum":
        return _sum(series, name)
    if function == "any" or series.dtype == pl.Null:
        return [(value.drop_nulls() if series.has_nulls() else value).first().alias(name)]
    if series.dtype.is_nested():
        return [value.drop_nulls().sort(descending=function == "max").first().alias(name)]
    if function == "min":
        return [value.min().alias(name)]
    # NaN is the greatest float, but Polars' plain max skips it.
    return [(value.nan_max() if series.dtype.is_float() else value.max()).alias(name)]


def _sum(series: pl.Series, name: str) -> list[pl.Expr]:
    """Polars' sums wrap, so add in a type that this batch cannot overflow, or else watch for it."""
    value, dtype = pl.col(series.name), series.dtype
    checks = []
    if isinstance(dtype, pl.Decimal):
        digits = dtype.precision or 38
        if 10**digits * len(series) >= 10**38 and _bound(series.to_physical()) >= 10**38:
            rough = value.cast(pl.Float64).sum().abs()
            checks.append((rough >= 10.0 ** (38 - dtype.scale)).alias(f"{name}wrapped"))
    elif dtype.is_integer():
        value = value.cast(pl.Int64 if _bound(series) < 2**63 else pl.Int128)
    elif not dtype.is_temporal():
        value = value.cast(pl.Float64 if dtype.is_float() else pl.Int64)
    total = value.sum()
    if series.has_nulls() or not len(series):
        total = pl.when(value.count() > 0).then(total)
    return [total.alias(name), *checks]


def _bound(series: pl.Series) -> int:
    """No sum of these integers is greater in magnitude."""
    extremes = (series.min(), series.max())
    return len(series) * max(abs(value) if isinstance(value, int) else 0 for value in extremes)
