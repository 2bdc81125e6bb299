"""The columns of a table of loose Parquet files: those of its files, and of its folders' names."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import pyarrow as pa

from dxjoin.errors import InputError
from dxjoin.io import hive, schemas
from dxjoin.io.files import explained
from dxjoin.io.parquet import conversions
from dxjoin.io.parquet.categories import ordered_type
from dxjoin.io.parquet.column import ParquetColumn
from dxjoin.io.parquet.declared import Declared, Stored
from dxjoin.io.parquet.decoder import Decoder
from dxjoin.io.parquet.footer import Footer
from dxjoin.io.parquet.layout import FileLayout, StoredField
from dxjoin.io.parquet.locating import Group
from dxjoin.io.ranges import Fetcher
from dxjoin.kernels.gather import counting

_UNNAMED_INDEXES = ("__index_level_", "__null_dask_index__")
_TRIED_ROWS = 4096


def inferred(footers: Sequence[Footer], overrides: schemas.Overrides) -> Declared:
    footers = _without_empty_rivals(footers)
    alike: dict[tuple[Any, ...], list[Footer]] = {}
    for footer in footers:
        alike.setdefault((footer.layout, *footer.counters), []).append(footer)
    examples = [some[0] for some in alike.values()]
    parts = [(some[0].file.url, _table_schema(some)) for some in alike.values()]
    in_files = schemas.union(parts, {}) if not overrides else None
    spelling = schemas.spellings([schema.names for _, schema in parts])
    declared = footers[0].partition_types()
    declared |= {field.name: field.type for field in in_files or ()} | dict(overrides)
    folders = hive.columns([footer.file for footer in footers], list(spelling.values()), declared)
    in_folders = pa.schema((key, values.type) for key, values in folders.items())
    schema = in_files
    if schema is None or folders:
        schema = schemas.union([*parts, ("the folder names", in_folders)], overrides)

    def stored(own: pa.Schema) -> Stored:
        known = (field for field in own if field.name in spelling)
        return {spelling[x.name]: (x, x.type) for x in known if not pa.types.is_null(x.type)}

    counters = {name: spelling[name] for footer in examples for name in footer.counters}
    return Declared(schema, footers, stored, folders, counters=counters)


def _without_empty_rivals(footers: Sequence[Footer]) -> Sequence[Footer]:
    """Where files disagree on a column's type, those that have no value in it have no say.

    pandas writes a column of nothing but nulls as DOUBLE.
    """
    by_layout: dict[FileLayout, list[Footer]] = {}
    for footer in footers:
        by_layout.setdefault(footer.layout, []).append(footer)
    holders: dict[str, dict[pa.DataType, list[tuple[FileLayout, str]]]] = {}
    for layout in by_layout if len(by_layout) > 1 else ():
        for field in layout.schema:
            by_type = holders.setdefault(field.name.lower(), {})
            by_type.setdefault(field.type, []).append((layout, field.name))
    changed = {layout: layout for layout in by_layout}
    for by_type in (by_type for by_type in holders.values() if len(by_type) > 1):
        empty = [
            own
            for own in by_type.values()
            if all(footer.all_null(name) for layout, name in own for footer in by_layout[layout])
        ]
        # If no file has a value, any type will do, so long as the files' order does not choose it.
        for own in empty if len(empty) < len(by_type) or not _united(by_type) else ():
            for layout, name in own:
                schema = changed[layout].schema
                schema = schema.set(schema.names.index(name), pa.field(name, pa.null()))
                changed[layout] = replace(layout, schema=schema)
    if all(new is old for old, new in changed.items()):
        return footers
    return [replace(footer, layout=changed[footer.layout]) for footer in footers]


def _united(types: Iterable[pa.DataType]) -> bool:
    with suppress(InputError):
        return bool(schemas.union([("", pa.schema([("", type)])) for type in types], {}))
    return False


def _table_schema(alike: Sequence[Footer]) -> pa.Schema:
    """The files' columns as a table has them: with a named pandas index, and no unnamed one."""
    named = (x for x in alike[0].layout.schema if not x.name.startswith(_UNNAMED_INDEXES))
    fields = [field.with_type(_looked_into(alike, field)) for field in named]
    return pa.schema([*fields, *(pa.field(name, pa.int64()) for name in alike[0].counters)])


def _looked_into(alike: Sequence[Footer], field: pa.Field) -> pa.DataType:
    """The column's type, where the schema does not tell all of it."""
    type, example = field.type, max(alike, key=lambda footer: footer.rows > 0)
    if pa.types.is_dictionary(type) and type.ordered:
        with explained(InputError, f"Cannot read column {field.name!r} of {example.file.url}"):
            return ordered_type(alike, field.name) or type.value_type
    if pa.types.is_timestamp(type) and _has_nanoseconds(example, example.layout.fields[field.name]):
        return pa.timestamp("ns", type.tz)
    return type


def _has_nanoseconds(footer: Footer, stored: StoredField) -> bool:
    """INT96 has more range than nanoseconds and more digits than microseconds, so look at it."""
    if stored.convert is not conversions.int96 or not footer.rows:
        return False
    decoder = Decoder(replace(stored, convert=conversions.nanoseconds), pa.field("", pa.int64()))
    group = Group(footer.file, footer.column(stored.leaves.start)[:1])
    column = ParquetColumn(decoder, [group], counting(min(group.rows, _TRIED_ROWS)), False)
    with suppress(InputError):  # That is for a query that reads the column to report.
        return bool(column.encoded(None, Fetcher(), lambda _: None)[0].max())
    return False
