"""Building an as-of join from expressions: what the Python calls, SQL and Dask's all share."""

import math
from collections.abc import Sequence
from datetime import timedelta
from decimal import Decimal
from fractions import Fraction
from numbers import Real
from typing import Any

import numpy as np
import pyarrow as pa

from dxjoin import types
from dxjoin.errors import OptionError, QueryError
from dxjoin.expr import call, cast, show
from dxjoin.expr.tree import Column, Expr
from dxjoin.kernels.ruler import unit_of
from dxjoin.plan.building import select
from dxjoin.plan.derive import column_for, extended
from dxjoin.plan.key_pairs import comparable
from dxjoin.plan.logical import AsOfJoin, Key, Nearest, Node

DIRECTIONS = ("backward", "forward", "nearest")
KINDS = ("inner", "left", "right", "full", "semi", "anti")


def asof_join(
    left: Node,
    right: Node,
    how: str,
    equal: Sequence[tuple[Expr, Expr, bool]],
    on: tuple[Expr, Expr],
    direction: str = "backward",
    strict: bool = False,
    tolerance: Any = None,
    condition: Expr | None = None,
    method: Any = None,
) -> Node:
    """`equal` has each key's left and right value, and whether null equals null in it.

    `tolerance` is a number, or for times a timedelta. The columns are those of a plain join.
    """
    for name, given, valid in (("how", how, KINDS), ("direction", direction, DIRECTIONS)):
        if given not in valid:
            raise OptionError(f"{name}={given!r} is not valid: choose from {', '.join(valid)}.")
    computed: tuple[dict[Column, Expr], dict[Column, Expr]] = {}, {}

    def columns(*values: Expr) -> list[Column]:
        made = list(map(column_for, values))
        for own, column, value in zip(computed, made, values, strict=True):
            own[column] = value
        return made

    keys = []
    for a, b, nulls_equal in equal:
        call("eq", a, b)  # It refuses types that cannot be compared.
        for *pair, equal_nulls in comparable(a, b, nulls_equal):
            first, second = columns(*pair)
            keys.append(Key(first, second, equal_nulls))
    first, second = columns(*_alike(*on, measured=tolerance is not None or direction == "nearest"))
    most = None if tolerance is None else _in_stored_units(tolerance, first)
    join = AsOfJoin(
        extended(left, computed[0].items()),
        extended(right, computed[1].items()),
        how,
        Nearest(first, second, direction, strict, most),
        tuple(dict.fromkeys(keys)),
        condition,
        method,
    )
    return select(join, left.columns + (() if how in ("semi", "anti") else right.columns))


def _alike(a: Expr, b: Expr, measured: bool) -> tuple[Expr, Expr]:
    """Both in one type, if there is one that loses nothing, or if distances are `measured`."""
    call("le", a, b)  # It refuses types that have no order.
    common = types.union_type(a.type, b.type)
    if common is not None and types.is_null(common):
        common = pa.int64()
    if common is None and measured:
        common = pa.float64()
    if common is None:
        return a, b
    if measured and not (types.is_number(common) or types.is_temporal(common)):
        raise QueryError(
            f"There is no distance between values of {show(a)} ({types.describe(a.type)}). "
            "A tolerance and direction='nearest' need numbers or times."
        )
    a, b = (
        x if types.storage(x.type) == types.storage(common) else cast(x, common) for x in (a, b)
    )
    return a, b


def _in_stored_units(tolerance: Any, column: Column) -> int | float | None:
    """Rounded down, as the stored values are whole numbers of those units."""
    temporal = types.is_temporal(column.type)
    amount: Any = None
    if temporal and isinstance(tolerance, timedelta):
        # pandas' Timedelta is one, with nanoseconds besides.
        whole = timedelta(tolerance.days, tolerance.seconds, tolerance.microseconds)
        amount = whole // timedelta(microseconds=1) * 1000 + getattr(tolerance, "nanoseconds", 0)
    elif temporal and isinstance(tolerance, np.timedelta64):
        amount = int(tolerance.astype("timedelta64[ns]").astype(np.int64))
    elif not (temporal or isinstance(tolerance, bool | np.timedelta64)):
        amount = tolerance if isinstance(tolerance, Real | Decimal) else None
    if amount is None or math.isnan(amount) or amount < 0:
        wanted = "a length of time, such as '2 seconds'" if temporal else "a number"
        raise OptionError(
            f"tolerance={tolerance!r} is not valid for {column.name} "
            f"({types.describe(column.type)}): give {wanted}, and not a negative one."
        )
    if math.isinf(amount):
        return None
    if (unit := unit_of(column.type)) is None:
        return float(amount)
    exact = Fraction(str(amount)) * (1 if temporal else 10**types.MAX_DIGITS)
    return min(math.floor(exact / unit), 2**127 - 1)
