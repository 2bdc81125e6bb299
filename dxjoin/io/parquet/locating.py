"""Which bytes of a column hold some of its rows: whole chunks, or the pages of large ones."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from dxjoin import thresholds
from dxjoin.errors import InputError
from dxjoin.io.files import File
from dxjoin.io.held import Range
from dxjoin.io.parquet import structures, walker
from dxjoin.io.parquet.layout import StoredField
from dxjoin.io.parquet.structures import ColumnChunk
from dxjoin.io.parquet.walker import Damaged
from dxjoin.io.ranges import Fetcher
from dxjoin.kernels.memory import empty

_CELLS = 16
_WALKED = 8
"""A chunk with no index must be this many times as large, for its headers to be read one by one."""


class Group(NamedTuple):
    """One column of one row group."""

    file: File
    chunks: Sequence[ColumnChunk]
    """One for each leaf."""

    @property
    def rows(self) -> int:
        return self.chunks[0].rows


class PageSpan(NamedTuple):
    """Some pages of a group. End to end, they are a chunk with fewer rows."""

    group: Group
    ranges: Sequence[Range]
    """For a nested column, one for each leaf."""
    spans: Sequence[tuple[int, int]]
    """Their rows, counted from the start of the column."""

    @property
    def rows(self) -> int:
        return sum(stop - start for start, stop in self.spans)

    @property
    def size(self) -> int:
        return sum(range.size for range in self.ranges)


class Pages(NamedTuple):
    """Where a chunk's data pages start, in the file and in rows. Each ends with the chunk's end."""

    offsets: np.ndarray
    rows: np.ndarray


class Locator:
    """A column of some row groups. Row numbers are in order, and None means all."""

    def __init__(self, stored: StoredField, groups: Sequence[Group], by_index: bool) -> None:
        """An index is used only `by_index`: by a reader that checks it against the pages."""
        self.groups, self._stored, self._by_index = groups, stored, by_index
        self.starts = [0, *accumulate(group.rows for group in groups)]

    def index_ranges(self, rows: np.ndarray | None) -> list[Range]:
        """What `parts` will read."""
        sought = (group for group, _, own in self._wanted(rows) if own is not None)
        return [at for group in sought if self._by_index and (at := locations_range(group))]

    def parts(self, rows: np.ndarray | None, fetcher: Fetcher) -> list[PageSpan]:
        parts = []
        for group, first, own in self._wanted(rows):
            whole = [self._range(group.file, chunk) for chunk in group.chunks]
            if own is None or (pages := self._pages(group, fetcher)) is None:
                parts.append(PageSpan(group, whole, [(first, first + group.rows)]))
                continue
            needed = np.diff(np.searchsorted(own, (first + pages.rows).astype(own.dtype))) > 0
            runs = np.flatnonzero(np.diff(needed, prepend=False, append=False)).reshape(-1, 2)
            dictionary = whole[0].start, int(pages.offsets[0])
            ends = [dictionary, *pages.offsets[runs].tolist()]
            ranges = [Range(group.file, start, stop - start) for start, stop in ends]
            parts.append(PageSpan(group, ranges, (first + pages.rows[runs]).tolist()))
        return parts

    def _wanted(self, rows: np.ndarray | None) -> Iterator[tuple[Group, int, np.ndarray | None]]:
        """The groups that have any of the rows, with those rows where they are worth seeking."""
        edges = self.starts
        if rows is not None:
            edges = np.searchsorted(rows, np.array(edges, rows.dtype)).tolist()
        for group, first, low, high in zip(
            self.groups, self.starts, edges, edges[1:], strict=False
        ):
            if high > low:
                own = None if rows is None else rows[low:high]
                yield group, first, own if self._worth_seeking(group, first, own) else None

    def _worth_seeking(self, group: Group, first: int, rows: np.ndarray | None) -> bool:
        small = group.chunks[0].size < thresholds.SEEKING_CHUNK_BYTES
        if small or rows is None or self._stored.physical is None:
            return False
        cells = (first + np.arange(_CELLS + 1) * group.rows // _CELLS).astype(rows.dtype)
        return bool(4 * np.count_nonzero(np.diff(np.searchsorted(rows, cells))) <= 3 * _CELLS)

    def _pages(self, group: Group, fetcher: Fetcher) -> Pages | None:
        if self._by_index and locations_range(group):
            return indexed_pages(group, fetcher)
        large = group.chunks[0].size >= _WALKED * thresholds.SEEKING_CHUNK_BYTES
        return _walked_pages(group.file, group.chunks[0]) if large and group.file.local else None

    def _range(self, file: File, chunk: ColumnChunk) -> Range:
        name, start = self._stored.name, chunk.start
        if chunk.encrypted > 0:
            raise InputError(
                f"Column {name!r} of {file.url} is encrypted. Decrypt it, or leave it out."
            )
        physical = structures.FIXED if chunk.physical == structures.INT96 else chunk.physical
        if not 0 < start < start + chunk.size <= file.size or (
            self._stored.physical not in (None, physical)
        ):
            raise InputError(f"Cannot read column {name!r} of {file.url}: the footer is damaged.")
        return Range(file, start, chunk.size)


def _within(file: File, start: int, size: int) -> Range | None:
    return Range(file, start, size) if 0 < start < start + size <= file.size else None


def locations_range(group: Group) -> Range | None:
    return _within(group.file, group.chunks[0].locations_at, group.chunks[0].locations_size)


def extents_range(group: Group) -> Range | None:
    return _within(group.file, group.chunks[0].extents_at, group.chunks[0].extents_size)


def indexed_pages(group: Group, fetcher: Fetcher) -> Pages | None:
    """None if the index does not fit the chunk, which can be read without it."""
    chunk, at = group.chunks[0], locations_range(group)
    try:
        data = fetcher.read([at]).tobytes() if at else b""
        found = walker.parse(structures.OFFSET_INDEX, data, "an index").tagged(structures.LOCATION)
    except Damaged:
        return None
    offsets = np.append(found[:, 1], chunk.start + chunk.size)
    rows = np.append(found[:, 3], chunk.rows)
    contiguous = offsets[0] >= chunk.start and (np.diff(offsets) == found[:, 2]).all()
    ascending = rows[0] == 0 and (np.diff(rows) > 0).all() and (found[:, 2] > 0).all()
    return Pages(offsets, rows) if contiguous and ascending else None


@lru_cache(maxsize=256)
def _walked_pages(file: File, chunk: ColumnChunk) -> Pages | None:
    """A huge row group is shared among many tasks, and none should read more than its own rows."""
    return _walk(file, chunk, Fetcher())


def check_counts(part: PageSpan, fetcher: Fetcher) -> None:
    """A checksum does not cover its page's count of values, but the footer has their sum.

    pyarrow stops at that sum, and so would shift the rows after a count that is too high.
    """
    file, chunks = part.group
    fetcher = Fetcher() if file.local else fetcher  # These bytes will be read, and counted, again.
    for chunk in chunks if part.rows == part.group.rows else ():
        first = _header(file, chunk.start, chunk.start + chunk.size, fetcher)
        summed = first is not None and first.rows[0, structures.CHECKSUM] >= 0
        if summed and _walk(file, chunk, fetcher) is None:
            raise Damaged("its pages do not have the rows that the footer says")


def _walk(file: File, chunk: ColumnChunk, fetcher: Fetcher) -> Pages | None:
    """From the pages' headers, if they add up. For a nested column it counts values, not rows."""
    offsets, rows, at, end = [], [0], chunk.start, chunk.start + chunk.size
    while at < end and rows[-1] < chunk.values:
        if (parsed := _header(file, at, end, fetcher)) is None:
            return None
        header = parsed.rows[0].tolist()
        if min(header[structures.STORED_SIZE], header[structures.COUNT]) < 0:
            return None
        if header[structures.TYPE] != structures.DICTIONARY_PAGE:
            offsets.append(at)
            rows.append(rows[-1] + header[structures.COUNT])
        at += parsed.end + header[structures.STORED_SIZE]
    fits = at <= end and rows[-1] == chunk.values
    return Pages(np.array([*offsets, at]), np.array(rows)) if fits else None


