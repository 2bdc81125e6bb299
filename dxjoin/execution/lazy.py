"""A query's last stage as a Dask DataFrame."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from dxjoin.exchange.jobs import Graph, Wave
from dxjoin.exchange.stage import Part, Several
from dxjoin.execution.stages.stage_runner import StageRunner
from dxjoin.execution.stages.stream import FromParts, Placed, Stream
from dxjoin.operators.endings import Collect


@dataclass(frozen=True, eq=False)
class Deferred(Mapping[Any, Any]):
    """A Dask graph whose `results` are the partitions. It stands alone, on any scheduler."""

    graph: Graph
    results: list[tuple[str, int]]
    holder: object = None
    """Keeps the earlier stages' rows on a cluster, which would otherwise be computed again."""

    def __getitem__(self, key: Any) -> Any:
        return self.graph[key]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.graph)

    def __len__(self) -> int:
        return len(self.graph)

    def __dask_tokenize__(self) -> str:
        return self.results[0][0]

    def __reduce__(self) -> tuple[Any, ...]:
        return Deferred, (self.graph, self.results)

    def frame(self, meta: Any) -> Any:
        import dask.dataframe as dd

        divisions = (None,) * (len(self.results) + 1)
        return dd.from_graph(self, meta, divisions, self.results, self.results[0][0].split("-")[0])


def deferred(
    stages: StageRunner,
    stream: Stream,
    label: str,
    convert: Callable[[list[pl.DataFrame]], Any],
    partitions: int | None,
    even: bool,
) -> Deferred:
    if even:
        stream = Stream.of(stages.keep(stream.title or f"scan_{label}", stream), stream.names)
    if partitions:
        placed = _regrouped(stages.piped(stream, stream.names, partitions), partitions)
        stream = replace(stream, origin=FromParts(placed), steps=())
    stage = stages.stage(stream, Collect(stream.names, convert))
    placed = stages.parts(stream, stream.names, stages.task_count(stream, whole=True))
    wave = Wave(stream.title or f"scan_{label}", placed, bare=True)
    graph, keys, holder = stages.runner.deferred(stage, wave)
    return Deferred(graph, keys, holder)


def _regrouped(placed: Placed, count: int) -> Placed:
    """Exactly so many parts, in order. If some must be empty, they are not at either end."""
    groups: list[list[Part]] = [[] for _ in range(count)]
    for number, (part, _) in enumerate(placed):
        spread = number * (count - 1) // max(len(placed) - 1, 1)
        groups[spread if len(placed) < count else number * count // len(placed)].append(part)
    return [(Several(group), None) for group in groups]
