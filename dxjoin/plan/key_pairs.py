"""The keys that stand for an equality between two types."""

import pyarrow as pa

from dxjoin import types
from dxjoin.expr import call, exact_cast, literal
from dxjoin.expr.tree import Expr


def comparable(left: Expr, right: Expr, nulls_equal: bool) -> list[tuple[Expr, Expr, bool]]:
    """Pairs of like-typed expressions that are all equal just when the operands are."""
    if types.same_key(left.type, right.type):
        return [(left, right, nulls_equal)]
    common = types.key_type(left.type, right.type)
    if common is None:
        return []
    cast_left, cast_right = (
        side if types.same_key(side.type, common) else exact_cast(side, common)
        for side in (left, right)
    )
    pairs = [(cast_left, cast_right, nulls_equal)]
    if nulls_equal:
        pairs.append((_presence(left, cast_left), _presence(right, cast_right), False))
    return pairs


def _presence(value: Expr, cast: Expr) -> Expr:
    """Tells a real null (false) from a value that the cast lost (null, which matches nothing)."""
    kept, absent = call("is_not_null", cast), call("is_null", value)
    return call("case", kept, literal(True), absent, literal(False), literal(None, pa.bool_()))
