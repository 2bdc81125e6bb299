"""Turning a stream into a stage of tasks, running it, and keeping the books."""

import itertools
import math
import uuid
import weakref
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from typing import Any, Protocol

import numpy as np
import polars as pl

from dxjoin import thresholds
from dxjoin.cost.model import ON_CLUSTER, Model
from dxjoin.exchange.dataset import Dataset, Layout, Receipt
from dxjoin.exchange.jobs import Wave
from dxjoin.exchange.runners import Runner
from dxjoin.exchange.stage import Ending, OpenStage, Part, Piped, Several, Stage
from dxjoin.exchange.task import QUERY, Outcome, Settings, Tally
from dxjoin.execution import constants
from dxjoin.execution.outline import Outline
from dxjoin.execution.resources import budget_for
from dxjoin.execution.stages.overlap import Overlap
from dxjoin.execution.stages.stream import FromDataset, FromParts, FromSource, Placed, Stream
from dxjoin.io.source import Source
from dxjoin.kernels.keys import KeyColumns
from dxjoin.kernels.stopwatch import PHASES
from dxjoin.operators.buckets import Ranges, ranges_of
from dxjoin.operators.endings import Keep, Splitter
from dxjoin.options import Options

_LEAST_TASK_BYTES = 2 * 2**20
_WORTHWHILE_BYTES = 12 * 2**20
"""A task with less is mostly Python, so two at once take longer than one after the other."""
_BALANCED_BYTES = 2**26
"""With this much for each thread, a second task evens out the load by more than it costs."""
_MOST_BUCKET_BYTES = 2**26
"""A task's buckets are read at random, so they gain from the cache as a scan does not."""
_NEAR_BYTES = 24 * 2**20
"""The client gets through this much in about the time of one round trip to the workers."""
_ENCLOSED_BYTES = 6 * 2**20
"""A smaller result comes to the client with its counts, so that the next stage can run there."""
_LEAST_DEALT_BYTES = 2**22
"""One worker sends this much in less time than a stage takes."""
_BUCKETS = (2**8, 2**14)


