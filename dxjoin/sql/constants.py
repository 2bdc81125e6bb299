"""Numbers and type names, as they are written."""

import re
from decimal import Decimal

import pyarrow as pa

from dxjoin.errors import QueryError
from dxjoin.expr import literal
from dxjoin.expr.parse import Syntax, allow, refuse, written
from dxjoin.expr.tree import Literal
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


def data_type(node: Syntax) -> pa.DataType:
    name = node.this.name
    if name == "DECIMAL" and all(size.name.isdigit() for size in node.expressions):
        allow(node, "this", "expressions")
        digits, scale, *rest = [*([int(size.name) for size in node.expressions] or [18, 3]), 0]
        if len(rest) > 1 or not (1 <= digits <= MAX_DIGITS and scale <= digits):
            raise QueryError(f"{written(node)} needs 1 to 38 digits, and no more decimal places.")
        return pa.decimal128(digits, scale)
    if name not in _TYPES or node.expressions:
        refuse(f"The type {written(node)}")
    return _TYPES[name]
