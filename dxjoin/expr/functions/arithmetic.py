"""Checked arithmetic. Polars wraps integers and rounds decimal products, so neither is left to it.

Decimals are computed on their unscaled 128-bit integers, which is also several times faster.
"""

import operator
from collections.abc import Sequence
from fractions import Fraction
from functools import partial

import numpy as np
import polars as pl
import pyarrow as pa

from dxjoin import types
from dxjoin.errors import QueryError
from dxjoin.expr.functions.base import (
    DOUBLE,
    BadValueError,
    Function,
    Signature,
    a_double,
    a_number,
    an_integer,
    common_type,
    compute,
    integer_range,
    on_values,
    quotient,
    simple,
    takes,
    value_type,
)
from dxjoin.expr.tree import Call, Expr, Literal

_OPERATORS = {"add": operator.add, "sub": operator.sub, "mul": operator.mul}
_SHORT_DIGITS = 18


def _operand_type(args: Sequence[Expr]) -> pa.DataType | None:
    if len(args) != 2 or any(a_number(arg) is None for arg in args):
        return None
    type = common_type(args)
    return pa.int32() if types.is_null(type) else type


def _ring_rule(name: str, args: Sequence[Expr]) -> Signature | None:
    if (type := _operand_type(args)) is None:
        return None
    if not types.is_decimal(type):
        return (type, type), type
    a, b = (types.as_decimal(a_number(arg)) for arg in args)
    if name != "mul":
        # Each keeps its own precision, which says whether the result can overflow.
        operands = [_decimal(x.precision - x.scale + type.scale, type.scale) for x in (a, b)]
        return operands, _decimal(type.precision + 1, type.scale)
    digits, scale = a.precision + b.precision, a.scale + b.scale
    if scale > types.MAX_DIGITS:
        raise QueryError(f"A product has {scale} decimal places, over 38. Cast a factor to DOUBLE.")
    if max(a.precision, b.precision) <= _SHORT_DIGITS and scale < _SHORT_DIGITS:
        digits = min(digits, _SHORT_DIGITS)
    return (a, b), _decimal(digits, scale)


def _decimal(digits: int, scale: int) -> pa.DataType:
    return pa.decimal128(min(digits, types.MAX_DIGITS), scale)


def _unchecked(call: Call, a: pl.Expr, b: pl.Expr) -> pl.Expr:
    apply = _OPERATORS[call.function]
    if not types.is_decimal(call.type):
        return apply(a, b)
    return apply(a.to_physical(), b.to_physical()).reinterpret(dtype=types.storage(call.type))


def _stays_within(call: Call, limits: range, a: Sequence[int], b: Sequence[int]) -> bool:
    """Whether the result does, for operands between the given least and greatest values."""
    return all(_OPERATORS[call.function](x, y) in limits for x in a for y in b)


def _static_bounds(arg: Expr) -> tuple[int, ...]:
    """The least and the greatest unscaled value that the operand can have on any data."""
    type = value_type(arg)
    match arg:
        case Literal(None):
            return ()
        case Literal(value):
            return (int(Fraction(value) * 10 ** types.as_decimal(type).scale),)
        case Call("cast", (source,)) if types.is_integer(source.type):
            return tuple(x * 10 ** types.as_decimal(type).scale for x in _static_bounds(source))
    values = integer_range(type)
    return values[0], values[-1]


def _can_overflow(call: Call) -> bool:
    if types.is_float(call.type):
        return False
    return not _stays_within(call, integer_range(call.type), *map(_static_bounds, call.args))


def _checked(call: Call, frame: pl.DataFrame, a: pl.Expr, b: pl.Expr) -> pl.Series:
    decimal = types.is_decimal(call.type)
    # `reinterpret` checks a decimal's precision, so its integers only have to stay unwrapped.
    limits = range(-(2**127), 2**127) if decimal else integer_range(call.type)
    if _stays_within(call, limits, *map(_static_bounds, call.args)) or _stays_within(
        call, limits, _bounds(frame, a), _bounds(frame, b)
    ):
        return compute(frame, _unchecked(call, a, b))
    apply, stored = _OPERATORS[call.function], types.storage(call.type)
    if not decimal:
        return compute(frame, apply(a.cast(pl.Int128), b.cast(pl.Int128)).cast(stored))
    a, b = (x.to_physical().reinterpret(dtype=pl.Decimal(types.MAX_DIGITS, 0)) for x in (a, b))
    return compute(frame, apply(a, b).to_physical().reinterpret(dtype=stored))


def _bounds(frame: pl.DataFrame, operand: pl.Expr) -> tuple[int, ...]:
    values = operand.to_physical()
    row = frame.select(low=values.min(), high=values.max()).row(0)
    return () if None in row else row


def _division_rule(args: Sequence[Expr], *, integers: bool = False) -> Signature | None:
    if (type := _operand_type(args)) is None:
        return None
    whole = types.is_integer(type) or type == pa.decimal128(types.MAX_DIGITS, 0)
    if not (types.is_float(type) or (integers and whole)):
        type = DOUBLE
    return (type, type), type


