"""Arithmetic as NumPy does it, and the codes of pandas' categories, for Dask's programs.

Integers wrap and division floors, so none of these can fail. SQL cannot name them: `dataframe`
builds their calls, with operands that have the result's type.
"""

import operator
from collections.abc import Callable

import polars as pl

from dxjoin import types
from dxjoin.expr.functions.base import Function, constant, quotient
from dxjoin.expr.tree import Call


def _plain(apply: Callable[..., pl.Expr]) -> Function:
    return Function(lambda args: None, lambda call, *args: apply(*args))


def _wrapping_cast(call: Call, value: pl.Expr) -> pl.Expr:
    return value.to_physical().cast(types.storage(call.type), wrap_numerical=True)


def _round_even(call: Call, value: pl.Expr, _: pl.Expr) -> pl.Expr:
    unit = 10.0 ** constant(call.args[1], "The number of decimal places")
    return quotient((value * unit).round(0, mode="half_to_even"), unit)


def _unscaled(call: Call, value: pl.Expr) -> pl.Expr:
    return value.to_physical().cast(pl.Float64)


def _listed(call: Call) -> pl.Series:
    values = [constant(arg, "A category") for arg in call.args[1:]]
    return pl.Series(values, dtype=types.storage(call.args[1].type))


def _code_of(call: Call, value: pl.Expr, *_: pl.Expr) -> pl.Expr:
    listed = _listed(call)
    codes = pl.int_range(len(listed), dtype=pl.Int32, eager=True)
    return value.replace_strict(listed, codes, default=None, return_dtype=pl.Int32)


def _category(call: Call, code: pl.Expr, *_: pl.Expr) -> pl.Expr:
    listed = _listed(call)
    return code.map_batches(listed.gather, listed.dtype, is_elementwise=True)


FUNCTIONS = {
    "wrapping_add": _plain(operator.add),
    "wrapping_sub": _plain(operator.sub),
    "wrapping_mul": _plain(operator.mul),
    "floor_div": _plain(operator.floordiv),
    "floor_mod": _plain(operator.mod),
    "wrapping_abs": _plain(pl.Expr.abs),
    "nan_to_null": _plain(lambda value: value.fill_nan(None)),
    "wrapping_cast": Function(lambda args: None, _wrapping_cast),
    "round_even": Function(lambda args: None, _round_even),
    "unscaled": Function(lambda args: None, _unscaled),
    "code_of": Function(lambda args: None, _code_of),
    "category": Function(lambda args: None, _category),
}
