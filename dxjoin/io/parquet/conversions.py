"""Values that Arrow has no type for, or another one than their writer meant.

Every reader gives such a column as it is stored, and one function here makes its values.
"""

import base64
import struct
from collections.abc import Callable

import numpy as np
import pyarrow as pa

from dxjoin.kernels.buffers import array_of, bits_of, slots_of

Conversion = Callable[[pa.Array, pa.Field], pa.Array]
"""From the stored values and the table's field. A ValueError says what the column "has"."""

_JULIAN_EPOCH = 2_440_588
_DAY_SECONDS = 86_400
_INT96 = np.dtype([("nanoseconds", "<i8"), ("day", "<i4")])
_INTERVAL = np.dtype([("months", "<u4"), ("days", "<u4"), ("milliseconds", "<u4")])


def _unpacked(array: pa.Array, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray | None]:
    """The values, with zeros for nulls, and which are not null."""
    values, valid = slots_of(array), bits_of(array, 0) if array.null_count else None
    if valid is not None:
        values = values.copy()
        values[~valid] = bytes(dtype.itemsize)
    return values.view(dtype), valid


def _int96_parts(array: pa.Array) -> tuple[pa.Array, np.ndarray, np.ndarray | None]:
    """The microseconds, the further digits where nanoseconds reach, and which are not null."""
    values, valid = _unpacked(array, _INT96)
    # Spark lets its arithmetic wrap on far dates, and so must their reader.
    days = values["day"].astype(np.int64) - _JULIAN_EPOCH
    within, rest = np.divmod(values["nanoseconds"], 1000)
    coarse = days * (_DAY_SECONDS * 10**6) + within
    rest *= abs(coarse) < 2**63 // 1000
    return array_of(pa.timestamp("us"), coarse, valid), rest, valid


def int96(array: pa.Array, field: pa.Field) -> pa.Array:
    """The timestamps of Hive, Impala and Spark, in microseconds unless they have more digits."""
    coarse, rest, valid = _int96_parts(array)
    if not rest.any():
        return coarse
    if pa.types.is_timestamp(field.type) and field.type.unit != "ns":
        raise ValueError(f"nanoseconds. Read it with types={{{field.name!r}: 'timestamp_ns'}}")
    try:
        fine = coarse.cast(pa.timestamp("ns"))
    except pa.ArrowInvalid:
        raise ValueError("both nanoseconds and years outside 1678 to 2261") from None
    return array_of(fine.type, slots_of(fine).view(np.int64) + rest, valid)


def nanoseconds(array: pa.Array, field: pa.Field) -> pa.Array:
    """The digits of INT96 timestamps that microseconds would lose."""
    return pa.array(_int96_parts(array)[1])


def interval(array: pa.Array, field: pa.Field) -> pa.Array:
    values, valid = _unpacked(array, _INTERVAL)
    if values["months"].any():
        raise ValueError("an INTERVAL with months, whose length varies. Leave the column out")
    days = values["days"].astype(np.int64)
    return array_of(pa.duration("ms"), days * (_DAY_SECONDS * 1000) + values["milliseconds"], valid)


def duration(array: pa.Array, field: pa.Field) -> pa.Array:
    """fastparquet stores a timedelta as a time of day."""
    return array.view(pa.duration(array.type.unit))


def int128(array: pa.Array, field: pa.Field) -> pa.Array:
    decimals = array.view(pa.decimal128(38, 0))
    try:
        decimals.validate(full=True)
    except pa.ArrowInvalid:
        raise ValueError("an integer of over 38 digits. Leave the column out") from None
    return decimals


def uint128(array: pa.Array, field: pa.Field) -> pa.Array:
    if (_unpacked(array, np.dtype([("low", "<u8"), ("high", "<i8")]))[0]["high"] < 0).any():
        raise ValueError("an integer of over 38 digits. Leave the column out")
    return int128(array, field)


def unsupported(array: pa.Array, field: pa.Field) -> pa.Array:
    raise ValueError("an INTERVAL or a 128-bit integer inside a list or struct. Leave it out")


def without_int128(serialized: bytes) -> tuple[bytes, dict[int, Conversion]]:
    """A footer's Arrow schema with Polars' 128-bit integers called 64-bit, which pyarrow can parse
    and then disregards, and the conversion of each such column by its position.
    """
    data = bytearray(base64.b64decode(serialized))
    found: dict[int, Conversion] = {}

    def number(format: str, at: int) -> int:
        return int(struct.unpack_from(format, data, at)[0])

    def follow(at: int) -> int:
        return at + number("<I", at)

    def member(table: int, index: int) -> int:
        """Where a member of a FlatBuffers table lies, or 0."""
        members = table - number("<i", table)
        listed = 4 + 2 * index < number("<H", members)
        offset = number("<H", members + 4 + 2 * index) if listed else 0
        return table + offset if offset else 0

    def tables(at: int) -> list[int]:
        first = follow(at) + 4
        return [follow(first + 4 * i) for i in range(number("<I", first - 4))] if at else []

    # Numbers of members, and 2 for the type Int, are from Arrow's Message.fbs and Schema.fbs.
    fields = tables(member(follow(member(follow(8), 2)), 1))
    waiting = [(position, field, False) for position, field in enumerate(fields)]
    for _ in data:  # A damaged schema may have a cycle.
        if not waiting:
            break
        position, field, nested = waiting.pop()
        waiting += [(position, child, True) for child in tables(member(field, 5))]
        if data[member(field, 2)] == 2:
            type = follow(member(field, 3))
            if number("<i", bits := member(type, 0)) == 128:
                data[bits], signed = 64, member(type, 1) and data[member(type, 1)]
                found[position] = unsupported if nested else int128 if signed else uint128
    return base64.b64encode(data), found
