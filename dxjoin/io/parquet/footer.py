"""What a Parquet file's footer says about it, as a table of numbers."""

import base64
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from dxjoin.errors import InputError
from dxjoin.io import hive
from dxjoin.io.files import File, explained
from dxjoin.io.held import Range
from dxjoin.io.parquet import structures, walker
from dxjoin.io.parquet.framing import MAGIC
from dxjoin.io.parquet.layout import FileLayout, pandas_metadata, read_layout
from dxjoin.io.parquet.structures import ColumnChunk, slot
from dxjoin.io.parquet.walker import Damaged
from dxjoin.io.ranges import read_ranges
from dxjoin.io.source import TaskMap
from dxjoin.io.spans import chunks

_TAIL = 4 + len(MAGIC)
_GUESSES = 2**11, 2**16
"""The first request for a footer takes a thousandth of the file, within these limits."""
_AT_ONCE = 32
_NO_GROUPS = b"\x0c"
_SHORT_CHUNKS = re.compile(rb"parquet-mr( version (0\.|1\.[01]\.|1\.2\.[0-8]\b)|$)")
"""These writers left the header of the dictionary page out of a chunk's size."""
_LONGEST_DICTIONARY_HEADER = 100


@dataclass(frozen=True, eq=False)
class Footer:
    file: File
    layout: FileLayout
    chunks: np.ndarray
    """The fields of a `ColumnChunk`, by row group and leaf. Every group has rows."""
    starts: Sequence[int]
    """Each group's first row, and then the file's rows."""
    text: bytes
    """The statistics' bytes."""
    counters: Mapping[str, range]
    """A named RangeIndex, which pandas describes in the footer and does not store."""
    folder_types: bytes | None

    @property
    def rows(self) -> int:
        return self.starts[-1]

    def column(self, leaf: int) -> list[ColumnChunk]:
        return list(map(ColumnChunk._make, self.chunks[:, leaf].tolist()))

    @cached_property
    def indexed(self) -> bool:
        """Whether it says where its pages are."""
        return bool((self.chunks[..., slot("locations_at")] > 0).all())

    def all_null(self, name: str) -> bool:
        """Whether the column is known to have no value."""
        stored = self.layout.fields[name]
        own = self.chunks[:, stored.leaves]
        nulls = own[..., slot("nulls")] == own[..., slot("rows")]
        return not self.rows or (stored.physical is not None and bool(nulls.all()))

    def no_nulls(self, name: str) -> bool:
        stored = self.layout.fields[name]
        return not stored.optional or not self.chunks[:, stored.leaves, slot("nulls")].any()

    def partition_types(self) -> dict[str, pa.DataType]:
        if not self.folder_types:
            return {}
        with explained(InputError, _unreadable(self.file)):
            schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(self.folder_types)))
        return {field.name: field.type for field in schema}


def read_footers(files: Sequence[File], run: TaskMap) -> list[Footer]:
    # A local footer takes less time to parse than to send back from a task.
    per_task = 4096 if not files or files[0].local else 2 * _AT_ONCE
    if len(files) <= per_task:
        return _read_all(files)
    footers = (x for part in run("footers", _read_all, chunks(files, per_task)) for x in part)
    layouts = _Layouts()
    return [
        replace(footer, file=file, layout=layouts.shared(footer.layout))
        for file, footer in zip(files, footers, strict=True)
    ]


