"""The ways in which text can spell numbers, dates and the like, and which of them a column uses."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import polars as pl
import pyarrow as pa

from dxjoin import types
from dxjoin.kernels.text import Text

MISSING = frozenset({"", "NA", "N/A", "n/a", "#N/A", "NULL", "null", "None", "<NA>", "NaT", "\\N"})
"""Null in a column of numbers or dates. In a column of text these are text."""

_WHOLES = (pa.int64(), pa.uint64(), pa.decimal128(types.MAX_DIGITS, 0))
AS_WRITTEN = frozenset(map(str, _WHOLES))
"""The readings whose values, cast to text, are the text that they were read from."""

# No leading zero or plus, which mark codes and telephone numbers.
_WHOLE = "-?(?:0|[1-9][0-9]*)"
_EXPONENT = "[eE][-+]?(?:[0-2]?[0-9]?[0-9]|30[0-8])"
_EXACT_WHOLE = "-?(?:0|[1-9][0-9]{0,14})"  # A double holds it.
_NUMBER_START = "[-+]?(?:[0-9.,]|(?i:nan|inf))"
_SCALES = (2, 4, 6, 9, 12, 18, 24, 30, 36)
_MEASURED = "^[-+]?(?:[0-9]{0,12}[.][0-9]*|[0-9](?:[.][0-9]*)?[eE].*)$"
_DAY, _YEAR, _MONTH_NAME = "[0-9]{1,2}", "[0-9]{4}", "[A-Za-z]{3,9}"
_DATES = {
    "%Y-%m-%d": f"{_YEAR}-{_DAY}-{_DAY}",
    "%Y/%m/%d": f"{_YEAR}/{_DAY}/{_DAY}",
    **{
        mark.join(order): f"{_DAY}[{mark}]{_DAY}[{mark}]{_YEAR}"
        for mark in "/-"
        for order in (("%d", "%m", "%Y"), ("%m", "%d", "%Y"))
    },
    "%d.%m.%Y": f"{_DAY}[.]{_DAY}[.]{_YEAR}",
    "%d %B %Y": f"{_DAY} {_MONTH_NAME} {_YEAR}",
    "%d-%B-%Y": f"{_DAY}-{_MONTH_NAME}-{_YEAR}",
    "%B %d, %Y": f"{_MONTH_NAME} {_DAY}, {_YEAR}",
}
_CLOCKS = ("T%H:%M:%S%.f", " %H:%M:%S%.f", "T%H:%M", " %H:%M", " %I:%M:%S %p", " %I:%M %p")
_ZONE = " ?(?:Z|UTC|[-+][0-9]{2}(?::?[0-9]{2})?)"


@dataclass(frozen=True)
class Reading:
    """One way to read text. `parse` gives null for text that it cannot read."""

    name: str
    type: pa.DataType
    pattern: str
    parse: Callable[[pl.Series], pl.Series]
    option: str = ""
    """The scan option that chooses it, where another reading gives the same text another value."""
    keeps: Callable[[pl.Series, pl.Series], bool] | None = None
    """Whether the values still say what the text did, if they may not."""
    start: str = ""
    """A pattern that its text starts with, which many readings share and which is quick."""

    def read(self, text: pl.Series) -> pl.Series | None:
        """The values, or None unless all of them are spelled in this way."""
        # Of what the pattern refuses, a cast takes only marked numbers.
        plain = self.name == "int64" and len(text) and not _is_marked(text)
        if not (plain or text.str.contains(f"^(?:{self.pattern})$").all()):
            return None
        values = self.parse(text)
        if values.null_count() > text.null_count() or (self.keeps and not self.keeps(text, values)):
            return None
        return values


@cache
def readings(decimal: str | None = None, date_format: str | None = None) -> dict[str, Reading]:
    """Every reading that the options allow. The first that fits a whole column is the one used."""
    spellings = [] if date_format is None else [_in_format(date_format)]
    spellings += [Reading(str(type), type, _WHOLE, partial(_cast, type)) for type in _WHOLES]
    for point, groups in ((".", ","), (",", ".")):
        if decimal in (None, point):
            spellings += (replace(x, start=_NUMBER_START) for x in _numbers(point, groups))
    spellings.append(Reading("boolean", pa.bool_(), "(?i:true|false)", _boolean))
    for format, pattern in _DATES.items():
        if date_format is None or format.startswith("%Y"):
            spellings += (replace(x, start=pattern) for x in _dates(format, pattern))
    clock = "[0-9]{2}:[0-9]{2}:[0-9]{2}(?:[.][0-9]{1,6}0{0,3})?"
    spellings.append(Reading("time", pa.time64("us"), clock, _time))
    return {reading.name: reading for reading in spellings}


def _numbers(point: str, group: str) -> Iterator[Reading]:
    option = f"decimal={point!r}"
    real = f"[-+]?(?:(?:0|[1-9][0-9]*)[{point}][0-9]*|[{point}][0-9]+)(?:{_EXPONENT})?"
    plain = f"{_EXACT_WHOLE}|{real}|-?[0-9]{_EXPONENT}|[-+]?(?:nan|NaN|(?i:inf|infinity))"
    marks = f"[{group}'\u00a0\u202f]"
    grouped = f"-?[1-9][0-9]{{0,2}}(?:{marks}[0-9]{{3}}){{1,4}}"
    double, whole = pa.float64(), pa.int64()
    parse, keeps = partial(_number, double, None, point), partial(_keeps_digits, marks, point)
    yield Reading(f"double{point}", double, plain, parse, option, keeps)
    if point == ".":  # With points, 192.168.100.200 would be a number.
        pattern = f"{_EXACT_WHOLE}|{grouped}"
        yield Reading(
            "grouped whole", whole, pattern, partial(_number, whole, marks, point), option
        )
    else:
        plain += f"|-?[1-9][0-9]{{0,2}}{marks}[0-9]{{3}}"
    pattern = f"{plain}|{grouped}(?:[{point}][0-9]+){'?' if point == '.' else ''}"
    parse = partial(_number, double, marks, point)
    yield Reading(f"grouped{point}", double, pattern, parse, option, keeps)
    # For what a double would round.
    zeros = f"[{point}]0*$"
    for type in (whole, pa.decimal128(types.MAX_DIGITS, 0)):
        parse = partial(_number, type, zeros, point)
        yield Reading(f"{type}{point}0", type, f"{_WHOLE}(?:[{point}]0*)?", parse, option)
    for scale in _SCALES:
        type = pa.decimal128(types.MAX_DIGITS, scale)
        pattern = f"{_EXACT_WHOLE}|{_WHOLE}[{point}][0-9]{{0,{scale}}}"
        yield Reading(f"{type}{point}", type, pattern, partial(_number, type, None, point), option)


def _keeps_digits(marks: str, point: str, text: pl.Series, values: pl.Series) -> bool:
    """Whether each number is a measurement, or is how its double prints to that many digits.

    Ids and amounts of more digits than that would be rounded together.
    """
    long = text.str.len_bytes() > 16
    if not long.any():
        return True
    number = pl.col("text")
    digits = number.str.replace("[eE].*", "").str.replace_all("[^0-9]", "").str.strip_chars("0")
    count = digits.str.len_bytes()
    doubtful = (
        pl.DataFrame({"text": text, "value": values})
        .filter(long)
        .with_columns(number.str.replace_all(marks, "").str.replace(point, ".", literal=True))
        .filter((count > 17) | ((count > 15) & ~number.str.contains(_MEASURED)))
        .select(digits, "value")
    )
    return all(
        own in (_digits(f"{value:.{len(own) - 1}e}"), _digits(repr(value)))
        for own, value in doubtful.iter_rows()
    )


def _digits(number: str) -> str:
    return number.partition("e")[0].replace(".", "").strip("-0")


def _dates(format: str, date: str) -> Iterator[Reading]:
    option = f"date_format={format!r}"

    def clock(digits: int) -> str:
        return f"[T ]{_DAY}:[0-9]{{2}}(?::[0-5][0-9](?:[.][0-9]{{1,{digits}}})?)?(?: [AP]M)?"

    yield Reading(format, pa.date32(), date, partial(_moments, pa.date32(), [format]), option)
    formats = [format + time for time in _CLOCKS]
    for unit, digits in (("us", 6), ("ns", 9)):
        naive, zoned = pa.timestamp(unit), pa.timestamp(unit, "UTC")
        parse = partial(_moments, naive, [*formats, format])
        yield Reading(f"{format} {unit}", naive, f"{date}(?:{clock(digits)})?", parse, option)
        parse = partial(_moments, zoned, [f"{format}%#z" for format in formats[:4]])
        yield Reading(f"{format} {unit} zoned", zoned, date + clock(digits) + _ZONE, parse, option)


def _in_format(format: str) -> Reading:
    if not re.search("%[HIT]", format):
        parse = partial(_moments, pa.date32(), [format])
        type = pa.date32()
    else:
        type = pa.timestamp("us", "UTC" if "z" in format else None)
        parse = partial(_moments, type, [format.replace(".%f", "%.f")])
    return Reading("date_format", type, ".*[0-9].*", parse)


def _is_marked(text: pl.Series) -> bool:
    """Whether a value starts with a plus or a needless zero. It is far quicker than a pattern."""
    heads = Text(text).heads >> 16
    first = heads >> 8
    zero = (first == ord("0")) & (heads & 255 > 0)
    return bool((zero | (first == ord("+")) | (heads == ord("-") << 8 | ord("0"))).any())


def _cast(type: pa.DataType, text: pl.Series) -> pl.Series:
    return text.cast(types.storage(type), strict=False)


def _number(type: pa.DataType, marks: str | None, point: str, text: pl.Series) -> pl.Series:
    text = text.str.replace_all(marks, "") if marks else text
    return _cast(type, text if point == "." else text.str.replace(point, ".", literal=True))


def _boolean(text: pl.Series) -> pl.Series:
    return text.str.to_lowercase() == "true"


def _time(text: pl.Series) -> pl.Series:
    return text.str.to_time("%H:%M:%S%.f", strict=False)


def _moments(type: pa.DataType, formats: Sequence[str], text: pl.Series) -> pl.Series:
    """Each value by the first format that fits it."""
    dtype: Any = types.storage(type)
    if types.is_zoned(type):
        text = text.str.replace(" ?(?:Z|UTC)$", "+00:00")
    values = pl.Series(dtype=dtype).extend_constant(None, len(text))
    for format in formats:
        if values.null_count() == text.null_count():
            break
        values = values.fill_null(text.str.strptime(dtype, format, strict=False))
    return values


def may_spell(reading: Reading, text: str) -> bool:
    return bool(_compiled(reading.start).match(text) and _compiled(reading.pattern).fullmatch(text))


_compiled = cache(re.compile)


def looks_typed(text: str) -> bool:
    """Whether a cell looks like a number, a date or the like, rather than like a name."""
    text = text.strip()
    if text[:1].isalpha() and text.lower() not in ("true", "false") and not text[-1].isdigit():
        return False
    families = _families()
    return text.isdigit() or any(
        may_spell(reading, text)
        for start in families
        if _compiled(start).match(text)
        for reading in families[start]
    )


@cache
def _families() -> dict[str, list[Reading]]:
    families: dict[str, list[Reading]] = {}
    for reading in readings().values():
        families.setdefault(reading.start, []).append(reading)
    return families
