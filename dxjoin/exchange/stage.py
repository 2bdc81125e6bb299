"""A stage is one Dask task for each part of an input, with all the steps up to the next exchange
fused into it.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import polars as pl

from dxjoin import types
from dxjoin.errors import ClusterError
from dxjoin.exchange import transport
from dxjoin.exchange.activity import ACTIVITY
from dxjoin.exchange.chunks import Portion
from dxjoin.exchange.dask_internals import Seat
from dxjoin.exchange.dataset import Directory, Layout, Receipt
from dxjoin.exchange.piece import Piece
from dxjoin.exchange.reading import read
from dxjoin.exchange.task import QUERY, Batches, Cache, Cancelled, Outcome, Settings, Task
from dxjoin.expr.depth import room_for
from dxjoin.kernels.rows import Rows
from dxjoin.kernels.stopwatch import timing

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
class Stored:
    """A part that reads a dataset: these pieces, or all of them."""

    dataset: str
    pieces: Sequence[int] | None = None
    portion: Portion = Portion()  # noqa: RUF009

    def frames(self, task: Task, names: list[str]) -> Iterator[pl.DataFrame]:
        directory = task.datasets[self.dataset]
        pieces = range(len(directory.homes)) if self.pieces is None else self.pieces
        return read(directory, pieces, names, self.portion, task)

    def batches(self, task: Task, needed: Names) -> Batches:
        return (Rows.of(frame.rechunk()) for frame in self.frames(task, sorted(needed)))


@dataclass(frozen=True)
class Stage:
    """What a stage's tasks have in common."""

    settings: Settings
    layouts: Mapping[str, Layout]
    """Of the datasets that it reads."""
    steps: tuple[Step, ...]
    ending: Ending

    def open(self, *receipts: Receipt) -> "OpenStage":
        directories = {
            dataset: Directory.of(layout, [own for own in receipts if own.dataset == dataset])
            for dataset, layout in self.layouts.items()
        }
        return OpenStage(self, directories)


@dataclass(frozen=True)
class OpenStage:
    """A stage that knows where its datasets' pieces are now."""

    stage: Stage
    directories: Mapping[str, Directory]
    cache: Cache = field(default_factory=Cache)

    def run(self, part: Part, index: int, key: Any = None) -> Piece | Outcome:
        """`key` is the task's own. A task whose ending keeps its rows gives the piece itself."""
        settings, seat = self.stage.settings, Seat.of(key) if key else None
        if pl.__version__ != settings.polars_version:
            raise ClusterError(
                f"A worker has Polars {pl.__version__} and the client {settings.polars_version}, "
                "which may hash keys differently. Install one version everywhere."
            )
        if seat:
            transport.serve()
        task = Task(settings, self.directories, index, self.cache, seat)
        try:
            with types.library_errors("run the query"):
                value = self._ended(part, task)
        except (transport.Lost, Cancelled):
            if seat is None:
                raise
            from distributed import Reschedule

            raise Reschedule from None
        if not isinstance(value, Piece):
            return Outcome(value, task.tally, task.once)
        value.finished = True
        if seat:
            seat.made_piece(value.bytes)
        return value

    def _ended(self, part: Part, task: Task) -> Any:
        stage, settings = self.stage, task.settings
        batches = Piped(part, stage.steps, task.index).batches(task, frozenset(stage.ending.names))
        with ACTIVITY.of(settings.query), room_for(settings.depth), timing() as seconds:
            task.check()
            value = stage.ending(batches, task)
        for name, amount in seconds.items():
            task.tally.add(QUERY, name, amount)
        return value