def _read_all(files: Sequence[File]) -> list[Footer]:
    footers, layouts = [], _Layouts()
    guess = min(max(max((file.size for file in files), default=0) >> 10, _GUESSES[0]), _GUESSES[1])
    for some in chunks(files, _AT_ONCE):
        found = _footer_bytes(some, guess)
        # Files of a table are alike, so the next footers will mostly come in one request.
        guess = sorted(map(len, found))[len(found) // 2] * 9 // 8 + _TAIL
        for file, data in zip(some, found, strict=True):
            with explained(InputError, _unreadable(file)):
                footers.append(_parsed(file, data, layouts))
    return footers


def _unreadable(file: File) -> str:
    return f"{file.url} is truncated, damaged or not Parquet"


def _footer_bytes(files: Sequence[File], guess: int) -> list[bytes]:
    tails = read_ranges([Range(x, max(x.size - guess, 0), min(guess, x.size)) for x in files])
    lengths = [_footer_length(file, tail) for file, tail in zip(files, tails, strict=True)]
    rests = {
        number: Range(file, file.size - _TAIL - length, length + _TAIL - len(tail))
        for number, (file, tail, length) in enumerate(zip(files, tails, lengths, strict=True))
        if length + _TAIL > len(tail)
    }
    for number, rest in zip(rests, read_ranges(list(rests.values())), strict=True):
        tails[number] = rest + tails[number]
    return [bytes(x[-_TAIL - length : -_TAIL]) for x, length in zip(tails, lengths, strict=True)]


def _footer_length(file: File, tail: bytes) -> int:
    if tail.endswith(b"PARE"):
        raise InputError(f"{file.url} is encrypted. Decrypt it first.")
    length = int.from_bytes(tail[-_TAIL : -len(MAGIC)], "little")
    if not tail.endswith(MAGIC) or length > file.size - _TAIL - len(MAGIC):
        raise InputError(f"{_unreadable(file)}: it does not end with a footer.")
    return length


class _Layouts:
    """Works out a layout once for files that are alike."""

    def __init__(self) -> None:
        self._by_bytes: dict[tuple[bytes, bytes], tuple[FileLayout, list[Any], bytes | None]] = {}
        self._by_names: dict[tuple[str, ...], list[FileLayout]] = {}
        self._by_identity: dict[FileLayout, FileLayout] = {}

    def of(self, data: bytes, spans: list[int]) -> tuple[FileLayout, list[Any], bytes | None]:
        """The layout, pandas' indexes, and the types of the folder names."""
        rest = data[spans[structures.GROUPS_END] :]
        key = data[: spans[structures.SCHEMA_END]], rest
        if key not in self._by_bytes:
            head = data[: spans[structures.GROUPS_START]] + _NO_GROUPS + rest
            layout, metadata = read_layout(head)
            indexes = pandas_metadata(metadata).get("index_columns", [])
            named = [x for x in indexes if isinstance(x, dict) and x["name"] is not None]
            self._by_bytes[key] = self.shared(layout), named, metadata.get(hive.TYPES_KEY.encode())
        return self._by_bytes[key]

    def shared(self, layout: FileLayout) -> FileLayout:
        if layout not in self._by_identity:
            known = self._by_names.setdefault(tuple(layout.fields), [])
            if (same := next(filter(layout.like, known), None)) is None:
                known.append(same := layout)
            self._by_identity[layout] = same
        return self._by_identity[layout]


def _parsed(file: File, data: bytes, layouts: _Layouts) -> Footer:
    parsed = walker.parse(structures.FOOTER, data, "its footer")
    layout, indexes, folder_types = layouts.of(data, parsed.rows[0].tolist())
    # Each group's row is followed by those of its chunks.
    groups = len(parsed.tagged(structures.GROUP))
    if len(parsed.rows) != 1 + groups * (1 + layout.leaves):
        raise Damaged("its row groups do not have the columns of its schema")
    table = parsed.rows[1:].reshape(groups, 1 + layout.leaves, len(ColumnChunk._fields))
    counts, values = table[:, :1, structures.GROUP_ROWS], table[:, 1:, slot("values")]
    # A count of the rows reads no page, so it must have a second witness.
    wrong = np.where(layout.flat, values != counts, values < counts) & (values != walker.ABSENT)
    if wrong.any() or (counts >> 31).any() or (table[:, 0, 0] != structures.GROUP).any():
        raise Damaged("its counts of rows disagree")
    table[:, 1:, slot("rows")] = counts
    own = table[counts[:, 0] > 0, 1:]
    if _SHORT_CHUNKS.match(layout.writer):
        own[..., slot("size")] += min(_LONGEST_DICTIONARY_HEADER, len(data))
    starts = [0, *counts[counts > 0].cumsum().tolist()]
    counters = {str(x["name"]): range(x["start"], x["stop"], x["step"]) for x in indexes}
    counters = {
        name: values
        for name, values in counters.items()
        if len(values) == starts[-1] and name not in layout.fields
    }
    return Footer(file, layout, own, starts, parsed.text, counters, folder_types)
