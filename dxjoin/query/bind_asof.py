"""Binds `Query.join_asof`: its columns by name, and the names in its result."""

from typing import Any

from dxjoin.errors import OptionError
from dxjoin.expr.tree import Literal
from dxjoin.options import check
from dxjoin.plan.asof import asof_join
from dxjoin.query.bind_join import Keys, right_fields
from dxjoin.sql.relation import Relation

KINDS = ("left", "inner", "semi", "anti")


def join_asof(
    left: Relation,
    right: Relation,
    on: tuple[Any, Any, Any],
    by: tuple[Any, Any, Any],
    *,
    suffix: str,
    how: str = "left",
    direction: str = "backward",
    tolerance: Any = None,
    strict: bool = False,
    nulls_equal: bool = False,
    method: Any = None,
) -> Relation:
    """`on` and `by` each have the names on both sides, then those on the left and on the right.

    A column that is named for both sides appears once in the result, with the left row's value.
    """
    if how not in KINDS:
        raise OptionError(f"how={how!r} is not valid: choose from {', '.join(KINDS)}.")
    if not isinstance(strict, bool):
        raise OptionError(f"strict={strict!r} is not valid: give True or False.")
    method = check("method", method)
    ordered = Keys.named(left, right, *on, False)
    if len(ordered.left) != 1:
        raise OptionError("Name one column to find the nearest by: on=, or left_on= and right_on=.")
    if (by[0] is not None and by[1:] != (None, None)) or (by[1] is None) != (by[2] is None):
        raise OptionError("Give either by=, or both left_by= and right_by=.")
    equal = Keys.named(left, right, *by, nulls_equal)
    plan = asof_join(
        left.plan,
        right.plan,
        how,
        [(a.column, b.column, nulls_equal) for a, b in equal.pairs()],
        (ordered.left[0].column, ordered.right[0].column),
        direction,
        strict,
        _length_of_time(tolerance) if isinstance(tolerance, str) else tolerance,
        method=None if method == "auto" else method,
    )
    if how in ("semi", "anti"):
        return Relation(plan, left.fields)
    merged = tuple(field for keys in (ordered, equal) if keys.merged for field in keys.right)
    return Relation(plan, left.fields + right_fields(left, right, Keys((), merged, True), suffix))


def _length_of_time(text: str) -> Any:
    from dxjoin.sql.intervals import _read

    interval = _read(text)
    if interval.months or not isinstance(interval.duration, Literal):
        raise OptionError(f"tolerance={text!r} has no fixed length. Give it in days.")
    return interval.duration.value
