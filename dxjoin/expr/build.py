"""Making expressions: types are checked, casts are inserted and constants are folded."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import date
from decimal import Decimal
from typing import Any
from uuid import UUID

import polars as pl
import pyarrow as pa

from dxjoin import types
from dxjoin.errors import EvaluationError, QueryError, suggest
from dxjoin.expr.depth import MOST_LEVELS, too_deep
from dxjoin.expr.evaluation import evaluate
from dxjoin.expr.functions import FUNCTIONS
from dxjoin.expr.functions.base import (
    BOOLEAN,
    DATE,
    DOUBLE,
    TEXT,
    Untyped,
    integer_range,
    is_untyped_text,
)
from dxjoin.expr.functions.calendar import PYTHON_DAYS
from dxjoin.expr.functions.casts import conversion
from dxjoin.expr.functions.comparison import COMPARISONS
from dxjoin.expr.lookup import as_lookup
from dxjoin.expr.show import show, symbol
from dxjoin.expr.tree import Call, Column, Expr, Literal, calls_in

_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_ORDERED = ("lt", "le", "gt", "ge", "greatest", "least")
_ONE_ROW = pl.DataFrame(height=1)
_PLAIN_TYPES = {bool: pa.bool_(), float: pa.float64(), type(None): pa.null()}
"""To infer them, pyarrow would import pandas, which takes a quarter of a second."""
_INTEGER_TYPES = (pa.int32(), pa.int64(), pa.decimal128(types.MAX_DIGITS, 0))


def literal(value: Any, type: pa.DataType | None = None) -> Literal:
    """A constant. Without `type`, it has the type that it would have if written in SQL."""
    if type is not None:
        return Literal(value, type)
    if isinstance(value, str):
        return Untyped(value, pa.string())
    if isinstance(value, int) and not isinstance(value, bool):
        type = next((t for t in _INTEGER_TYPES if value in integer_range(t)), None)
        if type is None:
            return Literal(float(value), DOUBLE)
        return Untyped(value, type) if types.is_integer(type) else Literal(Decimal(value), type)
    if isinstance(value, UUID):
        return Literal(value.bytes, pa.uuid())
    return Literal(value, _PLAIN_TYPES.get(value.__class__) or pa.scalar(value).type)


def cast(expr: Expr, type: pa.DataType, *, or_null: bool = False) -> Expr:
    """CAST, or with `or_null` TRY_CAST."""
    if isinstance(expr, Literal) and (same := _same_value(expr, type)) is not None:
        return same
    if expr.type == type:
        return expr
    if conversion(types.decoded(expr.type), types.decoded(type)) is None:
        raise QueryError(f"Cannot cast {_described(expr)} to {types.describe(type)}.")
    return _folded(Call("try_cast" if or_null else "cast", (expr,), type))


def exact_cast(expr: Expr, type: pa.DataType) -> Expr:
    """The value in another type, or null if that type does not have it."""
    return expr if expr.type == type else _folded(Call("exact_cast", (expr,), type))


def call(function: str, *args: Expr) -> Expr:
    """Apply an operator or a function. Raises QueryError if it does not take such arguments."""
    if function in ("and", "or"):
        return _connective(function, args)
    if function == "in":
        return _in_list(args[0], args[1:])
    if function == "nullif":
        return call("case", call("eq", *args), literal(None), args[0])
    if function == "case":
        return _case(args)
    if function in _ORDERED and (type := _common_order(args)) is not None:
        ranked = call(function, *(_rank(arg, type) for arg in args))
        return ranked if function in COMPARISONS else Call("of_rank", (ranked,), type)
    if function in ("eq", "ne", "not_distinct"):
        args = _as_written(args[0], args[1]), _as_written(args[1], args[0])
    if function in COMPARISONS and all(types.is_nested(arg.type) for arg in args):
        if (type := types.union_type(args[0].type, args[1].type)) is not None:
            args = _coerced(args[0], type), _coerced(args[1], type)
    elif function in COMPARISONS:
        args = _comparable(args[0], args[1]), _comparable(args[1], args[0])
    elif function in ("add", "sub", "mul", "div", "neg", "abs") and any(
        types.is_temporal(arg.type) for arg in args
    ):
        if function in ("add", "mul"):
            args = tuple(sorted(args, key=_temporal_rank))
        function = f"time_{function}"
    return _folded(_typed(function, args))


def struct(fields: Mapping[str, Expr]) -> Expr:
    type = pa.struct([(name, value.type) for name, value in fields.items()])
    return Call("struct", tuple(fields.values()), type)


def sort_key(value: Expr) -> Expr:
    """What to sort by, to have the value in order: itself, unless it is ordered or nested."""
    if not (types.is_ordered(value.type) or types.is_nested(value.type)):
        return value
    return Call("rank_of", (value,), types.sortable_type(value.type))


def _common_order(args: Sequence[Expr]) -> pa.DataType | None:
    """The ordered type of those arguments that are not constants, if they have one."""
    type = next((arg.type for arg in args if types.is_ordered(arg.type)), None)
    return type if all(isinstance(arg, Literal) or arg.type == type for arg in args) else None


def _rank(value: Expr, type: pa.DataType) -> Expr:
    if not isinstance(value, Literal):
        return sort_key(value)
    names = type.categories.to_pylist()
    if isinstance(own := _comparable(value, Column("", type, "")), Literal) and own.value in names:
        return Literal(names.index(own.value), pa.int32())
    if value.value is not None:
        hint = suggest(str(value.value), map(str, names))
        raise QueryError(f"{show(value)} is not one of the column's ordered categories. {hint}")
    return Literal(None, pa.int32())


def _as_written(operand: Expr, other: Expr) -> Expr:
    """Digits that were only guessed to be a number are text when they meet text."""
    guessed = isinstance(operand, Column) and operand.guessed
    if guessed and types.is_text(other.type) and not isinstance(other, Literal):
        return cast(operand, TEXT)
    return operand


def _case(args: Sequence[Expr]) -> Expr:
    """A CASE in an ELSE joins its parent, and one that only translates constants is a lookup."""
    typed = _typed("case", args)
    *branches, last = typed.args
    if isinstance(last, Call) and last.function == "case" and last not in calls_in(*branches):
        typed = Call("case", (*branches, *last.args), typed.type)
    return as_lookup(typed) or _folded(typed)


def _typed(function: str, args: Sequence[Expr]) -> Call:
    if (signature := FUNCTIONS[function].rule(args)) is None:
        raise _mismatch(function, args)
    if any(isinstance(arg, Call) and arg.depth > 2 * MOST_LEVELS for arg in args):
        raise too_deep()  # Twice, as a level of SQL may need a cast.
    wanted, type = signature
    return Call(function, tuple(map(_coerced, args, wanted)), type)


def _coerced(arg: Expr, type: pa.DataType) -> Expr:
    """The argument as `type`, with no cast where only the encoding differs."""
    if isinstance(arg, Literal) or not _alike(arg.type, type):
        return cast(arg, type)
    return arg


def _alike(a: pa.DataType, b: pa.DataType) -> bool:
    return a == b or types.storage(a) == types.storage(b)


def _folded(call: Call) -> Expr:
    nulls = [isinstance(arg, Literal) and arg.value is None for arg in call.args]
    if any(nulls) and FUNCTIONS[call.function].strict:
        return Literal(None, call.type)
    if not all(isinstance(arg, Literal) for arg in call.args) or types.is_nested(call.type):
        return call
    try:
        result = evaluate({"value": call}, _ONE_ROW).to_series()
    except EvaluationError:
        return call  # It is an error only if a row reaches it.
    if not _fits_python(result):
        return call
    return Literal(result.item(), call.type)


def _fits_python(result: pl.Series) -> bool:
    """Python's dates stop at microseconds and at the year 9999."""
    if result.has_nulls() or not isinstance(result.dtype, pl.Date | pl.Datetime):
        return True
    ticks = result.to_physical()[0]
    if isinstance(result.dtype, pl.Date):
        return ticks in PYTHON_DAYS
    per_second = {"ms": 10**3, "us": 10**6, "ns": 10**9}[result.dtype.time_unit]
    return not ticks * 10**6 % per_second and ticks // (86_400 * per_second) in PYTHON_DAYS


