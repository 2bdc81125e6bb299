"""A column of some row groups that is decoded when its rows are asked for, and only those."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa
from numba import boolean, int64, uint32

from dxjoin import types
from dxjoin.io.files import File
from dxjoin.io.pages import hybrid, snappy
from dxjoin.io.pages.table import Pages, Unusual
from dxjoin.kernels.buffers import array_of, decimals, from_arrow, series_of
from dxjoin.kernels.compiled import kernel, reads, writes
from dxjoin.kernels.memory import buffer, empty, load32, load64, move, store8, store32, store64
from dxjoin.kernels.rows import Encoded, counting, extent, take

CODECS = ("UNCOMPRESSED", "SNAPPY", "ZSTD", "GZIP")
_WIDTHS = {"INT32": 4, "FLOAT": 4, "INT64": 8, "DOUBLE": 8, "BYTE_ARRAY": 0}
_VIEW = np.dtype("V16")


class Chunk(NamedTuple):
    file: File
    offset: int
    size: int
    full_size: int


@dataclass(frozen=True)
class Stored:
    """Where and how a column is stored."""

    type: pa.DataType
    """As `types.plain` gives it."""
    width: int
    """Bytes a value, or 0 for text."""
    optional: bool
    codec: str
    chunks: Sequence[Chunk]


def width_of(type: pa.DataType, physical: str) -> int | None:
    """A value's bytes in a page, 0 for text, or None for a type that is left to the libraries."""
    width = _WIDTHS.get(physical)
    if not width:
        return width if types.is_text(type) else None
    if pa.types.is_decimal128(type):
        return width
    kinds = (pa.types.is_integer, pa.types.is_floating, pa.types.is_date32, pa.types.is_timestamp)
    same = any(kind(type) for kind in kinds) and type.bit_width == 8 * width
    return width if same and getattr(type, "unit", None) != "s" else None


class PagedColumn:
    """All values of dictionary and plain pages form one pool, and a row is a code into that."""

    def __init__(self, stored: Stored, height: int, fallback: Callable[[], Encoded]) -> None:
        self._stored, self._height, self._fallback = stored, height, fallback
        self._whole: Encoded | None = None
        self._last: tuple[np.ndarray, Encoded] | None = None
        self._raw: tuple[np.ndarray, Pages] | None = None
        self._inflated: np.ndarray | None = None
        self._lock = threading.Lock()

    def encoded(self, numbers: np.ndarray | None) -> Encoded:
        with self._lock:  # Two scans may share the column.
            return self._encoded(numbers)

    def _encoded(self, numbers: np.ndarray | None) -> Encoded:
        if self._whole is None:
            try:
                if self._last and self._last[0] is numbers:
                    return self._last[1]
                if numbers is not None and self._picks(numbers):
                    self._last = numbers, self._decoded(numbers)
                    return self._last[1]
                self._whole = self._decoded(None)
            except Unusual:
                self._whole = self._fallback()
            self._raw = self._last = None
        values, codes = self._whole
        if numbers is None or codes is None:
            return values, codes if numbers is None else numbers
        return values, take(codes, numbers)

    def _picks(self, numbers: np.ndarray) -> bool:
        """Rows in order can be picked out. Many that repeat had better share their values."""
        step = extent(numbers)[2]
        return step > 0 or (step == 0 and 8 * len(numbers) < self._height)

    def _decoded(self, numbers: np.ndarray | None) -> Encoded:
        pages = self._pages()
        rows = pages.values * ~pages.dictionary
        ends = rows.cumsum()
        if ends[-1] != self._height:
            raise Unusual
        wanted = counting(self._height) if numbers is None else numbers
        stops = wanted.searchsorted(ends.astype(np.uint32))
        starts = np.concatenate([[0], stops[:-1]])
        needed = stops > starts
        # Each page's dictionary is the last one before it.
        owner = np.maximum.accumulate(np.where(pages.dictionary, np.arange(len(rows)), -1))
        if (owner[pages.indexed] < 0).any():
            raise Unusual
        needed[owner[needed & pages.indexed]] = True
        if self._inflated is None or (needed & ~self._inflated).any():
            self._inflate(pages, needed if self._inflated is None else np.ones_like(needed))
        if numbers is None and not (pages.indexed | pages.dictionary).any():
            return self._series(self._pool), None
        source = np.where(pages.indexed, owner, np.arange(len(rows)))
        jobs = [*self._places, pages.indexed, ends - rows, starts, stops]
        jobs += [self._bases[source], pages.values[source]]
        codes = empty(len(wanted), np.uint32)
        if not _locate(
            np.column_stack(jobs)[stops > starts].ravel(), wanted, numbers is None, codes
        ):
            raise Unusual
        if 2 * len(self._pool) <= len(codes) or (self._pool.dtype == _VIEW and numbers is None):
            return self._series(self._pool), codes
        return self._series(take(self._pool, codes)), None

    def _pages(self) -> Pages:
        if self._raw is None:
            chunks = self._stored.chunks
            size = sum(chunk.size for chunk in chunks)
            raw, filled = buffer(size), 0
            for file in dict.fromkeys(chunk.file for chunk in chunks):
                with file.reading("Parquet"), open(file.path, "rb", buffering=0) as stream:
                    for chunk in (chunk for chunk in chunks if chunk.file is file):
                        stream.seek(chunk.offset)
                        filled += stream.readinto(raw[filled : filled + chunk.size].data) or 0
            if filled != size:
                raise Unusual
            self._raw = raw, Pages.of(raw, size, self._stored.optional)
        return self._raw[1]

    def _inflate(self, pages: Pages, chosen: np.ndarray) -> None:
        """Decompress the chosen pages, those with values first, and make the pool of these."""
        assert self._raw is not None
        stored, raw = self._stored, self._raw[0]
        order = np.concatenate(
            [np.flatnonzero(chosen & kind) for kind in (~pages.indexed, pages.indexed)]
        )
        sizes = pages.size[order]
        counts = pages.values * (chosen & ~pages.indexed)
        if (total := int(sizes.sum())) >= 2**31 or 4 * counts.sum() > total:
            raise Unusual
        data = buffer(total)
        places = np.zeros(len(chosen), np.int64)
        places[order] = data.ctypes.data + sizes.cumsum() - sizes
        blocks = np.column_stack([pages.address, pages.stored_size, places, pages.size])[order]
        compressed = pages.compressed[order] & (stored.codec != "UNCOMPRESSED") & (sizes > 0)
        if stored.codec == "SNAPPY" and not snappy.inflate(blocks[compressed]):
            raise Unusual
        rest = ~compressed if stored.codec == "SNAPPY" else np.ones(len(order), np.bool_)
        offsets = blocks[rest] - [raw.ctypes.data, 0, data.ctypes.data, 0]
        for (start, size, to, full), packed in zip(offsets.tolist(), compressed[rest], strict=True):
            page: Any = raw[start : start + size]
            try:
                page = pa.decompress(page, full, stored.codec) if packed else page
                data[to : to + full] = np.frombuffer(page, np.uint8)
            except (OSError, ValueError):
                raise Unusual from None
        spans = np.column_stack([places, places + pages.size, pages.levels, pages.values, counts])
        spans = np.ascontiguousarray(spans[order])
        count = int(counts.sum())
        pool = data[: count * stored.width] if stored.width else empty(16 * count, np.uint8)
        if not _gather_pool(spans.ravel(), stored.width, data.ctypes.data, pool.ctypes.data):
            raise Unusual
        places[order] = spans[:, 0]
        self._places = places, np.zeros_like(places)
        self._places[1][order] = spans[:, 1]
        self._pool = pool.view(f"u{stored.width}" if stored.width else _VIEW)
        self._data, self._bases, self._inflated = data, counts.cumsum() - counts, chosen
        self._text = data[: int(pages.size[chosen & ~pages.indexed].sum())]
        self._ascii = bool(stored.width or self._text.max(initial=0) < 128)

    def _series(self, values: np.ndarray) -> pl.Series:
        type = self._stored.type
        if values.dtype == _VIEW:
            array = array_of(pa.string_view(), values, text=[pa.py_buffer(self._text)])
            if not self._ascii:
                try:
                    array.validate(full=True)
                except pa.ArrowInvalid:
                    raise Unusual from None
            return from_arrow(array)
        if pa.types.is_decimal128(type):
            return decimals(values.view(f"i{values.itemsize}"), type)
        return series_of(type, values)


