"""What every task of a query is told, and what it reports."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from dxjoin.kernels.rows import Rows

if TYPE_CHECKING:
    from dxjoin.exchange.stage import Dataset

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
    scratch_directory: str | None
    analyze: bool
    polars_version: str
    depth: int
    """Of the plan."""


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


class Cancelled(Exception):
    """The query failed or was interrupted elsewhere."""


class Activity:
    """The queries that have tasks running in this process. Dask cannot stop a running task."""

    def __init__(self) -> None:
        self.running: list[str] = []
        self.cancelled: set[str] = set()

    @contextmanager
    def of(self, query: str) -> Iterator[None]:
        self.running.append(query)
        try:
            self.check(query)
            yield
        finally:
            self.running.remove(query)

    def check(self, query: str) -> None:
        if query in self.cancelled:
            raise Cancelled


ACTIVITY = Activity()


@dataclass(frozen=True)
class Task:
    settings: Settings
    datasets: Mapping[str, "Dataset"]
    index: int
    tally: Tally = field(default_factory=Tally)
    once: dict[str, Tally] = field(default_factory=dict)
    """Counts of work that several workers may repeat, to be taken from one of them."""
    fetched: set[tuple[str, str]] = field(default_factory=set)
    """The datasets that it has had rows of, and from which workers."""
    clock: list[float] = field(default_factory=lambda: [0.0])
    """Seconds already charged to some node."""

    @property
    def budget(self) -> Budget:
        return self.settings.budget

    def shared(self, key: tuple[Any, ...], build: Callable[[], T]) -> T:
        """Build something once in this process for all of the stage's tasks."""
        from dxjoin.exchange.store import STORE

        return STORE.once(key[0], key[1:], build, self)