class StageRunner:
    def __init__(
        self, runner: Runner, options: Options, analyze: bool, lazy: bool, outline: Outline
    ) -> None:
        """With `lazy`, the last stage will run later, and each of its partitions is made whole."""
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
        self.phases = dict.fromkeys(PHASES, 0.0)
        """Seconds for which each kind of work kept the threads busy."""
        self.by_position = True
        """Whether tasks may share a piece by position: not if, made again, it may be reordered."""
        fixed = options.partition_rows or options.buckets or options.memory_limit
        self.near = options.method == options.order == "auto" and not (fixed or outline.calls_users)
        """Whether, on a cluster, a small stage may run on the client."""
        self.largest: Source | None = None
        """The input that the cluster is there for, however small it is."""
        self.overlap = Overlap()
        self._held: dict[str, int] = {}
        self._counted: set[str] = set()

    @property
    def _least_bytes(self) -> int:
        return _WORTHWHILE_BYTES if self.near else _LEAST_TASK_BYTES

    @property
    def _reach(self) -> float:
        """Less goes through the client where the network is known to be slow."""
        usual = ON_CLUSTER.sent_bytes
        return max(usual / max(self.model.constants.sent_bytes, usual), 1 / 3)

    def task_count(self, stream: Stream, whole: bool = False) -> int:
        """Results are streamed, but a Dask partition is made `whole`."""
        if self.options.partition_rows:
            return max(math.ceil(stream.origin.rows / self.options.partition_rows), 1)
        threads, size = self.runner.threads, stream.origin.bytes
        work = max(size, stream.peak_bytes)
        least = _LEAST_TASK_BYTES if stream.costly else self._least_bytes
        busy = min(work // least, threads * (1 + (work > threads * _BALANCED_BYTES)))
        size = max(2 * size, stream.peak_bytes) if whole else size
        count = int(min(max(math.ceil(size / self.budget.batch), busy), stream.origin.rows)) or 1
        return count if count < threads else count + -count % threads

    def parts(self, stream: Stream, names: Sequence[str], count: int = 0) -> Placed:
        return stream.parts(count or self.task_count(stream), frozenset(names), self.by_position)

    def piped(self, stream: Stream, names: Sequence[str], count: int = 0) -> Placed:
        """The stream's parts, each with its steps."""
        parts = enumerate(self.parts(stream, names, count or self.task_count(stream, self.lazy)))
        return [(Piped(part, stream.steps, number), home) for number, (part, home) in parts]

    def whole(self, stream: Stream, names: Sequence[str]) -> Part:
        """All of a stream as one part, for a worker to compute for itself."""
        return Several([part for part, _ in self.piped(stream, names)])

    def bucket_count(self, size: float) -> int:
        """Many more buckets than tasks, which then take as many as their real sizes allow."""
        wanted = min(max(16 * size / self.task_bytes(math.inf), _BUCKETS[0]), _BUCKETS[1])
        return self.options.buckets or 1 << math.ceil(math.log2(wanted))

    def task_bytes(self, total: float) -> float:
        spread = max(total / (2 * self.runner.threads), self._least_bytes)
        return min(spread, self.budget.batch, _MOST_BUCKET_BYTES)

    def ranges(self, sizes: np.ndarray) -> Ranges:
        if self.options.buckets:
            return tuple((bucket, bucket + 1) for bucket in range(len(sizes)))
        return ranges_of(sizes, self.task_bytes(float(sizes.sum())))

    def stage(self, stream: Stream, ending: Ending) -> Stage:
        return Stage(self.settings, {d.id: d.layout for d in stream.datasets}, stream.steps, ending)

    def run(self, name: str, stream: Stream, ending: Ending, counted: bool = True) -> list[Any]:
        """Run a stream to its end. Its rows are not `counted` if it will run again."""
        wave = Wave(name, self.parts(stream, ending.names))
        with (
            self._opened(stream, ending, wave.placed) as opened,
            self._turn(stream, opened, wave) as own,
        ):
            outcomes: list[Outcome] = self.runner.outcomes(opened, own)
        self._book(outcomes, len(outcomes), counted)
        return [outcome.value for outcome in outcomes]

    def keep(
        self, name: str, stream: Stream, by: Splitter | None = None, enough: int = 0
    ) -> Dataset:
        """Run a stream into a dataset. With `enough`, stop once that many rows are there."""
        keep, placed = Keep(new_id(), stream.names, by), self.parts(stream, stream.names)
        if not enough:
            dataset = self.fill(Wave(name, placed), stream, keep)
        else:
            receipts: list[Receipt] = []
            done = rows = 0
            with self._opened(stream, keep, placed) as opened:
                while done < len(placed) and rows < enough:
                    wave = Wave(name, placed[done : 4 * done + 1], done)
                    receipts.append(self._kept(stream, opened, wave, keep))
                    done, rows = done + len(wave.placed), rows + receipts[-1].bucket_rows.sum()
            dataset = self._tracked(Dataset.of(Receipt.merged(*receipts), keep.keys))
        if by is not None:
            self.tally.add(QUERY, "bytes_shuffled", dataset.bytes)
        return dataset

    def fill(self, wave: Wave, stream: Stream, ending: "Keeping", counted: bool = True) -> Dataset:
        """Run these tasks, with the stream's steps, into a dataset."""
        with self._opened(stream, ending, wave.placed, not wave.inputs) as opened:
            receipt = self._kept(stream, opened, wave, ending, counted)
        return self._tracked(Dataset.of(receipt, ending.keys))

    def waves(self, name: str, stream: Stream) -> Iterator[Dataset]:
        """The stream in order, as datasets of a partition for each thread."""
        placed, threads = self.parts(stream, stream.names), self.runner.threads
        keep = Keep(new_id(), stream.names, None)
        with self._opened(stream, keep, placed) as opened:
            for first in range(0, len(placed), threads):
                wave = Wave(name, placed[first : first + threads], first)
                yield Dataset.of(self._kept(stream, opened, wave, keep), None)
                self.runner.drop(keep.dataset, spare=False)

    def is_lopsided(self, dataset: Dataset) -> bool:
        """Whether, if every worker fetched all of it, one would send far more than the others."""
        workers, rows = self.runner.workers, Counter[str | None]()
        for home, count in zip(dataset.homes, dataset.piece_rows.tolist(), strict=True):
            rows[home] += count if home else 0
        most = max(rows.values(), default=0) * dataset.width
        return workers > 2 and most * workers > max(1.5 * dataset.bytes, _LEAST_DEALT_BYTES)

    def dealt(
        self, name: str, parts: Sequence[Part], of: Dataset, names: tuple[str, ...]
    ) -> Dataset:
        """A piece on each worker in turn, from these parts of a dataset."""
        placed: Placed = list(zip(parts, itertools.cycle(self.runner.addresses)))
        return self.keep(name, Stream(FromParts(placed), names, datasets=(of,)))

    def spread(self, name: str, dataset: Dataset, names: tuple[str, ...]) -> Dataset:
        """The same rows in the same order, for every worker to fetch from all the others."""
        if not self.is_lopsided(dataset):
            return dataset
        parts = FromDataset(dataset).parts(self.runner.workers, frozenset(), self.by_position)
        return self.dealt(name, [part for part, _ in parts], dataset, names)

    def reserve(self, size: float) -> Dataset:
        """A handle for what each worker makes for itself, which counts as held meanwhile."""
        nothing = np.zeros(0, np.int64)
        return self._tracked(Dataset(new_id(), Layout((), ()), nothing, nothing, round(size)))

    def _opened(
        self, stream: Stream, ending: Ending, placed: Sequence[object], movable: bool = True
    ) -> AbstractContextManager[Any]:
        origin = stream.origin
        main = isinstance(origin, FromSource) and origin.source is self.largest
        small = self.near and movable and not main and stream.work < _NEAR_BYTES * self._reach
        return self.runner.opened(self.stage(stream, ending), len(placed), small)

    @contextmanager
    def _turn(self, stream: Stream, opened: Any, wave: Wave) -> Iterator[Wave]:
        """Other branches of the plan go on while the wave runs, unless it is brief."""
        here = isinstance(opened, OpenStage) and len(wave.placed) == 1 and not wave.inputs
        if here and stream.work < thresholds.BRIEF_STAGE_BYTES and not stream.costly:
            yield replace(wave, brief=True)
        else:
            with self.overlap.waiting():
                yield wave

    def _kept(
        self, stream: Stream, opened: Any, wave: Wave, ending: "Keeping", counted: bool = True
    ) -> Receipt:
        enclosed = int(_ENCLOSED_BYTES * self._reach / len(wave.placed)) if self.near else 0
        with self._turn(stream, opened, wave) as own:
            receipt = self.runner.keep(opened, own, ending.buckets, enclosed)
        self._book([receipt], len(wave.placed), counted)
        return receipt

    def _book(self, reports: Sequence[Outcome | Receipt], tasks: int, counted: bool) -> None:
        self.tasks += tasks
        for report in reports:
            for (node, name), amount in report.tally.items():
                if node == QUERY and name in self.phases:
                    self.phases[name] += amount / min(tasks, self.runner.threads)
                elif counted or node == QUERY:
                    self.tally.add(node, name, amount)
            for work in report.once.keys() - self._counted:
                self._counted.add(work)
                self.tally.merge(report.once[work])

    def _tracked(self, dataset: Dataset) -> Dataset:
        self._held[dataset.id] = dataset.bytes
        self.peak_held_bytes = max(self.peak_held_bytes, sum(list(self._held.values())))
        weakref.finalize(dataset, self._held.pop, dataset.id)
        weakref.finalize(dataset, self.runner.drop, dataset.id)
        return dataset


class Keeping(Ending, Protocol):
    """An ending that gives a piece."""

    @property
    def buckets(self) -> int: ...

    @property
    def keys(self) -> KeyColumns | None:
        """The columns by whose hash its rows are in buckets."""


def new_id() -> str:
    return uuid.uuid4().hex
