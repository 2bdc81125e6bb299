"""Results that a process keeps between stages: in memory up to a budget, and then on disk.

Dask is not given them as task results, because it would send a reader all of a result's buckets,
and a task for each bucket of each result grows as their product. Scratch files have no name, so
only this process can open them, and they vanish with it however it ends.
"""

import mmap
import tempfile
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import IO, Any, TypeVar

import numpy as np
import polars as pl
import pyarrow as pa

from dxjoin.errors import OutputError
from dxjoin.kernels.frames import compact
from dxjoin.kernels.text import to_plain_arrow
from dxjoin.lowering.task import QUERY, Task

T = TypeVar("T")


@dataclass(frozen=True)
class Portion:
    """Some rows of every chunk: a range of buckets, and one of `shares` equal parts of that."""

    buckets: tuple[int, int] | None = None
    share: int = 0
    shares: int = 1

    def of(self, starts: np.ndarray) -> tuple[int, int]:
        """The first row, and the number of rows."""
        first, last = self.buckets or (0, len(starts) - 1)
        start, rows = int(starts[first]), int(starts[last]) - int(starts[first])
        skipped = rows * self.share // self.shares
        return start + skipped, rows * (self.share + 1) // self.shares - skipped


class ScratchFile:
    def __init__(self, directory: str | None) -> None:
        self._directory = directory or tempfile.gettempdir()
        self._lock = threading.Lock()
        self._file: IO[bytes] | None = None

    def append(self, batch: pa.RecordBatch) -> tuple[int, int]:
        """Write the batch as an Arrow stream, and return its offset and length."""
        try:
            with self._lock:
                self._file = self._file or tempfile.TemporaryFile(dir=self._directory)  # noqa: SIM115
                end = self._file.seek(0, 2)
                offset = self._file.seek(end + -end % mmap.ALLOCATIONGRANULARITY)
                with pa.ipc.new_stream(self._file, batch.schema) as writer:
                    writer.write_batch(batch)
                self._file.flush()
                return offset, self._file.tell() - offset
        except OSError as error:
            raise OutputError(
                f"Cannot write scratch data in {self._directory}: {error.strerror or error}. "
                "Free some space there, or set scratch_directory to another folder."
            ) from None

    def read(self, place: tuple[int, int], names: list[str], start: int, rows: int) -> Any:
        """A copy of some rows. Only the pages that hold them are read."""
        assert self._file is not None
        mapped = mmap.mmap(self._file.fileno(), place[1], offset=place[0], access=mmap.ACCESS_READ)
        batch = pa.ipc.open_stream(pa.py_buffer(mapped)).read_next_batch()
        batch = batch.select(names).slice(start, rows)
        return pa.ipc.read_record_batch(batch.serialize(), batch.schema)


@dataclass(frozen=True)
class Chunk:
    """One batch, ordered by bucket. `starts` has each bucket's first row, and then the height."""

    starts: np.ndarray
    bytes: int
    data: pl.DataFrame | tuple[ScratchFile, tuple[int, int]]

    def spilled(self, file: ScratchFile, task: Task) -> "Chunk":
        assert isinstance(self.data, pl.DataFrame)
        if not self.data.width:
            return self
        place = file.append(to_batch(self.data))
        task.tally.add(QUERY, "bytes_spilled", place[1])
        return replace(self, data=(file, place))

    def read(self, names: list[str], portion: Portion) -> pl.DataFrame | pa.RecordBatch | None:
        start, rows = portion.of(self.starts)
        if not rows:
            return None
        if not names:
            return pl.DataFrame(height=rows)
        if isinstance(self.data, pl.DataFrame):
            whole = names == self.data.columns
            return (self.data if whole else self.data[names]).slice(start, rows)
        return self.data[0].read(self.data[1], names, start, rows)


def to_batch(data: pl.DataFrame | pa.RecordBatch) -> pa.RecordBatch:
    """Plain Arrow, whose slices, unlike those of string views, carry only their own text."""
    if isinstance(data, pa.RecordBatch):
        return data
    return pa.RecordBatch.from_arrays([*map(to_plain_arrow, data.get_columns())], data.columns)


def to_frame(data: pl.DataFrame | pa.RecordBatch | pa.Table) -> pl.DataFrame:
    return data if isinstance(data, pl.DataFrame) else pl.DataFrame(data)


def frames_of(chunks: list[Chunk], names: list[str], portion: Portion) -> Iterator[pl.DataFrame]:
    for chunk in chunks:
        if (data := chunk.read(names, portion)) is not None:
            yield to_frame(data)


@dataclass
class _Entry:
    query: str
    file: ScratchFile
    pieces: dict[int, list[Chunk]] = field(default_factory=dict)
    derived: dict[Any, Any] = field(default_factory=dict)
    locks: dict[Any, threading.Lock] = field(default_factory=dict)
    bytes: int = 0


class Store:
    """For each dataset, the chunks that each task made, and what was built from them."""

    def __init__(self) -> None:
        self._entries: dict[str, _Entry] = {}
        self._lock = threading.Lock()

    def admit(self, dataset: str, chunk: Chunk, task: Task) -> Chunk:
        """The chunk as it is to be kept: in memory if there is room, and otherwise on disk."""
        entry = self._entry(dataset, task)
        with self._lock:
            held = sum(other.bytes for other in list(self._entries.values()))
            fits = held + chunk.bytes <= task.budget.held
            entry.bytes += chunk.bytes if fits else 0
        if fits and isinstance(chunk.data, pl.DataFrame):
            return replace(chunk, data=compact(chunk.data))
        return chunk.spilled(entry.file, task)

    def put(self, dataset: str, chunks: list[Chunk], task: Task) -> None:
        self._entry(dataset, task).pieces[task.index] = chunks

    def piece(self, dataset: str, index: int) -> list[Chunk] | None:
        entry = self._entries.get(dataset)
        return entry.pieces.get(index) if entry else None

    def once(self, dataset: str, key: Any, build: Callable[[], T], task: Task) -> T:
        """Build something from a dataset once in this process, and keep it as long as that."""
        entry = self._entry(dataset, task)
        with entry.locks.setdefault(key, threading.Lock()):
            if key not in entry.derived:
                entry.derived[key] = build()
            return entry.derived[key]

    def queries(self) -> set[str]:
        return {entry.query for entry in list(self._entries.values())}

    def drop(self, dataset: str) -> None:
        self._entries.pop(dataset, None)

    def drop_query(self, query: str) -> None:
        for dataset, entry in list(self._entries.items()):
            if entry.query == query:
                self.drop(dataset)

    def _entry(self, dataset: str, task: Task) -> _Entry:
        entry = _Entry(task.settings.query, ScratchFile(task.settings.scratch_directory))
        return self._entries.setdefault(dataset, entry)


STORE = Store()
