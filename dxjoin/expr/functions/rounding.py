"""round, trunc, floor and ceil. Halves go away from zero, and a decimal loses its spare places."""

from collections.abc import Sequence

import polars as pl
import pyarrow as pa

from dxjoin import types
from dxjoin.expr.functions.base import (
    DOUBLE,
    Function,
    Signature,
    a_double,
    a_number,
    an_integer,
    constant,
    is_untyped_text,
    quotient,
    takes,
)
from dxjoin.expr.tree import Call, Expr


def _places(args: Sequence[Expr]) -> int:
    return (constant(args[1], "The number of decimal places") or 0) if len(args) > 1 else 0


def _rule(args: Sequence[Expr]) -> Signature | None:
    if (signature := takes(a_number, an_integer, optional=1)(args)) is None:
        return None
    wanted, type = signature
    if any(map(is_untyped_text, args)):
        return None
    places = int(_places(args))
    if types.is_decimal(type):
        type = pa.decimal128(type.precision, min(max(places, 0), type.scale))
    return wanted, type


def _even_rule(args: Sequence[Expr]) -> Signature | None:
    return _rule(args) and takes(a_double, an_integer)(args)


def _whole_rule(args: Sequence[Expr]) -> Signature | None:
    if len(args) != 1:
        return None
    return ((DOUBLE,), DOUBLE) if types.is_integer(args[0].type) else _rule(args)


def drop_digits(how: str, unscaled: pl.Expr, digits: int) -> pl.Expr:
    """An Int128 divided by a power of ten, and made whole by round, trunc, floor or ceil."""
    unit = 10 ** min(digits, types.MAX_DIGITS)
    divisor = pl.lit(unit, pl.Int128)
    match how:
        case "floor":
            return unscaled // divisor
        case "ceil":
            return 0 - (0 - unscaled) // divisor
        case "round" if digits <= types.MAX_DIGITS:
            unscaled = unscaled + unscaled.sign() * pl.lit(unit // 2, pl.Int128)
    return unscaled.truncdiv(divisor)


def _round_float(how: str, value: pl.Expr, places: int) -> pl.Expr:
    def whole(x: pl.Expr) -> pl.Expr:
        if how == "round_half_even":
            return x.round(0, mode="half_to_even")
        if how == "round":
            return x.round(0, mode="half_away_from_zero")
        return x.truncate(0) if how == "trunc" else getattr(x, how)()

    if places == 0:
        return whole(value)
    unit = 10.0 ** min(abs(places), 308)
    result = (
        quotient(whole(value * unit), unit) if places > 0 else whole(quotient(value, unit)) * unit
    )
    return pl.when(result.is_finite()).then(result).otherwise(value)


def _build(call: Call, value: pl.Expr, digits: pl.Expr | None = None) -> pl.Expr:
    places, stored = _places(call.args), types.storage(call.type)
    if digits is not None and constant(call.args[1], "The number of decimal places") is None:
        return pl.lit(None, stored)
    if types.is_float(call.type):
        return _round_float(call.function, value.cast(pl.Float64), places).cast(stored)
    scale = types.as_decimal(call.args[0].type).scale
    if places >= scale:
        return value
    result = drop_digits(call.function, value.to_physical().cast(pl.Int128), scale - places)
    if places < 0:
        result = result * pl.lit(10 ** min(-places, types.MAX_DIGITS), pl.Int128)
    return result.reinterpret(dtype=stored) if types.is_decimal(call.type) else result.cast(stored)


def _interpolate(call: Call, low: pl.Expr, high: pl.Expr, share: pl.Expr) -> pl.Expr:
    """That share of the way from low to high. A decimal is cut, and a time is rounded."""
    stored = types.storage(call.type)
    if types.is_float(call.type):
        between = low.cast(pl.Float64) * (1 - share) + high.cast(pl.Float64) * share
        return pl.when(low == high).then(low).otherwise(between.cast(stored))
    low, high = (end.to_physical().cast(pl.Int128) for end in (low, high))
    step = (high.cast(pl.Float64) - low.cast(pl.Float64)) * share
    if types.is_decimal(call.type):
        whole = pl.when(low.cast(pl.Float64) + step < 0).then(step.ceil()).otherwise(step.floor())
        return (low + whole.cast(pl.Int128)).reinterpret(dtype=stored)
    tick = 1000 if types.is_time(call.type) else 1  # Microseconds, in its storage.
    step = ((high - low).cast(pl.Float64) * share / tick).round(0, mode="half_away_from_zero")
    return (low + step.cast(pl.Int128) * tick).cast(pl.Int64).cast(stored)


def _can_carry(call: Call) -> bool:
    return not types.is_float(call.type) and _places(call.args) < 0


FUNCTIONS = {
    "round": Function(_rule, _build, _can_carry),
    "round_half_even": Function(_even_rule, _build),
    "interpolate": Function(lambda args: ([arg.type for arg in args], args[0].type), _interpolate),
    "trunc": Function(_rule, _build),
    "floor": Function(_whole_rule, _build),
    "ceil": Function(_whole_rule, _build),
}
