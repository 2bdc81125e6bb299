"""The cost model. It keeps the study's form: stages, bytes written and read back, and bytes sent.

To those it adds what matters once data fits in memory: hashing, cache misses and filters.
"""

from dataclasses import dataclass
from typing import NamedTuple

CACHE_BYTES = 8 * 2**20
"""A hash table above this size misses the cache on most probes."""


class Work(NamedTuple):
    """Amounts of each kind of work on the critical path, or the seconds that one unit takes."""

    stages: float = 0
    """The study's t0."""
    held_bytes: float = 0
    """Kept between stages, and read back: the study's t1."""
    sent_bytes: float = 0
    """The study's t2."""
    split_bytes: float = 0
    """Moved into buckets."""
    hashed_rows: float = 0
    missed_rows: float = 0
    """Inserted in, or found in, a table that is larger than the cache."""
    filtered_rows: float = 0
    output_rows: float = 0

    def plus(self, other: "Work") -> "Work":
        return Work(*(a + b for a, b in zip(self, other, strict=True)))


IN_PROCESS = Work(1e-3, 0.3e-9, 0, 1.5e-9, 5e-9, 12e-9, 4e-9, 6e-9)
ON_CLUSTER = IN_PROCESS._replace(stages=15e-3, sent_bytes=4.5e-9)


@dataclass(frozen=True)
class Size:
    rows: float
    width: float

    @property
    def bytes(self) -> float:
        return self.rows * self.width

    @property
    def table_bytes(self) -> float:
        """What these rows take once they are indexed."""
        return self.rows * (self.width + 32)


@dataclass(frozen=True)
class Model:
    workers: int
    threads: int
    """In all."""
    broadcast_limit: int
    constants: Work

    @property
    def remote_share(self) -> float:
        """The share of a shuffle's bytes that leave their worker."""
        return 1 - 1 / self.workers

    def seconds(self, work: Work) -> float:
        return sum(amount * unit for amount, unit in zip(work, self.constants, strict=True))
