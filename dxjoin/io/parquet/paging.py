"""Decides, from the footers, which columns of a batch are read page by page."""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from dxjoin import thresholds, types
from dxjoin.io.parquet.footer import Footer
from dxjoin.io.parquet.late import Paging
from dxjoin.io.parquet.pages.stored import CODECS, ColumnChunk, StoredColumn, width_of
from dxjoin.io.parquet.parquet_split import Piece, same_storage
from dxjoin.io.spans import Span

_MOST_SURPLUS_ROWS = 2**19
"""A chunk is read whole, so a few rows of a huge row group are left to the libraries."""

_Format = tuple[int, pa.DataType, int, bool]


class Pager:
    def __init__(
        self, footers: Sequence[Footer], blocks: Sequence[Span], groups: Sequence[Any]
    ) -> None:
        self._footers, self._blocks, self._groups = footers, blocks, groups
        rows = sum(block.rows for block in blocks)
        self._worthwhile = rows >= max(
            thresholds.PAGED_TABLE_ROWS, thresholds.PAGED_GROUP_ROWS * len(blocks)
        )
        self._formats: dict[tuple[Any, str], _Format | None] = {}
        self._chunks: dict[tuple[int, int], tuple[ColumnChunk, str]] = {}

    def paging(
        self, batch: Sequence[Span], pieces: Sequence[Piece], fields: Mapping[str, pa.Field]
    ) -> Paging | None:
        decoding = pieces[0].decoding
        if not self._worthwhile or not pieces[0].file.local:
            return None
        if any(piece.decoding is not decoding for piece in pieces):
            return None
        numbers: list[int] = []
        spans, height = [], 0
        for span in batch:
            number = bisect_right(self._blocks, span[:2], key=lambda block: block[:2]) - 1
            start = height + span.start - self._blocks[number].start
            spans.append((start, start + span.rows))
            while height < start + span.rows:
                numbers.append(number)
                height, number = height + self._blocks[number].rows, number + 1
        if height > 3 * sum(span.rows for span in batch) + _MOST_SURPLUS_ROWS * len(batch):
            return None
        columns = {
            name: stored
            for name, field in decoding.stored.items()
            if same_storage(field.type, fields[name].type)
            and (stored := self._stored(field, numbers))
        }
        return Paging(columns, height, spans) if columns else None

    def _stored(self, field: pa.Field, numbers: list[int]) -> StoredColumn | None:
        footer = self._footers[self._blocks[numbers[0]].unit]
        key = footer.layout, field.name
        if key not in self._formats:
            self._formats[key] = _format(footer, field)
        if (format := self._formats[key]) is None:
            return None
        leaf, type, width, optional = format
        chunks, codecs = zip(*(self._chunk(number, leaf) for number in numbers), strict=True)
        if len(set(codecs)) > 1 or codecs[0] not in CODECS:
            return None
        return StoredColumn(type, width, optional, codecs[0], chunks)

    def _chunk(self, number: int, leaf: int) -> tuple[ColumnChunk, str]:
        if (number, leaf) not in self._chunks:
            column = self._groups[number].column(leaf)
            file = self._footers[self._blocks[number].unit].file
            data = column.data_page_offset
            offset = min(column.dictionary_page_offset or data, data or file.size)
            size = min(max(column.total_compressed_size, 0), file.size)
            chunk = ColumnChunk(file, max(offset, 0), size, column.total_uncompressed_size)
            self._chunks[number, leaf] = chunk, column.compression
        return self._chunks[number, leaf]


def _format(footer: Footer, field: pa.Field) -> _Format | None:
    """The column's leaf, type, width and optionality, unless its type is left to the libraries."""
    leaf = footer.layout.leaves[field.name].start
    column = footer.metadata.schema.column(leaf)
    width = width_of(field.type, column.physical_type)
    if width is None:
        return None
    return leaf, types.plain(field.type), width, column.max_definition_level > 0
