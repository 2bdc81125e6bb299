"""Hive partitions: columns whose values are in folder names, as in year=2013/month=1."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from urllib.parse import quote, unquote

import polars as pl
import pyarrow as pa

from dxjoin import types
from dxjoin.errors import OutputError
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
_MISSING = frozenset({"", "NULL", "null", "None", "<NA>", "NaT", "nan"})
"""What other writers put for null. Among text these are text."""


def can_name(type: pa.DataType) -> bool:
    """Whether values of the type can be written in a folder's name and read back."""
    named = (types.is_text, types.is_number, types.is_boolean, types.is_date, types.is_timestamp)
    return types.is_null(type) or any(test(type) for test in named)


def folder(name: str, value: pl.Series, type: pa.DataType) -> str:
    text = types.from_series(value, types.plain(type)).cast(pa.string())
    if types.is_temporal(type):
        try:
            text.cast(types.plain(type))
        except pa.ArrowInvalid:
            raise OutputError(
                f"Cannot partition by {name!r}: a folder name cannot hold a time outside the years "
                "0 to 9999. Filter that out, or cast the column to VARCHAR."
            ) from None
    spelled = text[0].as_py()
    return _spelled(name, "0" if types.is_float(type) and spelled == "-0" else spelled)


def _spelled(name: str, text: str | None) -> str:
    key = re.sub(r"^\.", escaped, quote(name, safe=" "))  # Readers pass over hidden folders.
    if text is None:
        return f"{key}={NULL}"
    if text == NULL or text.upper() == "NULL":
        return f"{key}={re.sub('^.', escaped, text)}"
    return f"{key}={quote(text, safe=' ')}"


def escaped(character: re.Match[str]) -> str:
    return f"%{ord(character[0]):02X}"


def keys(file: File) -> list[str]:
    """The names of the columns that the file's folders give, outermost first."""
    return [unquote(name.partition("=")[0]) for name in file.folders if "=" in name[1:]]


def respelled(files: Sequence[File], fields: Sequence[pa.Field]) -> list[str]:
    """Each file's folders as dxjoin would write them. Other writers spell values in other ways."""
    found = columns(files, [f.name for f in fields], {f.name: f.type for f in fields})
    texts = [found[f.name].cast(types.plain(f.type)).cast(pa.string()).to_pylist() for f in fields]
    rows = zip(*texts, strict=True)
    return ["/".join(map(_spelled, (field.name for field in fields), row)) for row in rows]


def columns(
    files: Sequence[File], stored: Sequence[str], declared: Mapping[str, pa.DataType]
) -> dict[str, pa.Array]:
    """Each partition column, with one value for each file.

    A column that is also `stored` in the files takes their spelling of its name.
    """
    spelling = {name.lower(): name for name in stored}
    declared = {name.lower(): type for name, type in declared.items()}
    texts: dict[str, list[str]] = {}
    for index, file in enumerate(files):
        for key, equals, text in (name.partition("=") for name in file.folders):
            if key and equals:
                name = spelling.setdefault(unquote(key).lower(), unquote(key))
                if name not in texts:
                    texts[name] = [NULL] * len(files)
                texts[name][index] = text
    return {
        name: _typed(name, values, declared.get(name.lower())) for name, values in texts.items()
    }


def _typed(name: str, texts: Sequence[str], declared: pa.DataType | None) -> pa.Array:
    def values(missing: frozenset[str] | set[str]) -> pa.Array:
        meant = {x: None if x == NULL or x in missing else unquote(x) for x in set(texts)}
        return pa.array([meant[text] for text in texts], pa.string())

    if declared is not None and not types.is_null(declared):
        missing = _MISSING - {"nan"} if types.is_float(declared) else _MISSING
        given = values(set() if types.is_text(declared) else missing)
        series = schemas.conform(given, pa.field(name, declared), "the folder names")
        return types.from_series(series, types.decoded(declared))
    if set(texts) <= {NULL, "NULL"}:
        return pa.nulls(len(texts))
    distinct = set(map(unquote, set(texts) - _MISSING - {NULL}))
    for spelling, type in _SPELLINGS:
        if distinct and all(map(spelling.fullmatch, distinct)):
            with suppress(pa.ArrowInvalid):
                return values(_MISSING).cast(type)
    return values(set())


def repeated(value: pa.Array, field: pa.Field, rows: int) -> pl.Series:
    """A file's one value of a partition column, for each of its rows."""
    return schemas.conform(value, field, "the folder names").new_from_index(0, rows)