def _header(file: File, at: int, end: int, fetcher: Fetcher) -> walker.Parsed | None:
    for size in (2**9, 2**15, 2**24):  # It may have long statistics.
        with suppress(Damaged):
            data = fetcher.read([Range(file, at, min(size, end - at))]).tobytes()
            return walker.parse(structures.PAGE_HEADER, data, "a page header")
    return None


def joined(spans: Sequence[tuple[int, int]]) -> list[tuple[int, int]]:
    """The spans, with those that touch as one."""
    runs: list[tuple[int, int]] = []
    for start, stop in spans:
        runs.append((runs.pop()[0] if runs and runs[-1][1] == start else start, stop))
    return runs


class Renumbering:
    """Numbers the rows of some spans from zero."""

    def __init__(self, spans: Sequence[tuple[int, int]]) -> None:
        self._spans = np.array(joined(spans), np.uint32).reshape(-1, 2)
        sizes = self._spans[:, 1] - self._spans[:, 0]
        self._shifts = self._spans[:, 1] - sizes.cumsum(dtype=np.uint32)
        self.rows = int(sizes.sum())

    def __call__(self, rows: np.ndarray) -> np.ndarray | None:
        """These rows' new numbers, or None if the spans do not have them all."""
        if not self._shifts.any():
            return None if len(rows) and rows[-1] >= self.rows else rows
        edges = np.searchsorted(rows, self._spans)
        if (edges[:, 1] - edges[:, 0]).sum() < len(rows):
            return None
        own = empty(len(rows), np.uint32)
        for (low, high), shift in zip(edges.tolist(), self._shifts, strict=True):
            np.subtract(rows[low:high], shift, out=own[low:high])
        return own
