"""Dates, timestamps and intervals. A zoned timestamp is read in UTC.

An interval that is a value is a fixed duration. Months exist only as `add_months`.
"""

from collections.abc import Callable, Sequence

import polars as pl
import pyarrow as pa

from dxjoin import types
from dxjoin.errors import QueryError, suggest
from dxjoin.expr.functions.base import (
    BIGINT,
    BOOLEAN,
    DATE,
    DOUBLE,
    INTERVAL,
    TEXT,
    TIMESTAMP,
    Function,
    Rule,
    Signature,
    a_double,
    a_text,
    always,
    an_integer,
    common_type,
    constant,
    is_untyped_text,
    parameter,
    quotient,
    simple,
    takes,
    value_type,
)
from dxjoin.expr.functions.calendar import calendar
from dxjoin.expr.tree import Call, Expr

MONTHS = {"year": 12, "quarter": 3, "month": 1}
MICROSECONDS = {
    "week": 7 * 86_400 * 10**6,
    "day": 86_400 * 10**6,
    "hour": 3_600 * 10**6,
    "minute": 60 * 10**6,
    "second": 10**6,
    "millisecond": 10**3,
    "microsecond": 1,
}
_UNITS = (*MONTHS, *MICROSECONDS)
_SHORT = {"s": "second", "ms": "millisecond", "us": "microsecond"}
_SYNONYMS = {
    "dayofweek": "dow",
    "weekday": "dow",
    "dayofyear": "doy",
    "dayofmonth": "day",
    "weekofyear": "week",
    "min": "minute",
    "sec": "second",
    "centurie": "century",
    "mon": "month",
    "yr": "year",
    "y": "year",
    "w": "week",
    "d": "day",
    "h": "hour",
    "hr": "hour",
    "m": "minute",
}
_CLOCK: dict[str, Callable[[pl.Expr], pl.Expr]] = {
    "hour": lambda x: x.dt.hour(),
    "minute": lambda x: x.dt.minute(),
    "second": lambda x: x.dt.second(),
    "millisecond": lambda x: x.dt.second().cast(pl.Int64) * 10**3 + x.dt.millisecond(),
    "microsecond": lambda x: x.dt.second().cast(pl.Int64) * 10**6 + x.dt.microsecond(),
}
PARTS = _CLOCK | {
    "year": lambda x: x.dt.year(),
    "decade": lambda x: x.dt.year().truncdiv(10),
    "century": lambda x: (x.dt.year() - 1) // 100 + 1,
    "millennium": lambda x: (x.dt.year() - 1) // 1000 + 1,
    "yearweek": lambda x: x.dt.iso_year() * 100 + x.dt.week(),
    "isoyear": lambda x: x.dt.iso_year(),
    "quarter": lambda x: x.dt.quarter(),
    "month": lambda x: x.dt.month(),
    "week": lambda x: x.dt.week(),
    "day": lambda x: x.dt.day(),
    "dow": lambda x: x.dt.weekday() % 7,
    "isodow": lambda x: x.dt.weekday(),
    "doy": lambda x: x.dt.ordinal_day(),
    "epoch": lambda x: quotient(x.dt.epoch("us"), 1e6),
}
PART_FUNCTIONS = (*PARTS, "dayofweek", "weekday", "dayofyear", "dayofmonth", "weekofyear")


def unit_named(name: object, known: Sequence[str] = _UNITS) -> str:
    word = str(name).lower()
    singular = _SHORT.get(word) or word.removesuffix("s")
    unit = _SYNONYMS.get(singular, singular)
    if unit not in known:
        raise QueryError(f"The date part {name!r} is not supported here. {suggest(unit, known)}")
    return unit


def _unit(arg: Expr, known: Sequence[str] = _UNITS) -> str:
    return unit_named(constant(arg, "A date part"), known)


a_moment = parameter(types.is_moment, TIMESTAMP)
a_date = parameter(types.is_date, DATE)
an_interval = parameter(types.is_duration, INTERVAL, convert=True)


