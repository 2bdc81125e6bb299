"""Scratch files. They have no name, so only this process can open them, and they vanish with it
however it ends.
"""

import mmap
import tempfile
import threading
from collections.abc import Sequence
from typing import IO

import polars as pl
import pyarrow as pa

from dxjoin.errors import OutputError
from dxjoin.kernels.text import to_plain_arrow

_LARGEST_PAGE = 2**21


class ScratchFile:
    def __init__(self, directory: str | None) -> None:
        self._directory = directory or tempfile.gettempdir()
        self._lock = threading.Lock()
        self._file: IO[bytes] | None = None
        self._mapped: mmap.mmap | None = None
        self._batches: dict[int, pa.RecordBatch] = {}

    def append(self, batch: pa.RecordBatch) -> range:
        """Write the batch as an Arrow stream, and say where it is."""
        try:
            with self._lock:
                self._file = self._file or tempfile.TemporaryFile(dir=self._directory)  # noqa: SIM115
                start = self._file.seek(0, 2)
                with pa.ipc.new_stream(self._file, batch.schema) as writer:
                    writer.write_batch(batch)
                self._file.flush()
                return range(start, self._file.tell())
        except OSError as error:
            raise OutputError(
                f"Cannot write scratch data in {self._directory}: {error.strerror or error}. "
                "Free some space there, or set scratch_directory to another folder."
            ) from None

    def batch(self, place: range) -> pa.RecordBatch:
        """The batch, mapped: only the pages that are then used are read."""
        if (batch := self._batches.get(place.start)) is None:
            with self._lock:
                assert self._file is not None
                if self._mapped is None or len(self._mapped) < place.stop:
                    self._mapped = mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ)
                    self._batches = {}
                stream = pa.py_buffer(self._mapped).slice(place.start, len(place))
                batch = self._batches[place.start] = pa.ipc.open_stream(stream).read_next_batch()
        return batch

    def release_pages(self, place: range) -> None:
        """Mapped pages count as this process's memory, for Dask's limits too, until let go."""
        if self._mapped is not None and hasattr(mmap, "MADV_DONTNEED"):
            start = place.start - place.start % _LARGEST_PAGE
            self._mapped.madvise(mmap.MADV_DONTNEED, start, place.stop - start + _LARGEST_PAGE)


Slice = tuple[tuple[ScratchFile, range], tuple[int, int | None]]
"""A batch's file and place, and a first row and a number of rows, or None for the rest."""


def copied(slices: Sequence[Slice], names: Sequence[str]) -> pa.RecordBatch:
    """These rows as one batch in memory, leaving none of their pages mapped."""
    copy = pa.concat_batches(
        [file.batch(at).slice(*rows).select(names) for (file, at), rows in slices]
    )
    for (file, at), _ in slices:
        file.release_pages(at)
    return copy


def to_batch(frame: pl.DataFrame) -> pa.RecordBatch:
    """Plain Arrow, whose slices, unlike those of string views, carry only their own text."""
    return pa.RecordBatch.from_arrays([*map(to_plain_arrow, frame.get_columns())], frame.columns)
