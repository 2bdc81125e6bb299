"""Numbers and type names, as they are written."""

import re
from decimal import Decimal
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa

from dxjoin import types
from dxjoin.errors import QueryError
from dxjoin.expr import call, cast, literal, struct
from dxjoin.expr.parse import Syntax, allow, refuse, written
from dxjoin.expr.tree import Expr, Literal
from dxjoin.types import MAX_DIGITS

_TYPES = {
    "BOOLEAN": pa.bool_(),
    "TINYINT": pa.int8(),
    "SMALLINT": pa.int16(),
    "INT": pa.int32(),
    "BIGINT": pa.int64(),
    "INT128": pa.decimal128(MAX_DIGITS, 0),
    "UTINYINT": pa.uint8(),
    "USMALLINT": pa.uint16(),
    "UINT": pa.uint32(),
    "UBIGINT": pa.uint64(),
    "FLOAT": pa.float32(),
    "DOUBLE": pa.float64(),
    "TEXT": pa.string(),
    "VARBINARY": pa.binary(),
    "UUID": pa.uuid(),
    "INTERVAL": pa.duration("us"),
    "TIMESTAMP_MS": pa.timestamp("ms"),
    "DATE": pa.date32(),
    "TIME": pa.time64("us"),
    "TIMESTAMP": pa.timestamp("us"),
    "TIMESTAMPNTZ": pa.timestamp("us"),
    "DATETIME": pa.timestamp("us"),
    "TIMESTAMP_NS": pa.timestamp("ns"),
    "TIMESTAMPTZ": pa.timestamp("us", "UTC"),
}


def number(text: str) -> Literal:
    """An integer, a decimal with the digits that were written, or with an exponent a double."""
    if re.fullmatch(r"-?\d+", text):
        return literal(int(text))
    whole, _, fraction = text.lstrip("-").partition(".")
    if (whole + fraction).isdigit() and len(whole + fraction) <= MAX_DIGITS:
        return literal(Decimal(text), pa.decimal128(len(whole + fraction), len(fraction)))
    try:
        return literal(float(text))
    except ValueError:
        raise QueryError(f"{text!r} is not a number.") from None


def parameter(name: str, value: Any) -> Expr:
    """A Python value, as if it had been written as a constant."""
    if isinstance(value, np.generic) and value.dtype.kind in "biufU":
        value = value.item()
    if isinstance(value, list | tuple | np.ndarray):
        return call("list_value", *(parameter(name, item) for item in value))
    if isinstance(value, dict) and value:
        return struct({str(key): parameter(name, item) for key, item in value.items()})
    if value is None or isinstance(value, bool | int | float | str | UUID):
        return literal(value)
    try:
        if isinstance(value, np.datetime64) and np.datetime_data(value.dtype)[0] == "D":
            value = value.item()
        if getattr(value, "nanosecond", 0):  # pandas' own Timestamp, which Arrow would round.
            return cast(literal(str(value)), pa.timestamp("ns", value.tzinfo and "UTC"))
        scalar = value if isinstance(value, pa.Scalar) else pa.scalar(value, from_pandas=True)
        stored = types.to_series(pa.repeat(scalar, 1), scalar.type)
    except (pa.ArrowException, TypeError, ValueError):
        raise QueryError(
            f"The parameter ${name} is a {type(value).__name__}, which is no SQL value."
        ) from None
    if types.is_nested(scalar.type):
        return parameter(name, scalar.as_py())
    if types.is_timestamp(scalar.type) and scalar.type.unit == "ns" and scalar.is_valid:
        return cast(literal(scalar.cast(pa.string()).as_py()), types.plain(scalar.type))
    return literal(stored.item(), types.plain(scalar.type))


def data_type(node: Syntax) -> pa.DataType:
    name = node.this.name
    if name == "ARRAY" and len(node.expressions) == 1:
        allow(node, "this", "expressions", "nested")
        return pa.large_list(data_type(node.expressions[0]))
    if name == "DECIMAL" and all(size.name.isdigit() for size in node.expressions):
        allow(node, "this", "expressions")
        digits, scale, *rest = [*([int(size.name) for size in node.expressions] or [18, 3]), 0]
        if len(rest) > 1 or not (1 <= digits <= MAX_DIGITS and scale <= digits):
            raise QueryError(f"{written(node)} needs 1 to 38 digits, and no more decimal places.")
        return pa.decimal128(digits, scale)
    if name not in _TYPES or node.expressions:
        refuse(f"The type {written(node)}")
    return _TYPES[name]
