"""The table of a column's pages: a row for each, from its header, which kernels then add to."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numba import boolean, int64, uint8

from dxjoin.io.parquet import structures as format
from dxjoin.io.parquet.layout import StoredField
from dxjoin.io.parquet.locating import PageSpan
from dxjoin.io.parquet.structures import ColumnChunk
from dxjoin.io.parquet.walker import ABSENT, STACK, Damaged, walk
from dxjoin.kernels.compiled import inlined, kernel, reads, writes

# The first four are a block as `snappy.inflate` takes it. PLACE is 0 until a page is inflated.
ADDRESS, STORED_SIZE, PLACE, SIZE = range(4)
KIND, ROWS, COMPRESSED = range(4, 7)
# A page's null flags lie at this address, or IN_PAGE before its values, or with 0 it has none.
FLAGS, FLAGS_SIZE = range(7, 9)
# The values that are not null, the first one's place in the pool, and where their bytes begin.
VALUES, BASE, BODY = range(9, 12)
# It covers the bytes from FLAGS_SIZE before ADDRESS. It and the count of nulls may be ABSENT.
CHECKSUM, NULLS = range(12, 14)
FIELDS = 16

IN_PAGE = -1
PLAIN, DICTIONARY, INDEXED = range(3)
"""Kinds of page: values, values for later pages to index, and indices into the last of those."""

_CODECS = (format.UNCOMPRESSED, format.SNAPPY, format.GZIP, format.ZSTD)
_KNOWN = sum(
    1 << encoding
    for encoding in (format.PLAIN, format.PLAIN_DICTIONARY, format.RLE, format.RLE_DICTIONARY)
)
_HEADER = format.PAGE_HEADER.width
_MOST_BYTES = 2**31
_BAD_HEADER, _WRONG_ROWS = -1, -2


def can_list(chunks: Sequence[ColumnChunk], stored: StoredField) -> bool:
    """Whether the footer promises pages that this reader knows. Any other is then damage."""
    # Old writers list BIT_PACKED for the levels that a column does not have.
    old, runs = 1 << format.BIT_PACKED, stored.optional << format.RLE
    return (
        chunks[0].codec in _CODECS
        and sum(chunk.full_size for chunk in chunks) < _MOST_BYTES // 2
        and all(
            chunk.codec == chunks[0].codec
            and chunk.encodings & _KNOWN
            and not chunk.encodings & ~(_KNOWN | old)
            and (not chunk.encodings & old or chunk.encodings & runs == runs)
            for chunk in chunks
        )
    )


def page_table(raw: np.ndarray, parts: Sequence[PageSpan], optional: bool) -> np.ndarray:
    """The rows of FIELDS numbers, end to end, for the parts' bytes."""
    room, sizes = 2 * len(parts) + 64 + len(raw) // 2**13, [(x.size, x.rows) for x in parts]
    described = np.array(sizes, np.int64).ravel()
    compressed = parts[0].group.chunks[0].codec != format.UNCOMPRESSED
    while True:
        table = np.zeros(room * FIELDS, np.int64)
        count = _list_pages(raw, described, optional, compressed, format.PAGE_HEADER.rules, table)
        if count == _WRONG_ROWS:
            raise Damaged("its pages do not have the rows that the footer says")
        if count < 0 or table[SIZE::FIELDS].sum() >= _MOST_BYTES:
            raise Damaged("the header of a page is damaged")
        if count < room:
            return table[: count * FIELDS]
        room *= 8


@inlined
def _describe(header: Any, at: Any, optional: Any, compressed: Any, page: Any) -> Any:
    """Fill in the page whose bytes are at this address, or say that its header cannot be right."""
    type, count, encoding = header[format.TYPE], header[format.COUNT], header[format.ENCODING]
    size, stored = header[format.SIZE], header[format.STORED_SIZE]
    v2, dictionary = type == format.DATA_PAGE_V2, type == format.DICTIONARY_PAGE
    indexed = (encoding == format.RLE_DICTIONARY) | (encoding == format.PLAIN_DICTIONARY)
    flags = header[format.V2_LEVELS] if v2 else 0
    if (
        not (0 <= type <= format.DATA_PAGE_V2 and header[format.HAS + type] == 1)
        or not (indexed or encoding == format.PLAIN)
        or not (0 <= flags <= min(size, stored) and 0 <= count < 2**31 and size < 2**31)
        or not (compressed or size == stored)
        or (type == format.DATA_PAGE and optional and header[format.LEVEL_ENCODING] != format.RLE)
        or (v2 and not 0 <= header[format.V2_NULLS] <= count)
        or (v2 and (header[format.V2_REPEATS] != 0 or header[format.V2_ROWS] < 0))
        or (dictionary and count > size)
    ):
        return False
    # Old versions of Arrow said that pages were not compressed when they were.
    as_is = size == stored and (not compressed or (v2 and header[format.V2_COMPRESSED] == 0))
    page[COMPRESSED] = not as_is and stored > flags
    page[ADDRESS], page[STORED_SIZE], page[SIZE] = at + flags, stored - flags, size - flags
    page[KIND] = DICTIONARY if dictionary else INDEXED if indexed else PLAIN
    page[ROWS], page[VALUES] = 0 if dictionary else count, count
    page[FLAGS] = 0 if dictionary or not optional else at if v2 else IN_PAGE
    page[FLAGS_SIZE], page[CHECKSUM] = flags, header[format.CHECKSUM]
    page[NULLS] = header[format.V2_NULLS] if v2 else ABSENT
    return page[COMPRESSED] != 0 or size == stored


@kernel(reads(uint8), reads(int64), boolean, boolean, reads(int64), writes(int64))
def _list_pages(
    raw: Any, parts: Any, optional: bool, compressed: bool, rules: Any, table: Any
) -> int:
    """`parts` has each one's bytes and rows. It gives the pages that it had room for."""
    header, stack = np.empty(_HEADER, np.int64), np.empty(STACK, np.int64)
    address, no_text, end, row = np.int64(raw.ctypes.data), np.empty(0, np.uint8), 0, 0
    for part in range(0, len(parts), 2):
        at, end, left, first = end, end + parts[part], parts[part + 1], row
        while left > 0 and at < end:
            if row == len(table):
                return row // FIELDS
            page = table[row : row + FIELDS]
            header[:] = ABSENT
            at = walk(raw, at, end, rules, _HEADER, stack, header, no_text)[0]
            if at < 0 or header[format.STORED_SIZE] > end - at:
                return _BAD_HEADER
            if not _describe(header, address + at, optional, compressed, page):
                return _BAD_HEADER
            misplaced = page[KIND] == DICTIONARY and row > first
            if misplaced or (page[KIND] == INDEXED and table[first + KIND] != DICTIONARY):
                return _BAD_HEADER
            at, row, left = at + header[format.STORED_SIZE], row + FIELDS, left - page[ROWS]
        if left != 0:
            return _WRONG_ROWS
    return row // FIELDS
