"""The bit operators, on integers."""

import operator
from collections.abc import Sequence

import numpy as np
import polars as pl
import pyarrow as pa

from dxjoin import types
from dxjoin.expr.functions.base import (
    BIGINT,
    HUGEINT,
    BadValueError,
    Signature,
    common_type,
    integer_range,
    is_untyped_text,
    on_values,
    simple,
)
from dxjoin.expr.tree import Call, Expr


def _rule(count: int, args: Sequence[Expr]) -> Signature | None:
    if len(args) != count or any(map(is_untyped_text, args)) or (type := common_type(args)) is None:
        return None
    type = pa.int32() if types.is_null(type) else BIGINT if type == HUGEINT else types.decoded(type)
    return ([type] * count, type) if types.is_integer(type) else None


def _binary(args: Sequence[Expr]) -> Signature | None:
    return _rule(2, args)


def _count_rule(args: Sequence[Expr]) -> Signature | None:
    signature = _rule(1, args)
    return signature and (signature[0], pa.int8())


def _shift(call: Call, values: pl.Series, counts: pl.Series) -> pl.Series:
    missing = values.is_null() | counts.is_null()
    numbers, places = (series.set(missing, 0).to_numpy() for series in (values, counts))
    if call.function == "shift_right":
        outside = (places < 0) | (places >= call.type.bit_width)
        return pl.Series(np.where(outside, 0, numbers >> places)).set(missing, None)
    if (numbers < 0).any() or (places < 0).any():
        raise BadValueError("<< takes no negative number")
    if (numbers > numbers.dtype.type(integer_range(call.type)[-1]) >> places).any():
        raise BadValueError(f"the result overflows {types.describe(call.type)}")
    return pl.Series(numbers << places).set(missing, None)


FUNCTIONS = {
    "bitwise_and": simple(_binary, operator.and_),
    "bitwise_or": simple(_binary, operator.or_),
    "xor": simple(_binary, operator.xor),
    "bitwise_not": simple(lambda args: _rule(1, args), operator.invert),
    "bit_count": simple(_count_rule, pl.Expr.bitwise_count_ones),
    "shift_left": on_values(_binary, _shift, fails=True),
    "shift_right": on_values(_binary, _shift),
}