def a_timestamp(arg: Expr) -> pa.DataType | None:
    if a_moment(arg) is None:
        return None
    return pa.timestamp("us", value_type(arg).tz) if types.is_timestamp(arg.type) else TIMESTAMP


def _shiftable(arg: Expr) -> pa.DataType | None:
    """Like `a_timestamp`, but nanoseconds are kept."""
    type = value_type(arg)
    return type if types.is_timestamp(type) and type.unit == "ns" else a_timestamp(arg)


def _part_rule(args: Sequence[Expr]) -> Signature | None:
    if len(args) != 2:
        return None
    part, type = _unit(args[0], list(PARTS)), args[1].type
    as_is = (
        (types.is_time(type) and part in _CLOCK)
        or (types.is_date(type) and part not in _CLOCK)
        or types.is_timestamp(type)
    )
    if types.is_duration(type) and part in ("epoch", "day", *_CLOCK):
        wanted = INTERVAL
    elif (wanted := type if as_is else a_timestamp(args[1])) is None:
        return None
    return (TEXT, wanted), DOUBLE if part == "epoch" else BIGINT


def _part(call: Call, _: pl.Expr, value: pl.Expr) -> pl.Expr:
    part = _unit(call.args[0], list(PARTS))
    if types.is_duration(call.args[1].type):
        ticks = value.to_physical()
        if part == "epoch":
            return quotient(ticks, 1e6)
        larger = MICROSECONDS.get({"day": "", "hour": "day", "minute": "hour"}.get(part, "minute"))
        rest = ticks - ticks.truncdiv(larger) * larger if larger else ticks
        return rest.truncdiv(MICROSECONDS[part])
    return PARTS[part](value).cast(types.storage(call.type))


def _unit_rule(moments: int, gives: pa.DataType | None = None) -> Rule:
    def rule(args: Sequence[Expr]) -> Signature | None:
        if signature := takes(a_text, *[a_timestamp] * moments)(args):
            _unit(args[0])
            return signature[0], gives or signature[0][1]
        return None

    return rule


def _truncate(call: Call, _: pl.Expr, value: pl.Expr) -> pl.Expr:
    unit = _unit(call.args[0])
    if unit in MONTHS:
        return value.dt.truncate(f"{MONTHS[unit]}mo")
    return value.dt.truncate("1w" if unit == "week" else f"{MICROSECONDS[unit]}us")


def month_number(value: pl.Expr) -> pl.Expr:
    return value.dt.year().cast(pl.Int64) * 12 + value.dt.month() - 1


def _boundaries(call: Call, _: pl.Expr, start: pl.Expr, end: pl.Expr) -> pl.Expr:
    """How many starts of the unit lie between the two; but of weeks, how many whole ones."""
    unit = _unit(call.args[0])

    def number(value: pl.Expr) -> pl.Expr:
        if unit in MONTHS:
            return month_number(value) // MONTHS[unit]
        return value.to_physical() // MICROSECONDS["day" if unit == "week" else unit]

    difference = number(end) - number(start)
    return difference.truncdiv(7) if unit == "week" else difference


def _whole_units(call: Call, _: pl.Expr, start: pl.Expr, end: pl.Expr) -> pl.Expr:
    """How many complete units lie between the two."""
    unit = _unit(call.args[0])
    if unit not in MONTHS:
        return (end.to_physical() - start.to_physical()).truncdiv(MICROSECONDS[unit])
    early, late = pl.min_horizontal(start, end), pl.max_horizontal(start, end)
    months = month_number(late) - month_number(early)
    months -= early.dt.offset_by(months.cast(pl.String) + "mo") > late
    return months // MONTHS[unit] * (end.to_physical() - start.to_physical()).sign()