def _same_value(constant: Literal, type: pa.DataType) -> Literal | None:
    """The constant in another type, for the usual cases that need no evaluation."""
    value = constant.value
    if value is None or constant.type == type or (isinstance(value, str) and types.is_text(type)):
        return Literal(value, type)
    if types.is_integer(constant.type) and types.is_integer(type):
        return Literal(value, type) if value in integer_range(types.decoded(type)) else None
    if types.is_number(constant.type) and type == DOUBLE:
        return Literal(float(value), type)
    if isinstance(value, str) and type == DATE and _ISO_DATE.fullmatch(value):
        with suppress(ValueError):
            return Literal(date.fromisoformat(value), type)
    return None


def _comparable(operand: Expr, other: Expr) -> Expr:
    """A constant in the type of what it is compared with, if that does not change the answer."""
    if not isinstance(operand, Literal) or types.is_null(other.type):
        return operand
    type, value = types.decoded(other.type), operand.value
    if types.is_timestamp(type) and type.unit == "s":
        type = types.plain(type)  # Its storage has milliseconds, which the constant may keep.
    if is_untyped_text(operand):
        return (
            operand if isinstance(other, Untyped) and is_untyped_text(other) else _read(value, type)
        )
    if types.is_decimal(operand.type) and types.is_float(type):
        return cast(operand, type)  # 0.1 means the nearest float.
    if types.is_boolean(type) and isinstance(operand, Untyped) and value in (0, 1):
        return Literal(bool(value), type)
    if value is None or (types.is_integer(type) and types.is_integer(operand.type)):
        return _same_value(operand, type) or operand
    if isinstance(other, Literal) or types.key_type(operand.type, type) is None:
        return operand
    exact = exact_cast(operand, type)
    return exact if isinstance(exact, Literal) and exact.value is not None else operand


