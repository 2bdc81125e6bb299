"""Scans as streams. Frames that live outside the workers are made into datasets first."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from dxjoin.exchange.dataset import Dataset
from dxjoin.exchange.jobs import Wave
from dxjoin.exchange.runners import InProcess, OnCluster
from dxjoin.exchange.task import QUERY
from dxjoin.execution.stages.stage_runner import StageRunner, new_id
from dxjoin.execution.stages.stream import FromParts, FromSource, Stream
from dxjoin.expr.tree import ids_of
from dxjoin.io.memo import Memo
from dxjoin.io.source import Selection, Source, is_remote
from dxjoin.operators.endings import Keep
from dxjoin.operators.scan import Converted
from dxjoin.plan.logical import Scan

_MOST_MEMO_BYTES = 384 * 2**20
"""With more, clearing fresh memory takes longer than decoding again."""
_MOST_MEMO_ROWS = 2**24


class Inputs:
    def __init__(self, stages: StageRunner) -> None:
        self._stages = stages
        self._sources: dict[int, Source] = {}
        self._narrowed: dict[Scan, Source] = {}
        self._held: dict[Scan, Dataset] = {}
        self._unread: set[Scan] = set()
        in_process = isinstance(stages.runner, InProcess)
        self._memo = Memo(min(stages.budget.held / 4, _MOST_MEMO_BYTES)) if in_process else None

    def expect(self, scans: Iterable[Scan]) -> None:
        self._unread.update(scans)
        if isinstance(self._stages.runner, OnCluster):
            sources = [self.source(scan) for scan in self._unread if scan.source.kind != "dask"]
            self._stages.largest = max(sources, key=lambda source: source.rows(), default=None)
            # An object store is nearer to the workers.
            self._stages.near &= not any(map(is_remote, sources))

    def origin(self, scan: Scan, node: int = QUERY) -> FromSource:
        source = self.source(scan)
        others = (other for other in self._unread - {scan} if other.source is scan.source)
        again = frozenset(name for other in others for _, name in other.fields)
        memo = self._memo if source.rows() <= _MOST_MEMO_ROWS else None
        selection = replace(selection_of(scan), memo=memo, again=again)
        width = sum(source.width(name) for _, name in scan.fields)
        return FromSource(source, selection, node, width, self._stages.runner.threads)

    def source(self, scan: Scan) -> Source:
        if id(scan.source) not in self._sources:
            self._sources[id(scan.source)] = scan.source.current()
        source = self._sources[id(scan.source)]
        if not hasattr(source, "narrowed"):
            return source
        if scan not in self._narrowed:
            self._narrowed[scan] = source.narrowed(selection_of(scan))
        return self._narrowed[scan]

    def held(self, scan: Scan) -> Dataset | None:
        """The scan's rows as a dataset, if its source must be read only once."""
        kind = scan.source.kind
        if scan not in self._held:
            if kind == "dask":
                self._held[scan] = self._computed(scan)
            elif kind == "frame" and isinstance(self._stages.runner, OnCluster):
                self._held[scan] = self._stages.keep(f"load_{scan.name}", self._read(scan, QUERY))
        return self._held.get(scan)

    def stream(self, scan: Scan, node: int) -> Stream:
        if (dataset := self.held(scan)) is None:
            return self._read(scan, node)
        del self._held[scan]
        return Stream.of(dataset, ids_of(scan.columns))

    def _read(self, scan: Scan, node: int) -> Stream:
        origin = self.origin(scan, node)
        self._stages.tally.add(node, "rows_stored", origin.rows)
        self._unread.discard(scan)
        return Stream(origin, ids_of(scan.columns))

    def _computed(self, scan: Scan) -> Dataset:
        """Compute a Dask DataFrame once: its rows may come in another order the next time."""
        source: Any = self.source(scan)
        selection, stages, names = selection_of(scan), self._stages, ids_of(scan.columns)
        graph, keys = source.graph(selection)
        stages.by_position &= isinstance(stages.runner, InProcess)
        placed = [(Converted(source.converter(selection)), None)] * len(keys)
        wave = Wave(f"load_{scan.name}", placed, graph=graph, inputs=keys)
        return stages.fill(wave, Stream(FromParts([]), names), Keep(new_id(), names, None))


def selection_of(scan: Scan) -> Selection:
    return Selection({column.id: name for column, name in scan.fields}, scan.predicate)
