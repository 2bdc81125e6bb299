"""What every task of a query is told, and what it reports."""

import threading
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from dxjoin.exchange.activity import ACTIVITY
from dxjoin.exchange.dask_internals import Seat, local_directory
from dxjoin.kernels.rows import Rows

if TYPE_CHECKING:
    from dxjoin.exchange.dataset import Directory

T = TypeVar("T")
Batches = Iterator[Rows]
QUERY = -1
"""Stands for a node id in counts that belong to the whole query."""


@dataclass(frozen=True)
class Budget:
    """Bytes, in one process."""

    held: int
    """For results kept between stages. The rest go to disk."""
    broadcast: int
    task: int
    """For what one task builds up: a bucket's hash table, its groups, or its rows to sort."""
    batch: int


@dataclass(frozen=True)
class Settings:
    query: str
    budget: Budget
    chosen_directory: str | None
    analyze: bool
    polars_version: str
    depth: int
    """Of the plan."""

    @property
    def scratch_directory(self) -> str | None:
        return self.chosen_directory or local_directory()


class Tally(dict[tuple[int, str], Any]):
    """Counts by plan node and name. Arrays of flags merge by OR."""

    def add(self, node: int, name: str, amount: Any) -> None:
        known = self.get((node, name))
        if known is not None:
            amount = known | amount if isinstance(amount, np.ndarray) else known + amount
        self[node, name] = amount

    def merge(self, other: "Tally") -> None:
        for (node, name), amount in other.items():
            self.add(node, name, amount)


@dataclass(frozen=True)
class Outcome:
    value: Any
    tally: Tally
    once: dict[str, Tally]


class Cancelled(Exception):
    """The query failed or was interrupted elsewhere, or Dask has taken the task back."""


class Cache:
    """What a stage's tasks build once in each process. It does not travel with the stage."""

    def __init__(self) -> None:
        self._values: dict[Hashable, Any] = {}
        self._locks: dict[Hashable, threading.Lock] = {}

    def get(self, key: Hashable, build: Callable[[], T]) -> T:
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._values:
                self._values[key] = build()
            return self._values[key]

    def __reduce__(self) -> tuple[Any, ...]:
        return Cache, ()


@dataclass
class Clock:
    claimed: float = 0.0
    """Seconds already charged to some node."""


@dataclass(frozen=True)
class Task:
    settings: Settings
    datasets: Mapping[str, "Directory"]
    index: int
    cache: Cache = field(default_factory=Cache)
    seat: Seat | None = None
    """Set on a cluster."""
    tally: Tally = field(default_factory=Tally)
    once: dict[str, Tally] = field(default_factory=dict)
    """Counts of work that several workers may repeat, to be taken from one of them."""
    clock: Clock = field(default_factory=Clock)

    @property
    def budget(self) -> Budget:
        return self.settings.budget

    def shared(self, key: Hashable, build: Callable[[], T]) -> T:
        """Build something once in this process for all of the stage's tasks."""
        return self.cache.get(key, build)

    def check(self) -> None:
        """Stop here if no one wants the result any longer."""
        if self.settings.query in ACTIVITY.cancelled or (self.seat and self.seat.is_withdrawn()):
            raise Cancelled
