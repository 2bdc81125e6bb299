"""Expressions as SQL text, for plans and error messages."""

import re
from datetime import timedelta

from dxjoin import types
from dxjoin.expr.tree import AggregateCall, Call, Column, Expr, Literal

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
    "add": ("+", 6),
    "sub": ("-", 6),
    "mul": ("*", 7),
    "div": ("/", 7),
    "idiv": ("//", 7),
    "mod": ("%", 7),
}
_NOT, _TEST, _ATOM = 3, 4, 9


def show(expr: Expr | AggregateCall) -> str:
    if isinstance(expr, AggregateCall):
        arg = "*" if expr.arg is None else show(expr.arg)
        return f"{expr.function}({'DISTINCT ' if expr.distinct else ''}{arg})"
    return _text(expr)[0]


def symbol(function: str) -> str | None:
    """How an operator is written between its operands; None for other functions."""
    infix = _INFIX.get(function.removeprefix("time_"))
    return infix and infix[0]


def _operand(expr: Expr, level: int) -> str:
    text, own = _text(expr)
    return text if own >= level else f"({text})"


def _text(expr: Expr) -> tuple[str, int]:
    match expr:
        case Column(name=name):
            # A computed column is named by its own SQL, which quotes would only obscure.
            bare = re.fullmatch(r"[^\W\d][\w.]*|.*\)", name)
            return name if bare else '"' + name.replace('"', '""') + '"', _ATOM
        case Literal():
            return _literal(expr), _ATOM
        case Call("not", (arg,)):
            return f"NOT {_operand(arg, _NOT)}", _NOT
        case Call("neg", (arg,)):
            return f"-{_operand(arg, _ATOM)}", _ATOM - 1
        case Call("is_null" | "is_not_null", (arg,)):
            return f"{_operand(arg, _TEST + 1)} {expr.function.replace('_', ' ').upper()}", _TEST
        case Call("in", (arg, *items)):
            return f"{_operand(arg, _TEST + 1)} IN ({', '.join(map(show, items))})", _TEST
        case Call("like", (arg, pattern, escape)):
            return f"{_operand(arg, _TEST + 1)} LIKE {show(pattern)} ESCAPE {show(escape)}", _TEST
        case Call("cast" | "try_cast" | "exact_cast", (arg,)):
            return f"{expr.function.upper()}({show(arg)} AS {types.describe(expr.type)})", _ATOM
        case Call("case", args):
            pairs = zip(args[:-1:2], args[1::2], strict=True)
            branches = " ".join(f"WHEN {show(test)} THEN {show(value)}" for test, value in pairs)
            return f"CASE {branches} ELSE {show(args[-1])} END", _ATOM
        case Call("only_row", (arg, _)):
            return f"(SELECT {show(arg)} ...)", _ATOM
    if infix := _INFIX.get(expr.function.removeprefix("time_")):
        sign, level = infix
        first = _operand(expr.args[0], level + (level == _TEST))
        rest = (_operand(arg, level + 1) for arg in expr.args[1:])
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
        case timedelta():
            whole_days = value == timedelta(days=value.days)
            amount = f"{value.days} days" if whole_days else f"{value.total_seconds()} seconds"
            return f"INTERVAL '{amount}'"
    if types.is_temporal(literal.type):
        return f"{types.describe(literal.type)} '{value}'"
    return f"{value:f}" if types.is_decimal(literal.type) else str(value)
