"""Measuring tables for the planner: footers first, then one stage that samples them all."""

import math
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import replace
from functools import partial

from dxjoin.cost.profile import UNKNOWN_SELECTIVITY, Facts, Profile, fixed_width
from dxjoin.cost.sample import Draw, Sample
from dxjoin.exchange.dataset import Dataset
from dxjoin.exchange.jobs import Job
from dxjoin.exchange.runners import InProcess
from dxjoin.exchange.task import QUERY
from dxjoin.execution.drawing import Request, draw_split, with_sample
from dxjoin.execution.stages.scan_stages import Inputs
from dxjoin.execution.stages.stage_runner import StageRunner
from dxjoin.execution.stages.stream import Stream
from dxjoin.expr.tree import Column
from dxjoin.io.source import Selection, Split, is_remote
from dxjoin.operators.endings import Thin
from dxjoin.operators.scan import narrowed
from dxjoin.plan.logical import Scan

_LEAST_ROWS = 16_384
_LARGEST_TABLE_SAMPLED_IN_PROPORTION = 5_000_000
_LEAST_READ_BYTES = 12 * 2**20
_PLANNED_ROWS, _FEWEST_ROWS, _ROWS_PER_SAMPLED = 2**16, 2**12, 2000
"""Left to itself, a query of many tables shares out that many rows, unless it reads far more."""
_LEAST_IN_RUNS = 40_000
"""Neighbouring rows tell less than rows from all over."""
_LEAST_TASK_ROWS = 2**19
_SPARE_FOR_FILTERS = 4
_FEW_BLOCKS = 8
_READ_SHARE = 0.003
"""Key columns are read whole, smallest first, up to this share of what the query reads."""
_DOWNLOADED_SHARE = 0.05


