"""Spells rows as CSV text, for files and for the command line's pipe."""

import io
import json
from collections.abc import Iterable, Iterator
from typing import Any

import polars as pl
import pyarrow as pa

from dxjoin import types
from dxjoin.errors import OutputError
from dxjoin.io.places import explained

_MOST_DAYS = 95_000_000  # From 1970. Polars panics when it prints a day much further off.
_PER_DAY = {"ms": 86_400 * 10**3, "us": 86_400 * 10**6, "ns": 86_400 * 10**9}


def header(schema: pa.Schema, separator: str = ",") -> bytes:
    return _lines([pl.Series([name]) for name in schema.names], separator)


def chunks(
    frames: Iterable[pl.DataFrame], schema: pa.Schema, separator: str = ","
) -> Iterator[bytes]:
    """The rows of frames whose columns match the schema by position.

    A last row that is all null has no line end. With one, it would look like the rows of bare
    separators that spreadsheets leave below a table, which are passed over.
    """
    owed = b""
    for frame in frames:
        if frame.height:
            with types.library_errors("write the result as CSV", OutputError):
                columns = [printable(*pair) for pair in zip(frame, schema, strict=True)]
                data = owed + _lines(columns, separator)
            bare = len(columns) > 1 and all(column[-1:].has_nulls() for column in columns)
            owed = b"\n" if bare else b""
            yield data[:-1] if bare else data


def _lines(columns: list[pl.Series], separator: str) -> bytes:
    out = io.BytesIO()
    pl.DataFrame({str(position): column for position, column in enumerate(columns)}).write_csv(
        out,
        include_header=False,
        separator=separator,
        null_value='""' if len(columns) == 1 else "",  # Readers pass over an empty line.
    )
    return out.getvalue()


def printable(values: pl.Series, field: pa.Field) -> pl.Series:
    """The values as text, or as they are if Polars spells them as dxjoin does."""
    type = field.type
    if types.is_uuid(type):
        return pl.select(types.uuid_text(pl.lit(values))).to_series()
    if types.is_duration(type):
        return values.dt.to_string("iso")
    if types.is_time(type):
        return values.dt.to_string("%H:%M:%S%.f")
    if types.is_date(type) or types.is_timestamp(type):
        return _moments(values, field)
    if not (types.is_nested(type) or types.is_binary(type) or types.is_opaque(type)):
        return values
    spell: Any = _spelled
    if types.is_nested(type):
        spell = json.JSONEncoder(default=_spelled, ensure_ascii=False).encode
    with explained(OutputError, f"Cannot write column {field.name!r} as text"):
        items = types.from_series(values, type).to_pylist()
    return pl.Series([None if item is None else spell(item) for item in items], dtype=pl.String)


def _moments(values: pl.Series, field: pa.Field) -> pl.Series:
    frame, type = values.to_frame("value"), field.type
    sign = frame.select(types.infinity_sign(pl.col("value"), type)).to_series()
    infinite = bool((sign != 0).any())
    finite = frame.select(pl.when(sign == 0).then("value")) if infinite else frame
    most = _MOST_DAYS * (1 if types.is_date(type) else _PER_DAY[types.plain(type).unit])
    ticks: Any = finite.to_series().to_physical()
    if max(ticks.max() or 0, -(ticks.min() or 0)) > most:
        raise OutputError(
            f"Cannot write column {field.name!r} as text: it has a time more than 260,000 years "
            "away. Filter that out."
        )
    if not infinite:
        return values
    text = pl.Series(finite.write_csv(include_header=False, null_value="-").splitlines())
    spelled = pl.when(sign == 0).then(text).when(sign != 0)
    return pl.select(spelled.then(types.infinity(pl.lit(sign), pa.string()))).to_series()


def _spelled(value: Any) -> str:
    if isinstance(value, bytes):
        return "".join(chr(b) if 32 <= b < 127 and b != 92 else f"\\x{b:02X}" for b in value)
    return str(value)
