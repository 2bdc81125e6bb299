"""Logical types are Arrow's. This says how Polars stores each, and how two of them meet."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from dxjoin.errors import InputError

MAX_DIGITS = 38
_DOUBLE_DIGITS = 15
_UNITS = ("s", "ms", "us", "ns")
_INTEGER_NAMES = {8: "TINYINT", 16: "SMALLINT", 32: "INTEGER", 64: "BIGINT"}
_t = pa.types


def decoded(type: pa.DataType) -> pa.DataType:
    """The type of the values, without a dictionary, run-length or extension wrapper."""
    if _t.is_dictionary(type) or _t.is_run_end_encoded(type):
        return decoded(type.value_type)
    return decoded(type.storage_type) if isinstance(type, pa.BaseExtensionType) else type


def _any_of(*tests: Callable[[pa.DataType], bool]) -> Callable[[pa.DataType], bool]:
    @cache
    def by_values(type: pa.DataType) -> bool:
        return any(test(type) for test in tests)

    return lambda type: by_values(decoded(type))


is_null = _any_of(_t.is_null)
is_boolean = _any_of(_t.is_boolean)
is_integer = _any_of(_t.is_integer)
is_float = _any_of(_t.is_floating)
is_decimal = _any_of(lambda type: _t.is_decimal(type) and _digits(type) <= MAX_DIGITS)
is_number = _any_of(is_integer, is_float, is_decimal)
is_text = _any_of(_t.is_string, _t.is_large_string, _t.is_string_view)
is_binary = _any_of(_t.is_binary, _t.is_large_binary, _t.is_binary_view, _t.is_fixed_size_binary)
is_date = _any_of(_t.is_date)
is_timestamp = _any_of(_t.is_timestamp)
is_zoned = _any_of(lambda type: _t.is_timestamp(type) and type.tz is not None)
is_time = _any_of(_t.is_time)
is_duration = _any_of(_t.is_duration)
is_temporal = _any_of(is_date, is_timestamp, is_time, is_duration)
is_nested = _any_of(_t.is_nested)
is_list = _any_of(lambda type: is_nested(type) and not (_t.is_struct(type) or _t.is_union(type)))
is_opaque = _any_of(_t.is_interval, lambda type: _t.is_decimal(type) and not is_decimal(type))
"""Polars has no such type, so the values are carried as bytes and cannot be computed with."""


def fits_int64(type: pa.DataType) -> bool:
    return is_integer(type) and decoded(type) != pa.uint64()


def describe(type: pa.DataType) -> str:
    """The type's name in SQL."""
    type = decoded(type)
    if is_integer(type):
        return ("U" if _t.is_unsigned_integer(type) else "") + _INTEGER_NAMES[type.bit_width]
    if is_float(type):
        return "DOUBLE" if type.bit_width == 64 else "FLOAT"
    if _t.is_decimal(type):
        return f"DECIMAL({type.precision},{type.scale})"
    if _t.is_map(type):
        return f"MAP({describe(type.key_type)}, {describe(type.item_type)})"
    if is_list(type):
        return f"{describe(type.value_type)}[]"
    if _t.is_struct(type):
        return f"STRUCT({', '.join(f'{field.name} {describe(field.type)}' for field in type)})"
    names = {
        is_text: "VARCHAR",
        is_binary: "BLOB",
        is_boolean: "BOOLEAN",
        is_date: "DATE",
        is_zoned: "TIMESTAMPTZ",
        is_timestamp: "TIMESTAMP",
        is_time: "TIME",
        is_duration: "INTERVAL",
    }
    return next((name for test, name in names.items() if test(type)), str(type).upper())


# Storage


def storage(type: pa.DataType) -> pl.DataType:
    """The Polars dtype that holds the type in a partition."""
    return _storage(decoded(type))


@cache
def _storage(type: pa.DataType) -> pl.DataType:
    return pl.Series(pa.nulls(0, plain(type))).dtype


