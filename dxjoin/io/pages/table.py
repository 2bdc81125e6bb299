"""Lists the pages of a column's chunks, from their headers."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numba import int64

from dxjoin.io.pages.snappy import varint
from dxjoin.kernels.compiled import kernel, writes
from dxjoin.kernels.memory import load8

# A header's fields by their numbers in parquet.thrift; those of the struct inside it, from 8 on.
_FIELDS = 16
_ADDRESS, _KIND, _SIZE, _STORED_SIZE, _VALUES, _ENCODING, _LEVEL_ENCODING = 0, 1, 2, 3, 9, 10, 11
_V2_NULLS, _V2_ENCODING, _V2_LEVELS, _V2_REPEATS, _V2_UNCOMPRESSED = 10, 12, 13, 14, 15
_DATA, _DICTIONARY, _DATA_V2 = 0, 2, 3
_PLAIN, _PLAIN_DICTIONARY, _RLE, _RLE_DICTIONARY = 0, 2, 3, 8
_FALSE, _I16, _I64, _BINARY, _STRUCT = 2, 4, 6, 8, 12


class Unusual(Exception):
    """The column has nulls, another encoding, or damage. A library will read it, or say why not."""


@dataclass(frozen=True)
class Pages:
    """An element for each page."""

    address: np.ndarray
    stored_size: np.ndarray
    size: np.ndarray
    values: np.ndarray
    dictionary: np.ndarray
    indexed: np.ndarray
    """Whether it holds indices into the last dictionary page, rather than values."""
    compressed: np.ndarray
    levels: np.ndarray
    """Whether its data starts with null flags."""

    @classmethod
    def of(cls, raw: np.ndarray, size: int, optional: bool) -> "Pages":
        room = 256
        while True:
            headers = np.zeros((room, _FIELDS), np.int64)
            count = _read_headers(raw.ctypes.data, size, headers.ravel())
            if count < room:
                break
            room *= 8
        if count <= 0:
            raise Unusual
        page = headers[:count].T
        dictionary, v2 = page[_KIND] == _DICTIONARY, page[_KIND] == _DATA_V2
        encoding = np.where(v2, page[_V2_ENCODING], page[_ENCODING])
        indexed = (encoding == _RLE_DICTIONARY) | (encoding == _PLAIN_DICTIONARY)
        levels = (page[_KIND] == _DATA) & optional
        skipped = v2 * (page[_V2_LEVELS] + page[_V2_REPEATS])
        if (
            ~(dictionary | v2 | (page[_KIND] == _DATA))
            | ~(indexed | (encoding == _PLAIN))
            | (levels & (page[_LEVEL_ENCODING] != _RLE))
            | (v2 & (page[_V2_NULLS] != 0))
            | (skipped > np.minimum(page[_SIZE], page[_STORED_SIZE]))
        ).any():
            raise Unusual
        return cls(
            page[_ADDRESS] + skipped,
            page[_STORED_SIZE] - skipped,
            page[_SIZE] - skipped,
            page[_VALUES],
            dictionary,
            indexed & ~dictionary,
            ~v2 | (page[_V2_UNCOMPRESSED] == 0),
            levels,
        )


@kernel(int64, int64, writes(int64))
def _read_headers(at: int, size: int, headers: Any) -> int:
    """Walk Thrift's compact protocol. It gives the pages that it had room for, or -1."""
    end, row = at + size, 0
    while at < end and row < len(headers):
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
                at += min(value, size) if kind == _BINARY else 0
                value = value >> 1 ^ -(value & 1)
            is_checksum = depth == 0 and fields == 4
            if depth < 2 and fields & 255 < 8 and kind != _BINARY and not is_checksum:
                if not 0 <= value < 2**31:
                    return -1
                headers[row + 8 * depth + (fields & 255)] = value
        headers[row + _ADDRESS] = at
        at, row = at + headers[row + _STORED_SIZE], row + _FIELDS
    return row // _FIELDS if at <= end else -1
