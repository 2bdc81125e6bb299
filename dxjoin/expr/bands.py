"""Bands such as `abs(a - b) <= 5`, restated as bounds that have one table on each side."""

import math
from collections.abc import Callable, Iterator

import pyarrow as pa

from dxjoin import types
from dxjoin.expr.build import call, cast, literal
from dxjoin.expr.inequalities import MIRRORED
from dxjoin.expr.tree import Call, Expr, Literal, columns_of

TableOf = Callable[[Expr], int | None]
"""The one table that a value reads, if there is one."""

_NEGATED = {"lt": "ge", "le": "gt", "gt": "le", "ge": "lt"}
_LARGEST = 2**63 - 1
_ROUNDING = 1e-6
"""More than a difference of two floats, of either width, can be off by, as a share of itself."""


def as_bounds(parts: list[Expr], table_of: TableOf) -> list[Expr]:
    """Parts that mean the same. Those that compare a difference of two tables' values are solved.

    Rounding keeps that from being exact for floats, so there the part stays beside wider bounds.
    """
    limits = [list(_limits(_positive(part), table_of)) for part in parts]
    # A NaN is above any lower limit, but where there is an upper limit too it does not pass.
    capped = {
        (a, b)
        for some in limits
        for a, b, function, width in some
        if function in ("lt", "le") and _finite(width)
    }
    result: list[Expr] = []
    for part, some in zip(parts, limits, strict=True):
        exact = [bound for limit in some if (bound := _solved(*limit, table_of)) is not None]
        if some and len(exact) == len(some):
            result += exact
            continue
        real = (limit for limit in some if limit[:2] in capped and _finite(limit[3]))
        result += [*filter(None, (_widened(*limit, table_of) for limit in real)), _positive(part)]
    return result


def _positive(part: Expr) -> Expr:
    match part:
        case Call("not", (Call(function, args),)) if function in _NEGATED:
            return Call(_NEGATED[function], args, part.type)
    return part


def _limits(part: Expr, table_of: TableOf) -> Iterator[tuple[Expr, Expr, str, Expr]]:
    """What the part says, as any number of: a - b, compared by a function with a width."""
    if not (isinstance(part, Call) and part.function in MIRRORED):
        return
    for value, function, width in (
        (part.args[0], part.function, part.args[1]),
        (part.args[1], MIRRORED[part.function], part.args[0]),
    ):
        both_ways = isinstance(value, Call) and value.function == "abs"
        match value.args[0] if isinstance(value, Call) and both_ways else value:
            case Call("sub" | "time_sub", (a, b)):
                tables = {table_of(a), table_of(b)}
                if len(tables - {None}) < 2 or (
                    columns_of(width) and table_of(width) not in tables
                ):
                    continue
                if not both_ways:
                    yield a, b, function, width
                elif function in ("lt", "le"):
                    yield a, b, function, width
                    yield b, a, function, width
                return


def _moves_first(a: Expr, b: Expr, width: Expr, table_of: TableOf) -> bool:
    """Both ends of a band move to one table, so that the other has one column to be sorted by."""
    first, second = table_of(a) or 0, table_of(b) or 0
    return table_of(width) == first if columns_of(width) else first < second


def _solved(a: Expr, b: Expr, function: str, width: Expr, table_of: TableOf) -> Expr | None:
    if moves_a := _moves_first(a, b, width, table_of):
        a, b, function = b, a, MIRRORED[function]
    kinds = a.type, b.type, width.type
    if all(map(types.fits_int64, kinds)) and isinstance(width, Literal):
        return _integer_bound(a, b, function, -width.value if moves_a else width.value)
    exact = all(types.is_integer(kind) or types.is_decimal(kind) for kind in kinds)
    timed = all(map(types.is_timestamp, kinds[:2])) and types.is_duration(width.type)
    dated = all(map(types.is_date, kinds[:2])) and types.is_integer(width.type)
    if exact and types.is_integer(b.type):
        b = cast(b, pa.int64()) if types.fits_int64(b.type) else cast(b, types.as_decimal(b.type))
    if exact or timed or dated:
        return call(function, a, call("sub" if moves_a else "add", b, width))
    return None


def _integer_bound(a: Expr, b: Expr, function: str, shift: int) -> Expr | None:
    """`a` against `b + shift`, where the sum may leave the integers though `a - b` does not."""
    upper = function in ("lt", "le")
    shift += {"lt": -1, "gt": 1}.get(function, 0)
    if abs(shift) > _LARGEST:
        return None
    if shift:
        b, amount = cast(b, pa.int64()), literal(shift, pa.int64())
        edge = literal((_LARGEST if shift > 0 else -_LARGEST - 1) - shift, pa.int64())
        beyond = call("gt" if shift > 0 else "lt", b, edge)
        # Past the end, either every integer is within the bound or none is.
        limit = edge if upper == (shift > 0) else literal(None, pa.int64())
        b = call("add", call("case", beyond, limit, b), amount)
    return call("le" if upper else "ge", a, b)


def unclamped(value: Expr) -> Expr:
    """For people to read: a solved bound without its guard against overflow."""
    match value:
        case Call("add", (Call("case", (_, Literal(), b)), Literal() as amount)):
            return Call("add", (b, amount), value.type)
    return value


def _finite(width: Expr) -> bool:
    number = isinstance(width, Literal) and types.is_number(width.type) and width.value is not None
    return number and isinstance(width, Literal) and math.isfinite(width.value)


def _widened(a: Expr, b: Expr, function: str, width: Expr, table_of: TableOf) -> Expr | None:
    assert isinstance(width, Literal)
    if not (types.is_float(a.type) and types.is_float(b.type)):
        return None
    upper, amount = function in ("lt", "le"), float(width.value)
    amount += abs(amount) * (_ROUNDING if upper else -_ROUNDING)
    if _moves_first(a, b, width, table_of):
        a, b, upper, amount = b, a, not upper, -amount
    return call("le" if upper else "ge", a, call("add", cast(b, pa.float64()), literal(amount)))
