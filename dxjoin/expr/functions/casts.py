"""Conversions. Each gives null where a value does not convert; CAST then makes that an error."""

from collections.abc import Callable

import polars as pl
import pyarrow as pa

from dxjoin import types
from dxjoin.expr.functions.base import (
    BadValueError,
    Function,
    compute,
    integer_range,
    unless_null,
    value_type,
)
from dxjoin.expr.functions.calendar import calendar
from dxjoin.expr.functions.rounding import drop_digits
from dxjoin.expr.tree import Call

Test = Callable[[pa.DataType], bool]
Conversion = Callable[[pl.Expr, pa.DataType, pa.DataType], pl.Expr]

_TRUTHS = dict.fromkeys(("true", "t", "yes", "y", "1"), True) | dict.fromkeys(
    ("false", "f", "no", "n", "0"), False
)
_INFINITIES = {"infinity": 1, "inf": 1, "-infinity": -1, "-inf": -1}
_TIME_OF_DAY = r"[ T]\d\d?:\d\d(:\d\d(\.\d*)?)? ?(Z|[+-]\d\d(:?\d\d)?)?$"


def _native(value: pl.Expr, source: pa.DataType, target: pa.DataType) -> pl.Expr:
    return value.cast(types.storage(target), strict=False)


def _from_unscaled(value: pl.Expr, target: pa.DataType) -> pl.Expr:
    if types.is_integer(target):
        return value.cast(types.storage(target), strict=False)
    whole = value.cast(pl.Decimal(target.precision, 0), strict=False)
    return whole.to_physical().reinterpret(dtype=types.storage(target))


def _from_decimal(value: pl.Expr, source: pa.DataType, target: pa.DataType) -> pl.Expr:
    spare = source.scale - types.as_decimal(target).scale
    if spare <= 0:
        return _native(value, source, target)
    return _from_unscaled(drop_digits("round", value.to_physical(), spare), target)


def _from_float(value: pl.Expr, source: pa.DataType, target: pa.DataType) -> pl.Expr:
    if types.is_integer(target):
        return _native(value.round(0, mode="half_to_even"), source, target)
    scaled = (value.cast(pl.Float64) * 10.0**target.scale).round(0, mode="half_away_from_zero")
    return _from_unscaled(scaled.cast(pl.Int128, strict=False), target)


def _to_float(value: pl.Expr, source: pa.DataType, target: pa.DataType) -> pl.Expr:
    result = _native(value, source, target)
    if types.is_float(source) and source.bit_width > target.bit_width:
        return pl.when(result.is_finite() | ~value.is_finite()).then(result)
    return result


def _parse_exact(text: pl.Expr, source: pa.DataType, target: pa.DataType) -> pl.Expr:
    # Polars rounds halves to even, so it is given one place more, and no digits after that.
    places = min(types.as_decimal(target).scale + 1, types.MAX_DIGITS)
    finer = pa.decimal128(types.MAX_DIGITS, places)
    text = text.str.strip_chars()
    cut = text.str.replace(rf"(\.\d{{{places}}})\d+$", "${1}")
    rounded = _from_decimal(_native(cut, source, finer), finer, target)
    if types.is_decimal(target) and target.precision == types.MAX_DIGITS:
        return pl.coalesce(rounded, _native(text, source, target))
    return rounded


def _parse_float(text: pl.Expr, source: pa.DataType, target: pa.DataType) -> pl.Expr:
    return _native(text.str.strip_chars(), source, target)


def _parse_boolean(text: pl.Expr, source: pa.DataType, target: pa.DataType) -> pl.Expr:
    return text.str.to_lowercase().replace_strict(_TRUTHS, default=None, return_dtype=pl.Boolean)


def _parse_date(text: pl.Expr, source: pa.DataType, target: pa.DataType) -> pl.Expr:
    day = text.str.strip_chars().str.replace(_TIME_OF_DAY, "").str.replace_all("/", "-")
    return _or_infinity(day.str.to_date("%Y-%m-%d", strict=False), text, target)


def _or_infinity(moment: pl.Expr, text: pl.Expr, target: pa.DataType) -> pl.Expr:
    sign = text.str.to_lowercase().replace_strict(_INFINITIES, default=None, return_dtype=pl.Int8)
    return pl.coalesce(moment, types.infinity(sign, target))


