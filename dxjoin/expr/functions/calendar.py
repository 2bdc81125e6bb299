"""Keeping infinite and far-off moments from Polars' calendar, which panics on them."""

from collections.abc import Callable
from dataclasses import replace

import polars as pl
import pyarrow as pa

from dxjoin import types
from dxjoin.expr.functions.base import BadValueError, Function, compute
from dxjoin.expr.tree import Call

PYTHON_DAYS = range(-719_162, 2_932_897)
"""The years 1 to 9999, in days since 1970."""
_MOST_DAYS = 95_000_000
_TICKS_PER_DAY = {"ms": 86_400 * 10**3, "us": 86_400 * 10**6, "ns": 86_400 * 10**9}


def calendar(function: Function, *, keeps: Callable[[Call], bool] | bool = False) -> Function:
    """The function, giving null for an infinite argument; or that infinity, if it `keeps` it."""

    def run(call: Call, frame: pl.DataFrame, *args: pl.Expr) -> pl.Series:
        finite, signs = list(args), []
        for number, (arg, value) in enumerate(zip(call.args, args, strict=True)):
            if types.is_moment(arg.type) and not _in_reach(compute(frame, value), arg.type):
                signs.append(sign := types.infinity_sign(value, arg.type))
                finite[number] = pl.when(sign == 0).then(value)
                if not _in_reach(compute(frame, finite[number]), arg.type):
                    raise BadValueError("a date is more than 260,000 years away")
        if function.run and function.fails(call):
            result = function.run(call, frame, *finite)
        else:
            result = compute(frame, function.build(call, *finite))
        if not signs or not (keeps(call) if callable(keeps) else keeps):
            return result
        infinite = pl.all_horizontal(signs[0] != 0, *(arg.is_not_null() for arg in args))
        kept = pl.when(infinite).then(types.infinity(signs[0], call.type)).otherwise(result)
        return compute(frame, kept)

    return replace(function, run=run, alone=_has_moment)


def _has_moment(call: Call) -> bool:
    return any(types.is_moment(arg.type) for arg in call.args)


def _in_reach(values: pl.Series, type: pa.DataType) -> bool:
    per_day = 1 if types.is_date(type) else _TICKS_PER_DAY[types.plain(type).unit]
    most = min(_MOST_DAYS * per_day, types.infinite_ticks(type) - 1)
    ticks = values.to_physical()
    return all(not isinstance(end, int) or abs(end) <= most for end in (ticks.min(), ticks.max()))
