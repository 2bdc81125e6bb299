"""Comparing `(a, b)` with `(c, d)`. As in a struct, a null equals a null and is the greatest."""

from collections.abc import Sequence

from dxjoin.expr import call, literal
from dxjoin.expr.tree import Expr, Literal


def compared_rows(function: str, pairs: Sequence[tuple[Expr, Expr]]) -> Expr:
    if function in ("eq", "ne"):
        same = call("and", *(_same(*pair) for pair in pairs))
        return same if function == "eq" else call("not", same)
    result: Expr = literal(function in ("le", "ge"))
    for pair in reversed(pairs):  # The first difference decides.
        low, high = pair if function in ("lt", "le") else pair[::-1]
        below = call("coalesce", call("lt", low, high), call("is_not_null", low))
        result = call("case", call("not_distinct", *pair), result, below)
    return result


def _same(value: Expr, other: Expr) -> Expr:
    if isinstance(other, Literal) and other.value is not None:
        # A file's statistics can answer a plain equality.
        return call("and", call("eq", value, other), call("is_not_null", value))
    return call("not_distinct", value, other)
