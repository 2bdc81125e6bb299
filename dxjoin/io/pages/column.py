"""A column of some row groups that is decoded when its rows are asked for, and only those."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa

from dxjoin import types
from dxjoin.io.files import File
from dxjoin.io.pages import pool, snappy
from dxjoin.io.pages.table import (
    ADDRESS,
    COMPRESSED,
    FIELDS,
    KIND,
    PLACE,
    PLAIN,
    SIZE,
    STORED_SIZE,
    Unusual,
    page_table,
)
from dxjoin.kernels.buffers import array_of, decimals, from_arrow, series_of
from dxjoin.kernels.memory import buffer, empty, filled
from dxjoin.kernels.rows import Encoded, counting, extent, take, true_positions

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
    """The rows that are asked for come from the last pool that was made, if it has their pages."""

    def __init__(self, stored: Stored, height: int, fallback: Callable[[], Encoded]) -> None:
        self._stored, self._height, self._fallback = stored, height, fallback
        self._whole: Encoded | None = None
        self._last: tuple[np.ndarray, Encoded] | None = None
        self._raw: np.ndarray | None = None
        self._pool: _Pool | None = None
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
            self._raw = self._last = self._pool = None
        values, codes = self._whole
        if numbers is None or codes is None:
            return values, codes if numbers is None else numbers
        return values, take(codes, numbers)

    def _picks(self, numbers: np.ndarray) -> bool:
        """Rows in order can be picked out. Many that repeat had better share their values."""
        step = extent(numbers)[2]
        return step > 0 or (step == 0 and 8 * len(numbers) < self._height)

    def _decoded(self, numbers: np.ndarray | None) -> Encoded:
        if self._raw is None:
            self._raw = self._read()
        wanted = counting(self._height) if numbers is None else numbers
        if self._pool is None:
            self._pool = _Pool(self._stored, self._raw, self._height, wanted)
        elif not self._pool.has(wanted):
            self._pool = _Pool(self._stored, self._raw, self._height, counting(self._height))
        return self._pool.rows(wanted, numbers is None)

    def _read(self) -> np.ndarray:
        size = sum(chunk.size for chunk in self._stored.chunks)
        raw, done = buffer(size), 0
        for _, run in groupby(self._stored.chunks, lambda chunk: id(chunk.file)):
            chunks = list(run)
            file = chunks[0].file
            with file.reading("Parquet"), open(file.path, "rb", buffering=0) as stream:
                for chunk in chunks:
                    stream.seek(chunk.offset)
                    done += stream.readinto(raw[done : done + chunk.size].data) or 0
        if done != size:
            raise Unusual
        return raw[:size]


class _Pool:
    """The values of the pages that some rows need. A row is a code into them."""

    def __init__(self, stored: Stored, raw: np.ndarray, height: int, rows: np.ndarray) -> None:
        self._type, width = stored.type, stored.width
        self._table = table = page_table(raw, stored.optional, height)
        chosen = np.zeros(len(table) // FIELDS, np.bool_)
        pool.choose(table, rows, chosen)
        text_bytes, size, most = pool.lay_out(table, chosen, 0)
        if size >= 2**31:
            raise Unusual
        self._data = data = buffer(size)
        pool.lay_out(table, chosen, data.ctypes.data)
        _inflate(table.reshape(-1, FIELDS)[chosen], raw, data, stored.codec)
        slots, valid = data if width else empty(most + 1, _VIEW), buffer(height)
        addresses = data.ctypes.data, slots.ctypes.data, valid.ctypes.data
        count, nulls = pool.fill(table, width, *addresses)
        if count < 0:
            raise Unusual
        self._valid = valid[:height].view(np.bool_) if nulls else None
        count += nulls  # A null's code is that of the zero after the values.
        self._slots = data[: count * width].view(f"u{width}") if width else slots[:count]
        self._text = data[: 0 if width else text_bytes]
        self._ascii = bool(width or self._text.max(initial=0) < 128)

    def has(self, rows: np.ndarray) -> bool:
        return bool(pool.choose(self._table, rows, np.zeros(len(self._table) // FIELDS, np.bool_)))

    def rows(self, rows: np.ndarray, every: bool) -> Encoded:
        slots, valid = self._slots, self._valid
        if valid is not None:
            codes = self._codes_with_nulls(rows, every, valid)
        elif every and (self._table[KIND::FIELDS] == PLAIN).all():
            return self._series(slots, None), None
        else:
            codes = self._codes(rows, every)
        null = len(slots) - 1
        if 2 * len(slots) <= len(codes) or (slots.dtype == _VIEW and every):
            return self._series(slots, None if valid is None else counting(null + 1) < null), codes
        return self._series(take(slots, codes), None if valid is None else codes < null), None

    def _codes(self, values: np.ndarray, every: bool) -> np.ndarray:
        codes = empty(len(values), np.uint32)
        if not pool.locate(self._table, values, every, codes):
            raise Unusual
        return codes

    def _codes_with_nulls(self, rows: np.ndarray, every: bool, valid: np.ndarray) -> np.ndarray:
        present = true_positions(valid if every else take(valid, rows))
        values = counting(len(present))
        if not every:
            values = empty(len(rows), np.uint32)
            values = values[: pool.without_nulls(valid, rows, values)]
        codes = filled(len(rows), len(self._slots) - 1, np.uint32)
        codes[present] = self._codes(values, every)
        return codes

    def _series(self, slots: np.ndarray, valid: np.ndarray | None) -> pl.Series:
        if pa.types.is_decimal128(self._type):
            return decimals(slots.view(f"i{slots.itemsize}"), self._type, valid)
        if slots.dtype != _VIEW:
            return series_of(self._type, slots, valid)
        array = array_of(pa.string_view(), slots, valid, [pa.py_buffer(self._text)])
        if not self._ascii:
            try:
                array.validate(full=True)
            except pa.ArrowInvalid:
                raise Unusual from None
        return from_arrow(array)


def _inflate(pages: np.ndarray, raw: np.ndarray, data: np.ndarray, codec: str) -> None:
    if codec == "SNAPPY":
        compressed = pages[:, COMPRESSED] > 0
        if not snappy.inflate(pages[compressed, :4]):
            raise Unusual
        pages = pages[~compressed]
    for page in pages.tolist():
        start, to = page[ADDRESS] - raw.ctypes.data, page[PLACE] - data.ctypes.data
        content: Any = raw[start : start + page[STORED_SIZE]]
        try:
            if page[COMPRESSED] and codec != "UNCOMPRESSED":
                content = pa.decompress(content, page[SIZE], codec)
            data[to : to + page[SIZE]] = np.frombuffer(content, np.uint8)[: page[SIZE]]
        except (OSError, ValueError):
            raise Unusual from None