def _read(text: str, type: pa.DataType) -> Expr:
    result = cast(literal(text), type)
    try:
        if isinstance(result, Call):  # It is either wrong, or more than a Python value holds.
            evaluate({"value": result}, _ONE_ROW)
    except EvaluationError:
        raise QueryError(
            f"Cannot compare {text!r} with a {types.describe(type)}: it is not a valid one."
        ) from None
    return result


def _temporal_rank(arg: Expr) -> int:
    """Operands go in the order: a moment, an interval or a time of day, a number."""
    return not types.is_moment(arg.type) if types.is_temporal(arg.type) else 2


def _connective(function: str, args: Sequence[Expr]) -> Expr:
    decisive = Literal(function == "or", BOOLEAN)
    neutral = Literal(function == "and", BOOLEAN)
    terms: dict[Expr, None] = {}
    for arg in _typed(function, args).args if args else ():
        nested = isinstance(arg, Call) and arg.function == function
        terms.update(dict.fromkeys(arg.args if isinstance(arg, Call) and nested else (arg,)))
    terms.pop(neutral, None)
    if decisive in terms:
        return decisive
    return Call(function, tuple(terms), BOOLEAN) if len(terms) > 1 else next(iter(terms), neutral)


def _in_list(value: Expr, items: Sequence[Expr]) -> Expr:
    """Constants of the value's type form an `in`. Any other item is an equality beside it."""
    listed: dict[Expr, None] = {}
    tests = []
    for item in items:
        same = _comparable(item, value)
        fits = isinstance(same, Literal) and same.value is not None
        if fits and not isinstance(value, Literal) and same.type == types.decoded(value.type):
            listed[same] = None
        else:
            tests.append(call("eq", value, item))
    if listed:
        tests.insert(0, Call("in" if len(listed) > 1 else "eq", (value, *listed), BOOLEAN))
    return call("or", *tests)


def _described(expr: Expr) -> str:
    return f"{show(expr)} ({types.describe(expr.type)})"


def _mismatch(function: str, args: Sequence[Expr]) -> QueryError:
    listed = " and ".join(map(_described, args)) or "no arguments"
    if function in COMPARISONS:
        if types.key_type(args[0].type, args[1].type) is not None:
            return QueryError(f"Cannot order {listed}. Only = and <> apply to them.")
        source, target = sorted(args, key=lambda arg: not types.is_text(arg.type))
        fix = f"CAST({show(source)} AS {types.describe(target.type)})"
        return QueryError(f"Cannot compare {listed}. Cast one of them, as in {fix}.")
    name = symbol(function) or function
    return QueryError(f"Cannot apply {name} to {listed}. Check the arguments, or add a CAST.")