def _parse_timestamp(text: pl.Expr, source: pa.DataType, target: pa.DataType) -> pl.Expr:
    """Complete the text to one format. A timestamp without a zone ignores an offset."""
    offset = "${2}" if types.is_zoned(target) else ""
    full = (
        text.str.strip_chars()
        .str.replace_many(["/", "T"], ["-", " "])
        .str.replace(r"^[^ ]+$", "${0} 00:00")
        .str.replace(r"( \d\d?:\d\d)($|[Z+ -])", "${1}:00${2}")
        .str.replace(r"( [\d:.]+) ?(?:Z|([+-]\d\d(?::?\d\d)?))$", "${1}" + offset)
        .str.replace(r" [\d:.]+$", "${0}+00")
    )
    unit = types.plain(target).unit
    moment = full.str.to_datetime("%Y-%m-%d %H:%M:%S%.f%#z", time_unit=unit, strict=False)
    return _or_infinity(_native(moment, source, target), text, target)


def _parse_time(text: pl.Expr, source: pa.DataType, target: pa.DataType) -> pl.Expr:
    full = text.str.strip_chars().str.replace(r"^\d\d?:\d\d$", "${0}:00")
    return full.str.to_time("%H:%M:%S%.f", strict=False)


def _print_float(value: pl.Expr, source: pa.DataType, target: pa.DataType) -> pl.Expr:
    """Polars' shortest digits, with exponents and NaN spelled as in DuckDB."""
    return (
        value.cast(pl.String)
        .str.replace(r"^(-?)0\.0000([1-9])(\d*)$", "${1}${2}.${3}e-5")
        .str.replace(r"\.?e-(\d)$", "e-0${1}")
        .str.to_lowercase()
    )


def _print_clock(value: pl.Expr, source: pa.DataType, target: pa.DataType) -> pl.Expr:
    day = "" if types.is_time(source) else "%Y-%m-%d "
    text = value.dt.to_string(f"{day}%H:%M:%S%.9f").str.strip_chars_end("0").str.strip_suffix(".")
    return text + "+00" if types.is_zoned(source) else text


def _print_interval(value: pl.Expr, source: pa.DataType, target: pa.DataType) -> pl.Expr:
    """Whole days, and the rest as a time of day."""
    ticks, day = value.cast(pl.Duration("us")).to_physical(), 86_400 * 10**6
    days, rest = ticks.truncdiv(day), ticks.abs() % day
    clock = _print_clock((rest * 1000).cast(pl.Time), pa.time64("us"), target)
    parts = (
        pl.when(days.abs() == 1).then(pl.format("{} day", days)),
        pl.when(days.abs() > 1).then(pl.format("{} days", days)),
        pl.when((rest > 0) & (ticks < 0))
        .then("-" + clock)
        .when((rest > 0) | (days == 0))
        .then(clock),
    )
    return unless_null(pl.concat_str(parts, separator=" ", ignore_nulls=True), value)


def _decoded(value: bytes) -> str | None:
    try:
        return value.decode()
    except UnicodeDecodeError:
        return None


def _each_item(items: pl.Expr, source: pa.DataType, target: pa.DataType) -> pl.Expr:
    given, wanted = (types.decoded(type.field(0).type) for type in (source, target))
    convert = conversion(given, wanted)
    assert convert is not None
    return items.list.eval(convert(pl.element(), given, wanted))


def _is_exact(type: pa.DataType) -> bool:
    return types.is_integer(type) or types.is_decimal(type)


def _prints_natively(type: pa.DataType) -> bool:
    return _is_exact(type) or types.is_boolean(type) or types.is_date(type)


# The first row that accepts the source and the target applies.
_CONVERSIONS: list[tuple[Test, Test, Conversion]] = [
    (types.is_null, lambda type: True, _native),
    (types.is_number, types.is_float, _to_float),
    (types.is_integer, _is_exact, _native),
    (types.is_decimal, _is_exact, _from_decimal),
    (types.is_float, _is_exact, _from_float),
    (types.is_number, types.is_boolean, lambda value, *_: value != 0),
    (types.is_boolean, types.is_number, lambda value, *to: _native(value.cast(pl.Int8), *to)),
    (types.is_moment, types.is_moment, _native),
    (types.is_timestamp, types.is_time, lambda value, *_: value.dt.time()),
    (types.is_duration, types.is_duration, _native),
    (types.is_text, _is_exact, _parse_exact),
    (types.is_text, types.is_float, _parse_float),
    (types.is_text, types.is_boolean, _parse_boolean),
    (types.is_text, types.is_date, _parse_date),
    (types.is_text, types.is_timestamp, _parse_timestamp),
    (types.is_text, types.is_time, _parse_time),
    (types.is_text, types.is_binary, _native),
    (types.is_text, types.is_uuid, lambda text, *_: types.parse_uuid(text)),
    (types.is_uuid, types.is_text, lambda value, *_: types.uuid_text(value)),
    (types.is_duration, types.is_text, _print_interval),
    (types.is_float, types.is_text, _print_float),
    (lambda type: types.is_timestamp(type) or types.is_time(type), types.is_text, _print_clock),
    (types.is_binary, types.is_text, lambda value, *_: value.map_elements(_decoded, pl.String)),
    (_prints_natively, types.is_text, _native),
]


