"""How Polars stores each type, and the lossless ways into and out of that storage."""

from functools import cache
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from dxjoin.errors import InputError
from dxjoin.types.kinds import (
    decoded,
    digits,
    finest,
    is_binary,
    is_date,
    is_decimal,
    is_duration,
    is_list,
    is_nested,
    is_opaque,
    is_text,
    is_time,
    is_timestamp,
    is_uuid,
)
from dxjoin.types.uuids import parse_uuid, uuid_text

_t = pa.types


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
    if is_binary(type) or is_uuid(type) or is_opaque(type):
        return pa.large_binary()
    if is_decimal(type):
        return pa.decimal128(digits(type), max(type.scale, 0))
    if is_timestamp(type):
        return pa.timestamp(finest(type.unit, "ms"), type.tz and "UTC")
    if is_duration(type):
        return pa.duration(finest(type.unit, "ms"))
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
    if is_uuid(array.type) and is_text(type):
        return pl.select(uuid_text(pl.lit(to_series(array, array.type)))).to_series()
    if is_text(array.type) and is_uuid(type):
        series = pl.select(parse_uuid(pl.lit(to_series(array, array.type)))).to_series()
        if series.null_count() > array.null_count:
            raise pa.ArrowInvalid("a value is not a UUID")
        return series
    if not _t.is_nested(array.type) and array.type == decoded(array.type) and is_text(type):
        return pl.Series(array if is_text(array.type) else array.cast(pa.large_string()))
    if decoded(array.type) != decoded(type):
        array = _recast(array, decoded(type))
    series = pl.Series(_recast(array, plain(type)))
    if is_time(type) and series.null_count() > array.null_count and _t.is_time(array.type):
        raise pa.ArrowInvalid("a time of day must be from 00:00:00 and before 24:00:00")
    return series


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
