"""Joins Parquet files of one schema into one file, without decoding their pages."""

from typing import IO

from dxjoin.io.parquet import thrift
from dxjoin.io.parquet.framing import MAGIC, FramedFile, footer_of

_COPY_BYTES = 2**23

# Field numbers in parquet.thrift.
_FILE_ROWS, _FILE_GROUPS = 3, 4
_GROUP_CHUNKS, _GROUP_OFFSET, _GROUP_ORDINAL = 1, 5, 7
_CHUNK_OFFSET, _CHUNK_METADATA, _CHUNK_PAGE_INDEXES = 2, 3, (4, 5, 6, 7)
_METADATA_OFFSETS = (9, 10, 11, 14)


class Appender:
    """Copies each file's pages to the output, then writes one footer for them all."""

    def __init__(self, out: FramedFile) -> None:
        self._out = out
        self._footers: list[tuple[int, bytes]] = []

    def append(self, file: IO[bytes]) -> None:
        end, footer = footer_of(file)
        self._footers.append((self._out.size - len(MAGIC), footer))
        for position in range(file.seek(len(MAGIC)), end, _COPY_BYTES):
            self._out.write(file.read(min(_COPY_BYTES, end - position)))

    def finish(self) -> None:
        self._out.close(self._footers[0][1] if len(self._footers) == 1 else self._merged_footer())

    def _merged_footer(self) -> bytes:
        rows, groups = 0, []
        for shift, data in self._footers:
            footer = thrift.decode(data)
            rows += footer[_FILE_ROWS][1]
            kind, own = footer[_FILE_GROUPS][1]
            groups += [_moved(group, shift) for group in own]
        footer[_FILE_ROWS][1] = rows
        footer[_FILE_GROUPS][1] = kind, groups
        return thrift.encode(footer)


def _moved(group: thrift.Struct, shift: int) -> thrift.Struct:
    group.pop(_GROUP_ORDINAL, None)
    offsets = [group.get(_GROUP_OFFSET)]
    for chunk in group[_GROUP_CHUNKS][1][1]:
        # Page indexes are optional, and hold offsets of their own that would now be wrong.
        for number in _CHUNK_PAGE_INDEXES:
            chunk.pop(number, None)
        offsets += [
            chunk.get(_CHUNK_OFFSET),
            *map(chunk[_CHUNK_METADATA][1].get, _METADATA_OFFSETS),
        ]
    for offset in offsets:
        if offset and offset[1]:
            offset[1] += shift
    return group