def plain(type: pa.DataType) -> pa.DataType:
    """The Arrow type that has the same values, and that Polars takes as it is."""
    type = decoded(type)
    if is_text(type):
        return pa.large_string()
    if is_binary(type) or is_opaque(type):
        return pa.large_binary()
    if is_decimal(type):
        return pa.decimal128(_digits(type), max(type.scale, 0))
    if is_timestamp(type):
        return pa.timestamp(_finest(type.unit, "ms"), type.tz and "UTC")
    if is_duration(type):
        return pa.duration(_finest(type.unit, "ms"))
    if is_date(type):
        return pa.date32()
    if is_time(type):
        return pa.time64("ns")
    if is_list(type):
        return pa.large_list(plain(type.field(0).type))
    if _t.is_struct(type):
        return pa.struct([(field.name, plain(field.type)) for field in type])
    if _t.is_union(type):
        raise InputError(f"Columns of type {type} are not supported. Cast or drop the column.")
    return pa.float32() if _t.is_float16(type) else type


def to_series(array: pa.Array | pa.ChunkedArray, type: pa.DataType) -> pl.Series:
    """The array in the storage of `type`, which is its own type or a wider one."""
    if isinstance(array, pa.ChunkedArray):
        chunks = [to_series(chunk, type) for chunk in array.chunks]
        return pl.concat(chunks, rechunk=False) if chunks else pl.Series(dtype=storage(type))
    if not _t.is_nested(array.type) and array.type == decoded(array.type) and is_text(type):
        return pl.Series(array if is_text(array.type) else array.cast(pa.large_string()))
    if decoded(array.type) != decoded(type):
        array = _recast(array, decoded(type))
    return pl.Series(_recast(array, plain(type)))


def from_series(series: pl.Series, type: pa.DataType) -> pa.Array:
    """The stored values as an array of `type`. They must fit its offsets: 2 GB for `string`."""
    if not len(series):
        return pa.nulls(0, type)
    if is_nested(type):  # A slice of a list would convert all the values of its parent.
        series = series.gather(np.arange(len(series)))
    return _recast(series.rechunk().to_arrow(compat_level=pl.CompatLevel.oldest()), type)


def _recast(array: pa.Array, target: pa.DataType) -> pa.Array:
    """A checked cast that also covers wrappers, opaque values, maps and missing struct fields."""
    source = array.type
    if source == target:
        return array
    if _t.is_null(source) or _t.is_null(target):
        return pa.nulls(len(array), target)
    if isinstance(source, pa.BaseExtensionType):
        return _recast(array.storage, target)
    if _t.is_dictionary(source):
        return _recast(_recast(array.dictionary, plain(source)).take(array.indices), target)
    if _t.is_run_end_encoded(source):
        return _recast(_compute("run_end_decode", array), target)
    if isinstance(target, pa.BaseExtensionType):
        return pa.ExtensionArray.from_storage(target, _recast(array, target.storage_type))
    if _t.is_dictionary(target):
        return _recast(array, target.value_type).dictionary_encode().cast(target)
    if _t.is_struct(source) and _t.is_struct(target):
        own = dict(zip(source.names, array.flatten(), strict=True))
        children = [_recast(own.get(f.name, pa.nulls(len(array))), f.type) for f in target]
        children = [_filled(child, field) for child, field in zip(children, target, strict=True)]
        return pa.StructArray.from_arrays(children, fields=list(target), mask=array.is_null())
    if is_list(source) and is_list(target):
        return _recast_list(array, target)
    if is_opaque(source) and is_binary(target):
        return _flipped(array, target=pa.binary(source.byte_width)).cast(target)
    if is_binary(source) and is_opaque(target):
        return _flipped(array.cast(pa.binary(target.byte_width)), target)
    return array.cast(target)


def _recast_list(array: pa.Array, target: pa.DataType) -> pa.Array:
    if _t.is_map(array.type):
        array = array.view(pa.list_(array.type.field(0)))
    nulls = array.is_null()
    lengths = array.value_lengths().fill_null(0).to_numpy()
    offsets = np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])
    values = _recast(array.flatten(), target.field(0).type)
    if _t.is_map(target):
        keys, items = values.flatten()
        return pa.MapArray.from_arrays(offsets, keys, items, type=target, mask=nulls)
    if _t.is_list_view(target) or _t.is_large_list_view(target):
        views = pa.ListViewArray if _t.is_list_view(target) else pa.LargeListViewArray
        return views.from_arrays(offsets[:-1], lengths, values, type=target, mask=nulls)
    return pa.LargeListArray.from_arrays(offsets, values, mask=nulls).cast(target)


