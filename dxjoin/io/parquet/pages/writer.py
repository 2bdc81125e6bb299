"""Writes late rows as a Parquet file of flat columns, in pages that every reader knows."""

from collections.abc import Iterator, Sequence
from typing import IO, Any

import numpy as np
import polars as pl
import pyarrow as pa
from zlib_ng.zlib_ng import crc32

from dxjoin import types
from dxjoin.io.parquet import thrift
from dxjoin.io.parquet.framing import FramedFile, footer_of
from dxjoin.io.parquet.pages import hybrid, snappy
from dxjoin.io.parquet.pages.chunk import Prepared, Preparer
from dxjoin.kernels.gather import take, true_positions
from dxjoin.kernels.rows import Rows
from dxjoin.kernels.text import Text

_CODECS = {"none": 0, "snappy": 1, "gzip": 2, "brotli": 4, "zstd": 6, "lz4": 7}
_PHYSICAL: dict[int, pl.DataType] = {
    0: pl.Boolean(),
    1: pl.Int32(),
    2: pl.Int64(),
    4: pl.Float32(),
    5: pl.Float64(),
    6: pl.String(),
}
_DATA_PAGE, _DICTIONARY_PAGE = 0, 2
_PLAIN, _RLE, _RLE_DICTIONARY = 0, 3, 8
_SCHEMA, _ROWS, _GROUPS = 2, 3, 4

_GROUP_ROWS = 2**18
_GROUP_TEXT_BYTES = 2**26
"""In one column, once a reader has undone the dictionary."""
_PAGE_BYTES = 2**19
_LONGEST_STATISTIC = 64


def can_write(type: pa.DataType) -> bool:
    if pa.types.is_decimal128(type):
        return type.precision <= 18
    kinds = (pa.types.is_signed_integer, pa.types.is_date32, types.is_timestamp, types.is_boolean)
    return (
        any(kind(type) for kind in kinds)
        or types.is_text(type)
        or type in (pa.float32(), pa.float64())
    )


