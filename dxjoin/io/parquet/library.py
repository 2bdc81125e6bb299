"""Decodes a column with pyarrow: any type and encoding, and with no kernel to load.

pyarrow is shown a file that has only that column's wanted pages, so it reads no other byte, and has
no say in the column's type.
"""

import io
from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from dxjoin.io.held import Range
from dxjoin.io.parquet import structures, thrift, walker
from dxjoin.io.parquet.decoder import Decoder
from dxjoin.io.parquet.framing import MAGIC, framed
from dxjoin.io.parquet.layout import StoredField, footer_for, required
from dxjoin.io.parquet.locating import Group, PageSpan, Renumbering, check_counts
from dxjoin.io.parquet.walker import Damaged
from dxjoin.io.ranges import Fetcher
from dxjoin.kernels.rows import Encoded

_BATCH_ROWS = 65_536
_BUFFER_BYTES = 2**20
"""A larger chunk is held a page at a time."""


class LibraryRows:
    """The values of some parts, from the first wanted row to the last."""

    def __init__(
        self, decoder: Decoder, parts: Sequence[PageSpan], rows: np.ndarray, fetcher: Fetcher
    ) -> None:
        first, last, height = int(rows[0]), int(rows[-1]) + 1, sum(part.rows for part in parts)
        for part in parts:
            check_counts(part, fetcher)
        reader = pq.ParquetFile(
            _Joined([range for part in parts for range in part.ranges], fetcher),
            metadata=pq.read_metadata(pa.BufferReader(framed(_footer(decoder.stored, parts)))),
            pre_buffer=False,
            buffer_size=_BUFFER_BYTES * any(part.size > _BUFFER_BYTES for part in parts),
            coerce_int96_timestamp_unit="us",
            page_checksum_verification=True,
        ).reader
        # Unwanted rows are decoded too, and so a few at a time.
        most = _BATCH_ROWS if len(rows) < last else 16 * _BATCH_ROWS
        size, found, spans, at = min(max(last - first, 64), most), [], [], 0
        # A batch of nested values or of categories cannot span row groups.
        simple = decoder.stored.physical is not None and not pa.types.is_dictionary(decoder.raw)
        every = range(len(parts))
        for groups in [every] if simple else [[number] for number in every]:
            for batch in reader.iter_batches(size, groups, use_threads=False):
                low, high = np.searchsorted(rows, np.array([at, at + len(batch)], rows.dtype))
                if high > low:
                    start, stop = int(rows[low]), int(rows[high - 1]) + 1
                    values = batch.column(0).slice(start - at, stop - start)
                    found.append(decoder.series(values, parts[0].group.file))
                    spans.append((start, stop))
                at += len(batch)
                if last <= at < height:
                    break
            else:
                if at != sum(part.rows for part in parts[: groups[-1] + 1]):
                    raise Damaged("its pages do not have the rows that the footer says")
        self._values, self._renumbering = pl.concat(found, rechunk=True), Renumbering(spans)

    def has(self, rows: np.ndarray) -> bool:
        return self._renumbering(rows) is not None

    def rows(self, rows: np.ndarray, distinct: bool) -> Encoded:
        whole = distinct and len(rows) == len(self._values)
        return self._values, None if whole else self._renumbering(rows)


def dictionary(stored: StoredField, page: bytes, group: Group) -> pa.Array:
    """The values of a dictionary page, which are laid out as a required column's are."""
    parsed = walker.parse(structures.PAGE_HEADER, page, "the header of a page")
    header, count = thrift.decode(page), int(parsed.rows[0, structures.COUNT])
    plain = thrift.ints({1: count, 2: structures.PLAIN, 3: structures.RLE, 4: structures.RLE})
    header = {n: header[n] for n in (2, 3, 4) if n in header} | {5: thrift.struct(plain)}
    data = thrift.encode(thrift.ints({1: structures.DATA_PAGE}) | header) + page[parsed.end :]
    part = PageSpan(group, [Range(group.file, 0, len(data))], [(0, count)])
    file = pa.BufferReader(MAGIC + data + framed(_footer(required(stored), [part]))[len(MAGIC) :])
    return pq.ParquetFile(file, page_checksum_verification=True).read(use_threads=False).column(0)


def _footer(stored: StoredField, parts: Sequence[PageSpan]) -> bytes:
    groups, at = [], len(MAGIC)
    for part in parts:
        flat, chunks = stored.physical is not None, []
        sizes = [part.size] if flat else [range.size for range in part.ranges]
        for chunk, size in zip(part.group.chunks, sizes, strict=True):
            physical = chunk.physical if stored.physical is None else stored.physical
            described = {
                **thrift.ints({1: physical}),
                2: thrift.int_list([]),
                3: thrift.bytes_list([]),
                **thrift.ints({4: chunk.codec}),
                **thrift.longs({5: part.rows if flat else chunk.values, 6: size, 7: size, 9: at}),
            }
            chunks.append({**thrift.longs({2: 0}), 3: thrift.struct(described)})
            at += size
        groups.append({1: thrift.structs(chunks), **thrift.longs({2: 0, 3: part.rows})})
    return footer_for(stored, groups, sum(part.rows for part in parts))


class _Joined(io.RawIOBase):
    """Ranges of files as the pages of one file. They are read when they are asked for."""

    def __init__(self, ranges: Sequence[Range], fetcher: Fetcher) -> None:
        self._ranges, self._fetcher, self._at = ranges, fetcher, 0
        self._starts = list(accumulate((range.size for range in ranges), initial=len(MAGIC)))

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = offset + (0, self._at, self._starts[-1])[whence]
        return self._at

    def read(self, size: int = -1) -> bytes:
        wanted, stop = [], min(self._at + size, self._starts[-1])
        while self._at < stop:
            number = bisect_right(self._starts, self._at) - 1
            file, start, _ = self._ranges[number]
            size = min(stop, self._starts[number + 1]) - self._at
            wanted.append(Range(file, start + self._at - self._starts[number], size))
            self._at += size
        return self._fetcher.read(wanted).tobytes()
