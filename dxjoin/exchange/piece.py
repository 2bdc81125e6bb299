"""A piece is the rows that one task kept, and is that task's result: it goes when Dask lets go.

A process keeps pieces in memory up to a budget, and the rest on disk. The oldest go there first,
since a cluster keeps those of finished stages only in case a worker is lost.
"""

import threading
import weakref
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl
from dask.sizeof import sizeof

from dxjoin.exchange import dask_internals, transport
from dxjoin.exchange.chunks import Chunk
from dxjoin.exchange.task import Settings, Tally, Task
from dxjoin.io.scratch import ScratchFile, to_batch
from dxjoin.kernels.frames import compact

_lock = threading.Lock()
_in_memory = weakref.WeakValueDictionary[int, "Piece"]()
"""Oldest first."""
_files = weakref.WeakValueDictionary[str, ScratchFile]()
"""A dataset's pieces share one file, or a process would run out of descriptors."""
_alive = weakref.WeakSet["Piece"]()


@dataclass(eq=False)
class Piece:
    dataset: str
    settings: Settings
    key: Any = None
    """Dask's, on a cluster."""
    heavy: Counter[int] = field(default_factory=Counter)
    """Words that fill much of a bucket, with their rows."""
    note: Any = None
    """Anything small that the client is to hear."""
    tally: Tally = field(default_factory=Tally)
    once: dict[str, Tally] = field(default_factory=dict)
    chunks: list[Chunk] = field(default_factory=list)
    memory: int = 0
    """The bytes that are not on disk."""
    finished: bool = False

    @classmethod
    def of(cls, dataset: str, task: Task) -> "Piece":
        key = task.seat.key if task.seat else None
        return cls(dataset, task.settings, key, tally=task.tally, once=task.once)

    @property
    def bytes(self) -> int:
        return sum(chunk.bytes for chunk in self.chunks)

    def bucket_rows(self, buckets: int) -> np.ndarray:
        starts = sum((chunk.starts for chunk in self.chunks), np.zeros(buckets + 1, np.int64))
        return np.diff(starts)

    def add(self, chunk: Chunk, task: Task | None) -> None:
        """Keep the chunk: in memory if room can be made, and otherwise on disk."""
        assert isinstance(chunk.data, pl.DataFrame)
        limit = self.settings.budget.held
        with _lock:
            _alive.add(self)
            others = list(_in_memory.values())
            held = sum(piece.memory for piece in others) + chunk.bytes
            for other in others if chunk.bytes <= limit else ():
                if held > limit and other.dataset != self.dataset and other.finished:
                    held -= other._evict(task)
            if held <= limit:
                _in_memory[id(self)] = self
                self.memory += chunk.bytes
        if held > limit:
            self.chunks.append(chunk.spilled(self._file(), task))
        else:
            frame = compact(chunk.data, 4) if 8 * held <= limit else compact(chunk.data)
            self.chunks.append(replace(chunk, data=frame))

    def _evict(self, task: Task | None) -> int:
        self.chunks = [chunk.spilled(self._file(), task) for chunk in self.chunks]
        freed, self.memory = self.memory, 0
        del _in_memory[id(self)]
        dask_internals.weigh_again(self.key, self)
        return freed

    def _file(self) -> ScratchFile:
        return _files.setdefault(self.dataset, ScratchFile(self.settings.scratch_directory))

    def __reduce__(self) -> tuple[Any, ...]:
        """Dask moves a piece when it retires its worker."""
        chunks = [(chunk.starts, chunk.bytes, _portable(chunk)) for chunk in self.chunks]
        facts = self.dataset, self.settings, self.key, self.heavy, self.note, self.tally, self.once
        return _arrived, (facts, chunks)


def held_queries() -> set[str]:
    """The queries that have rows in this process."""
    with _lock:
        return {piece.settings.query for piece in _alive}


def _portable(chunk: Chunk) -> Any:
    if isinstance(chunk.data, pl.DataFrame):
        return to_batch(chunk.data) if chunk.data.width else None
    file, place = chunk.data
    return file.batch(place)


def _arrived(facts: tuple[Any, ...], chunks: list[tuple[np.ndarray, int, Any]]) -> Piece:
    transport.serve()
    piece = Piece(*facts)
    for starts, size, batch in chunks:
        frame = pl.DataFrame(height=int(starts[-1])) if batch is None else pl.DataFrame(batch)
        piece.add(Chunk(starts, size, frame), None)
    piece.finished = True
    return piece


@sizeof.register(Piece)
def _sizeof(piece: Piece) -> int:
    """What the worker weighs against its memory. The scheduler is told of the disk's part too."""
    return piece.memory + 1024
