"""Expressions as SQL text, for plans and error messages."""

import re
from collections.abc import Callable
from datetime import timedelta
from uuid import UUID

from dxjoin import types
from dxjoin.expr.tree import AggregateCall, Call, Column, Expr, Literal, calls_in

# Each operator's symbol, and how tightly it binds.
_INFIX = {
    "or": ("OR", 1),
    "and": ("AND", 2),
    "eq": ("=", 4),
    "ne": ("<>", 4),
    "lt": ("<", 4),
    "le": ("<=", 4),
    "gt": (">", 4),
    "ge": (">=", 4),
    "not_distinct": ("IS NOT DISTINCT FROM", 4),
    "like": ("LIKE", 4),
    "append": ("||", 5),
    "bitwise_and": ("&", 5),
    "bitwise_or": ("|", 5),
    "shift_left": ("<<", 5),
    "shift_right": (">>", 5),
    "add": ("+", 6),
    "sub": ("-", 6),
    "mul": ("*", 7),
    "div": ("/", 7),
    "idiv": ("//", 7),
    "mod": ("%", 7),
}
_NOT, _TEST, _ATOM = 3, 4, 9
_LONGEST = 4000
_Text = tuple[str, int]
"""SQL, and how tightly its outermost operator binds."""


def show(expr: Expr | AggregateCall) -> str:
    """The SQL, which is cut short past a few thousand characters."""
    if isinstance(expr, AggregateCall):
        arg = "*" if expr.arg is None else show(expr.arg)
        fraction = "" if expr.fraction is None else f", {expr.fraction}"
        return f"{expr.function}({'DISTINCT ' if expr.distinct else ''}{arg}{fraction})"
    texts: dict[int, _Text] = {}

    def text_of(part: Expr) -> _Text:
        return texts.get(id(part)) or _text(part, text_of)

    for call in calls_in(expr):
        text, level = _text(call, text_of)
        texts[id(call)] = text if len(text) <= _LONGEST else f"{text[:_LONGEST]}...", level
    return text_of(expr)[0]


def symbol(function: str) -> str | None:
    """How an operator is written between its operands; None for other functions."""
    infix = _INFIX.get(function.removeprefix("time_"))
    return infix and infix[0]


def _text(expr: Expr, text_of: Callable[[Expr], _Text]) -> _Text:
    def show(arg: Expr) -> str:
        return text_of(arg)[0]

    def operand(arg: Expr, level: int) -> str:
        text, own = text_of(arg)
        return text if own >= level else f"({text})"

    match expr:
        case Column(name=name):
            # A computed column is named by its own SQL, which quotes would only obscure.
            bare = re.fullmatch(r"[^\W\d][\w.]*|.*\)", name)
            return name if bare else '"' + name.replace('"', '""') + '"', _ATOM
        case Literal():
            return _literal(expr), _ATOM
        case Call("not", (arg,)):
            return f"NOT {operand(arg, _NOT)}", _NOT
        case Call("neg", (arg,)):
            return f"-{operand(arg, _ATOM)}", _ATOM - 1
        case Call("is_null" | "is_not_null", (arg,)):
            return f"{operand(arg, _TEST + 1)} {expr.function.replace('_', ' ').upper()}", _TEST
        case Call("in", (arg, *items)):
            return f"{operand(arg, _TEST + 1)} IN ({', '.join(map(show, items))})", _TEST
        case Call("like", (arg, pattern, escape)):
            return f"{operand(arg, _TEST + 1)} LIKE {show(pattern)} ESCAPE {show(escape)}", _TEST
        case Call("cast" | "try_cast" | "exact_cast", (arg,)):
            return f"{expr.function.upper()}({show(arg)} AS {types.describe(expr.type)})", _ATOM
        case Call("case", args):
            pairs = zip(args[:-1:2], args[1::2], strict=True)
            branches = " ".join(f"WHEN {show(test)} THEN {show(value)}" for test, value in pairs)
            return f"CASE {branches} ELSE {show(args[-1])} END", _ATOM
        case Call("field" | "element", (arg, key)):
            return f"{operand(arg, _ATOM)}[{show(key)}]", _ATOM
        case Call("lookup", (arg, *pairs, default)):
            entries = zip(pairs[::2], pairs[1::2], strict=True)
            branches = " ".join(f"WHEN {show(key)} THEN {show(value)}" for key, value in entries)
            return f"CASE {show(arg)} {branches} ELSE {show(default)} END", _ATOM
        case Call("only_row", (arg, _)):
            return f"(SELECT {show(arg)} ...)", _ATOM
    if infix := _INFIX.get(expr.function.removeprefix("time_")):
        sign, level = infix
        first = operand(expr.args[0], level + (level == _TEST))
        rest = (operand(arg, level + 1) for arg in expr.args[1:])
        return f" {sign} ".join((first, *rest)), level
    return f"{expr.function}({', '.join(map(show, expr.args))})", _ATOM


def _literal(literal: Literal) -> str:
    match value := literal.value:
        case None:
            return "NULL"
        case bool():
            return str(value).upper()
        case str():
            return "'" + value.replace("'", "''") + "'"
        case bytes() if types.is_uuid(literal.type):
            return f"UUID '{UUID(bytes=value)}'"
        case timedelta():
            whole_days = value == timedelta(days=value.days)
            amount = f"{value.days} days" if whole_days else f"{value.total_seconds()} seconds"
            return f"INTERVAL '{amount}'"
    if types.is_temporal(literal.type):
        return f"{types.describe(literal.type)} '{value}'"
    return f"{value:f}" if types.is_decimal(literal.type) else str(value)