def conversion(source: pa.DataType, target: pa.DataType) -> Conversion | None:
    """How to convert between the types, or None if there is no such cast."""
    if types.is_opaque(source) or types.is_opaque(target):
        return _native if types.is_null(source) or types.same_key(source, target) else None
    if types.is_uuid(target) and types.is_binary(source):
        return lambda value, *_: pl.when(value.bin.size() == 16).then(value)
    if types.storage(source) == types.storage(target):
        return _native
    if types.is_nested(source):
        union = types.union_type(source, target)
        if union is not None and types.storage(union) == types.storage(target):
            return _native
        lists = types.is_list(source) and types.is_list(target)
        return (
            _each_item
            if lists and conversion(*(x.field(0).type for x in (source, target)))
            else None
        )
    return next((how for a, b, how in _CONVERSIONS if a(source) and b(target)), None)


def _build(call: Call, value: pl.Expr) -> pl.Expr:
    source, target = value_type(call.args[0]), value_type(call)
    convert = conversion(source, target)
    assert convert is not None
    return convert(value, source, target)


def _can_fail(call: Call) -> bool:
    source, target = value_type(call.args[0]), value_type(call)
    if types.is_uuid(target) and types.is_binary(source):
        return True
    if types.is_null(source) or types.storage(source) == types.storage(target):
        return False
    if types.is_integer(source) and types.is_integer(target):
        values, room = integer_range(source), integer_range(target)
        return values[0] not in room or values[-1] not in room
    if _is_exact(source) and types.is_decimal(target):
        source = types.as_decimal(source)
        rounds_up = source.scale > target.scale
        return source.precision - source.scale + rounds_up > target.precision - target.scale
    if types.is_number(source) and types.is_float(target):
        return types.is_float(source) and source.bit_width > target.bit_width
    if types.is_moment(source) and types.is_moment(target):
        return types.is_timestamp(target) and target.unit == "ns"
    if types.is_text(target):
        return types.is_binary(source)
    return not (types.is_boolean(source) and types.is_integer(target))


def _checked(call: Call, frame: pl.DataFrame, value: pl.Expr) -> pl.Series:
    source = compute(frame, value)
    if types.is_binary(call.args[0].type) and types.is_text(call.type):
        return source.cast(pl.String)
    if types.is_text(call.args[0].type) and types.is_integer(call.type):
        digits = source.cast(types.storage(call.type), strict=False)
        if digits.null_count() == source.null_count():
            return digits
    whole = result = compute(frame, _build(call, value))
    while isinstance(source.dtype, pl.List) and isinstance(result.dtype, pl.List):
        source, result = source.explode(), result.explode()
    if result.null_count() > source.null_count():
        culprits = source.filter(result.is_null()).drop_nulls().head(1)
        culprit = (culprits.cast(pl.String) if types.is_moment(call.args[0].type) else culprits)[0]
        raise BadValueError(
            f"{str(culprit)[:60]!r} is not a valid {types.describe(call.type)}. "
            "Use TRY_CAST to get null instead"
        )
    return whole


def _keeps_infinity(call: Call) -> bool:
    return not types.is_time(call.type)


def _exact(call: Call, value: pl.Expr) -> pl.Expr:
    return types.exact_cast(value, call.args[0].type, call.type)


# A cast's type is not implied by its argument, so `expr.cast` builds it and there is no rule.
FUNCTIONS = {
    "cast": calendar(
        Function(lambda args: None, _build, _can_fail, _checked), keeps=_keeps_infinity
    ),
    "try_cast": calendar(Function(lambda args: None, _build), keeps=_keeps_infinity),
    "exact_cast": Function(lambda args: None, _exact),
}
