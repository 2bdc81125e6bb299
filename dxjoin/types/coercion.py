"""How two types meet: in a union of schemas, and as keys or operands of a comparison."""

from collections.abc import Callable

import polars as pl
import pyarrow as pa

from dxjoin.types.infinity import infinity, infinity_sign
from dxjoin.types.kinds import (
    MAX_DIGITS,
    UNITS,
    as_decimal,
    decoded,
    finest,
    fits_int64,
    is_binary,
    is_date,
    is_decimal,
    is_duration,
    is_float,
    is_integer,
    is_list,
    is_moment,
    is_null,
    is_number,
    is_opaque,
    is_temporal,
    is_text,
    is_time,
    is_timestamp,
    is_uuid,
    is_zoned,
)
from dxjoin.types.storing import storage
from dxjoin.types.uuids import parse_uuid

_DOUBLE_DIGITS = 15
_t = pa.types


def union_type(a: pa.DataType, b: pa.DataType) -> pa.DataType | None:
    """A type that holds every value of both, or None if there is none."""
    if a == b or is_null(b):
        return a
    if is_null(a):
        return b
    a, b = decoded(a), decoded(b)
    if a == b:
        return a
    if is_text(a) and is_text(b):
        return pa.large_string()
    if all(is_binary(x) or is_uuid(x) for x in (a, b)):
        return pa.large_binary()
    if is_float(a) or is_float(b):
        narrow = all(is_float(x) or (is_integer(x) and x.bit_width <= 32) for x in (a, b))
        return (
            (pa.float64() if max(map(_mantissa, (a, b))) > 24 else pa.float32()) if narrow else None
        )
    if all(is_integer(x) or _t.is_decimal(x) for x in (a, b)):
        return _exact_union(a, b)
    if is_temporal(a) and is_temporal(b):
        return _temporal(a, b, finest)
    return _nested_union(a, b)


def _exact_union(a: pa.DataType, b: pa.DataType) -> pa.DataType | None:
    if is_integer(a) and is_integer(b):
        if _t.is_signed_integer(a) == _t.is_signed_integer(b):
            return max(a, b, key=lambda x: x.bit_width)
        bits = max(x.bit_width * (1 if _t.is_signed_integer(x) else 2) for x in (a, b))
        if bits <= 64:
            return pa.type_for_alias(f"int{bits}")
    a, b = as_decimal(a), as_decimal(b)
    scale = max(a.scale, b.scale)
    precision = max(a.precision - a.scale, b.precision - b.scale) + scale
    if precision <= MAX_DIGITS:
        return pa.decimal128(precision, scale)
    return (
        pa.decimal256(precision, scale)
        if precision <= 76 and (is_opaque(a) or is_opaque(b))
        else None
    )


def _nested_union(a: pa.DataType, b: pa.DataType) -> pa.DataType | None:
    if _t.is_struct(a) and _t.is_struct(b):
        fields: dict[str, pa.DataType | None] = {field.name: field.type for field in a}
        for field in b:
            fields[field.name] = union_type(fields.get(field.name, pa.null()), field.type)
        return None if any(x is None for x in fields.values()) else pa.struct(fields)
    if _t.is_map(a) and _t.is_map(b):
        key, item = union_type(a.key_type, b.key_type), union_type(a.item_type, b.item_type)
        return None if key is None or item is None else pa.map_(key, item)
    if all(is_list(x) and not _t.is_map(x) for x in (a, b)):
        item = union_type(a.value_type, b.value_type)
        return None if item is None else pa.large_list(item)
    return None


def _temporal(a: pa.DataType, b: pa.DataType, unit: Callable[..., str]) -> pa.DataType | None:
    if is_zoned(a) != is_zoned(b):
        return None
    if is_timestamp(a) and is_timestamp(b):
        return pa.timestamp(unit(a.unit, b.unit), a.tz if a.tz == b.tz else "UTC")
    if is_duration(a) and is_duration(b):
        return pa.duration(unit(a.unit, b.unit))
    if is_time(a) and is_time(b):
        return pa.time64(finest(a.unit, b.unit, "us"))
    if is_moment(a) and is_moment(b):
        return next((x for x in (a, b) if is_timestamp(x)), pa.date32())
    return None


def same_key(a: pa.DataType, b: pa.DataType) -> bool:
    """Whether columns of these types can be matched with no cast."""
    if is_opaque(a) or is_opaque(b):
        a, b = decoded(a), decoded(b)
        return a == b or (is_opaque(a) and a.id == b.id and a.scale == b.scale)
    return (fits_int64(a) and fits_int64(b)) or storage(a) == storage(b)


def key_type(a: pa.DataType, b: pa.DataType) -> pa.DataType | None:
    """A type that holds every value that the two can have in common; None if they never meet."""
    if is_null(a) or is_null(b):
        return b if is_null(a) else a
    a, b = decoded(a), decoded(b)
    if is_number(a) and is_number(b) and a != b:
        if integers := [x for x in (a, b) if is_integer(x)]:
            return pa.int64() if any(map(fits_int64, integers)) else pa.uint64()
        if is_float(a) or is_float(b):
            return pa.float64()
        return pa.decimal128(MAX_DIGITS, max(min(a.scale, b.scale), 0))
    if same_key(a, b):
        return a
    if any(is_uuid(x) and is_text(y) for x, y in ((a, b), (b, a))):
        return pa.uuid()
    if is_temporal(a) and is_temporal(b):
        common = _temporal(a, b, lambda *units: min(units, key=UNITS.index))
        return pa.date32() if common is not None and (is_date(a) or is_date(b)) else common
    return None


def exact_cast(expr: pl.Expr, source: pa.DataType, target: pa.DataType) -> pl.Expr:
    """The values in the storage of `target`, and null where they do not survive the way back."""
    stored, wanted = storage(source), storage(target)
    if stored == wanted:
        return expr
    if is_text(source) and is_uuid(target):
        return parse_uuid(expr)
    cast = expr.cast(wanted, strict=False)
    if is_null(source) or (is_integer(source) and is_integer(target)):
        return cast
    if is_decimal(source) and is_float(target) and decoded(source).precision > _DOUBLE_DIGITS:
        # Polars' own casts between the two are off by a bit here. Its text is exact.
        cast = expr.cast(pl.String).cast(wanted)
        backs = (cast.cast(pl.String).cast(stored, strict=False), cast.cast(stored, strict=False))
        return pl.when((backs[0] == expr) | (backs[1] == expr)).then(cast)
    survives = cast.cast(stored, strict=False) == expr
    if is_moment(source) and is_moment(target):
        sign = infinity_sign(expr, source)
        return pl.when(sign != 0).then(infinity(sign, target)).when(survives).then(cast)
    return pl.when(survives).then(cast)


def _mantissa(type: pa.DataType) -> int:
    return {16: 11, 32: 24, 64: 53}[type.bit_width] if is_float(type) else type.bit_width
