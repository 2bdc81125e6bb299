"""Turning a stream into a stage of tasks, running it, and keeping the books."""

import math
import uuid
import weakref
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from dxjoin.cost.model import Model
from dxjoin.exchange.runners import Job, Runner
from dxjoin.exchange.stage import Dataset, Ending, Outcome, Part, Piped, Recipe, Several, Stage
from dxjoin.exchange.task import QUERY, Settings, Tally
from dxjoin.execution import constants
from dxjoin.execution.outline import Outline
from dxjoin.execution.resources import budget_for
from dxjoin.execution.stages.stream import FromParts, Placed, Stream
from dxjoin.operators.buckets import Ranges, ranges_of
from dxjoin.operators.endings import ByHash, ByRange, Keep
from dxjoin.options import Options

LEAST_TASK_BYTES = 2 * 2**20
_BALANCED_BYTES = 2**26
"""With this much for each thread, a second task evens out the load by more than it costs."""
_MOST_BUCKET_BYTES = 2**26
"""A task's buckets are read at random, so they gain from the cache as a scan does not."""
_BUCKETS = (2**8, 2**14)


class StageRunner:
    def __init__(
        self, runner: Runner, options: Options, analyze: bool, lazy: bool, outline: Outline
    ) -> None:
        """With `lazy`, the last stage will run later, when no one is there to start over."""
        self.runner, self.options, self.lazy, self.outline = runner, options, lazy, outline
        self.budget = budget_for(runner, options, outline.columns)
        self.model = Model(
            runner.workers, runner.threads, self.budget.broadcast, constants.load(runner, options)
        )
        self.settings = Settings(
            runner.query,
            self.budget,
            options.scratch_directory,
            analyze,
            pl.__version__,
            outline.depth,
        )
        self.tally = Tally()
        self.tasks = self.peak_held_bytes = 0
        self._held: dict[str, int] = {}
        self._counted: set[str] = set()

    def task_count(self, stream: Stream) -> int:
        if self.options.partition_rows:
            return max(math.ceil(stream.origin.rows / self.options.partition_rows), 1)
        threads, size = self.runner.threads, stream.origin.bytes
        work = max(size, stream.peak_bytes)
        busy = min(work // LEAST_TASK_BYTES, threads * (1 + (work > threads * _BALANCED_BYTES)))
        # Other results are streamed, but a Dask partition is made whole.
        size = max(2 * size, stream.peak_bytes) if self.lazy else size
        count = int(min(max(math.ceil(size / self.budget.batch), busy), stream.origin.rows)) or 1
        return count if count < threads else count + -count % threads

    def parts(self, stream: Stream, names: Sequence[str]) -> Placed:
        # A remade piece has the same rows, but perhaps in another order, so a lazy result must
        # not divide pieces by position.
        return stream.parts(self.task_count(stream), frozenset(names), by_position=not self.lazy)

    def piped(self, stream: Stream, names: Sequence[str]) -> Placed:
        """The stream's parts, each with its steps."""
        parts = enumerate(self.parts(stream, names))
        return [(Piped(part, stream.steps, number), home) for number, (part, home) in parts]

    def whole(self, stream: Stream, names: Sequence[str]) -> Part:
        """All of a stream as one part, for a worker to compute for itself."""
        return Several([part for part, _ in self.piped(stream, names)])

    def bucket_count(self, size: float) -> int:
        """Many more buckets than tasks, which then take as many as their real sizes allow."""
        wanted = min(max(16 * size / self.task_bytes(math.inf), _BUCKETS[0]), _BUCKETS[1])
        return self.options.buckets or 1 << math.ceil(math.log2(wanted))

    def task_bytes(self, total: float) -> float:
        spread = max(total / (2 * self.runner.threads), LEAST_TASK_BYTES)
        return min(spread, self.budget.batch, _MOST_BUCKET_BYTES)

    def ranges(self, sizes: np.ndarray) -> Ranges:
        if self.options.buckets:
            return tuple((bucket, bucket + 1) for bucket in range(len(sizes)))
        return ranges_of(sizes, self.task_bytes(float(sizes.sum())))

    def stage(self, stream: Stream, ending: Ending) -> Stage:
        return Stage(self.settings, {d.id: d for d in stream.datasets}, stream.steps, ending)

    def run(self, name: str, stream: Stream, ending: Ending, counted: bool = True) -> list[Any]:
        """Run a stream to its end. Its rows are not `counted` if it will run again."""
        placed = self.parts(stream, ending.names)
        outcomes = self.submit(name, self.stage(stream, ending), placed, counted)
        return [outcome.value for outcome in outcomes]

    def submit(
        self, name: str, stage: Stage, placed: Placed, counted: bool = True, first: int = 0
    ) -> list[Outcome]:
        calls = [partial(_run, part, n) for n, (part, _) in enumerate(placed, first)]
        return self.job(Job(name, calls, stage, [home for _, home in placed]), counted)

    def job(self, job: Job, counted: bool = True) -> list[Outcome]:
        outcomes: list[Outcome] = self.runner.run(job)
        self.tasks += len(outcomes)
        for outcome in outcomes:
            for (node, name), amount in outcome.tally.items():
                if counted or node == QUERY:
                    self.tally.add(node, name, amount)
            for work in outcome.once.keys() - self._counted:
                self._counted.add(work)
                self.tally.merge(outcome.once[work])
        return outcomes

    def keep(
        self, name: str, stream: Stream, by: ByHash | ByRange | None = None, enough: int = 0
    ) -> Dataset:
        """Run a stream into the store. With `enough`, stop once that many rows are there."""
        keep = Keep(new_id(), stream.names, by)
        stage, placed = self.stage(stream, keep), self.parts(stream, stream.names)
        outcomes: list[Outcome] = []
        rows = 0
        while len(outcomes) < len(placed) and (not enough or rows < enough):
            done = len(outcomes)
            wave = placed[done : 4 * done + 1] if enough else placed
            outcomes += self.submit(name, stage, wave, first=done)
            rows += sum(int(outcome.value.bucket_rows.sum()) for outcome in outcomes[done:])
        dataset = self.dataset(keep.dataset, outcomes, Recipe(stage, [p for p, _ in placed]), by)
        if by is not None:
            self.tally.add(QUERY, "bytes_shuffled", dataset.bytes)
        return dataset

    def waves(self, name: str, stream: Stream) -> Iterator[Dataset]:
        """The stream in order, as datasets of a partition for each thread."""
        piped, threads = self.piped(stream, stream.names), self.runner.threads
        for first in range(0, len(piped), threads):
            wave = FromParts(piped[first : first + threads])
            yield self.keep(name, replace(stream, origin=wave, steps=()))

    def reserve(self, size: float) -> Dataset:
        """A handle for what each worker makes for itself, which lasts as long as the handle."""
        nothing = np.zeros(0, np.int64)
        return self._tracked(Dataset(new_id(), (), nothing, nothing, round(size)))

    def dataset(
        self,
        id: str,
        outcomes: Sequence[Outcome],
        recipe: Recipe,
        by: ByHash | ByRange | None = None,
    ) -> Dataset:
        """A handle on what those tasks kept. The results last as long as the handle."""
        heavy = Counter[int]()
        bucket_rows = np.zeros(by.count if by else 1, np.int64)
        for outcome in outcomes:
            heavy.update(outcome.value.heavy)
            bucket_rows += outcome.value.bucket_rows.astype(np.int64)
        dataset = Dataset(
            id,
            tuple(outcome.home for outcome in outcomes),
            np.array([outcome.value.bucket_rows.sum() for outcome in outcomes], np.int64),
            bucket_rows,
            sum(outcome.value.bytes for outcome in outcomes),
            by.keys if isinstance(by, ByHash) else None,
            dict(heavy.most_common(256)),
            recipe if self.lazy else None,
        )
        return self._tracked(dataset)

    def _tracked(self, dataset: Dataset) -> Dataset:
        self._held[dataset.id] = dataset.bytes
        self.peak_held_bytes = max(self.peak_held_bytes, sum(list(self._held.values())))
        weakref.finalize(dataset, self._held.pop, dataset.id)
        weakref.finalize(dataset, self.runner.drop, dataset.id)
        return dataset


def new_id() -> str:
    return uuid.uuid4().hex


def _run(part: Part, index: int, stage: Stage) -> Outcome:
    return stage.run(part, index)