def _difference_rule(args: Sequence[Expr]) -> Signature | None:
    if any(a_moment(arg) is None for arg in args) or (type := common_type(args)) is None:
        return None
    if types.is_date(type):
        return (DATE, DATE), BIGINT
    return [pa.timestamp("us", type.tz)] * 2, INTERVAL


def _on_ticks(apply: Callable[[pl.Expr, pl.Expr], pl.Expr]) -> Callable[..., pl.Expr]:
    """Arithmetic on the stored integers, widened so that the cast back finds an overflow."""

    def build(call: Call, a: pl.Expr, b: pl.Expr) -> pl.Expr:
        a, b = (operand.to_physical().cast(pl.Int128) for operand in (a, b))
        if types.is_time(call.args[1].type):
            b //= 1000  # It is stored in nanoseconds.
        ticks = apply(a, b * 1000 if getattr(call.type, "unit", None) == "ns" else b)
        narrow = ticks.cast(pl.Int32 if types.is_date(call.type) else pl.Int64)
        return narrow.cast(types.storage(call.type))

    return build


def _shift_rule(args: Sequence[Expr]) -> Signature | None:
    if any(map(is_untyped_text, args)):
        return None
    return (
        takes(a_date, an_integer)(args)
        or takes(_shiftable, an_interval)(args)
        or takes(an_interval, an_interval)(args)
    )


def _addition_rule(args: Sequence[Expr]) -> Signature | None:
    if len(args) == 2 and types.is_date(args[0].type) and types.is_time(args[1].type):
        return (TIMESTAMP, args[1].type), TIMESTAMP
    return _shift_rule(args)


def _subtraction_rule(args: Sequence[Expr]) -> Signature | None:
    return _shift_rule(args) or _difference_rule(args)


def _divided(call: Call, interval: pl.Expr, divisor: pl.Expr) -> pl.Expr:
    ticks = quotient(interval.to_physical().cast(pl.Float64), pl.when(divisor != 0).then(divisor))
    return ticks.round(0).cast(pl.Int64).cast(types.storage(call.type))


def _gives_moment(call: Call) -> bool:
    return types.is_moment(call.type)


def _shifting(rule: Rule, apply: Callable[[pl.Expr, pl.Expr], pl.Expr]) -> Function:
    return calendar(Function(rule, _on_ticks(apply), always), keeps=_gives_moment)


FUNCTIONS = {
    "date_part": calendar(Function(_part_rule, _part)),
    "date_trunc": calendar(Function(_unit_rule(1), _truncate), keeps=True),
    "date_diff": calendar(Function(_unit_rule(2, BIGINT), _boundaries)),
    "date_sub": calendar(Function(_unit_rule(2, BIGINT), _whole_units)),
    "last_day": calendar(simple(takes(a_moment, gives=DATE), lambda x: x.dt.month_end())),
    "is_infinite_moment": Function(
        takes(a_moment, gives=BOOLEAN),
        lambda call, value: types.infinity_sign(value, call.args[0].type) != 0,
    ),
    "make_date": Function(
        takes(an_integer, an_integer, an_integer, gives=DATE),
        lambda call, year, *rest: pl.date(year.cast(pl.Int32), *(x.cast(pl.Int8) for x in rest)),
        always,
    ),
    "add_months": calendar(
        Function(
            takes(_shiftable, an_integer),
            lambda call, value, months: value.dt.offset_by(months.cast(pl.String) + "mo"),
            always,
        ),
        keeps=True,
    ),
    # `expr.call` turns the operators into these when an operand is a date, timestamp or interval.
    "time_add": _shifting(_addition_rule, pl.Expr.add),
    "time_sub": _shifting(_subtraction_rule, pl.Expr.sub),
    "time_mul": Function(takes(an_interval, an_integer), _on_ticks(pl.Expr.mul), always),
    "time_div": Function(takes(an_interval, a_double), _divided, always),
    "time_neg": simple(takes(an_interval), pl.Expr.neg),
    "time_abs": simple(takes(an_interval), pl.Expr.abs),
}
