"""The methods and properties under `.str`, `.dt` and `.cat`."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from inspect import signature
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from dxjoin import types
from dxjoin.dataframe.columns.value import (
    Gap,
    Refused,
    Value,
    derived,
    has_gaps,
    is_missing,
    require,
    tested,
)
from dxjoin.dataframe.encoding import engine_type, known_categories
from dxjoin.expr import call, cast, literal
from dxjoin.expr.tree import Call, Expr

_PARTS = {name: name for name in ("year", "quarter", "month", "day", "hour", "minute", "second")}
_PARTS |= dict.fromkeys(("dayofyear", "day_of_year"), "doy")
_PARTS |= dict.fromkeys(("dayofweek", "day_of_week", "weekday"), "isodow")
_FLOORS = {"D": "day", "h": "hour", "min": "minute", "s": "second"}
_PLAIN_PATTERN = re.compile(
    r"(?:[\w ,#:;/'\"@%=<>!-]|[.|^*+?()]|\[\^?[\w -]+\]|\\[.|*+?()])*", re.A
)
"""Regular expressions that mean the same to Python, to Arrow and to the engine."""

GapOf = Callable[[Value], frozenset[Gap]]


def accessed(
    accessor: str,
    name: str,
    arguments: tuple[Sequence[Any], Mapping[str, Any]],
    dtype: Any,
    value: Value,
    gap_of: GapOf,
) -> Value:
    """`gap_of` gives the rows in which a value is missing."""
    if accessor == "cat" and name == "codes" and known_categories(value.dtype):
        codes = call("coalesce", value.expr, literal(-1))
        return Value(Call("wrapping_cast", (codes,), engine_type(dtype)), dtype, False)
    if accessor == "str" and name in _TEXT and (value := value.decoded()).kind == "text":
        method = _TEXT[name]
    elif accessor == "dt" and name in _TIME and value.kind in ("date", "timestamp", "duration"):
        zone = getattr(value.dtype, "tz", None) or getattr(value.expr.type, "tz", None)
        require(str(zone or "UTC") == "UTC", "it reads the clock of a time zone")
        method = _TIME[name]
    else:
        raise Refused(f".{accessor}.{name} is not translated")
    try:
        bound = signature(method).bind(dtype, value, *arguments[0], **arguments[1])
    except TypeError:
        raise Refused(f".{accessor}.{name} has an argument that is not translated") from None
    result = method(*bound.args, **bound.kwargs)
    if result.kind == "int" and has_gaps(dtype) and value.nullable:
        return replace(result, gaps=gap_of(value))
    return result


def _test(expr: Expr, dtype: Any, value: Value, na: Any) -> Value:
    require(dtype.kind == "b", "its result may not be boolean")
    if isinstance(na, bool):
        return replace(tested(expr, np.dtype(bool), value, missing=na), dtype=dtype)
    require(na is None or na is pd.api.extensions.no_default or is_missing(na), "`na` is unusual")
    return tested(expr, dtype, value)


def _contains(
    dtype: Any,
    value: Value,
    pat: Any,
    case: bool = True,
    flags: int = 0,
    na: Any = None,
    regex: bool = True,
) -> Value:
    require(isinstance(pat, str) and case and not flags, "its pattern has flags")
    if not regex or not set(pat) & set(r".^$*+?{}[]\|()"):
        return _test(call("contains", value.expr, literal(pat)), dtype, value, na)
    plain = _PLAIN_PATTERN.fullmatch(pat) and not re.search(r"\(\?|[*+?]\+|--", pat)
    require(plain, "libraries read its regular expression differently")
    return _test(call("regexp_matches", value.expr, literal(pat)), dtype, value, na)


def _affix(function: str) -> Callable[..., Value]:
    def test(dtype: Any, value: Value, pat: Any, na: Any = None) -> Value:
        parts = pat if isinstance(pat, tuple) and pat else (pat,)
        require(all(isinstance(part, str) for part in parts), "its pattern is not text")
        tests = (call(function, value.expr, literal(part)) for part in parts)
        return _test(call("or", *tests), dtype, value, na)

    return test


def _slice(
    dtype: Any, value: Value, start: Any = None, stop: Any = None, step: Any = None
) -> Value:
    whole = all(x is None or type(x) is int for x in (start, stop))
    require(whole and step in (None, 1), "its slice is unusual")
    text, start = value.expr, start or 0
    require(start >= 0 or stop is None, "its slice is unusual")
    if stop is not None:
        text = call("left", text, literal(stop))
    if start:
        text = call("right", text, literal(-start))
    return derived(text, dtype, value)


def _item(dtype: Any, value: Value, key: Any) -> Value:
    require(isinstance(key, slice), "it takes one character")
    return _slice(dtype, value, key.start, key.stop, key.step)


def _replace(dtype: Any, value: Value, pat: Any, repl: Any, regex: bool = False) -> Value:
    require(isinstance(pat, str) and pat and isinstance(repl, str) and not regex, "it has a regex")
    return derived(call("replace", value.expr, literal(pat), literal(repl)), dtype, value)


def _strip(function: str) -> Callable[..., Value]:
    spaces = "".join(filter(str.isspace, map(chr, range(0x3001))))

    def strip(dtype: Any, value: Value, to_strip: Any = None) -> Value:
        characters = literal(spaces if to_strip is None else str(to_strip))
        return derived(call(function, value.expr, characters), dtype, value)

    return strip


def _whole(expr: Expr, dtype: Any, value: Value) -> Value:
    require(dtype.kind in "iu", "its result may not be an integer")
    return derived(Call("wrapping_cast", (expr,), engine_type(dtype)), dtype, value)


def _part(part: str) -> Callable[..., Value]:
    def read(dtype: Any, value: Value) -> Value:
        require(value.kind != "duration", "it reads a part of a duration")
        expr = call("date_part", literal(part), value.expr)
        if part == "isodow":
            expr = Call("wrapping_sub", (expr, literal(1, pa.int64())), pa.int64())
        return _whole(expr, dtype, value)

    return read


def _ticks(value: Value) -> tuple[Expr, int]:
    """A duration's stored integer, and how many of those make a second."""
    require(value.kind == "duration", "it needs a duration")
    per_second = {"ms": 10**3, "us": 10**6, "ns": 10**9}[types.plain(value.expr.type).unit]
    return Call("wrapping_cast", (value.expr,), pa.int64()), per_second