def _filled(child: pa.Array, field: pa.Field) -> pa.Array:
    """Parquet's writer refuses a null in a required field, even under a null struct."""
    if field.nullable or child.null_count in (0, len(child)):
        return child
    valid = child.is_valid().to_numpy(zero_copy_only=False)
    return child.take(np.where(valid, np.arange(len(child)), valid.argmax()))


def _flipped(array: pa.Array, target: pa.DataType) -> pa.Array:
    """Turns little-endian integers into bytes that sort as they do, or such bytes back."""
    validity, data = array.buffers()
    end = array.offset + len(array)
    rows = np.frombuffer(data, np.uint8, end * target.byte_width).reshape(end, target.byte_width)
    rows = rows[:, ::-1].copy()
    rows[:, -1 if is_opaque(target) else 0] ^= 0x80
    return pa.Array.from_buffers(
        target, len(array), [validity, pa.py_buffer(rows)], -1, array.offset
    )


def _compute(function: str, *args: Any) -> pa.Array:
    import pyarrow.compute as pc

    return pc.call_function(function, args)


# Coercion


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
    if is_binary(a) and is_binary(b):
        return pa.large_binary()
    if is_float(a) or is_float(b):
        narrow = all(is_float(x) or (is_integer(x) and x.bit_width <= 32) for x in (a, b))
        return (
            (pa.float64() if max(map(_mantissa, (a, b))) > 24 else pa.float32()) if narrow else None
        )
    if all(is_integer(x) or _t.is_decimal(x) for x in (a, b)):
        return _exact_union(a, b)
    if is_temporal(a) and is_temporal(b):
        return _temporal(a, b, _finest)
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
    digits = max(a.precision - a.scale, b.precision - b.scale) + scale
    if digits <= MAX_DIGITS:
        return pa.decimal128(digits, scale)
    return pa.decimal256(digits, scale) if digits <= 76 and (is_opaque(a) or is_opaque(b)) else None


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
        return pa.time64(_finest(a.unit, b.unit, "us"))
    if all(is_date(x) or is_timestamp(x) for x in (a, b)):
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
    if is_temporal(a) and is_temporal(b):
        common = _temporal(a, b, lambda *units: min(units, key=_UNITS.index))
        return pa.date32() if common is not None and (is_date(a) or is_date(b)) else common
    return None


def exact_cast(expr: pl.Expr, source: pa.DataType, target: pa.DataType) -> pl.Expr:
    """The values in the storage of `target`, and null where they do not survive the way back."""
    stored, wanted = storage(source), storage(target)
    if stored == wanted:
        return expr
    cast = expr.cast(wanted, strict=False)
    if is_null(source) or (is_integer(source) and is_integer(target)):
        return cast
    if is_decimal(source) and is_float(target) and decoded(source).precision > _DOUBLE_DIGITS:
        # Polars' own casts between the two are off by a bit here. Its text is exact.
        cast = expr.cast(pl.String).cast(wanted)
        backs = (cast.cast(pl.String).cast(stored, strict=False), cast.cast(stored, strict=False))
        return pl.when((backs[0] == expr) | (backs[1] == expr)).then(cast)
    return pl.when(cast.cast(stored, strict=False) == expr).then(cast)


def as_decimal(type: pa.DataType) -> pa.DataType:
    """The narrowest decimal type that holds an integer or decimal type."""
    type = decoded(type)
    if not is_integer(type):
        return type
    return pa.decimal128(len(str(2 ** (type.bit_width - _t.is_signed_integer(type)))), 0)


def _digits(decimal: pa.DataType) -> int:
    """Its precision once its scale is brought between zero and the precision."""
    return max(decimal.precision - min(decimal.scale, 0), decimal.scale)


def _mantissa(type: pa.DataType) -> int:
    return {16: 11, 32: 24, 64: 53}[type.bit_width] if is_float(type) else type.bit_width


def _finest(*units: str) -> str:
    return max(units, key=_UNITS.index)