@kernel(writes(int64), int64, int64, int64)
def _gather_pool(spans: Any, width: int, data: int, to: int) -> bool:
    """Skip each page's null flags, and add its values to the pool: as they are, or as text views.

    A span is a page's start, end, whether it has flags, its rows, and its values for the pool.
    """
    for span in range(0, len(spans), 5):
        at, end, count = spans[span], spans[span + 1], spans[span + 4]
        if spans[span + 2]:
            after = at + 4 + load32(at)
            if after > end or not hybrid.all_ones(at + 4, after, spans[span + 3]):
                return False
            for flag in range(at, after if not width else at):
                store8(flag, 0)  # So that a page of ASCII text has no high byte.
            spans[span] = at = after
        if width:
            if count * width > end - at:
                return False
            if to != at:
                move(to, at, count * width)
            to += count * width
            continue
        for _ in range(count):
            length, at = load32(at), at + 4
            if length > end - at:
                return False
            head, tail = load32(at), load64(at + 4)
            if length <= 12:
                head &= (1 << 8 * min(length, 4)) - 1
                tail &= -1 if length == 12 else (1 << 8 * max(length - 4, 0)) - 1
            else:
                tail = at - data << 32
            store32(to, length)
            store32(to + 4, head)
            store64(to + 8, tail)
            at, to = at + length, to + 16
    return True


@kernel(reads(int64), reads(uint32), boolean, writes(uint32))
def _locate(jobs: Any, numbers: Any, all_rows: bool, codes: Any) -> bool:
    for job in range(0, len(jobs), 8):
        first, start, stop, base = jobs[job + 3], jobs[job + 4], jobs[job + 5], jobs[job + 6]
        if jobs[job + 2]:
            greatest = hybrid.pick(
                jobs[job], jobs[job + 1], first, numbers, start, stop, base, all_rows, codes
            )
            if not 0 <= greatest < jobs[job + 7]:
                return False
        else:
            for i in range(start, stop):
                codes[np.uint64(i)] = base + numbers[np.uint64(i)] - first
    return True
