"""A table that arrives as an Arrow stream: a DuckDB relation, a RecordBatchReader, and the like.

A stream can be read only once, and a query reads its inputs several times, so it is drained when
it is scanned. A long one goes to a scratch file, and is mapped from there.
"""

import sys
from collections.abc import Iterable, Iterator
from typing import Any

import dask.config
import polars as pl
import pyarrow as pa

from dxjoin.errors import InputError
from dxjoin.io import schemas
from dxjoin.io.files import explained
from dxjoin.io.frames.frame_source import open_frame
from dxjoin.io.scratch import ScratchFile
from dxjoin.io.source import Source

HELD_BYTES = 2**28
_LEAST_BATCH_ROWS = 2**15


def is_stream(data: Any) -> bool:
    """Whether it gives Arrow batches, and is not a frame that can be read in place."""
    frames: tuple[type, ...] = (pa.Table, pa.RecordBatch, pl.DataFrame, pl.LazyFrame)
    if pandas := sys.modules.get("pandas"):
        frames += (pandas.DataFrame, pandas.Series)
    return hasattr(type(data), "__arrow_c_stream__") and not isinstance(data, frames)


def open_stream(data: Any, name: str, overrides: schemas.Overrides) -> Source:
    scratch = ScratchFile(dask.config.get("dxjoin.scratch-directory", None))
    batches, places, held = [], [], 0
    with explained(InputError, f"Cannot read the {type(data).__name__} as a table"):
        reader = pa.RecordBatchReader.from_stream(data)
        for batch in _not_tiny(reader):
            if (held := held + batch.nbytes) <= HELD_BYTES:
                batches.append(batch)
            else:
                places.append(scratch.append(batch))
    batches += map(scratch.batch, places)
    return open_frame(pa.Table.from_batches(batches, reader.schema), name, overrides)


def _not_tiny(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Each batch has a fixed cost in every later read, so short ones are joined."""
    waiting: list[pa.RecordBatch] = []
    rows = size = 0
    for batch in batches:
        waiting.append(batch)
        rows, size = rows + len(batch), size + batch.nbytes
        if rows >= _LEAST_BATCH_ROWS or size > HELD_BYTES // 16:
            yield from _joined(waiting)
            waiting, rows, size = [], 0, 0
    if waiting:
        yield from _joined(waiting)


def _joined(batches: list[pa.RecordBatch]) -> list[pa.RecordBatch]:
    return pa.Table.from_batches(batches).combine_chunks().to_batches()
