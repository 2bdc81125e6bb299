"""The values of a column's dictionary and plain pages as one pool, and rows as codes into that."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from numba import boolean, int64, uint32

from dxjoin.io.parquet.decoder import Decoder
from dxjoin.io.parquet.locating import PageSpan
from dxjoin.io.parquet.pages import hybrid, inflating, nulls
from dxjoin.io.parquet.pages.table import (
    BASE,
    BODY,
    CHECKSUM,
    DICTIONARY,
    FIELDS,
    FLAGS,
    FLAGS_SIZE,
    IN_PAGE,
    INDEXED,
    KIND,
    NULLS,
    PLACE,
    PLAIN,
    ROWS,
    SIZE,
    VALUES,
    page_table,
)
from dxjoin.io.parquet.structures import FIXED
from dxjoin.io.parquet.walker import Damaged
from dxjoin.io.ranges import Fetcher
from dxjoin.kernels.buffers import VIEW_BYTES, array_of, from_big_endian, widened
from dxjoin.kernels.compiled import inlined, kernel, reads, writes
from dxjoin.kernels.gather import counting, take
from dxjoin.kernels.memory import (
    empty,
    load8,
    load32,
    load64,
    move,
    store8,
    store32,
    store64,
)
from dxjoin.kernels.rows import Encoded, EntryTest

_VIEW = np.dtype(f"V{VIEW_BYTES}")
_BAD_INDICES = "a page's indices into its dictionary are damaged"


class Pool:
    """It has only the pages that some rows need."""

    def __init__(
        self, decoder: Decoder, parts: Sequence[PageSpan], rows: np.ndarray, fetcher: Fetcher
    ) -> None:
        self._decoder, self._file, width = decoder, parts[0].group.file, decoder.width
        height = sum(part.rows for part in parts)
        raw = fetcher.read([range for part in parts for range in part.ranges])
        self._table = table = page_table(raw, parts, decoder.stored.optional)
        chosen = np.zeros(len(table) // FIELDS, np.bool_)
        _choose(table, rows, chosen)
        text_bytes, size, most = _lay_out(table, chosen, 0, max(width, VIEW_BYTES))
        pages = table.reshape(-1, FIELDS)[chosen]
        inflating.verify(pages, raw)
        # The table has only addresses into it.
        self._data = data = inflating.inflate(pages, parts[0].group.chunks[0].codec, size)
        _lay_out(table, chosen, data.ctypes.data, max(width, VIEW_BYTES))
        slots, marked = data if width else empty(most + 1, _VIEW), nulls.Nulls(height)
        count, any_null = _fill(table, width, data.ctypes.data, slots.ctypes.data, marked.address)
        if count < 0:
            raise Damaged("a page does not have the values that its header says")
        self._nulls, self._height = marked if any_null else None, height
        count += any_null  # A null's code is that of the zero after the values.
        self._slots = data[: count * width].view(f"V{width}") if width else slots[:count]
        self._text = data[: 0 if width else text_bytes]
        self._ascii = bool(width or self._text.max(initial=0) < 128)

    def has(self, rows: np.ndarray) -> bool:
        return bool(_choose(self._table, rows, np.zeros(len(self._table) // FIELDS, np.bool_)))

    @cached_property
    def _indexed(self) -> bool:
        return bool((self._table[KIND::FIELDS] == INDEXED).any())

    @cached_property
    def _entries(self) -> pl.Series:
        count = len(self._slots)
        return self._series(self._slots, counting(count) < count - 1 if self._nulls else None)

    def rows(self, rows: np.ndarray, distinct: bool) -> Encoded:
        slots, null = self._slots, len(self._slots) - 1
        run = distinct and int(rows[-1]) + 1 - int(rows[0]) == len(rows)
        if self._nulls:
            values, valid = self._nulls.values_of(rows, run)
            codes = nulls.spread(self._codes(values, distinct), valid, null)
        else:
            if run and not self._indexed:
                start, last = self._codes(rows[[0, -1]], len(rows) > 1).tolist()
                if last == start + len(rows) - 1:
                    return self._series(slots[start : last + 1], None), None
            codes = self._codes(rows, distinct)
        most = 2 * len(rows) > len(slots) and run and not self._decoder.width
        if 2 * len(slots) <= len(codes) or most:
            return self._entries, codes
        return self._series(take(slots, codes), valid if self._nulls else None), None

    def matching(self, test: EntryTest) -> np.ndarray | None:
        """The rows whose values pass, with no code kept for the others. It must have every page."""
        if not (self._indexed or self._nulls) or (flags := test(self._entries)) is None:
            return None
        if self._nulls and flags[-1]:
            return None
        chosen = nulls.no_bits(self._height)
        if not _matching(self._table, flags, chosen.ctypes.data):
            raise Damaged(_BAD_INDICES)
        return (self._nulls or nulls.Nulls(self._height)).rows_of(chosen)

    def _codes(self, values: np.ndarray, distinct: bool) -> np.ndarray:
        codes = empty(len(values) + 1, np.uint32)  # `spread` looks at one more.
        if not _locate(self._table, values, distinct, codes):
            raise Damaged(_BAD_INDICES)
        return codes[:-1]

    def _series(self, slots: np.ndarray, valid: np.ndarray | None) -> pl.Series:
        decoder, text = self._decoder, []
        type, fixed = decoder.paged, decoder.stored.physical == FIXED
        assert type is not None
        if pa.types.is_decimal(type):
            slots = from_big_endian(slots) if fixed else widened(slots.view(f"i{slots.itemsize}"))
        elif not decoder.width:
            text = [pa.py_buffer(self._text)]
        elif type.byte_width < decoder.width:
            slots = slots.view(f"u{decoder.width}").astype(f"u{type.byte_width}")
        return decoder.paged_series(array_of(type, slots, valid, text), self._file, self._ascii)


@inlined
def _first_from(numbers: Any, low: Any, row: Any) -> Any:
    """The first position from `low` on whose number is at least `row`."""
    high = len(numbers)
    while low < high:
        middle = low + high >> 1
        low, high = (middle + 1, high) if numbers[middle] < row else (low, middle)
    return low


@kernel(reads(int64), reads(uint32), writes(boolean))
def _choose(table: Any, numbers: Any, chosen: Any) -> bool:
    """Flag the pages that these rows need. It says whether all of those are inflated already."""
    row, start, owner, ready = 0, 0, 0, True
    for number in range(len(chosen)):
        page = number * FIELDS
        owner = number if table[page + KIND] == DICTIONARY else owner
        row += table[page + ROWS]
        stop = _first_from(numbers, start, row)
        if stop > start:
            chosen[number] = True
            chosen[owner] |= table[page + KIND] == INDEXED
            ready &= table[page + PLACE] != 0
        start = stop
    return ready


@kernel(writes(int64), reads(boolean), int64, int64)
def _lay_out(table: Any, chosen: Any, data: int, spare: int) -> Any:
    """Place the chosen pages from `data` on: those with values, a spare slot, and then the rest.

    It gives the bytes of the first kind, the bytes of all, and the most values that they can have.
    """
    to, middle, values = data, data, 0
    for indexed in (False, True):
        for number in range(len(chosen)):
            page = number * FIELDS
            if chosen[number] and (table[page + KIND] == INDEXED) == indexed:
                table[page + PLACE], to = to, to + table[page + SIZE]
                most = max(table[page + VALUES], table[page + ROWS])
                values += 0 if indexed else min(most, table[page + SIZE] // 4)
        if not indexed:
            middle, to = to, to + spare
    return middle - data, to - data, values


@inlined
def _views(at: Any, end: Any, count: Any, data: Any, to: Any) -> Any:
    """Store a view of each of a page's strings, which follow their lengths. It gives their end."""
    for _ in range(count):
        length, at = load32(at), at + 4
        if length > end - at:
            return end + 1
        head, tail = load32(at), load64(at + 4)
        if length <= 12:
            head &= (1 << 8 * min(length, 4)) - 1
            tail &= -1 if length == 12 else (1 << 8 * max(length - 4, 0)) - 1
        else:
            tail = at - data << 32
        store32(to, length)
        store32(to + 4, head)
        store64(to + 8, tail)
        at, to = at + length, to + VIEW_BYTES
    return at