class PageWriter:
    def __init__(
        self, out: FramedFile, empty_file: IO[bytes], compression: str, names: Sequence[str]
    ) -> None:
        """`empty_file` has the schema and the metadata, as a library wrote them."""
        self._footer = thrift.decode(footer_of(empty_file)[1])
        self._leaves = self._footer[_SCHEMA][1][1][1:]
        self._out, self._compression, self._names = out, compression, names
        self._groups: list[thrift.Struct] = []
        self._preparer = Preparer()
        self._rows = 0

    def append(self, rows: Rows) -> None:
        rows = rows.read(self._names)
        step = -(-rows.height // max(round(rows.height / _GROUP_ROWS), 1))
        for start in range(0, rows.height, step):
            self._group(rows.slice(start, start + step))

    def finish(self) -> None:
        self._footer[_ROWS][1] = self._rows
        self._footer[_GROUPS] = thrift.structs(self._groups)
        self._out.close(thrift.encode(self._footer))

    def _group(self, rows: Rows) -> None:
        pairs = zip(self._names, self._leaves, strict=True)
        columns = self._preparer.group(
            [(rows.encoded(n), _PHYSICAL[leaf[1][1]]) for n, leaf in pairs]
        )
        if rows.height > 1 and any(map(_too_much_text, columns)):
            self._group(rows.slice(0, rows.height // 2))
            self._group(rows.slice(rows.height // 2, rows.height))
            return
        start = self._out.size
        chunks = [
            self._chunk(*pair, rows.height) for pair in zip(columns, self._leaves, strict=True)
        ]
        size = sum(chunk[3][1][6][1] for chunk in chunks)
        counts = {2: size, 3: rows.height, 5: start, 6: self._out.size - start}
        self._groups.append({1: thrift.structs(chunks), **thrift.longs(counts)})
        self._rows += rows.height

    def _chunk(self, column: Prepared, leaf: thrift.Struct, height: int) -> thrift.Struct:
        start, size, offsets = self._out.size, 0, {}
        encoding = _PLAIN if column.codes is None else _RLE_DICTIONARY
        if column.codes is not None:
            offsets[11], count = start, len(column.values)
            header = {7: thrift.struct(thrift.ints({1: count, 2: _PLAIN}))}
            size += self._page(_DICTIONARY_PAGE, header, _plain(column.values)[0])
        offsets[9] = self._out.size
        for count, flags, values in _data_pages(column, height):
            header = {5: thrift.struct(thrift.ints({1: count, 2: encoding, 3: _RLE, 4: _RLE}))}
            size += self._page(_DATA_PAGE, header, flags, values)
        metadata = {
            **thrift.ints({1: leaf[1][1], 4: _CODECS[self._compression]}),
            2: thrift.int_list(sorted({_PLAIN, _RLE, encoding})),
            3: thrift.bytes_list([leaf[4][1]]),
            **thrift.longs({5: height, 6: size, 7: self._out.size - start, **offsets}),
            12: thrift.struct(_statistics(column, height)),
        }
        return {**thrift.longs({2: 0}), 3: thrift.struct(dict(sorted(metadata.items())))}

    def _page(self, kind: int, own: thrift.Struct, *parts: np.ndarray) -> int:
        """Write a page, and give its size before compression."""
        size = sum(map(len, parts))
        stored: Any = (
            snappy.deflate(*parts) if self._compression == "snappy" else np.concatenate(parts)
        )
        if self._compression not in ("snappy", "none"):
            stored = pa.compress(stored, self._compression.replace("lz4", "lz4_raw"))
        checksum = (crc32(memoryview(stored)) ^ 2**31) - 2**31  # Thrift's numbers have a sign.
        header = thrift.encode(thrift.ints({1: kind, 2: size, 3: len(stored), 4: checksum}) | own)
        self._out.write(header)
        self._out.write(stored)
        return len(header) + size


def _too_much_text(column: Prepared) -> bool:
    if column.values.dtype != pl.String or not len(column.values):
        return False
    lengths, codes = Text(column.values).lengths, column.codes
    if int(lengths.max()) * len(lengths if codes is None else codes) <= _GROUP_TEXT_BYTES:
        return False
    lengths = lengths if codes is None else take(lengths.copy(), codes)
    return int(lengths.sum(dtype=np.int64)) > _GROUP_TEXT_BYTES


def _plain(values: pl.Series) -> tuple[np.ndarray, Any]:
    """The values' bytes, and where each value starts."""
    if not len(values):
        return np.empty(0, np.uint8), [0]
    if values.dtype == pl.String:
        return Text(values).packed(with_lengths=True)
    array = values.to_numpy()
    return array.view(np.uint8), range(0, array.nbytes + 1, array.itemsize)


def _data_pages(column: Prepared, height: int) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """Each page's rows, null flags and values."""
    codes, valid = column.codes, column.valid
    data, offsets = _plain(column.values) if codes is None else (codes, ())
    step = max(height * _PAGE_BYTES // max(data.nbytes, 1), 1)
    first = 0
    for start in range(0, height, step):
        count = min(step, height - start)
        if valid is None:
            flags, last = thrift.varint(count << 1) + b"\x01", first + count
        else:
            own = valid[start : start + count]
            packed = np.packbits(own, bitorder="little").tobytes()
            flags, last = thrift.varint(len(packed) << 1 | 1) + packed, first + int(own.sum())
        if codes is not None:
            body = hybrid.encode(codes[first:last], max((len(column.values) - 1).bit_length(), 1))
        elif column.values.dtype == pl.Boolean:
            body = np.packbits(data[first:last], bitorder="little")
        else:
            body = data[offsets[first] : offsets[last]]
        yield count, np.frombuffer(len(flags).to_bytes(4, "little") + flags, np.uint8), body
        first = last


def _statistics(column: Prepared, height: int) -> thrift.Struct:
    values = column.values
    nulls = thrift.longs({3: 0 if column.valid is None else height - int(column.valid.sum())})
    if not len(values):
        return nulls
    if values.dtype == pl.String:
        # A view holds its string's first four bytes, which settle it for most columns.
        heads = Text(values).heads
        rivals = true_positions((heads == heads.min()) | (heads == heads.max()))
        low, high = (values[int(rivals[n])].encode() for n in Text(values, rivals).extremes())
        if max(len(low), len(high)) > _LONGEST_STATISTIC:
            return nulls
    else:
        array = values.to_numpy()
        ends = np.array([array.min(), array.max()])
        if values.dtype.is_float():
            if np.isnan(ends).any():
                return nulls
            ends = np.where(ends == 0, np.array([-0.0, 0.0], ends.dtype), ends)
        low, high = ends[0].tobytes(), ends[1].tobytes()
    return nulls | thrift.binaries({5: high, 6: low})
