"""Which kind of value a type has, whatever its encoding, and its name in SQL."""

from collections.abc import Callable
from functools import cache

import pyarrow as pa

MAX_DIGITS = 38
UNITS = ("s", "ms", "us", "ns")
_INTEGER_NAMES = {8: "TINYINT", 16: "SMALLINT", 32: "INTEGER", 64: "BIGINT"}
_t = pa.types
_WRAPPERS = frozenset(
    type.id
    for type in (
        pa.dictionary(pa.int8(), pa.null()),
        pa.run_end_encoded(pa.int32(), pa.null()),
        pa.uuid(),
    )
)
_PARAMETRIC = _WRAPPERS | {
    type.id
    for type in (
        *(make(1) for make in (pa.decimal32, pa.decimal64, pa.decimal128, pa.decimal256)),
        pa.timestamp("s"),
    )
}


def decoded(type: pa.DataType) -> pa.DataType:
    """The type of the values, without a dictionary, run-length or extension wrapper.

    A UUID stays one.
    """
    if type.id not in _WRAPPERS:
        return type
    if _t.is_dictionary(type) or _t.is_run_end_encoded(type):
        return decoded(type.value_type)
    if isinstance(type, pa.BaseExtensionType) and not isinstance(type, pa.UuidType):
        return decoded(type.storage_type)
    return type


def _any_of(*tests: Callable[[pa.DataType], bool]) -> Callable[[pa.DataType], bool]:
    @cache
    def by_values(type: pa.DataType) -> bool:
        return any(test(type) for test in tests)

    def holds(type: pa.DataType) -> bool:
        # Hashing a type prints it, so the many that are told by their id alone skip that.
        if (known := by_id.get(type.id)) is not None:
            return known
        result = by_values(decoded(type))
        if type.id not in _PARAMETRIC:
            by_id[type.id] = result
        return result

    by_id: dict[int, bool] = {}
    return holds


is_null = _any_of(_t.is_null)
is_boolean = _any_of(_t.is_boolean)
is_integer = _any_of(_t.is_integer)
is_float = _any_of(_t.is_floating)
is_decimal = _any_of(lambda type: _t.is_decimal(type) and digits(type) <= MAX_DIGITS)
is_number = _any_of(is_integer, is_float, is_decimal)
is_text = _any_of(_t.is_string, _t.is_large_string, _t.is_string_view)
is_binary = _any_of(_t.is_binary, _t.is_large_binary, _t.is_binary_view, _t.is_fixed_size_binary)
is_uuid = _any_of(lambda type: isinstance(type, pa.UuidType))
is_date = _any_of(_t.is_date)
is_timestamp = _any_of(_t.is_timestamp)
is_moment = _any_of(is_date, is_timestamp)
is_zoned = _any_of(lambda type: _t.is_timestamp(type) and type.tz is not None)
is_time = _any_of(_t.is_time)
is_duration = _any_of(_t.is_duration)
is_temporal = _any_of(is_date, is_timestamp, is_time, is_duration)
is_nested = _any_of(_t.is_nested)
is_struct = _any_of(_t.is_struct)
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
        is_uuid: "UUID",
        is_boolean: "BOOLEAN",
        is_date: "DATE",
        is_zoned: "TIMESTAMPTZ",
        is_timestamp: "TIMESTAMP",
        is_time: "TIME",
        is_duration: "INTERVAL",
    }
    return next((name for test, name in names.items() if test(type)), str(type).upper())


def as_decimal(type: pa.DataType) -> pa.DataType:
    """The narrowest decimal type that holds an integer or decimal type."""
    type = decoded(type)
    if not is_integer(type):
        return type
    return pa.decimal128(len(str(2 ** (type.bit_width - _t.is_signed_integer(type)))), 0)


def digits(decimal: pa.DataType) -> int:
    """Its precision once its scale is brought between zero and the precision."""
    return max(decimal.precision - min(decimal.scale, 0), decimal.scale)


def finest(*units: str) -> str:
    return max(units, key=UNITS.index)
