"""Checks a column's wanted pages against their checksums, and decompresses them into one buffer."""

import zlib
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
from numba import int64

from dxjoin.io.parquet.pages import snappy
from dxjoin.io.parquet.pages.table import (
    ADDRESS,
    CHECKSUM,
    COMPRESSED,
    FLAGS_SIZE,
    INDEXED,
    KIND,
    PLACE,
    SIZE,
    STORED_SIZE,
)
from dxjoin.io.parquet.structures import SNAPPY, ZSTD
from dxjoin.io.parquet.walker import Damaged
from dxjoin.kernels.compiled import kernel, reads
from dxjoin.kernels.memory import SLACK, buffer, move

_UNREADABLE = "a page cannot be decompressed"


def verify(pages: np.ndarray, raw: np.ndarray) -> None:
    view, base = raw.data, raw.ctypes.data
    summed = pages[pages[:, CHECKSUM] >= 0][:, [ADDRESS, FLAGS_SIZE, STORED_SIZE, CHECKSUM]]
    for at, flags, size, checksum in summed.tolist():
        if zlib.crc32(view[at - base - flags : at - base + size]) != checksum:
            raise Damaged("a page does not match its checksum, so the file is damaged")


def inflate(pages: np.ndarray, raw: np.ndarray, codec: int, size: int) -> np.ndarray:
    """A buffer of `size` bytes, in which each page is at the offset PLACE."""
    compressed = pages[:, COMPRESSED] > 0
    if codec == ZSTD and (compressed | (pages[:, SIZE] == 0)).all():
        return _as_one_stream(pages[compressed], size)
    data, pages = buffer(size), pages.copy()
    pages[:, PLACE] += data.ctypes.data
    if not compressed.all():
        _copy(pages[~compressed, :4].ravel())
        pages = pages[compressed]
    if codec == SNAPPY:
        if not snappy.inflate(pages[:, :4]):
            raise Damaged(_UNREADABLE)
        return data
    for at, stored, to, full in pages[:, :4].tolist():
        start, to = at - raw.ctypes.data, to - data.ctypes.data
        source = pa.py_buffer(raw[start : start + stored])
        # As a stream, since `pa.decompress` does not say if gzip gave too few bytes.
        stream = pa.CompressedInputStream(source, "zstd" if codec == ZSTD else "gzip")
        if stream.readinto(data[to : to + full]) != full or stream.read(1):
            raise Damaged(_UNREADABLE)
    return data


def _as_one_stream(pages: np.ndarray, size: int) -> np.ndarray:
    """Zstandard's frames can be joined, so however small the pages are, they take one call."""
    spare, slack = _zeros(size - int(pages[:, SIZE].sum())), _zeros(SLACK)
    indexed = pages[:, KIND] == INDEXED
    blocks = np.concatenate([pages[~indexed, :4], spare[1], pages[indexed, :4], slack[1]])
    ends = blocks[:, STORED_SIZE].cumsum()
    joined = buffer(int(ends[-1]))
    blocks[:, PLACE] = joined.ctypes.data + ends - blocks[:, STORED_SIZE]
    _copy(blocks.ravel())
    try:
        return np.frombuffer(pa.decompress(joined[: ends[-1]], size + SLACK, "zstd"), np.uint8)
    except OSError:
        raise Damaged(_UNREADABLE) from None


@cache
def _zeros(size: int) -> tuple[pa.Buffer, np.ndarray]:
    """A frame of so many zeros, and its block."""
    frame = pa.compress(bytes(size), "zstd")
    return frame, np.array([[frame.address, frame.size, 0, size]], np.int64)


@kernel(reads(int64))
def _copy(blocks: Any) -> None:
    for block in range(0, len(blocks), 4):
        move(blocks[block + PLACE], blocks[block + ADDRESS], blocks[block + STORED_SIZE])
