"""A query's last stage as a Dask DataFrame."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import polars as pl
from dask.task_spec import DataNode, Task, TaskRef

from dxjoin.exchange import transport
from dxjoin.exchange.runners import Job, OnCluster
from dxjoin.exchange.stage import Part, Stage
from dxjoin.execution.stages.stage_runner import StageRunner
from dxjoin.execution.stages.stream import Stream
from dxjoin.operators.endings import Collect


def as_dask_frame(
    stages: StageRunner,
    stream: Stream,
    label: str,
    convert: Callable[[list[pl.DataFrame]], Any],
    meta: Any,
) -> Any:
    import dask.dataframe as dd

    stage = stages.stage(stream, Collect(stream.names, convert))
    parts = [part for part, _ in stages.parts(stream, stream.names)]
    keys = Job(
        stream.title or f"scan_{label}", [_Partition(p, n) for n, p in enumerate(parts)]
    ).keys()
    name = keys[0][0]
    shared = f"dxjoin_stage-{name.rpartition('-')[2]}"
    graph: dict[Any, Any] = {shared: DataNode(shared, _Named(shared, stage))}
    needs: list[Any] = [TaskRef(shared)]
    if isinstance(stages.runner, OnCluster):
        # The workers keep the earlier stages' rows while anything depends on the lease.
        needs.append(stages.runner.leased())
    for index, (key, part) in enumerate(zip(keys, parts, strict=True)):
        graph[key] = Task(key, _Partition(part, index), *needs)
    return dd.from_graph(graph, meta, (None,) * (len(keys) + 1), keys, name.rpartition("-")[0])


@dataclass(frozen=True)
class _Named:
    """Dask would otherwise pickle the stage, with any frames in it, just to name the result."""

    name: str
    stage: Stage

    def __dask_tokenize__(self) -> str:
        return self.name


@dataclass(frozen=True)
class _Partition:
    part: Part
    index: int

    def __dask_tokenize__(self) -> int:
        return self.index

    def __call__(self, shared: _Named, lease: object = None) -> Any:
        try:
            return shared.stage.run(self.part, self.index).value
        except transport.Lost:
            from distributed import Reschedule

            raise Reschedule from None
