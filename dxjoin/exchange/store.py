"""Results that a process keeps between stages: in memory up to a budget, and then on disk.

Dask is not given them as task results, because it would send a reader all of a result's buckets,
and a task for each bucket of each result grows as their product.
"""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import polars as pl

from dxjoin.exchange.chunks import Chunk
from dxjoin.exchange.task import Task
from dxjoin.io.scratch import ScratchFile
from dxjoin.kernels.frames import compact

T = TypeVar("T")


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
            roomy = 8 * (held + chunk.bytes) <= task.budget.held
            return replace(chunk, data=compact(chunk.data, 4) if roomy else compact(chunk.data))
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