@kernel(writes(int64), int64, int64, int64, int64)
def _fill(table: Any, width: int, data: int, pool: int, marks: int) -> Any:
    """Put the inflated pages' values in the pool, as they are or as text views, and then a zero.

    It gives their count, or -1, and whether it found nulls, whose bits it sets in `marks`.
    """
    count, row, any_null, slot = 0, 0, False, width or VIEW_BYTES
    for page in range(0, len(table), FIELDS):
        at, rows, flags = table[page + PLACE], table[page + ROWS], table[page + FLAGS]
        end, row = at + table[page + SIZE], row + rows
        if at and flags:
            size = table[page + FLAGS_SIZE]
            if flags == IN_PAGE:
                flags, size = at + 4, load32(at)
                at = flags + size
                if at > end:
                    return -1, False
            missing = nulls.mark(flags, flags + size, row - rows, row, marks)
            if missing < 0:
                return -1, False
            table[page + VALUES], any_null = rows - missing, any_null | (missing > 0)
            for flag in range(table[page + PLACE], at if not width else 0):
                store8(flag, 0)  # So that a page of ASCII text has no high byte.
        values, to = table[page + VALUES], pool + count * slot
        table[page + BODY], table[page + BASE] = at, count
        if at and table[page + NULLS] > 0 and values == rows:
            return -1, False
        if at and table[page + KIND] != INDEXED:
            after = at + values * width if width else _views(at, end, values, data, to)
            # A checksum does not cover the header, but its writers do not pad a page.
            if after > end or (after < end and table[page + CHECKSUM] >= 0):
                return -1, False
            if width and to != at:
                move(to, at, values * width)
            count += values
    for byte in range(slot):
        store8(pool + count * slot + byte, 0)
    return count, any_null


