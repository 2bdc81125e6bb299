"""The order of a column's categories, which a file keeps in its dictionary, not in its schema."""

from collections.abc import Sequence
from contextlib import suppress

import pyarrow as pa

from dxjoin import types
from dxjoin.io.held import Range
from dxjoin.io.parquet import library
from dxjoin.io.parquet.footer import Footer
from dxjoin.io.parquet.layout import StoredField
from dxjoin.io.parquet.locating import Group
from dxjoin.io.parquet.walker import Damaged
from dxjoin.io.ranges import read_ranges

_POLARS_ENUM = b"_PL_ENUM_VALUES2"


def ordered_type(footers: Sequence[Footer], name: str) -> pa.DataType | None:
    """The type of a column of these files, which are alike, if they give its values one order."""
    layout = footers[0].layout
    stored, listed = (
        layout.fields[name],
        (layout.schema.field(name).metadata or {}).get(_POLARS_ENUM),
    )
    lists = [_enum_values(listed)] if listed is not None else _dictionaries(footers, stored)
    if not lists or not (longest := max(lists, key=len)):
        return None
    # A writer may leave out the categories that a file does not use.
    ranks = {value: rank for rank, value in enumerate(longest)}
    for values in lists:
        own = [ranks.get(value, -1) for value in values]
        if -1 in own or own != sorted(set(own)):
            return None
    return types.Ordered(pa.array(longest, types.decoded(stored.type)))


def enum_metadata(type: types.Ordered) -> dict[bytes, bytes]:
    """What makes Polars read a field of ordered text as an Enum."""
    values = (value.encode() for value in type.categories.to_pylist())
    return {_POLARS_ENUM: b"".join(b"%d;%s" % (len(value), value) for value in values)}


def _enum_values(listed: bytes) -> list[str]:
    """Each follows its length and a semicolon."""
    values, at = [], 0
    while at < len(listed):
        start = listed.index(b";", at) + 1
        at = start + abs(int(listed[at : start - 1]))
        values.append(listed[start:at].decode())
    return values


def _dictionaries(footers: Sequence[Footer], stored: StoredField) -> list[list[object]]:
    """The distinct ones, or none if a row group does not have one that can be read."""
    groups = [
        Group(footer.file, [chunk])
        for footer in footers
        # Each is a request. A value that the first groups do not list is refused when it is read.
        for chunk in footer.column(stored.leaves.start)[: None if footer.file.local else 1]
    ]
    ranges = []
    for file, [chunk] in groups:
        if chunk.encrypted > 0 or not 0 < chunk.dictionary_at < chunk.data_at <= file.size:
            return []
        ranges.append(Range(file, chunk.dictionary_at, chunk.data_at - chunk.dictionary_at))
    pages = dict(zip(map(bytes, read_ranges(ranges)), groups, strict=True))
    with suppress(Damaged, pa.ArrowException, OSError, UnicodeError):
        return [library.dictionary(stored, *pair).to_pylist() for pair in pages.items()]
    return []  # The damage is for a query that reads the column to report.
