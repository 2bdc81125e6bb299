"""One table's sample: what is asked for, what a task draws, and the profile that results."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from dxjoin.cost.profile import Profile
from dxjoin.cost.sample import RUN, Draw, Sample, draw
from dxjoin.io.source import Meter, Selection, Split, late_rows
from dxjoin.io.spans import RUNS_PER_SPLIT
from dxjoin.kernels.compute import where
from dxjoin.kernels.rows import Rows


@dataclass(frozen=True)
class Request:
    selection: Selection
    splits: Sequence[Split]
    population: int
    """Rows in the blocks that the filter does not rule out."""
    names: tuple[str, ...]
    key: str | None
    quota: float
    in_runs: bool

    @property
    def seen(self) -> int:
        return sum(split.rows for split in self.splits)

    @property
    def signature(self) -> Hashable:
        """Requests of one source that have the same would draw the same rows."""
        stored = self.selection.columns
        names = tuple(stored[name] for name in self.names)
        return self.selection.test, names, stored.get(self.key or ""), self.in_runs

    def adopted(self, draws: list[Draw], like: "Request") -> list[Draw]:
        """The draws of a request with the same signature, under this one's names."""
        names = {old: new for old, new in zip(like.names, self.names, strict=True) if old != new}
        return [replace(own, frame=own.frame.rename(names)) for own in draws] if names else draws


def draw_split(
    split: Split, request: Request, quota: float, number: int, seed: int
) -> tuple[list[Draw], int]:
    """With the bytes that it read."""
    names, selection, sizes = request.names, request.selection, list[int]()
    if request.in_runs:
        names, batches = (*names, RUN), list(_numbered_runs(split, selection, number, sizes.append))
    else:
        batches = list(late_rows(split, selection, sizes.append))
    passed = max(sum(rows.height for rows in batches), 1)
    draws = [
        draw(rows, names, request.key, quota * rows.height / passed, (seed, number, n))
        for n, rows in enumerate(batches)
        if rows.height
    ]
    return draws, sum(sizes)


def _numbered_runs(split: Split, selection: Selection, number: int, meter: Meter) -> Iterator[Rows]:
    """The rows that pass, each with the number of its run. A split's runs are equally long."""
    start = number * split.rows
    for rows in late_rows(split, replace(selection, predicate=None), meter):
        runs = np.arange(start, start := start + rows.height) * RUNS_PER_SPLIT // split.rows
        yield where(rows.beside(Rows.of(pl.DataFrame({RUN: runs}))), selection.predicate)


def with_sample(profile: Profile, request: Request, draws: list[Draw]) -> Profile:
    share = request.seen / request.population if request.population else 1.0
    passed = sum(part.passed for part in draws) or (0.5 if share < 1 else 0)
    sample = Sample.of(draws, share, request.key) if draws else None
    return replace(profile, rows=passed / share if share else profile.rows, sample=sample)
