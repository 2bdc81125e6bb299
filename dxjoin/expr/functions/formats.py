"""Dates and timestamps to text and back, by a format."""

import re
from collections.abc import Sequence

import polars as pl

from dxjoin.errors import QueryError
from dxjoin.expr.functions.base import (
    TEXT,
    TIMESTAMP,
    Function,
    Rule,
    Signature,
    a_text,
    always,
    constant,
    simple,
    takes,
)
from dxjoin.expr.functions.calendar import calendar
from dxjoin.expr.functions.temporal import a_moment, a_timestamp
from dxjoin.expr.tree import Call, Expr

# The specifiers that mean the same to DuckDB and to Polars, and those that are spelled otherwise.
_SPECIFIERS = {
    **{f"%{letter}": f"%{letter}" for letter in "aAbBdGHIjmMpSuUVwWyY%"},
    **{f"%-{letter}": f"%-{letter}" for letter in "dHIjmMSy"},
    "%f": "%6f",
    "%g": "%3f",
}
_DEFAULTS = {"YyG": "1900", "mbBjUVW": "01", "djUVW": "01", "HI": "00", "M": "00"}


def _format(arg: Expr) -> str:
    def translate(match: re.Match[str]) -> str:
        if match[0] not in _SPECIFIERS:
            raise QueryError(f"The date format {match[0]!r} is not supported.")
        return _SPECIFIERS[match[0]]

    return re.sub("%-?.?", translate, constant(arg, "A date format") or "")


def _format_rule(rule: Rule) -> Rule:
    def checked(args: Sequence[Expr]) -> Signature | None:
        if signature := rule(args):
            _format(args[1])
        return signature

    return checked


def _parse(call: Call, text: pl.Expr, _: pl.Expr) -> pl.Expr:
    """What the format leaves out is as in 1900-01-01 00:00."""
    format = _format(call.args[1])
    given = set(re.findall("%-?(.)", format))
    for letters, default in _DEFAULTS.items():
        if given.isdisjoint(letters):
            format, text = f"{format}|%{letters[0]}", text + f"|{default}"
    strict = call.function == "strptime"
    return text.str.to_datetime(format, time_unit="us", strict=strict)


_PARSE = _format_rule(takes(a_text, a_text, gives=TIMESTAMP))

FUNCTIONS = {
    "strftime": calendar(
        Function(
            _format_rule(takes(a_timestamp, a_text, gives=TEXT)),
            lambda call, value, _: value.dt.to_string(_format(call.args[1])),
        ),
        keeps=True,
    ),
    "strptime": Function(_PARSE, _parse, always),
    "try_strptime": Function(_PARSE, _parse),
    "dayname": calendar(simple(takes(a_moment, gives=TEXT), lambda x: x.dt.to_string("%A"))),
    "monthname": calendar(simple(takes(a_moment, gives=TEXT), lambda x: x.dt.to_string("%B"))),
}
