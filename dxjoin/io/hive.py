"""Hive partitions: columns whose values are in folder names, as in year=2013/month=1."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from urllib.parse import quote, unquote

import polars as pl
import pyarrow as pa

from dxjoin import types
from dxjoin.io import schemas
from dxjoin.io.files import File

NULL = "__HIVE_DEFAULT_PARTITION__"
TYPES_KEY = "dxjoin:partitions"
"""The footer entry in which dxjoin records the types that folder names cannot."""

_SPELLINGS = (
    (re.compile(r"0|-?[1-9][0-9]*"), pa.int64()),
    (re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}"), pa.date32()),
    (re.compile(r"true|false"), pa.bool_()),
)


def can_name(type: pa.DataType) -> bool:
    """Whether values of the type can be written in a folder's name and read back."""
    named = (types.is_text, types.is_number, types.is_boolean, types.is_date, types.is_timestamp)
    return types.is_null(type) or any(test(type) for test in named)


def folder(name: str, value: pl.Series, type: pa.DataType) -> str:
    text = types.from_series(value, types.plain(type)).cast(pa.string())[0].as_py()
    return f"{quote(name, safe=' ')}={NULL if text is None else quote(text, safe=' ')}"


def columns(
    files: Sequence[File], stored: Sequence[str], declared: Mapping[str, pa.DataType]
) -> dict[str, pa.Array]:
    """Each partition column, with one value for each file.

    A column that is also `stored` in the files takes their spelling of its name.
    """
    spelling = {name.lower(): name for name in stored}
    declared = {name.lower(): type for name, type in declared.items()}
    texts: dict[str, list[str | None]] = {}
    for index, file in enumerate(files):
        for key, equals, text in (name.partition("=") for name in file.folders):
            if key and equals:
                name = spelling.setdefault(unquote(key).lower(), unquote(key))
                if name not in texts:
                    texts[name] = [None] * len(files)
                texts[name][index] = None if text == NULL else unquote(text)
    return {
        name: _typed(name, values, declared.get(name.lower())) for name, values in texts.items()
    }


def _typed(name: str, texts: Sequence[str | None], declared: pa.DataType | None) -> pa.Array:
    values = pa.array(texts, pa.string())
    if declared is not None and not types.is_null(declared):
        series = schemas.conform(values, pa.field(name, declared), "the folder names")
        return types.from_series(series, types.decoded(declared))
    distinct = {text for text in texts if text is not None}
    if not distinct:
        return pa.nulls(len(texts))
    for spelling, type in _SPELLINGS:
        if all(map(spelling.fullmatch, distinct)):
            with suppress(pa.ArrowInvalid):
                return values.cast(type)
    return values


def repeated(value: pa.Array, field: pa.Field, rows: int) -> pl.Series:
    """A file's one value of a partition column, for each of its rows."""
    return schemas.conform(value, field, "the folder names").new_from_index(0, rows)
