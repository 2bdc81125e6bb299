"""Checks a column's wanted pages against their checksums, and decompresses them into one buffer."""

from typing import Any

import numpy as np
import pyarrow as pa
from numba import int64
from zlib_ng import zlib_ng

from dxjoin.io.parquet.pages import snappy
from dxjoin.io.parquet.pages.table import (
    ADDRESS,
    CHECKSUM,
    COMPRESSED,
    FLAGS_SIZE,
    PLACE,
    SIZE,
    STORED_SIZE,
)
from dxjoin.io.parquet.structures import SNAPPY, ZSTD
from dxjoin.io.parquet.walker import Damaged
from dxjoin.kernels.compiled import kernel, reads
from dxjoin.kernels.memory import buffer, empty, move


def verify(pages: np.ndarray, raw: np.ndarray) -> None:
    view, base = raw.data, raw.ctypes.data
    summed = pages[pages[:, CHECKSUM] >= 0][:, [ADDRESS, FLAGS_SIZE, STORED_SIZE, CHECKSUM]]
    for at, flags, size, checksum in summed.tolist():
        if zlib_ng.crc32(view[at - base - flags : at - base + size]) != checksum:
            raise Damaged("a page does not match its checksum, so the file is damaged")


def inflate(pages: np.ndarray, codec: int, size: int) -> np.ndarray:
    """A buffer of `size` bytes, in which each page is at the offset PLACE."""
    data, blocks, compressed = buffer(size), pages[:, :4].copy(), pages[:, COMPRESSED] > 0
    blocks[:, PLACE] += data.ctypes.data
    if not compressed.all():
        _copy(blocks[~compressed].ravel())
        blocks = blocks[compressed]
    if len(blocks) and not (snappy.inflate(blocks) if codec == SNAPPY else _joined(blocks, codec)):
        raise Damaged("a page cannot be decompressed")
    return data


def _joined(blocks: np.ndarray, codec: int) -> bool:
    """Pages of zstd or gzip, end to end, are one stream: however small, they take one call."""
    stored, sizes, places = (blocks[:, own].copy() for own in (STORED_SIZE, SIZE, PLACE))
    size, joined = int(sizes.sum()), empty(int(stored.sum()), np.uint8)
    blocks[:, PLACE] = joined.ctypes.data + stored.cumsum() - stored
    _copy(blocks.ravel())
    try:
        if codec == ZSTD:
            whole = pa.decompress(joined, size, "zstd")
        else:  # `pa.decompress` would not say if gzip gave too few bytes.
            whole = pa.CompressedInputStream(pa.py_buffer(joined), "gzip").read_buffer(size + 1)
    except OSError:
        return False
    if whole.size == size:
        _copy(
            np.column_stack([whole.address + sizes.cumsum() - sizes, sizes, places, sizes]).ravel()
        )
    return bool(whole.size == size)


@kernel(reads(int64))
def _copy(blocks: Any) -> None:
    for block in range(0, len(blocks), 4):
        move(blocks[block + PLACE], blocks[block + ADDRESS], blocks[block + STORED_SIZE])
