"""What a function is made of, and the type rules that many functions share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import polars as pl
import pyarrow as pa

from dxjoin import types
from dxjoin.errors import QueryError
from dxjoin.expr.tree import Call, Expr, Literal

BOOLEAN = pa.bool_()
BIGINT = pa.int64()
HUGEINT = pa.decimal128(types.MAX_DIGITS, 0)
"""What the sum of BIGINTs is."""
DOUBLE = pa.float64()
TEXT = pa.string()
DATE = pa.date32()
TIMESTAMP = pa.timestamp("us")
INTERVAL = pa.duration("us")

Signature = tuple[Sequence[pa.DataType], pa.DataType]
"""The types that the arguments are cast to, and the result's."""

Rule = Callable[[Sequence[Expr]], Signature | None]
"""Gives None if the function does not take such arguments."""

Parameter = Callable[[Expr], pa.DataType | None]
"""The type that an argument is cast to, or None if it is not accepted."""


@dataclass(frozen=True)
class Function:
    """`build(call, *args)` gives the Polars expression.

    A call for which `fails` holds is computed on its own, so that an error can name it: by
    `run(call, frame, *args)` if there is one, whose args are columns of the frame or constants.
    So is every call of a function that is `alone`, because it has to look at its values.
    `strict` says that any null argument makes the result null.
    """

    rule: Rule
    build: Callable[..., pl.Expr]
    fails: Callable[[Call], bool] = lambda call: False
    run: Callable[..., pl.Series] | None = None
    strict: bool = True
    alone: Callable[[Call], bool] = lambda call: False


class Untyped(Literal):
    """A bare integer or string in a query, which takes the type of what it meets."""


class BadValueError(Exception):
    """Why a call has no result. The evaluator adds which call it was."""


def always(call: Call) -> bool:
    return True


def is_untyped_text(arg: Expr) -> bool:
    return isinstance(arg, Untyped) and isinstance(arg.value, str)


def constant(arg: Expr, what: str) -> Any:
    if not isinstance(arg, Literal):
        raise QueryError(f"{what} must be a constant.")
    return arg.value


def compute(frame: pl.DataFrame, value: pl.Expr) -> pl.Series:
    return frame.select(value).to_series()


def unless_null(result: pl.Expr, *args: pl.Expr) -> pl.Expr:
    """Polars often reads a null argument as "no limit"."""
    return pl.when(*(arg.is_not_null() for arg in args)).then(result)


def quotient(a: pl.Expr, b: pl.Expr | float, dtype: pl.DataType | None = None) -> pl.Expr:
    """Polars divides by a constant through its reciprocal, and so makes 3 / 10 exceed 0.3."""
    return a / (a.is_not_null().cast(dtype or pl.Float64) * b)


def integer_range(type: pa.DataType) -> range:
    """The values of an integer type, or the unscaled values of a decimal type."""
    if types.is_decimal(type):
        return range(1 - 10**type.precision, 10**type.precision)
    if pa.types.is_unsigned_integer(type):
        return range(2**type.bit_width)
    return range(-(2 ** (type.bit_width - 1)), 2 ** (type.bit_width - 1))


def value_type(arg: Expr) -> pa.DataType:
    """The argument's type without encodings, as functions compute with it."""
    type = types.decoded(arg.type)
    return types.plain(type) if types.is_number(type) else type


def common_type(args: Sequence[Expr]) -> pa.DataType | None:
    """The type of a result that may be any of the arguments."""
    if (ordered := _shared_order(args)) is not None:
        return ordered
    typed = [value_type(arg) for arg in args if not isinstance(arg, Untyped)]
    result = reduce(_wider, typed, pa.null())
    for arg in sorted((arg for arg in args if isinstance(arg, Untyped)), key=is_untyped_text):
        if result is not None and not _adapts(arg, result):
            result = _wider(result, arg.type)
    return result


