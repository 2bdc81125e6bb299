"""Three-valued logic, null tests, and the functions that choose among their arguments."""

from collections.abc import Sequence
from typing import Any

import polars as pl

from dxjoin import types
from dxjoin.expr.functions.base import (
    BOOLEAN,
    BadValueError,
    Function,
    Signature,
    a_boolean,
    always,
    an_integer,
    anything,
    common_type,
    compute,
    constant,
    simple,
    takes,
    takes_many,
)
from dxjoin.expr.tree import Call, Expr


def _choice_rule(args: Sequence[Expr]) -> Signature | None:
    type = common_type(args) if args else None
    return None if type is None else ([type] * len(args), type)


def _extreme_rule(args: Sequence[Expr]) -> Signature | None:
    return None if any(types.is_nested(arg.type) for arg in args) else _choice_rule(args)


def _case_rule(args: Sequence[Expr]) -> Signature | None:
    tests = args[:-1:2]
    type = common_type([*args[1::2], args[-1]])
    if type is None or any(a_boolean(test) is None for test in tests):
        return None
    return [BOOLEAN, type] * len(tests) + [type], type


def _case(call: Call, *args: pl.Expr) -> pl.Expr:
    chain: Any = pl
    for test, value in zip(args[:-1:2], args[1::2], strict=True):
        chain = chain.when(test).then(value)
    return chain.otherwise(args[-1])


def _lookup(call: Call, value: pl.Expr) -> pl.Expr:
    """A CASE of `value = constant THEN constant`: each key and its result, then the default."""
    *pairs, default = (constant(arg, "An entry") for arg in call.args[1:])
    keys = pl.Series(pairs[::2], dtype=types.storage(call.args[0].type))
    results = pl.Series([*pairs[1::2], default], dtype=types.storage(call.type))
    places = pl.int_range(len(keys), dtype=pl.UInt32, eager=True)
    return pl.lit(results).gather(value.replace_strict(keys, places, default=len(keys)))


def _extreme(call: Call, *args: pl.Expr) -> pl.Expr:
    greatest = call.function == "greatest"
    result = pl.max_horizontal(args) if greatest else pl.min_horizontal(args)
    if greatest and types.is_float(call.type):
        has_nan = pl.any_horizontal([arg.is_nan() for arg in args])
        return pl.when(has_nan).then(float("nan")).otherwise(result)
    return result


def _only_row(call: Call, frame: pl.DataFrame, value: pl.Expr, rows: pl.Expr) -> pl.Series:
    if compute(frame, rows > 1).any():
        raise BadValueError(
            "a subquery that is used as a value gave more than one row. "
            "Aggregate it, or use IN or EXISTS"
        )
    return compute(frame, value)


_CONNECTIVE = takes_many(a_boolean, BOOLEAN)

FUNCTIONS = {
    "and": Function(_CONNECTIVE, lambda call, *args: pl.all_horizontal(args), strict=False),
    "or": Function(_CONNECTIVE, lambda call, *args: pl.any_horizontal(args), strict=False),
    "not": simple(takes(a_boolean), pl.Expr.not_),
    "is_null": simple(takes(anything, gives=BOOLEAN), pl.Expr.is_null, strict=False),
    "is_not_null": simple(takes(anything, gives=BOOLEAN), pl.Expr.is_not_null, strict=False),
    "case": Function(_case_rule, _case, strict=False),
    "lookup": Function(lambda args: None, _lookup, strict=False),
    "coalesce": Function(_choice_rule, lambda call, *args: pl.coalesce(args), strict=False),
    "greatest": Function(_extreme_rule, _extreme, strict=False),
    "least": Function(_extreme_rule, _extreme, strict=False),
    "only_row": Function(
        takes(anything, an_integer), lambda call, value, rows: value, always, _only_row
    ),
}
