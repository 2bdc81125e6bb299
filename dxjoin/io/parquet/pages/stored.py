"""Where a column lies in its files, and which types of column can be read page by page."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from dxjoin import types
from dxjoin.io.files import File
from dxjoin.io.parquet.pages.table import Unusual
from dxjoin.kernels.memory import buffer

CODECS = ("UNCOMPRESSED", "SNAPPY", "ZSTD", "GZIP")
_WIDTHS = {"INT32": 4, "FLOAT": 4, "INT64": 8, "DOUBLE": 8, "BYTE_ARRAY": 0}


class ColumnChunk(NamedTuple):
    file: File
    offset: int
    size: int
    full_size: int


@dataclass(frozen=True)
class StoredColumn:
    """Where and how a column is stored."""

    type: pa.DataType
    """As `types.plain` gives it."""
    width: int
    """Bytes a value, or 0 for text."""
    optional: bool
    codec: str
    chunks: Sequence[ColumnChunk]

    def read(self) -> np.ndarray:
        """The chunks' bytes, end to end."""
        size = sum(chunk.size for chunk in self.chunks)
        raw, done = buffer(size), 0
        for _, run in groupby(self.chunks, lambda chunk: id(chunk.file)):
            chunks = list(run)
            file = chunks[0].file
            with file.reading("Parquet"), open(file.path, "rb", buffering=0) as stream:
                for chunk in chunks:
                    stream.seek(chunk.offset)
                    done += stream.readinto(raw[done : done + chunk.size].data) or 0
        if done != size:
            raise Unusual
        return raw[:size]


def width_of(type: pa.DataType, physical: str) -> int | None:
    """A value's bytes in a page, 0 for text, or None for a type that is left to the libraries."""
    width = _WIDTHS.get(physical)
    if not width:
        return width if types.is_text(type) else None
    if pa.types.is_decimal128(type) or (pa.types.is_integer(type) and type.bit_width < 32):
        return width
    kinds = (pa.types.is_integer, pa.types.is_floating, pa.types.is_date32, pa.types.is_timestamp)
    same = any(kind(type) for kind in kinds) and type.bit_width == 8 * width
    return width if same and getattr(type, "unit", None) != "s" else None