def _remainder_rule(args: Sequence[Expr]) -> Signature | None:
    type = _operand_type(args)
    return None if type is None else ((type, type), type)


def _divide(call: Call, a: pl.Expr, b: pl.Expr) -> pl.Expr:
    stored = types.storage(call.type)
    if types.is_float(call.type) and call.function != "mod":
        return quotient(a, b, stored)
    if types.is_float(call.type):
        return pl.map_batches([a, b], _fmod, stored, is_elementwise=True)
    a, b = a.to_physical(), b.to_physical()
    result = a.truncdiv(b) if call.function == "idiv" else a - a.truncdiv(b) * b
    return result.reinterpret(dtype=stored) if types.is_decimal(call.type) else result


def _fmod(operands: Sequence[pl.Series]) -> pl.Series:
    """Polars' own remainder is floored, and inexact."""
    a, b = operands
    with np.errstate(invalid="ignore"):
        result = pl.Series(np.fmod(a.to_numpy(), b.to_numpy()))
    return result.set(a.is_null() | b.is_null(), None)


def _divisor_can_fail(call: Call) -> bool:
    divisor = call.args[1]
    if types.is_float(call.type):
        return call.function == "idiv"
    return not isinstance(divisor, Literal) or divisor.value in (0, -1)


def _checked_divide(call: Call, frame: pl.DataFrame, a: pl.Expr, b: pl.Expr) -> pl.Series:
    if compute(frame, (b == 0) & a.is_not_null()).any():
        raise BadValueError("division by zero. Write nullif(divisor, 0) to get null instead")
    if pa.types.is_signed_integer(call.type):
        least = integer_range(call.type)[0]
        if compute(frame, (a == least) & (b == -1)).any():
            raise BadValueError(f"{least} divided by -1 overflows. Cast it to a wider type")
    return compute(frame, _divide(call, a, b))


def _sign_change(call: Call, value: pl.Expr) -> pl.Expr:
    if not types.is_integer(call.type):
        return -value if call.function == "neg" else value.abs()
    wide = value.cast(pl.Int128 if call.type.bit_width == 64 else pl.Int64)
    return (0 - wide if call.function == "neg" else wide.abs()).cast(types.storage(call.type))


def _common_divisor(call: Call, a: pl.Series, b: pl.Series) -> pl.Series:
    result = pl.Series(np.gcd(a.fill_null(0).to_numpy(), b.fill_null(0).to_numpy()))
    return result.set(a.is_null() | b.is_null(), None)


def _logarithm(first: pl.Expr, second: pl.Expr | None = None) -> pl.Expr:
    return first.log10() if second is None else quotient(second.log10(), first.log10())


_UNARY = {
    "sqrt": pl.Expr.sqrt,
    "cbrt": pl.Expr.cbrt,
    "exp": pl.Expr.exp,
    "ln": pl.Expr.log,
    "log10": pl.Expr.log10,
    "log2": lambda x: x.log(2),
    "sin": pl.Expr.sin,
    "cos": pl.Expr.cos,
    "tan": pl.Expr.tan,
    "asin": pl.Expr.arcsin,
    "acos": pl.Expr.arccos,
    "atan": pl.Expr.arctan,
    "sinh": pl.Expr.sinh,
    "cosh": pl.Expr.cosh,
    "tanh": pl.Expr.tanh,
    "cot": pl.Expr.cot,
    "even": lambda x: (x.abs() / 2).ceil() * 2 * x.sign(),
    "degrees": pl.Expr.degrees,
    "radians": pl.Expr.radians,
}
_TESTS = {"isnan": pl.Expr.is_nan, "isinf": pl.Expr.is_infinite, "isfinite": pl.Expr.is_finite}

FUNCTIONS = {
    **{
        name: Function(partial(_ring_rule, name), _unchecked, _can_overflow, _checked)
        for name in _OPERATORS
    },
    "div": Function(_division_rule, _divide),
    "idiv": Function(
        partial(_division_rule, integers=True), _divide, _divisor_can_fail, _checked_divide
    ),
    "mod": Function(_remainder_rule, _divide, _divisor_can_fail, _checked_divide),
    **dict.fromkeys(
        ("neg", "abs"),
        Function(takes(a_number), _sign_change, lambda call: types.is_integer(call.type)),
    ),
    "sign": simple(takes(a_double, gives=pa.int8()), lambda x: x.fill_nan(0).sign()),
    "pow": simple(takes(a_double, a_double), pl.Expr.pow),
    "gcd": on_values(takes(an_integer, an_integer), _common_divisor),
    "atan2": simple(takes(a_double, a_double), pl.arctan2),
    "log": simple(takes(a_double, a_double, optional=1), _logarithm),
    "pi": simple(takes(gives=DOUBLE), lambda: pl.lit(np.pi)),
    **{name: simple(takes(a_double), build) for name, build in _UNARY.items()},
    **{name: simple(takes(a_double, gives=pa.bool_()), build) for name, build in _TESTS.items()},
}
