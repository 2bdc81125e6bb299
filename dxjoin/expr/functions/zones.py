"""Moments from numbers and numbers from moments, time zones, and buckets of time."""

from collections.abc import Sequence
from datetime import timedelta

import polars as pl
import pyarrow as pa

from dxjoin import types
from dxjoin.errors import QueryError
from dxjoin.expr.functions.base import (
    BIGINT,
    DATE,
    INTERVAL,
    TIMESTAMP,
    BadValueError,
    Function,
    Signature,
    a_double,
    a_text,
    always,
    an_integer,
    compute,
    constant,
    takes,
)
from dxjoin.expr.functions.calendar import calendar
from dxjoin.expr.functions.rounding import drop_digits
from dxjoin.expr.functions.temporal import a_moment, a_timestamp, month_number
from dxjoin.expr.tree import Call, Expr, Literal

ZONED = pa.timestamp("us", "UTC")
_NANOSECONDS = {"ms": 10**6, "us": 10**3, "ns": 1}
_MONDAY = 946_857_600 * 10**6
"""2000-01-03, where DuckDB starts its buckets of a fixed length."""


def _zone_rule(args: Sequence[Expr]) -> Signature | None:
    if (signature := takes(a_timestamp, a_text)(args)) is None:
        return None
    if isinstance(args[1], Literal) and args[1].value is not None:
        try:
            _zone_named(args[1].value)
        except BadValueError as error:
            raise QueryError(f"Cannot apply AT TIME ZONE: {error}.") from None
    return signature[0], TIMESTAMP if types.is_zoned(args[0].type) else ZONED


def _zone_named(name: str) -> str:
    from zoneinfo import available_timezones

    try:
        pl.Series([0], dtype=pl.Datetime("us", "UTC")).dt.convert_time_zone(name)
        return name
    except pl.exceptions.PolarsError:
        if same := [zone for zone in available_timezones() if zone.lower() == name.lower()]:
            return same[0]
    raise BadValueError(f"there is no time zone {name[:60]!r}. Write one like 'Europe/Paris'")


def _in_zone(moments: pl.Expr, zoned: bool, zone: str) -> pl.Expr:
    if zoned:
        return moments.dt.convert_time_zone(zone).dt.replace_time_zone(None)

    def utc(local: pl.Expr) -> pl.Expr:
        placed = local.dt.replace_time_zone(zone, ambiguous="latest", non_existent="null")
        return placed.dt.convert_time_zone("UTC")

    # A time that the clocks skipped is read with the offset from before they did.
    day = timedelta(days=1)
    return pl.coalesce(utc(moments), utc(moments - day) + day)


def _at_one_zone(call: Call, moments: pl.Expr, _: pl.Expr) -> pl.Expr:
    zone = _zone_named(constant(call.args[1], "A time zone"))
    return _in_zone(moments, types.is_zoned(call.args[0].type), zone)


def _zone_varies(call: Call) -> bool:
    return not isinstance(call.args[1], Literal)


def _at_zones(call: Call, frame: pl.DataFrame, moments: pl.Expr, zones: pl.Expr) -> pl.Series:
    zoned = types.is_zoned(call.args[0].type)
    rows = frame.select(moment=moments, zone=zones).with_row_index()
    parts = [
        part.select("index", _in_zone(pl.col("moment"), zoned, _zone_named(zone or "UTC")))
        for (zone,), part in rows.partition_by("zone", as_dict=True).items()
    ]
    result = pl.concat(parts).sort("index")["moment"]
    return compute(frame, pl.when(zones.is_not_null()).then(result))


def _bucket_rule(args: Sequence[Expr]) -> Signature | None:
    """The width is an interval, or a number of months."""
    if len(args) not in (2, 3) or any(a_moment(arg) is None for arg in args[1:]):
        return None
    width = constant(args[0], "The width of a bucket")
    size = width.total_seconds() if isinstance(width, timedelta) else width
    if not isinstance(size, int | float) or size <= 0:
        raise QueryError("The width of a bucket must be a positive INTERVAL.")
    type = a_timestamp(args[1])
    dates = all(types.is_date(arg.type) for arg in args[1:])
    first = INTERVAL if isinstance(width, timedelta) else BIGINT
    return [first, *[type] * len(args[1:])], DATE if dates else type


def _bucket(call: Call, width: pl.Expr, moment: pl.Expr, origin: pl.Expr | None = None) -> pl.Expr:
    if types.is_duration(call.args[0].type):
        ticks = moment.to_physical()
        start = _MONDAY if origin is None else origin.to_physical()
        floor = (ticks - (ticks - start) % width.to_physical()).cast(pl.Datetime("us"))
    else:
        own = month_number(moment)
        own -= (own - (2000 * 12 if origin is None else month_number(origin))) % width
        floor = pl.datetime(own // 12, own % 12 + 1, 1)
    return floor.cast(types.storage(call.type))


def _from_seconds(call: Call, seconds: pl.Expr) -> pl.Expr:
    return (seconds * 1e6).round(0).cast(pl.Int64).cast(types.storage(call.type))


def _from_ticks(factor: int) -> Function:
    def build(call: Call, ticks: pl.Expr) -> pl.Expr:
        return (ticks.cast(pl.Int128) * factor).cast(pl.Int64).cast(types.storage(call.type))

    return Function(takes(an_integer, gives=TIMESTAMP), build, always)


def _ticks(unit: str) -> Function:
    def build(call: Call, moment: pl.Expr) -> pl.Expr:
        ticks = moment.to_physical().cast(pl.Int128)
        given = types.plain(call.args[0].type).unit
        spare = len(str(_NANOSECONDS[unit])) - 1
        return drop_digits("round", ticks * _NANOSECONDS[given], spare).cast(pl.Int64)

    def a_fine_timestamp(arg: Expr) -> pa.DataType | None:
        return arg.type if types.is_timestamp(arg.type) else a_timestamp(arg)

    return calendar(Function(takes(a_fine_timestamp, gives=BIGINT), build, lambda _: unit == "ns"))


def _make_time(call: Call, hour: pl.Expr, minute: pl.Expr, seconds: pl.Expr) -> pl.Expr:
    ticks = (seconds * 1e6).round(0).cast(pl.Int64)
    hour, minute, second = (part.cast(pl.Int8) for part in (hour, minute, ticks // 10**6))
    return pl.datetime(1970, 1, 1, hour, minute, second, ticks % 10**6).dt.time()


def _make_timestamp(call: Call, *parts: pl.Expr) -> pl.Expr:
    year, *rest, seconds = parts
    start = pl.datetime(year.cast(pl.Int32), *(part.cast(pl.Int8) for part in rest))
    return start + (seconds * 1e6).round(0).cast(pl.Int64).cast(pl.Duration("us"))


FUNCTIONS = {
    "at_time_zone": calendar(
        Function(_zone_rule, _at_one_zone, _zone_varies, _at_zones), keeps=True
    ),
    "time_bucket": calendar(Function(_bucket_rule, _bucket), keeps=True),
    "to_timestamp": Function(takes(a_double, gives=ZONED), _from_seconds, always),
    "from_epoch_ms": _from_ticks(1000),
    "from_epoch_us": _from_ticks(1),
    "make_time": Function(
        takes(an_integer, an_integer, a_double, gives=pa.time64("us")), _make_time, always
    ),
    "make_timestamp": Function(
        takes(*[an_integer] * 5, a_double, gives=TIMESTAMP), _make_timestamp, always
    ),
    **{f"epoch_{unit}": _ticks(unit) for unit in _NANOSECONDS},
}