def _shared_order(args: Sequence[Expr]) -> pa.DataType | None:
    """The ordered type that the arguments have, or whose categories they are."""
    type = next((arg.type for arg in args if types.is_ordered(arg.type)), None)
    if type is None:
        return None
    names = [None, *type.categories.to_pylist()]
    same = (arg.type == type or (isinstance(arg, Literal) and arg.value in names) for arg in args)
    return type if all(same) else None


def _adapts(arg: Literal, type: pa.DataType) -> bool:
    if isinstance(arg.value, str):
        return not types.is_null(type)
    return types.is_integer(type) and arg.value in integer_range(type)


def _wider(a: pa.DataType | None, b: pa.DataType) -> pa.DataType | None:
    if a is None:
        return None
    if not (types.is_number(a) and types.is_number(b)):
        return types.union_type(a, b)
    if floats := [type for type in (a, b) if types.is_float(type)]:
        return max(floats, key=lambda type: type.bit_width)
    scale = max(types.as_decimal(a).scale, types.as_decimal(b).scale)
    return types.union_type(a, b) or pa.decimal128(types.MAX_DIGITS, scale)


def parameter(
    accepts: Callable[[pa.DataType], bool], default: pa.DataType, *, convert: bool = False
) -> Parameter:
    """Accepted types stay as they are, unless `convert`. Nulls and bare strings get `default`."""

    def wanted(arg: Expr) -> pa.DataType | None:
        if types.is_null(arg.type) or is_untyped_text(arg):
            return default
        if not accepts(arg.type):
            return None
        return default if convert else value_type(arg)

    return wanted


def anything(arg: Expr) -> pa.DataType:
    return arg.type


def a_number(arg: Expr) -> pa.DataType | None:
    """Not a bare string: there is no telling which type of number that would be."""
    return None if is_untyped_text(arg) else parameter(types.is_number, pa.int32())(arg)


a_text = parameter(types.is_text, TEXT)
an_integer = parameter(lambda t: types.is_integer(t) or t == HUGEINT, BIGINT, convert=True)
a_double = parameter(types.is_number, DOUBLE, convert=True)
a_boolean = parameter(lambda t: types.is_boolean(t) or types.is_number(t), BOOLEAN, convert=True)


def takes(*parameters: Parameter, gives: pa.DataType | None = None, optional: int = 0) -> Rule:
    """The rule for fixed parameters. Without `gives`, the result has the first one's type."""

    def rule(args: Sequence[Expr]) -> Signature | None:
        wanted = [accept(arg) for accept, arg in zip(parameters, args, strict=False)]
        if not 0 <= len(parameters) - len(args) <= optional or any(t is None for t in wanted):
            return None
        return wanted, gives or wanted[0]

    return rule


def takes_many(accept: Parameter, gives: pa.DataType) -> Rule:
    return lambda args: takes(*[accept] * max(len(args), 1), gives=gives)(args)


def on_values(
    rule: Rule, apply: Callable[..., pl.Series], *, fails: bool = False, strict: bool = True
) -> Function:
    """A function that Polars lacks. `apply(call, *args)` is given Series of equal length."""

    def run(call: Call, frame: pl.DataFrame, *args: pl.Expr) -> pl.Series:
        series = [compute(frame, arg) for arg in args]
        height = max(frame.height, 1)
        full = (s if len(s) == height else s.new_from_index(0, height) for s in series)
        return apply(call, *full).cast(types.storage(call.type))

    return Function(rule, _no_form, lambda call: fails, run, strict, always)


def _no_form(call: Call, *args: pl.Expr) -> pl.Expr:
    raise AssertionError(f"{call.function} is computed on its own")


def simple(rule: Rule, build: Callable[..., pl.Expr], *, strict: bool = True) -> Function:
    """A function that cannot fail, and whose Polars form does not depend on the types."""
    return Function(
        rule, lambda call, *args: build(*args).cast(types.storage(call.type)), strict=strict
    )
