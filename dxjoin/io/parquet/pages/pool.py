"""The values of a column's dictionary and plain pages as one pool, and rows as codes into that."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from numba import boolean, int64, uint32

from dxjoin.io.parquet.decoder import Decoder
from dxjoin.io.parquet.locating import PageSpan
from dxjoin.io.parquet.pages import hybrid, inflating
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
from dxjoin.kernels.gather import consecutive, counting, take
from dxjoin.kernels.memory import (
    buffer,
    count_ones,
    empty,
    load32,
    load64,
    move,
    store8,
    store32,
    store64,
)
from dxjoin.kernels.rows import Encoded

_VIEW = np.dtype(f"V{VIEW_BYTES}")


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
        slots, valid = data if width else empty(most + 1, _VIEW), buffer(height)
        addresses = data.ctypes.data, slots.ctypes.data, valid.ctypes.data
        count, nulls = _fill(table, width, *addresses)
        if count < 0:
            raise Damaged("a page does not have the values that its header says")
        self._valid = valid[:height].view(np.bool_) if nulls else None
        count += nulls  # A null's code is that of the zero after the values.
        self._slots = data[: count * width].view(f"V{width}") if width else slots[:count]
        self._text = data[: 0 if width else text_bytes]
        self._ascii = bool(width or self._text.max(initial=0) < 128)

    def has(self, rows: np.ndarray) -> bool:
        return bool(_choose(self._table, rows, np.zeros(len(self._table) // FIELDS, np.bool_)))

    def rows(self, rows: np.ndarray, distinct: bool) -> Encoded:
        slots, valid, first, stop = self._slots, self._valid, int(rows[0]), int(rows[-1]) + 1
        run = distinct and stop - first == len(rows)
        if valid is not None:
            codes = self._codes_with_nulls(rows, distinct, valid)
        elif run and not (self._table[KIND::FIELDS] == INDEXED).any():
            start = int(self._codes(rows[:1], True)[0])
            if self._codes(rows[-1:], True)[0] == start + len(rows) - 1:
                return self._series(slots[start : start + len(rows)], None), None
            codes = self._codes(rows, distinct)
        else:
            codes = self._codes(rows, distinct)
        null = len(slots) - 1
        most = 2 * len(rows) > len(slots) and run and not self._decoder.width
        if 2 * len(slots) <= len(codes) or most:
            return self._series(slots, None if valid is None else counting(null + 1) < null), codes
        return self._series(take(slots, codes), None if valid is None else codes < null), None

    def _codes(self, values: np.ndarray, distinct: bool) -> np.ndarray:
        codes = empty(len(values) + 1, np.uint32)  # `_spread` looks at one more.
        if not _locate(self._table, values, distinct, codes):
            raise Damaged("a page's indices into its dictionary are damaged")
        return codes[:-1]

    def _codes_with_nulls(self, rows: np.ndarray, distinct: bool, valid: np.ndarray) -> np.ndarray:
        first, stop = int(rows[0]), int(rows[-1]) + 1
        if distinct and stop - first == len(rows):
            before, valid = int(np.count_nonzero(valid[:first])), valid[first:stop]
            values = consecutive(before, before + int(np.count_nonzero(valid)))
        else:
            values = empty(len(rows), np.uint32)
            values, valid = values[: _without_nulls(valid, rows, values)], take(valid, rows)
        present, codes = self._codes(values, distinct), empty(len(rows), np.uint32)
        _spread(valid, present.ctypes.data, len(self._slots) - 1, codes)
        return codes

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
def _fill(table: Any, width: int, data: int, pool: int, valid: int) -> Any:
    """Put the inflated pages' values in the pool, as they are or as text views, and then a zero.

    It gives their count, or -1, and whether it found nulls. If so, `valid` has a flag for each row.
    """
    count, row, flagged, slot = 0, 0, 0, width or VIEW_BYTES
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
            if not hybrid.all_ones(flags, flags + size, rows):
                for earlier in range(flagged, row - rows):
                    store8(valid + earlier, 1)
                table[page + VALUES] = hybrid.flags(flags, flags + size, rows, valid + row - rows)
                flagged = row
            for flag in range(table[page + PLACE], at if not width else 0):
                store8(flag, 0)  # So that a page of ASCII text has no high byte.
        values, to = table[page + VALUES], pool + count * slot
        table[page + BODY], table[page + BASE] = at, count
        if values < 0 or (at and table[page + NULLS] > 0 and values == rows):
            return -1, False
        if at and table[page + KIND] != INDEXED:
            after = at + values * width if width else _views(at, end, values, data, to)
            # A checksum does not cover the header, but its writers do not pad a page.
            if after > end or (after < end and table[page + CHECKSUM] >= 0):
                return -1, False
            if width and to != at:
                move(to, at, values * width)
            count += values
    for later in range(flagged, row if flagged else 0):
        store8(valid + later, 1)
    for byte in range(slot):
        store8(pool + count * slot + byte, 0)
    return count, flagged > 0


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


@kernel(reads(boolean), reads(uint32), writes(uint32))
def _without_nulls(valid: Any, numbers: Any, out: Any) -> int:
    """For those of these rows that are not null: how many such rows come before each."""
    count, row, before, flags = 0, 0, 0, np.int64(valid.ctypes.data)
    for i in range(len(numbers)):
        number = np.int64(numbers[i])
        while row + 8 <= number:
            before, row = before + count_ones(load64(flags + row)), row + 8
        within = load64(flags + row) & (1 << 8 * (number - row)) - 1
        out[np.uint64(count)] = before + count_ones(within)
        count += valid[np.uint64(number)]
    return count


@kernel(reads(boolean), int64, int64, writes(uint32))
def _spread(valid: Any, codes: Any, null: int, out: Any) -> None:
    """Give the rows that are not null the codes at this address, in turn."""
    for i in range(len(out)):
        present = np.int64(valid[i])
        out[i] = null ^ (load32(codes) ^ null) & -present
        codes += 4 * present
