"""INTERVAL. Months have no fixed length, so they are kept apart and can only shift a date."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal

from sqlglot import exp

from dxjoin import types
from dxjoin.errors import QueryError
from dxjoin.expr import call, cast, literal
from dxjoin.expr.functions.base import BIGINT, DATE
from dxjoin.expr.functions.temporal import MICROSECONDS, MONTHS, unit_named
from dxjoin.expr.parse import Syntax, bare, refuse
from dxjoin.expr.tree import Expr, Literal

_AMOUNT = re.compile(r"\s*([+-]?\d+(?:\.\d+)?)\s*([A-Za-z]+)\s*")


@dataclass(frozen=True)
class Interval:
    months: Expr | None
    duration: Expr | None

    def times(self, factor: Expr) -> "Interval":
        months, duration = (x and call("mul", x, factor) for x in (self.months, self.duration))
        return Interval(months, duration)

    def after(self, moment: Expr) -> Expr:
        moment = call("add_months", moment, self.months) if self.months else moment
        return call("add", moment, self.duration) if self.duration else moment


def is_interval(node: Syntax) -> bool:
    match node := bare(node):
        case exp.Cast(this=exp.Literal()):
            return node.to.this == exp.DType.INTERVAL
        case exp.Mul() | exp.Neg():
            return any(map(is_interval, node.iter_expressions()))
    return isinstance(node, exp.Interval)


def bind_interval(node: Syntax, bind: Callable[[Syntax], Expr]) -> Interval:
    match node := bare(node):
        case exp.Neg():
            return bind_interval(node.this, bind).times(literal(-1))
        case exp.Mul():
            factor, interval = sorted(node.iter_expressions(), key=is_interval)
            return bind_interval(interval, bind).times(bind(factor))
        case exp.Interval(unit=exp.Var(name=unit)):
            return _counted(bind(node.this), unit)
        case exp.Interval(this=exp.Literal(), unit=None) | exp.Cast() | exp.Literal():
            return _read(node.name)
    refuse("This form of INTERVAL", node)


def bucket(args: Sequence[Syntax], bind: Callable[[Syntax], Expr]) -> Expr:
    """time_bucket(width, moment), and perhaps an origin, an offset or a time zone."""
    if len(args) not in (2, 3):
        raise QueryError("time_bucket takes a width, a date or timestamp, and perhaps an origin.")
    width, moment = bind_interval(args[0], bind), bind(args[1])
    size = width.months or width.duration
    if (width.months and width.duration) or size is None:
        refuse("A bucket of both months and days", args[0])
    if len(args) == 2:
        return call("time_bucket", size, moment)
    if is_interval(args[2]):
        offset = bind_interval(args[2], bind)
        start = call("time_bucket", size, offset.times(literal(-1)).after(moment))
        return (
            cast(offset.after(start), DATE) if types.is_date(moment.type) else offset.after(start)
        )
    third = bind(args[2])
    if types.is_zoned(moment.type) and types.is_text(third.type):
        local = call("time_bucket", size, call("at_time_zone", moment, third))
        return call("at_time_zone", local, third)
    return call("time_bucket", size, moment, third)


def _counted(count: Expr, unit: str) -> Interval:
    """A count that is written before its unit is cut to a whole number, unless of seconds."""
    if unit_named(unit) == "second" and isinstance(count, Literal) and count.value is not None:
        return _read(f"{count.value} second")
    if isinstance(count, Literal) and isinstance(count.value, str):
        return _read(f"{count.value.partition('.')[0]} {unit}")
    if not types.is_integer(count.type):
        if unit_named(unit) == "second":
            return _counted(call("mul", count, literal(10**6)), "microsecond")
        count = cast(call("trunc", count), BIGINT)
    return _read(f"1 {unit}").times(count)


def _read(text: str) -> Interval:
    if not text.strip() or _AMOUNT.sub("", text):
        raise QueryError(f"Cannot read the interval {text!r}. Write it like '1 day 12 hours'.")
    months, microseconds = Decimal(0), Decimal(0)
    for amount, name in _AMOUNT.findall(text):
        unit = unit_named(name)
        months += Decimal(amount) * MONTHS.get(unit, 0)
        microseconds += Decimal(amount) * MICROSECONDS.get(unit, 0)
    if abs(months) >= 2**31 or abs(microseconds) >= 2**63 or months % 1:
        refuse(f"The interval {text!r}")
    duration = literal(timedelta(microseconds=int(microseconds)))
    return Interval(
        literal(int(months)) if months else None, duration if microseconds or not months else None
    )
