"""Steps that compute each row's value from that row alone."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from dxjoin.dataframe import internals
from dxjoin.dataframe.columns import accessors, arithmetic, comparing, converting
from dxjoin.dataframe.columns.value import Value, require
from dxjoin.dataframe.frame import Frame, dtypes_of
from dxjoin.dataframe.internals import DaskExpr
from dxjoin.dataframe.scope import Scope, Step

_ARITHMETIC = {"Add": "add", "Sub": "sub", "Mul": "mul", "Div": "truediv", "Pow": "pow"}
_ARITHMETIC |= {"FloorDiv": "floordiv", "Mod": "mod"}
_COMPARISONS = ("LT", "LE", "GT", "GE", "EQ", "NE")
_METHODS = {name: name for name in _ARITHMETIC.values()} | {"div": "truediv", "divide": "truediv"}


def _each(scope: Scope, expr: DaskExpr, apply: Callable[..., Value], *operands: Any) -> Frame:
    """`apply(dtype, *operands)`, for each column if the one operand with rows is a frame."""
    given = [x for x in operands if internals.is_expr(x)]
    main = max(given, key=lambda x: x.ndim)
    frame = scope.frame(main)
    if main.ndim < 2:
        values = [scope.operand(x, frame.rows) for x in operands]
        return replace(frame, columns=(apply(dtypes_of(expr)[0], *values),))
    require(all(x is main or not x.ndim for x in given), "it aligns a frame's columns")
    rest = [None if x is main else scope.operand(x, frame.rows) for x in operands]
    columns = (
        apply(dtype, *(own if x is main else y for x, y in zip(operands, rest, strict=True)))
        for dtype, own in zip(dtypes_of(expr), frame.columns, strict=True)
    )
    return replace(frame, columns=tuple(columns))


def _step(apply: Callable[..., Value], *parameters: str) -> Step:
    return lambda scope, expr: _each(scope, expr, apply, *map(expr.operand, parameters))


def _keeping_dtype(apply: Callable[..., Value], *parameters: str) -> Step:
    return _step(lambda dtype, *operands: apply(*operands), *parameters)


def _by_label(apply: Callable[[Any, Value, Any], Value], parameter: str) -> Step:
    """For a step whose argument is one for every column, or a dict with some of their labels."""

    def step(scope: Scope, expr: DaskExpr) -> Frame:
        argument = expr.operand(parameter)
        if not isinstance(argument, Mapping):
            return _each(scope, expr, apply, expr.frame, argument)
        require(expr.ndim == 2, "its argument is looked up by the index")
        frame = scope.frame(expr.frame)
        described = zip(frame.labels, dtypes_of(expr), frame.columns, strict=True)
        columns = (
            apply(dtype, value, argument[label]) if label in argument else value
            for label, dtype, value in described
        )
        return replace(frame, columns=tuple(columns))

    return step


def _method_operator(scope: Scope, expr: DaskExpr) -> Frame:
    name, operands = expr.operand("name"), [expr.left, expr.right]
    if name not in _METHODS:
        name, operands = name[1:], operands[::-1]
    require(name in _METHODS and expr.fill_value is None, "it fills missing operands")
    return _each(scope, expr, partial(arithmetic.arithmetic, _METHODS[name]), *operands)


def _method_comparison(operator: str) -> Step:
    def step(scope: Scope, expr: DaskExpr) -> Frame:
        require(expr.fill_value is None, "it fills missing operands")
        return _each(scope, expr, partial(comparing.compare, operator), expr.left, expr.right)

    return step


def _isin(scope: Scope, expr: DaskExpr) -> Frame:
    listed = expr.operand("values")
    require(internals.kind(listed) == "expr._DelayedExpr", "its list is a Dask series")
    require(len(listed.obj.dask) == 1, "Dask computes its list")
    items = listed.obj.compute(scheduler="sync")
    plain = isinstance(items, np.ndarray | pd.Series | pd.Index | pd.api.extensions.ExtensionArray)
    require(plain or isinstance(items, list | tuple | set | frozenset | range), "it has no list")
    return _each(scope, expr, lambda dtype, value: comparing.isin(dtype, value, items), expr.frame)


def _mask(dtype: Any, value: Value, condition: Any, other: Any) -> Value:
    require(isinstance(condition, Value), "its condition is not a series")
    return converting.where(value, comparing.logic("not", condition.dtype, condition), other)


def _case_when(scope: Scope, expr: DaskExpr) -> Frame:
    def apply(dtype: Any, value: Value, *cases: Any) -> Value:
        for condition, other in reversed(list(zip(cases[::2], cases[1::2], strict=True))):
            value = _mask(dtype, value, condition, other)
        require(value.dtype == dtype, "it changes the dtype")
        return value

    return _each(scope, expr, apply, *expr.operands)


def _accessed(scope: Scope, expr: DaskExpr) -> Frame:
    require(expr.ndim == 1, "it makes a frame")
    arguments = (expr.args, expr.kwargs) if "args" in expr._parameters else ((), {})
    gap_of = partial(scope.gap, scope.frame(expr.frame).rows)
    apply = partial(accessors.accessed, expr.accessor, expr.attr, arguments, gap_of=gap_of)
    return _each(scope, expr, apply, expr.frame)


def _ufunc(scope: Scope, expr: DaskExpr) -> Frame:
    require(len(expr.args) == 1 and not expr.kwargs, "it has several arguments")
    return _each(scope, expr, partial(arithmetic.ufunc, expr.func), *expr.args)


def _xor(dtype: Any, a: Any, b: Any) -> Value:
    comparing.logic("or", dtype, a, b)  # It refuses what is not boolean.
    return comparing.compare("ne", dtype, a, b)


def _binary(apply: Callable[..., Value], operator: str) -> Step:
    return _step(partial(apply, operator), "left", "right")


STEPS: dict[str, Step] = {
    **{f"expr.{name}": _binary(arithmetic.arithmetic, x) for name, x in _ARITHMETIC.items()},
    **{f"expr.{name}": _binary(comparing.compare, name.lower()) for name in _COMPARISONS},
    **{f"expr.{name}Series": _method_comparison(name.lower()) for name in _COMPARISONS},
    "expr.MethodOperator": _method_operator,
    "expr.And": _binary(comparing.logic, "and"),
    "expr.Or": _binary(comparing.logic, "or"),
    "expr.XOr": _step(_xor, "left", "right"),
    "expr.Invert": _step(partial(comparing.logic, "not"), "frame"),
    "expr.Neg": _step(arithmetic.negated, "frame"),
    "expr.Abs": _step(arithmetic.absolute, "frame"),
    "expr.Round": _by_label(lambda _, *operands: arithmetic.rounded(*operands), "decimals"),
    "expr.Between": _step(comparing.between, "frame", "left", "right", "inclusive"),
    "expr.Isin": _isin,
    "expr.IsNa": _step(comparing.isna, "frame"),
    "expr.NotNull": _step(comparing.notna, "frame"),
    "expr.AsType": _by_label(lambda dtype, value, _: converting.astype(dtype, value), "dtypes"),
    "expr.Fillna": _by_label(lambda _, *operands: converting.fillna(*operands), "value"),
    "expr.Where": _keeping_dtype(converting.where, "frame", "cond", "other"),
    "expr.Mask": _step(_mask, "frame", "cond", "other"),
    "expr.CaseWhen": _case_when,
    "expr.Clip": _keeping_dtype(converting.clip, "frame", "lower", "upper"),
    "expr.Map": _step(converting.mapped, "frame", "arg"),
    "expr.ToDatetime": _keeping_dtype(converting.to_datetime, "frame", "kwargs"),
    "expr.UFuncElemwise": _ufunc,
    "accessor.PropertyMap": _accessed,
    "accessor.FunctionMap": _accessed,
}
