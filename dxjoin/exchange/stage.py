"""A stage is one Dask task for each part of an input, with all the steps up to the next exchange
fused into it. A dataset is a stage's rows, kept where they were made.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
import polars as pl

from dxjoin.errors import ClusterError
from dxjoin.exchange import transport
from dxjoin.exchange.chunks import Chunk, Portion, frames_of
from dxjoin.exchange.depth import room_for
from dxjoin.exchange.store import STORE
from dxjoin.exchange.task import ACTIVITY, Batches, Settings, Tally, Task
from dxjoin.kernels.keys import KeyColumns
from dxjoin.kernels.rows import Rows

Names = frozenset[str]


class Part(Protocol):
    """Where one task's rows come from."""

    def batches(self, task: Task, needed: Names) -> Batches: ...


class Step(Protocol):
    def reads(self, needed: Names) -> Names:
        """The input columns that it takes to give these."""

    def run(self, batches: Batches, task: Task, needed: Names) -> Batches: ...


class Ending(Protocol):
    """Where one task's rows go."""

    @property
    def names(self) -> Sequence[str]: ...

    def __call__(self, batches: Batches, task: Task) -> Any: ...


@dataclass(frozen=True)
class Piped:
    """A part, followed by steps. It is a part itself, so that a union can mix pipelines."""

    part: Part
    steps: tuple[Step, ...]
    index: int

    def batches(self, task: Task, needed: Names) -> Batches:
        task = replace(task, index=self.index)
        wanted = [needed]
        for step in reversed(self.steps):
            wanted.append(step.reads(wanted[-1]))
        batches = self.part.batches(task, wanted.pop())
        for step in self.steps:
            batches = step.run(batches, task, wanted.pop())
        for rows in batches:
            if rows.height:
                yield rows


@dataclass(frozen=True)
class Several:
    parts: Sequence[Part]

    def batches(self, task: Task, needed: Names) -> Batches:
        for part in self.parts:
            yield from part.batches(task, needed)


@dataclass(frozen=True)
class Outcome:
    value: Any
    tally: Tally
    once: dict[str, Tally]
    home: str | None


@dataclass(frozen=True)
class Stage:
    """What a stage's tasks have in common."""

    settings: Settings
    datasets: Mapping[str, "Dataset"]
    steps: tuple[Step, ...]
    ending: Ending

    def run(self, part: Part, index: int) -> Outcome:
        settings = self.settings
        if pl.__version__ != settings.polars_version:
            raise ClusterError(
                f"A worker has Polars {pl.__version__} and the client {settings.polars_version}, "
                "which may hash keys differently. Install one version everywhere."
            )
        # A query that was started inside a task has no cluster, though it runs on a worker.
        worker = transport.current_worker() if settings.query.startswith(transport.LEASE) else None
        if worker:
            transport.serve(worker)
            scratch = settings.scratch_directory or worker.local_directory
            settings = replace(settings, scratch_directory=scratch)
        task = Task(settings, self.datasets, index)
        batches = Piped(part, self.steps, index).batches(task, frozenset(self.ending.names))
        with ACTIVITY.of(settings.query), room_for(settings.depth):
            value = self.ending(batches, task)
        return Outcome(value, task.tally, task.once, worker.address if worker else None)


@dataclass(frozen=True)
class Recipe:
    stage: Stage
    parts: Sequence[Part]


@dataclass(frozen=True, eq=False)
class Dataset:
    """One piece for each task that made it. Every piece is ordered by the same buckets."""

    id: str
    homes: tuple[str | None, ...]
    piece_rows: np.ndarray
    bucket_rows: np.ndarray
    bytes: int
    keys: KeyColumns | None = None
    """The columns by whose hash it is in buckets."""
    heavy: Mapping[int, float] | None = None
    """Words that fill much of a bucket, with their rows."""
    recipe: Recipe | None = None
    """How to make a lost piece again. Kept only where no driver is there to see to it."""

    @property
    def rows(self) -> int:
        return int(self.piece_rows.sum())

    @property
    def width(self) -> float:
        return self.bytes / max(self.rows, 1)

    def frames(
        self, pieces: Sequence[int], names: list[str], portion: Portion, task: Task
    ) -> Iterator[pl.DataFrame]:
        worker = transport.current_worker()
        here = worker.address if worker else None
        pieces = [piece for piece in pieces if self.piece_rows[piece]]
        if portion.buckets:  # Rows of a bucket have no order, so ask each worker only once.
            pieces.sort(key=lambda piece: self.homes[piece] or "")
        for home, run in itertools.groupby(pieces, self.homes.__getitem__):
            own = list(run)
            if home is None or home == here:
                yield from self._local(own, names, portion, task)
            else:
                yield from self._remote(home, own, names, portion, task)

    def _remote(
        self, home: str, pieces: list[int], names: list[str], portion: Portion, task: Task
    ) -> Iterator[pl.DataFrame]:
        try:
            for frame in transport.fetch(home, self.id, pieces, names, portion, task):
                task.fetched.add((self.id, home))
                yield frame
        except transport.Lost:
            # A task that has used some of the lost rows cannot go on with remade ones.
            if self.recipe is None or (self.id, home) in task.fetched:
                raise
            yield from self._local(pieces, names, portion, task)

    def _local(
        self, pieces: list[int], names: list[str], portion: Portion, task: Task
    ) -> Iterator[pl.DataFrame]:
        chunks = (chunk for piece in pieces for chunk in self._chunks(piece, task))
        return frames_of(chunks, names, portion, task.budget.batch / 2)

    def _chunks(self, piece: int, task: Task) -> list[Chunk]:
        if (recipe := self.recipe) and STORE.piece(self.id, piece) is None:

            def remake() -> None:
                made = recipe.stage.run(recipe.parts[piece], piece).value
                if made.bucket_rows.sum() != self.piece_rows[piece]:
                    raise ClusterError(
                        "A worker was lost, and its input gave other rows when it was read again. "
                        "Run the query again."
                    )

            STORE.once(self.id, ("remade", piece), remake, task)
        if (chunks := STORE.piece(self.id, piece)) is None:
            raise transport.Lost(self.id)
        return chunks


@dataclass(frozen=True)
class Stored:
    """A part that reads a dataset: these pieces, or all of them."""

    dataset: str
    pieces: Sequence[int] | None = None
    portion: Portion = Portion()  # noqa: RUF009

    def frames(self, task: Task, names: list[str]) -> Iterator[pl.DataFrame]:
        dataset = task.datasets[self.dataset]
        pieces = range(len(dataset.homes)) if self.pieces is None else self.pieces
        return dataset.frames(pieces, names, self.portion, task)

    def batches(self, task: Task, needed: Names) -> Batches:
        return (Rows.of(frame.rechunk()) for frame in self.frames(task, sorted(needed)))