@kernel(reads(int64), reads(uint32), boolean, writes(uint32))
def _locate(table: Any, numbers: Any, distinct: bool, codes: Any) -> bool:
    """Find the code of each of these values. They are numbered in order, without the nulls."""
    first, start, owner = 0, 0, 0
    for page in range(0, len(table), FIELDS):
        if table[page + KIND] == DICTIONARY:
            owner = page
            continue
        stop = _first_from(numbers, start, first + table[page + VALUES])
        if table[page + KIND] == PLAIN:
            for i in range(start, stop):
                codes[np.uint64(i)] = table[page + BASE] + numbers[np.uint64(i)] - first
        elif stop > start:
            at, end = table[page + BODY], table[page + PLACE] + table[page + SIZE]
            base, rows = table[owner + BASE], (first, first + table[page + VALUES])
            every = distinct and stop - start == table[page + VALUES]
            greatest = hybrid.pick(at, end, rows, numbers, start, stop, base, every, codes)
            if not 0 <= greatest < table[owner + VALUES]:
                return False
        first, start = first + table[page + VALUES], stop
    return start == len(numbers)


@kernel(reads(int64), reads(boolean), int64)
def _matching(table: Any, flags: Any, chosen: int) -> bool:
    """Set the bits of the values whose slots are flagged, or say that a page is damaged."""
    first, owner = 0, 0
    for page in range(0, len(table), FIELDS):
        if table[page + KIND] == DICTIONARY:
            owner = page
            continue
        stop, indexed = first + table[page + VALUES], table[page + KIND] == INDEXED
        own = np.int64(flags.ctypes.data) + table[(owner if indexed else page) + BASE]
        if not indexed:
            for value in range(first, stop, 8):
                byte = 0
                for j in range(min(8, stop - value)):
                    byte |= load8(own + value - first + j) << j
                nulls.set_bits(chosen, value, byte)
        elif stop > first:
            at, end = table[page + BODY], table[page + PLACE] + table[page + SIZE]
            if not hybrid.choose(at, end, first, stop, own, table[owner + VALUES], chosen):
                return False
        first = stop
    return True
