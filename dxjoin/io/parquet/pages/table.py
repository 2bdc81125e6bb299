"""The table of a column's pages: a row for each, from its header, which kernels then add to."""

from typing import Any

import numpy as np
from numba import boolean, int64

from dxjoin.io.parquet.pages.snappy import varint
from dxjoin.kernels.compiled import inlined, kernel, writes
from dxjoin.kernels.memory import load8

# The first four are a block as `snappy.inflate` takes it. PLACE is 0 until a page is inflated.
ADDRESS, STORED_SIZE, PLACE, SIZE = range(4)
KIND, ROWS, COMPRESSED = range(4, 7)
# A page's null flags lie at this address, or IN_PAGE before its values, or with 0 it has none.
FLAGS, FLAGS_SIZE = range(7, 9)
# The values that are not null, the first one's place in the pool, and where their bytes begin.
VALUES, BASE, BODY = range(9, 12)
FIELDS = 16

IN_PAGE = -1
PLAIN, DICTIONARY, INDEXED = range(3)
"""Kinds of page: values, values for later pages to index, and indices into the last of those."""

# A header's fields by their numbers in parquet.thrift; those of the struct inside it, from 8 on.
_TYPE, _SIZE, _STORED_SIZE, _COUNT, _ENCODING, _LEVEL_ENCODING = 1, 2, 3, 9, 10, 11
_V2_ENCODING, _V2_LEVELS, _V2_REPEATS, _V2_UNCOMPRESSED = 12, 13, 14, 15
_DATA, _DICTIONARY, _DATA_V2 = 0, 2, 3
_PLAIN, _PLAIN_DICTIONARY, _RLE, _RLE_DICTIONARY = 0, 2, 3, 8
_FALSE, _I16, _I64, _BINARY, _STRUCT = 2, 4, 6, 8, 12


class Unusual(Exception):
    """The column has another encoding, or damage. A library will read it, or say why not."""


def page_table(raw: np.ndarray, optional: bool, height: int) -> np.ndarray:
    """The rows of FIELDS numbers, end to end, for chunks that should have `height` rows."""
    room = 64 + len(raw) // 2**14
    while True:
        table = np.zeros(room * FIELDS, np.int64)
        if (count := _list_pages(raw.ctypes.data, len(raw), optional, height, table)) < 0:
            raise Unusual
        if count < room:
            return table[: count * FIELDS]
        room *= 8


@inlined
def _read_header(at: Any, end: Any, page: Any) -> Any:
    """Walk Thrift's compact protocol. It gives the address after the header, or -1."""
    # The field numbers of the enclosing structs are kept as the digits of one number.
    depth, fields = 0, 0
    while depth >= 0:
        if at >= end or depth > 4:
            return -1
        byte, at = load8(at), at + 1
        kind, fields = byte & 15, fields + (byte >> 4)
        value = 1 if kind == _FALSE else 0
        if byte == 0:
            depth, fields = depth - 1, fields >> 8
            continue
        if byte < 16 or not (kind in (1, _FALSE, _BINARY, _STRUCT) or _I16 <= kind <= _I64):
            return -1
        if kind == _STRUCT:
            depth, fields = depth + 1, fields << 8
            continue
        if kind >= _I16:
            value, at = varint(at)
            at += min(value, 2**31) if kind == _BINARY else 0
            value = value >> 1 ^ -(value & 1)
        is_checksum = depth == 0 and fields == 4
        if depth < 2 and fields & 255 < 8 and kind != _BINARY and not is_checksum:
            if not 0 <= value < 2**31:
                return -1
            page[8 * depth + (fields & 255)] = value
    return at


@kernel(int64, int64, boolean, int64, writes(int64))
def _list_pages(at: int, length: int, optional: bool, height: int, table: Any) -> int:
    """It gives the pages that it had room for, or -1."""
    end, row, has_dictionary = at + length, 0, False
    while at < end and row < len(table):
        page = table[row : row + FIELDS]
        at = _read_header(at, end, page)
        if at < 0:
            return -1
        type, size, stored, count = page[_TYPE], page[_SIZE], page[_STORED_SIZE], page[_COUNT]
        v2, dictionary = type == _DATA_V2, type == _DICTIONARY
        encoding = page[_V2_ENCODING if v2 else _ENCODING]
        indexed = (encoding == _RLE_DICTIONARY) | (encoding == _PLAIN_DICTIONARY)
        flags = page[_V2_LEVELS] * v2
        has_dictionary |= dictionary
        if (
            not (dictionary or v2 or type == _DATA)
            or not (has_dictionary if indexed else encoding == _PLAIN)
            or (type == _DATA and optional and page[_LEVEL_ENCODING] != _RLE)
            or (v2 and page[_V2_REPEATS] > 0)
            or (dictionary and 4 * count > size)
            or flags > min(size, stored)
        ):
            return -1
        page[COMPRESSED] = size > flags and not (v2 and page[_V2_UNCOMPRESSED])
        page[ADDRESS], page[STORED_SIZE] = at + flags, stored - flags
        page[PLACE], page[SIZE] = 0, size - flags
        page[KIND] = DICTIONARY if dictionary else INDEXED if indexed else PLAIN
        page[ROWS], page[VALUES] = 0 if dictionary else count, count
        page[FLAGS] = 0 if dictionary or not optional else at if v2 else IN_PAGE
        page[FLAGS_SIZE] = flags
        at, row, height = at + stored, row + FIELDS, height - page[ROWS]
    return row // FIELDS if row == len(table) or (at == end and height == 0) else -1