class Measurer:
    def __init__(self, stages: StageRunner, inputs: Inputs) -> None:
        self._stages, self._inputs, self._sampling = stages, inputs, stages.outline.sampled
        self._most = math.inf
        """Rows in one sample. The planner's time grows with them."""

    def __call__(
        self, scans: list[Scan], wanted: set[Column], keys: list[tuple[Column, ...]]
    ) -> Mapping[Scan, Profile]:
        profiles, requests = {}, {}
        self._inputs.expect(scans)
        self._list_together(scans)
        for scan in scans:
            if dataset := self._inputs.held(scan):
                profiles[scan] = self.held(dataset, scan.columns, scan.name, wanted, None)
            else:
                profiles[scan] = self._unsampled(scan, wanted)
        total = sum(p.work * p.width(s.columns) for s, p in profiles.items())
        allowance = max(_READ_SHARE * total, _LEAST_READ_BYTES)
        if scans and self._stages.options.is_thrifty:
            shared = max(_PLANNED_ROWS, sum(p.work for p in profiles.values()) / _ROWS_PER_SAMPLED)
            self._most = max(shared / len(scans), _FEWEST_ROWS)
        # Nothing here depends on the order in which the tables were written.
        work = {column: profiles[scan].work for scan in scans for column in scan.columns}
        keys = sorted(keys, key=lambda equal: _rank(equal, work))
        by_size = sorted(scans, key=lambda scan: (profiles[scan].work, scan.name))
        for scan in by_size if self._sampling else ():
            names = tuple(column.id for column in scan.columns if column in wanted)
            if (names or scan.predicate) and not self._inputs.held(scan):
                selection = narrowed(self._inputs.origin(scan).selection, frozenset(names))
                read = [column for column in scan.columns if column.id in selection.columns]
                cost = profiles[scan].work * profiles[scan].width(read)
                # Runs from a file of so few row groups would decode each of them anyway.
                few = (
                    self._inputs.source(scan).blocks() <= _FEW_BLOCKS
                    and cost <= 4 * _LEAST_READ_BYTES
                )
                whole = cost <= allowance or few
                # It will be downloaded again.
                if selection.memo is None and is_remote(scan.source):
                    whole &= cost <= _DOWNLOADED_SHARE * total
                allowance -= cost * whole
                key = next((c.id for equal in keys for c in equal if c.id in names), None)
                requests[scan] = self._request(scan, selection, names, key, whole)
        # A table that is scanned twice in the same way is sampled once.
        likes = {scan: (id(scan.source), own.signature) for scan, own in requests.items()}
        firsts = {like: scan for scan, like in reversed(likes.items())}
        drawn = self._drawn({s: own for s, own in requests.items() if firsts[likes[s]] is s})
        for scan, request in requests.items():
            first = firsts[likes[scan]]
            draws = request.adopted(drawn[first], requests[first])
            profiles[scan] = with_sample(profiles[scan], request, draws)
        return profiles

    def _list_together(self, scans: Sequence[Scan]) -> None:
        """Each table's files are listed again as a run starts, which takes a store a while."""
        remote = {id(scan.source): scan for scan in scans if is_remote(scan.source)}
        if len(remote) > 1:
            with ThreadPoolExecutor(len(remote)) as pool:
                context = copy_context()
                list(
                    pool.map(lambda x: context.copy().run(self._inputs.source, x), remote.values())
                )

    def held(
        self,
        dataset: Dataset,
        columns: Sequence[Column],
        label: str,
        wanted: set[Column],
        before: Profile | None,
    ) -> Profile:
        """The profile of rows that are held, and were expected to be like `before`."""
        widths = {column: fixed_width(column.type) for column in columns}
        spare = dataset.width - sum(width or 0 for width in widths.values())
        varying = max(spare / max([*widths.values()].count(None), 1), 16)
        facts = {
            column: Facts(width or varying, before.facts[column].bounds if before else None)
            for column, width in widths.items()
        }
        rows, sample = dataset.rows, None
        names = tuple(column.id for column in columns if column in wanted)
        if self._sampling and names and rows:
            draws = self.thinned(f"sample_{label}", dataset, names, self._quota(rows))
            sample = Sample.of(draws, 1.0, None)
        unfiltered = max(before.unfiltered, rows) if before else rows
        return Profile(rows, unfiltered, rows, facts, sample, before.unique if before else None)

    def thinned(
        self, name: str, dataset: Dataset, names: tuple[str, ...], rows: float
    ) -> list[Draw]:
        thin = Thin(names, min(rows / dataset.rows, 1), self._stages.options.seed)
        drawn = self._stages.run(name, Stream.of(dataset, names), thin)
        return [one for some in drawn for one in some]

    def _quota(self, rows: float) -> float:
        options = self._stages.options
        if options.estimates == "exact":
            return max(rows, 1)
        sampled = min(rows, _LARGEST_TABLE_SAMPLED_IN_PROPORTION) * options.sample_fraction
        return min(max(sampled, _LEAST_ROWS), self._most)

    def _unsampled(self, scan: Scan, wanted: set[Column]) -> Profile:
        source = self._inputs.source(scan)
        total = source.rows()
        facts = {
            column: Facts(source.width(name), source.bounds(name) if column in wanted else None)
            for column, name in scan.fields
        }
        return Profile(total * (UNKNOWN_SELECTIVITY if scan.predicate else 1), total, total, facts)

    def _request(
        self, scan: Scan, selection: Selection, names: tuple[str, ...], key: str | None, whole: bool
    ) -> Request:
        source, stages = self._inputs.source(scan), self._stages
        quota = self._quota(source.rows())
        population = source.rows(selection)
        # A run's block is decoded anyway, so a filter may as well be tried on more of it.
        in_runs = min(max(quota, _LEAST_IN_RUNS), 2 * self._most)
        read = math.ceil(quota * _SPARE_FOR_FILTERS if scan.predicate else in_runs)
        if whole or read >= population:
            splits = self._all_splits(scan, selection, population)
            return Request(selection.to_be_reread(), splits, population, names, key, quota, False)
        splits = source.sample(selection, read, stages.options.seed)
        return Request(selection, splits, population, names, None, in_runs, True)

    def _all_splits(self, scan: Scan, selection: Selection, rows: int) -> Sequence[Split]:
        """Where the scan can use what is decoded here, they are the ones that it will have."""
        origin, stages = self._inputs.origin(scan), self._stages
        tasks = min(stages.runner.threads, rows // _LEAST_TASK_ROWS + 1)
        if selection.memo is not None:
            tasks = min(stages.task_count(Stream(origin, ())), rows // _LEAST_ROWS + 1)
        return origin.splits(tasks, selection)

    def _drawn(self, requests: Mapping[Scan, Request]) -> dict[Scan, list[Draw]]:
        owners, calls = [], list[partial[tuple[list[Draw], int]]]()
        for scan, request in requests.items():
            bare, seen = replace(request, splits=()), max(request.seen, 1)
            for split in request.splits:
                quota = 1.01 * request.quota * max(split.rows / seen, 0.25)
                owners.append(scan)
                calls.append(partial(draw_split, split, bare, quota, len(calls)))
        drawn: dict[Scan, list[Draw]] = {scan: [] for scan in requests}
        if calls:
            name = "sample_" + "_".join(scan.name for scan in list(requests)[:3])
            size = sum(split.bytes for request in requests.values() for split in request.splits)
            remote = any(is_remote(scan.source) for scan in requests)
            # Reading a little here takes less time than a round trip to the workers.
            runner = InProcess() if size < _LEAST_READ_BYTES and not remote else self._stages.runner
            results = runner.run(Job(name, calls, self._stages.options.seed))
            for scan, (draws, size) in zip(owners, results, strict=True):
                drawn[scan] += draws
                self._stages.tally.add(QUERY, "bytes_read", size)
        return drawn


def _rank(equal: Sequence[Column], work: Mapping[Column, float]) -> tuple[float, list[str]]:
    """A table is thinned by one key only, so the keys of the most rows choose first."""
    return -sum(work.get(column, 0) for column in equal), sorted(column.name for column in equal)