def _days(dtype: Any, value: Value) -> Value:
    ticks, per_second = _ticks(value)
    day = literal(86_400 * per_second, pa.int64())
    return _whole(Call("floor_div", (ticks, day), pa.int64()), dtype, value)


def _total_seconds(dtype: Any, value: Value) -> Value:
    ticks, per_second = _ticks(value)
    return derived(call("div", ticks, literal(float(per_second))), dtype, value)


def _floor(dtype: Any, value: Value, freq: Any = "D") -> Value:
    require(value.kind == "timestamp" and freq in _FLOORS, "its frequency is unusual")
    floored = call("date_trunc", literal(_FLOORS[freq]), value.expr)
    return derived(cast(floored, value.expr.type), value.dtype, value)


_TEXT: dict[str, Callable[..., Value]] = {
    "contains": _contains,
    "startswith": _affix("starts_with"),
    "endswith": _affix("ends_with"),
    "slice": _slice,
    "__getitem__": _item,
    "replace": _replace,
    "strip": _strip("trim"),
    "lstrip": _strip("ltrim"),
    "rstrip": _strip("rtrim"),
    "len": lambda dtype, value: _whole(call("length", value.expr), dtype, value),
}
_TIME: dict[str, Callable[..., Value]] = {
    **{name: _part(part) for name, part in _PARTS.items()},
    "days": _days,
    "total_seconds": _total_seconds,
    "floor": _floor,
    "normalize": _floor,
}
